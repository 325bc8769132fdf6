"""The errors that Lessonbook raises."""


class LessonbookError(Exception):
    """The base of every error raised."""


class UsageError(LessonbookError, ValueError):
    """An argument or option is wrong."""


class NotFoundError(LessonbookError, LookupError):
    """The scope holds no such run or lesson."""


class LogError(LessonbookError):
    """A log cannot be read, or holds no run."""


class StoreError(LessonbookError):
    """The database cannot be opened, read or written."""


class RefusedError(StoreError):
    """The book works, but will not do this: the token does not allow it, it is too large, or its run is damaged."""


class ServerError(StoreError):
    """The server broke on this request. It may break on no other."""


class ClosedError(StoreError):
    """The book has been closed, so that trying again is of no use."""


class ModelError(LessonbookError):
    """The language model or the embedder failed."""


class MissingExtraError(LessonbookError, ImportError):
    """A feature needs an optional dependency."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(f'{feature} needs the "{extra}" extra. In a checkout of Lessonbook: pip install ".[{extra}]"')
