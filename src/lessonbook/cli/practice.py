"""The command `practice`."""

import json
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lessonbook import defaults
from lessonbook.cli.common import Exit, LearningOptions, Target, answer, command, warn
from lessonbook.errors import UsageError

if TYPE_CHECKING:
    from lessonbook.practice import Progress

app = typer.Typer()


@command(app)
def practice(
    agent: Annotated[str, typer.Argument(metavar="MODULE:FUNCTION", help="It does run.task and calls run.finish.")],
    tasks: Annotated[Path, typer.Argument(metavar="TASKS", help="One task per line (.txt, .jsonl), or a .json list.")],
    attempts: Annotated[
        int, typer.Option(metavar="N", min=1, help="How often a task may be tried.")
    ] = defaults.PRACTICE_ATTEMPTS,
    budget: Annotated[int | None, typer.Option(metavar="RUNS", min=1, help="The most runs of the agent.")] = None,
    *,
    at: Target,
    learning: LearningOptions,
) -> None:
    """Let an agent try tasks, and learn from its retries."""
    import asyncio
    import inspect

    if learning.judge:
        raise UsageError("Practice takes each outcome from run.finish(success=...). Leave out --judge.")
    options: dict[str, Any] = {"attempts": attempts, "budget": budget, "progress": _report}
    with redirect_stdout(sys.stderr):  # What the agent prints must not mix with the result.
        listed, function = read_tasks(tasks), _load(agent)
        with at.connect(create=True, **vars(learning)) as book:
            options["scope"] = at.scope
            if inspect.iscoroutinefunction(function):
                result = asyncio.run(book.apractice(function, listed, **options))
            else:
                result = book.practice(function, listed, **options)
    answer(result, str(result), at.as_json)
    raise typer.Exit(Exit.PARTLY if result.out_of_budget or result.llm_errors else Exit.DONE)


def read_tasks(file: Path) -> list[Any]:
    suffix = file.suffix.lower()
    if suffix not in ("", ".txt", ".json", ".jsonl", ".ndjson"):
        raise UsageError(f"{file}: tasks must be in a .txt or .jsonl file, one a line, or in a .json list.")
    try:
        text = file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"{file}: {str(error.strerror).lower()}. Check the path.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    lines = {number: line.strip() for number, line in enumerate(text.split("\n"), 1) if line.strip()}
    if suffix == ".json":
        tasks = _parse(text, file, 1)
    elif suffix in (".jsonl", ".ndjson"):
        tasks = [_parse(line, file, number) for number, line in lines.items()]
    else:
        tasks = list(lines.values())
    if not tasks or not isinstance(tasks, list):
        raise UsageError(f"{file} holds no list of tasks. Give it one task a line, or a JSON list.")
    return tasks


def _parse(text: str, file: Path, line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise UsageError(f"{file}:{line + error.lineno - 1} is not valid JSON: {error.msg}.") from None
    except RecursionError, ValueError:
        raise UsageError(f"{file}:{line} holds JSON that is nested too deeply, or too long a number.") from None


def _load(name: str) -> Callable[..., object]:
    from pkgutil import resolve_name

    sys.path.insert(0, str(Path.cwd()))
    try:
        function: object = resolve_name(name.removeprefix("./").replace(".py:", ":").replace("/", "."))
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"Cannot load the agent {name!r}: {error}. Name it as module:function.") from None
    if not callable(function):
        raise UsageError(f"The agent {name!r} is not a function. Name it as module:function.")
    return function


def _report(step: Progress) -> None:
    stage = f"{step.phase:<7}  {'lesson' if step.phase == 'replay' else 'task'} {step.done + 1}/{step.total}"
    warn(f"{step.runs:>3}  {stage:<21}  {'passed' if step.passed else 'failed'}  {' '.join(step.task.split())[:60]}")
