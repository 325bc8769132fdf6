"""One scope of a book as five MCP tools."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from inspect import getdoc
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from lessonbook.adapters.checked_tools import checked_tools
from lessonbook.book import Lessonbook
from lessonbook.defaults import DEFAULT_SCOPE
from lessonbook.errors import LessonbookError, MissingExtraError, StoreError, UsageError
from lessonbook.lessons.assignment import Assignment
from lessonbook.recording.serialize import to_step
from lessonbook.records import LIVE
from lessonbook.reflection.details import ReflectionDetails
from lessonbook.run import Run

try:
    from mcp.server import MCPServer
    from mcp.server.mcpserver.exceptions import ToolError
    from mcp.types import ToolAnnotations
except ImportError as error:
    raise MissingExtraError("The MCP server", "mcp") from error

MAX_OPEN_RUNS = 500
"""The most recalls that are remembered until their `record` call. An older one is recorded outside the trials."""
MAX_TASK_CHARS = 100_000
MAX_STEPS = 10_000
REFLECTION_TIMEOUT_S = 45.0
"""Many clients give up on a tool after a minute."""

INSTRUCTIONS = (
    "Lessonbook holds lessons learned from earlier runs. Call recall once before you start a task, and follow the "
    "lessons that apply. If recall names tools that have checks, call check before each call of one. Call record once "
    "when the task ends, whether it went well or not."
)

RunId = Annotated[str, Field(max_length=200, description="The run id that recall or record gave you.")]
Success = Annotated[
    bool | None,
    Field(description="Whether the task was achieved, if a test, a check or the user showed it. Else leave it out."),
]


class ToolCall(BaseModel):
    """One tool call, as it happened."""

    model_config = ConfigDict(extra="forbid")

    tool: str = Field(min_length=1, description="The tool's name.")
    arguments: Any = Field(default=None, description="The arguments, exactly as sent.")
    result: Any = Field(default=None, description="What it returned, shortened if long.")
    error: str | None = Field(default=None, description="If it failed, the error message word for word.")


def mcp_server(book: Lessonbook, *, scope: str = DEFAULT_SCOPE, repository: str | None = None) -> MCPServer:
    """Returns an MCP server with the tools recall, check, record, feedback and reflect.

    Args:
        book: The book to serve. The caller closes it.
        scope: The only scope that the tools can reach.
        repository: The repository that the runs are in, such as "acme/shop". Some lessons hold in only one.

    Raises:
        UsageError: The scope is invalid.
        StoreError: The book cannot be read, or its server refuses the token.

    Example:
        with Lessonbook("coding.db") as book:
            mcp_server(book, scope="shop").run("stdio")
    """
    # Warm up now, so that the first recall is fast and a wrong scope or token fails at once.
    book.recall("Load the lessons and the embedder.", scope=scope)
    tools = _Tools(book, scope, {"repository": repository} if repository else {})
    server = MCPServer("lessonbook", instructions=INSTRUCTIONS, version=version("lessonbook"), log_level="WARNING")
    methods: list[Callable[..., str]] = [tools.recall, tools.check, tools.record, tools.feedback, tools.reflect]
    for method in methods:
        hints = ToolAnnotations(read_only_hint=method == tools.recall, destructive_hint=False, open_world_hint=False)
        server.add_tool(method, description=getdoc(method), annotations=hints, structured_output=False)
    return server


def _checked_task(task: str) -> str:
    if not task.strip():
        raise UsageError("The task is missing. Give it in the user's own words.")
    return task.strip()


@contextmanager
def _as_tool_errors() -> Iterator[None]:
    """Re-raises our errors as ToolError, the only exception whose message the SDK shows to the model."""
    try:
        yield
    except LessonbookError as error:
        raise ToolError(str(error)) from error


class _Tools:
    """The docstrings of the public methods are the descriptions that a model reads."""

    def __init__(self, book: Lessonbook, scope: str, context: dict[str, str]) -> None:
        self._context = context
        self._book = book
        self._recorder = book.recorder
        self._scope = scope
        self._open: dict[str, Run] = {}
        self._lock = threading.Lock()

    def recall(
        self,
        task: Annotated[str, Field(max_length=MAX_TASK_CHARS, description="The task, in the user's own words.")],
    ) -> str:
        """Get the lessons from earlier runs that fit a task. Call it once, before you start the task.

        Returns a run id and the lessons, often none. Follow those that apply, and pass the run id to record.
        """
        with _as_tool_errors(), self._lock:
            # A repeated recall reuses its run. A new draw could count a lesson as withheld that the model has seen.
            run = self._recalled(task) or self._book.run(_checked_task(task), scope=self._scope, context=self._context)
            with self._raising_faults("recall lessons"):
                lessons = run.prompt.strip() or "No lessons for this task."
            tools = checked_tools(self._book.backend, self._scope, self._context)
            self._open[run.id] = run
            if len(self._open) > MAX_OPEN_RUNS:
                del self._open[next(iter(self._open))]
        checked = "any tool" if tools is None else ", ".join(tools)
        before = f"Call check before each call of {checked}.\n" if checked else ""
        return f"Run id: {run.id}\n{lessons}\n{before}When the task ends, call record with this run id."

    def check(
        self,
        tool: Annotated[str, Field(min_length=1, description="The name of the tool that you are about to call.")],
        arguments: Annotated[Any, Field(description="The arguments, exactly as you would send them.")] = None,
        run_id: RunId = "",
        steps: Annotated[
            Sequence[ToolCall],
            Field(max_length=MAX_STEPS, description="Your calls since the last check, or else since recall, in order."),
        ] = (),
    ) -> str:
        """Check a tool call against the lessons before you make it. Also call it after a call has failed.

        Returns the lessons that the call goes against, and those for any failure among the steps. A check may depend
        on earlier calls and their results, so give the steps. A given call is warned of only once.
        """
        with _as_tool_errors(), self._lock, self._raising_faults("check a call"):
            run = self._open.get(run_id) if run_id else next(reversed(self._open.values()), None)
            if run is None:
                raise UsageError("No such run is under way. Call recall with the task, and use its run id.")
            if len(run.steps) + len(steps) > MAX_STEPS:
                raise UsageError(f"A run has at most {MAX_STEPS:,} steps. Give only those since the last check.")
            hints = [run.step(call.tool, call.arguments, call.result, call.error).strip() for call in steps]
            warning = run.check(tool, arguments)
        said = [f"For a step that failed:\n{hint}" for hint in dict.fromkeys(hints) if hint]
        return "\n".join([*said, warning or "No lesson objects to this call."])

    def record(
        self,
        steps: Annotated[
            list[ToolCall],
            Field(max_length=MAX_STEPS, description="Each tool call for the task, in order, failed ones included."),
        ],
        run_id: RunId = "",
        task: Annotated[
            str, Field(max_length=MAX_TASK_CHARS, description="The task. Needed only if you have no run id.")
        ] = "",
        output: Annotated[str | None, Field(description="Your final answer, in brief.")] = None,
        success: Success = None,
    ) -> str:
        """Record what happened in a task. Call it once when the task ends, also if it failed or you gave up.

        Report facts, not advice: lessons come from patterns across many runs, and you cannot write one. Failed calls
        and the calls that then worked matter most. Leave out your calls of recall, check, record, feedback and reflect.
        """
        with _as_tool_errors(), self._lock, self._raising_faults("record a run"):
            run = self._open.get(run_id) if run_id else self._recalled(task)
            if run is None and run_id and self._recorder.stored_steps(self._scope, run_id) is not None:
                return f"Run {run_id} is recorded already, and was left as it is. To change its outcome, call feedback."
            if run is None and run_id and not task.strip():
                raise UsageError("This run id is unknown or has expired. Call record again, and give the task too.")
            # A run that was not recalled saw no lessons, so it must not draw any now.
            run = run or Run(
                self._recorder,
                _checked_task(task),
                scope=self._scope,
                id=run_id,
                context=self._context,
                assignment=Assignment(),
            )
            self._open.pop(run.id, None)
            # The task is over, so these steps must draw no hints. They replace those that `check` was given.
            run.steps = [to_step(call.tool, call.arguments, call.result, call.error) for call in steps] or run.steps
            run.finish(output, success=success)
            run.end()
        failed = sum(step.error is not None for step in run.steps)
        outcome = {True: "success", False: "failure", None: "not known yet"}[success]
        return f"Recorded run {run.id}. Steps: {len(run.steps)}, failed: {failed}. Outcome: {outcome}."

    def feedback(
        self,
        run_id: RunId,
        success: Success = None,
        score: Annotated[float | None, Field(allow_inf_nan=False, description="A score from a test or user.")] = None,
        note: Annotated[
            str | None, Field(max_length=MAX_TASK_CHARS, description="The user's correction, in their own words.")
        ] = None,
    ) -> str:
        """Report later how a recorded run turned out, as when the user confirms or corrects the result.

        Give at least one of success, score and note. A note is evidence about this run, not a lesson.
        """
        with _as_tool_errors():
            if run_id in self._open:
                raise UsageError(f"Run {run_id} is not recorded yet. Call record first.")
            self._book.feedback(run_id, success=success, score=score, note=note, scope=self._scope)
        if self._recorder.is_waiting(self._scope, run_id):
            return f"The book cannot take this now. It waits, and will count if the book has a run {run_id}."
        return f"Noted for run {run_id}."

    def reflect(self) -> str:
        """Learn from the recorded runs now, and get a count of the lessons found. Call it only when the user asks.

        Lessons reach you through recall, not here.
        """
        with _as_tool_errors():
            result = self._book.reflect(timeout=REFLECTION_TIMEOUT_S, scope=self._scope)
        statuses = Counter(point.status for point in result.learning_points)
        # The text of a lesson would bypass its review and spoil its trial.
        text = (
            f"Reflected on {result.subject}. Lessons found: {sum(statuses[status] for status in LIVE)} in use, "
            f"{statuses['pending']} waiting for more evidence or approval."
        )
        is_interrupted = ReflectionDetails.from_dict(result.metadata).interrupted
        return text + (" Time ran out; call reflect again to go on." if is_interrupted else "")

    def _recalled(self, task: str) -> Run | None:
        return next((run for run in self._open.values() if run.task == task.strip()), None)

    @contextmanager
    def _raising_faults(self, doing: str) -> Iterator[None]:
        """Raises if the block logged a fault. A run hides its faults, but a tool must not report false success."""
        before = self._book.faults.get(doing)
        yield
        if self._book.faults.get(doing) != before:
            raise StoreError(f"Lessonbook could not {doing}; its log has the cause. Go on with your task.")
