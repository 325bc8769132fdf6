"""The fields of a run's context by which runs are compared."""

from itertools import islice

from lessonbook.records import Experience, digest

MAX_FIELDS = 20
_MAX_CHARS = 80


def context_values(run: Experience) -> dict[str, str]:
    """The short values of the context, and of the objects directly in it, with the run's model among them."""
    fields: dict[str, object] = {"model": run.model} if run.model else {}
    for name, value in islice(run.context.items(), 5 * MAX_FIELDS):
        inner = islice(value.items(), MAX_FIELDS) if isinstance(value, dict) else ()
        fields |= {name: value} | {f"{name}.{key}": item for key, item in inner}
    scalars = ((name, str(value)) for name, value in fields.items() if isinstance(value, str | int | float))
    return dict(islice((field for field in scalars if max(map(len, field)) <= _MAX_CHARS), MAX_FIELDS))


def hashed_context(run: Experience) -> dict[str, str]:
    """A digest outlasts its run's content, so it holds no value of the context."""
    return {name: digest(value)[:8] for name, value in context_values(run).items()}
