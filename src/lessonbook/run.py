"""`Run`: one run of an agent, from recalling its lessons to storing it. Nothing here raises into the host agent."""

import asyncio
import threading
import time
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from datetime import timedelta
from types import TracebackType
from typing import Any, Literal, Self

from lessonbook.briefing import Additions, Audience, Briefing
from lessonbook.checks.progress import RunProgress
from lessonbook.errors import UsageError
from lessonbook.lessons.assignment import Assignment
from lessonbook.recall.prompt import render, worked_examples
from lessonbook.recorder import Recorder
from lessonbook.recording.serialize import describe, snapshot, to_step
from lessonbook.records import (
    ConversationState,
    Example,
    Experience,
    LearningPoint,
    Outcome,
    Part,
    PlannedCallInTurn,
    Step,
    Turn,
    Warned,
    as_text,
    new_id,
    now,
    trial_unit,
)
from lessonbook.text.asked_secrets import asks_for_secret, without_secret
from lessonbook.text.signatures import error_of
from lessonbook.threads import shielded
from lessonbook.unmade_calls import without_unmade_calls

active_run: ContextVar[Run | None] = ContextVar("lessonbook_run", default=None)


def current_run() -> Run | None:
    """Returns the run whose `with` block this thread or async task is in, or None."""
    run = active_run.get()
    return run if run and run.experience is None else None


