"""The errors that Lessonbook raises."""


class LessonbookError(Exception):
    """The base class of every error that Lessonbook raises.

    Example:
        >>> from lessonbook import Lessonbook, LessonbookError
        >>> try:
        ...     Lessonbook(":memory:", embedder=None).experience("T-7")
        ... except LessonbookError as error:
        ...     print(type(error).__name__)
        NotFoundError
    """


class UsageError(LessonbookError, ValueError):
    """An argument or option is invalid, so retrying cannot help. It is also a `ValueError`."""


class NotFoundError(LessonbookError, LookupError):
    """The run, lesson, scope or token does not exist, or the run was trimmed. It is also a `LookupError`."""


class LogError(LessonbookError):
    """A log or dump cannot be read, or holds no run."""


class StoreError(LessonbookError):
    """The database or server cannot be opened, read or written."""


class RefusedError(StoreError):
    """The book is available but rejects this request: it is not permitted, is too large, or its run is damaged."""


class ServerError(StoreError):
    """The server had an internal error on this request. Other requests may still succeed."""


class ClosedError(StoreError):
    """The book has been closed, so retrying cannot help."""


class ModelError(LessonbookError):
    """The language model or the embedder failed."""


class MissingExtraError(LessonbookError, ImportError):
    """A feature needs an optional dependency, which the message names. It is also an `ImportError`."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(f'{feature} needs the "{extra}" extra. In a checkout of Lessonbook: pip install ".[{extra}]"')