class Run:
    """One run of an agent: it supplies the lessons and records what the agent does. Create it with `Lessonbook.run`.

    The run is stored when its `with` or `async with` block ends, or when `end` is called. An exception in the block
    marks it as failed, and propagates. Recording and recall never raise: their errors are logged to the "lessonbook"
    logger and counted in `Lessonbook.faults`.

    In a conversation it stands for one turn: its steps, usage and `experience` are that turn's.

    Attributes:
        id: The id to pass to `Lessonbook.feedback`.
        task: The task, as it was given.
        instructions: Set it to the agent's system prompt, which helps an LLM to find the cause of a failure.
        model: Set it to the name of the model.
        cost: Set it to what the run cost, in US dollars.
        steps: The tool calls recorded so far.
        experience: The record of the run once it has ended, and None until then.

    Example:
        >>> from lessonbook import Lessonbook
        >>> book = Lessonbook(":memory:", embedder=None)
        >>> with book.run("Refund order 7") as run:
        ...     run.instructions = "You are a support agent."
        ...     system_prompt = run.instructions + run.prompt
        ...     hint = run.step("refund", {"order": 7}, result="refunded")
        ...     run.finish("Refunded.", success=True)
        >>> run.experience.success, len(run.experience.steps)
        (True, 1)
    """

    def __init__(
        self,
        recorder: Recorder,
        task: Any,
        *,
        scope: str,
        id: str | int | None = None,
        group: str | int | None = None,
        user: str | int | None = None,
        conversation: str | None = None,
        tools: Collection[str] | None = None,
        context: Mapping[str, Any] | None = None,
        origin: Literal["live", "practice"] = "live",
        assignment: Assignment | None = None,
    ) -> None:
        self.recorder = recorder
        self.task = task
        self.scope = scope
        self.conversation = conversation
        self.id = self.conversation or (new_id() if id is None or id == "" else str(id))
        self.group = None if group is None else str(group)
        self.user = None if user is None or user == "" else str(user)
        self.tools = tools
        self.context = context
        self.instructions = ""
        self.steps: list[Step] = []
        self.experience: Experience | None = None
        self.model: str | None = None
        self.cost: float | None = None
        self.part = Part(conversation=self.conversation) if self.conversation else None
        """An adapter replaces it, to say how a later request can find this conversation."""
        self._tokens: int | None = None
        self._origin = origin
        self._lock = threading.Lock()
        self._turns: list[Turn] = []
        self._warned: list[Warned] = []
        self._final_fields: dict[str, Any] = {}
        self._notes: list[str] = []
        self._started_at, self._start_counter = now(), time.perf_counter()
        self._fixed_lessons = assignment
        self._state: ConversationState | None = None
        self._additions: Additions | None = None
        self._briefing: Briefing | None = None
        self._briefing_lock = threading.RLock()
        self._unheard: list[Any] = []
        self._is_opening_stored = False
        self._given: list[Any] = []
        self._plain_given: list[object] = []
        self._progress = RunProgress(None if self.conversation else self._started_at)
        recorder.track(scope, self.id, self)

    @property
    def lessons(self) -> list[LearningPoint]:
        """The lessons that this run is shown. Those that a trial withholds are left out."""
        return self.briefing.lessons

    @property
    def prompt(self) -> str:
        """The lessons as text to append to a prompt, or "". It only ever grows at its end, as new topics come up."""
        return self.briefing.prompt

    @property
    def new_prompt(self) -> str:
        """The end of `prompt` that this turn of a conversation has added, or "".

        To keep a provider's cache, append this to the user's message and keep it in your history, in place of
        appending `prompt` to the system prompt.
        """
        return self.briefing.new_prompt

    @property
    def examples(self) -> list[Example]:
        """The worked examples of the lessons that this run is shown."""
        return worked_examples(self.lessons)

    @property
    def briefing(self) -> Briefing:
        """What the run is told, with the lessons for all that the user has said so far. This may block."""
        with self._briefing_lock:
            briefing = self._briefing or self._begin_briefing()
            while self._unheard:
                with self.guard("recall lessons"):
                    briefing.hear(self._unheard.pop(0))
            return briefing

    @property
    def tokens(self) -> int | None:
        """The tokens that the run used. Set it to a number, or to a provider's usage object or dict."""
        return self._tokens

    @tokens.setter
    def tokens(self, used: object) -> None:
        with self.guard("record the tokens used"):
            self._tokens = None if used is None else _token_count(used)

    def check(self, tool: str, arguments: Any = None) -> str:
        """Checks a tool call before it is made, against the checks of all live lessons.

        A given call is warned of once in a run, so an agent that sends it again gets through. Nothing is raised. The
        book is asked only in a conversation, whose earlier turns it holds, and only if the tool has a check.

        Args:
            tool: The tool's name.
            arguments: The call's arguments, as a dict or as JSON text.

        Returns:
            The lessons whose checks fire, as text to give the agent in place of the result. Otherwise "". A step whose
            result is this text is not stored, since its call was not made.

        Example:
            >>> from lessonbook import LearningPoint
            >>> book = Lessonbook(":memory:", embedder=None)
            >>> rule = LearningPoint(lesson="Refund at most 100.", tools=["refund"], check="args.amount > 100")
            >>> _ = book.add_lesson(rule)
            >>> with book.run("Refund order 7") as run:
            ...     "Refund at most 100." in run.check("refund", {"amount": 250}), run.check("refund", {"amount": 250})
            (True, '')
        """
        try:
            briefing = self._briefing or self.briefing
            if warning := briefing.warning(tool, arguments, self.firing) if briefing.checks_for(tool) else "":
                self._warned.append(Warned(tool=tool, arguments=snapshot(arguments), after=len(self.steps)))
            return warning
        except Exception as error:  # noqa: BLE001 - the agent must go on.
            self.recorder.backend.faults.note("check a call", error)
            return ""

    def step(self, tool: str, arguments: Any = None, result: Any = None, error: object = None) -> str:
        """Records a tool call.

        Args:
            tool: The tool's name.
            arguments: The call's arguments. Values are copied as JSON, and other objects as their `str`.
            result: What the tool returned. An exception, or a result that marks itself as an error, is a failure.
            error: A message or an exception if the call failed, or True if `result` is the error message.

        Returns:
            If the call failed in a known way, the lesson for that failure, to append to the tool's reply. Otherwise "".

        Example:
            >>> with Lessonbook(":memory:", embedder=None) as book, book.run("Refund order 7") as run:
            ...     hint = run.step("refund", {"order": 7}, error=KeyError(7))
            >>> run.steps[0].error
            'KeyError: 7'
        """
        with self.guard("record a step"):
            step = to_step(tool, arguments, result, error)
            self.steps.append(step)
            with self.guard("recall a hint"):
                return "" if error_of(step) is None else render((self._briefing or self.briefing).hint(step))
        return ""

    def say(self, role: Literal["user", "assistant"], text: str) -> None:
        """Records a message that was sent after the task. The lessons that fit one of the user's join `prompt`."""
        with self.guard("record a turn"):
            self._turns.append(turn := Turn(role=role, text=as_text(snapshot(text)), after=len(self.steps)))
            if role == "user":
                self._unheard.append(turn.text)

    def finish(self, output: Any = None, *, success: bool | None = None, score: float | None = None) -> None:
        """Records the run's answer and, if it is known by now, its outcome.

        Args:
            output: The agent's answer.
            success: Whether the run did its task. It stays unknown until this or `Lessonbook.feedback` reports it.
            score: A rating of the run, such as 1 to 5. Without `success`, it counts as the outcome.
        """
        with self.guard("record an outcome"):
            if output is not None:  # An adapter may have recorded the answer already.
                self._final_fields["output"] = snapshot(output)
            outcome = Outcome(id=self.id, success=snapshot(success), score=snapshot(score))
            if not self.report(outcome) and (success is not None or score is not None):
                self.recorder.feedback(self.scope, outcome)

    def report(self, outcome: Outcome) -> bool:
        """Applies an outcome to a run that is still open. Returns False, and does nothing, if it has ended."""
        with self._lock:
            if self.experience is None:
                self._final_fields |= outcome.model_dump(include={"success", "score"}, exclude_none=True)
                self._notes += [outcome.note] if outcome.note else []
            return self.experience is None

    def end(self, error: BaseException | None = None) -> None:
        """Stores the run. A `with` block calls this for you, and further calls do nothing.

        Args:
            error: The exception that ended the run. It marks the run as failed, unless it is a cancellation or an
                interrupt.
        """
        with self._lock, self.guard("record a run"):
            if self.experience is None:
                self.part = self.part and self.part.model_copy(update={"success": self._final_fields.get("success")})
                self.experience = without_unmade_calls(self._as_experience(error))
                # Storing the opening has stored the task.
                self._store(self.experience.model_copy(update={"input": None} if self._is_opening_stored else {}))

    @property
    def is_briefed(self) -> bool:
        """Whether its lessons have been drawn."""
        return self._briefing is not None

    def continue_conversation(self, state: ConversationState) -> Additions:
        """Makes this a turn of the conversation, which an adapter has found. Only its own may follow the draws."""
        if self._additions is None:
            self._state, self.conversation, self.id = state, state.id, state.id
            self._additions = Additions(self.recorder.backend, self.scope, state.id, state.additions)
            self.part = self.part or Part(conversation=state.id)
            self.recorder.track(self.scope, self.id, self)
        return self._additions

    def begin(self) -> None:
        """Recalls the lessons for the task. A new conversation is stored now, so that feedback can reach it."""
        _ = self.briefing
        if self._state and not self._state.is_stored and not self._is_opening_stored:
            with self.guard("record a run"):
                opening = Experience(id=self.id, timestamp=self._started_at, **self._given_fields())
                self.recorder.store(self.scope, opening, [], 0, Part(conversation=self.id))
                self._is_opening_stored = True

    def __enter__(self) -> Self:
        self.begin()
        self._context_token = active_run.set(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._deactivate()
        self.end(error)

    async def __aenter__(self) -> Self:
        await asyncio.to_thread(self.begin)
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._deactivate()
        await shielded(self.end, error)

    def _as_experience(self, error: BaseException | None) -> Experience:
        if error is not None:
            self._final_fields["error"] = describe(error)
            self._final_fields |= {"success": False} if isinstance(error, Exception) else {}
        return Experience(
            id=self.id,
            instructions=as_text(self.instructions),
            steps=self.steps,
            turns=self._turns,
            warned=self._warned or None,
            notes=self._notes,
            tokens=self.tokens,
            cost=self.cost,
            model=self.model,
            timestamp=self._started_at,
            duration=timedelta(seconds=time.perf_counter() - self._start_counter),
            **self._given_fields(),
            **self._final_fields,
        )

    def _given_fields(self) -> dict[str, Any]:
        task = without_secret(self.task) if self._state and self._state.asks_secret else self.task
        given = {"input": snapshot(task), "context": _as_mapping(snapshot(self.context))}
        return given | {"group": self.group, "user": self.user, "origin": self._origin}

    def _store(self, run: Experience) -> None:
        briefing, part = self._briefing, self.part
        exposures, tokens = (list(briefing.exposures.values()), briefing.prompt_tokens) if briefing else ([], 0)
        is_stored = self.recorder.store(self.scope, run, exposures, tokens, part)
        if briefing and part and self.conversation:
            waiting = list(zip(reversed(part.waiting), reversed(run.steps), strict=False))[::-1]
            additions = list(briefing.additions.by_place.values())
            state = ConversationState(
                id=self.id,
                additions=additions,
                is_stored=True,
                waiting=waiting,
                paused=part.paused,
                asks_secret=asks_for_secret(run, otherwise=bool(self._state and self._state.asks_secret)),
            )
            self.recorder.conversations.remember(self.scope, state, part.marks, is_queued=not is_stored)

    def _deactivate(self) -> None:
        with suppress(ValueError):  # A generator may be closed from another context.
            active_run.reset(self._context_token)

    def _begin_briefing(self) -> Briefing:
        backend = self.recorder.backend
        if self.conversation and self._state is None:
            with self.guard("open a conversation"):
                self.continue_conversation(self.recorder.conversations.open(self.scope, self.conversation))
        additions = self._additions or Additions(backend, self.scope, self.conversation)
        unit = trial_unit(self.group, self.id, None if self.conversation else self._started_at)
        briefing = Briefing(
            backend, Audience(self.scope, unit, self.tools, self.context), additions, self._fixed_lessons
        )
        if self.task is not None or not self.has_stored_turns:
            with self.guard("recall lessons"):
                briefing.hear(self.task)
        self._briefing, self._start_counter = briefing, time.perf_counter()
        return briefing

    @property
    def has_stored_turns(self) -> bool:
        return bool(self._state and self._state.is_stored)

    def firing(self, tool: str, arguments: Any, checks: dict[str, str]) -> list[str]:
        """Returns the keys of the checks that are true of a call, given all that the run has recorded."""
        given = [self.task, self.instructions, self.context]
        if given != self._given:
            self._given, self._plain_given = given, list(map(snapshot, given))
        if self.part and self._state and (self._state.is_stored or self.experience):
            call = PlannedCallInTurn(
                conversation=self.id,
                turn=self.part.key,
                lessons=list(checks),
                tool=tool,
                arguments=snapshot(arguments),
                given=self._plain_given,
                steps=[] if self.experience else self.steps,
                turns=[] if self.experience else self._turns,
            )
            return self.recorder.backend.firing_checks(self.scope, call)
        self._progress.catch_up(self._plain_given, self.steps, self._turns)
        return self._progress.firing(tool, snapshot(arguments), checks)

    def guard(self, action: str) -> AbstractContextManager[None]:
        """Returns a context manager that logs and counts exceptions under `action`, instead of raising them."""
        return self.recorder.backend.faults.guard(action)


def _token_count(used: object) -> int:
    if type(used) is int and 0 <= used < 2**40:
        return used
    from lessonbook.formats.core.fields import tokens_in

    count = tokens_in(snapshot(vars(used) if hasattr(used, "__dict__") else used))
    if not count and used:
        raise UsageError(f"run.tokens takes a number or a provider's usage, and this {type(used).__name__} is neither.")
    return count


def _as_mapping(context: Any) -> dict[str, Any]:
    return context if isinstance(context, dict) else {} if context is None else {"value": context}
