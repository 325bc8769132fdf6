"""What one run is told, at all four moments: as it starts, after each message, before a call and after a failed one.

A lesson is drawn once, and a text never changes. In a conversation both are stored before they are used, so that they
hold for every later turn, in any process. The Python API and the server both use this.
"""

import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import orjson

from lessonbook import delivery
from lessonbook.backends import Backend
from lessonbook.lessons.assignment import AssignedCheck, Assignment
from lessonbook.recall.prompt import render_warning
from lessonbook.recording.serialize import snapshot
from lessonbook.records import Addition, Exposure, LearningPoint, Step, digest
from lessonbook.records.trials import Delivery
from lessonbook.text.values import decoded
from lessonbook.text.words import count_tokens

MAX_LESSONS_IN_RUN = 30
"""Each message has the budget of a prompt. Once a run's messages have brought this many lessons, no more arrive."""
_PROMPT = "prompt "
type Firing = Callable[[str, Any, dict[str, str]], list[str]]
"""Takes a tool, its arguments, and checks by lesson id. Returns the ids of those that are true."""


class Additions:
    """The additions of one conversation. Without an `id` they are kept in memory only. Thread-safe."""

    def __init__(self, backend: Backend, scope: str, id: str | None = None, known: Sequence[Addition] = ()) -> None:
        self.id = id
        self.by_place = {addition.place: addition for addition in known}
        self._backend, self._scope = backend, scope

    def add(self, addition: Addition) -> Addition:
        """Returns the addition that the place has now, which is another if another process was first."""
        if addition.place not in self.by_place:
            stored = self._backend.add_to_conversation(self._scope, self.id, addition) if self.id else [addition]
            self.by_place = self.by_place | {one.place: one for one in stored}
        return self.by_place[addition.place]

    def under(self, prefix: str) -> list[Addition]:
        return [addition for place, addition in self.by_place.items() if place.startswith(prefix)]


@dataclass(frozen=True)
class Audience:
    """Whom lessons are drawn for. `unit` is from `trial_unit`, and `always` withholds nothing."""

    scope: str
    unit: str
    tools: Collection[Any] | None = None
    context: Mapping[str, Any] | None = None
    always: bool = False
    known: Collection[str] = ()
    """Ids of lessons that the agent has from elsewhere, such as a file of instructions. No prompt gets them."""


class Briefing:
    """Thread-safe. `fixed` gives a run these lessons and no others. Methods may block, and raise."""

    def __init__(
        self, backend: Backend, audience: Audience, additions: Additions, fixed: Assignment | None = None
    ) -> None:
        self.additions = additions
        self._backend, self._audience, self._is_fixed = backend, audience, fixed is not None
        self._earlier = set(additions.by_place)
        self._checks = None if fixed is None else fixed.checks
        self._checks_by_tool: dict[str, list[AssignedCheck]] = {}
        self._lock = threading.RLock()
        if fixed:
            additions.add(Addition(place=_PROMPT, text=fixed.prompt, lessons=fixed.lessons, exposures=fixed.exposures))

    @property
    def lessons(self) -> list[LearningPoint]:
        return [point for addition in self.additions.under(_PROMPT) for point in addition.lessons]

    @property
    def prompt(self) -> str:
        return "".join(addition.text for addition in self.additions.under(_PROMPT))

    @property
    def new_prompt(self) -> str:
        """The end of `prompt` that earlier turns did not have."""
        return "".join(one.text for one in self.additions.under(_PROMPT) if one.place not in self._earlier)

    @property
    def prompt_tokens(self) -> int:
        return count_tokens(text) if (text := self.new_prompt) else 0

    @property
    def exposures(self) -> dict[str, Exposure]:
        """By lesson id, the first draw of each lesson whose moment has come."""
        found: dict[str, Exposure] = {}
        for addition in self.additions.by_place.values():
            for exposure in addition.exposures:
                found.setdefault(exposure.lesson, exposure)
        return found

    def hear(self, message: Any) -> None:
        """Recalls the lessons for the task, or for a later message of the user, that the run does not have yet."""
        with self._lock:
            earlier = self.additions.under(_PROMPT)
            known = [exposure.lesson for one in earlier for exposure in one.exposures]
            if self._is_fixed or len(known) >= MAX_LESSONS_IN_RUN:
                return
            offered = self._assign(message, known + [id for id, one in self.exposures.items() if not one.shown])
            if offered.exposures:
                exposures = self._as_drawn(offered.exposures, "prompt")
                place = f"{_PROMPT}{len(earlier)}"
                new = Addition(place=place, text=offered.prompt, lessons=offered.lessons, exposures=exposures)
                if self.additions.add(new).text != new.text:  # Another turn took the place at the same time.
                    self.hear(message)

    def hint(self, step: Step) -> list[LearningPoint]:
        """Returns the lessons for a step that failed in a known way."""
        if self._is_fixed:
            return []
        audience = self._audience
        offered = delivery.for_failure(
            self._backend,
            audience.scope,
            step,
            unit=audience.unit,
            exposures=self.exposures.values(),
            always=audience.always,
            context=audience.context,
        )
        with self._lock:
            if new := [one for one in offered.exposures if one.lesson not in self.exposures]:
                place = f"hint {digest(' '.join(one.lesson for one in new))}"
                self.additions.add(Addition(place=place, exposures=self._as_drawn(new, "hint")))
        return [point for point in offered.lessons if self.exposures[point.id].shown]

    def checks_for(self, tool: str) -> list[AssignedCheck]:
        if (own := self._checks_by_tool.get(tool)) is None:
            checks = self._assign("", ()).checks if self._checks is None else self._checks
            own = self._checks_by_tool[tool] = [one for one in checks if tool in one.tools or not one.tools]
        return own

    def is_unchecked(self, tool: str) -> bool:
        """Whether the tool is known to have no check. It never blocks."""
        return self._checks is not None and not self.checks_for(tool)

    def warning(self, tool: str, arguments: Any, firing: Firing) -> str:
        """Returns the lessons that object to a call, as text, the first time that it is checked. Else ""."""
        if not (checks := {one.exposure.lesson: one for one in self.checks_for(tool)}):
            return ""
        with self._lock:
            fired = [checks[id] for id in firing(tool, arguments, {id: one.check for id, one in checks.items()})]
            if not fired or (place := f"warning {_call_key(tool, arguments)}") in self.additions.by_place:
                return ""
            exposures = self._as_drawn([one.exposure for one in fired], "check")
            self.additions.add(Addition(place=place, exposures=exposures))
        return render_warning([one.lesson for one in fired if self.exposures[one.exposure.lesson].shown])

    def _assign(self, message: Any, known: Collection[str]) -> Assignment:
        audience = self._audience
        offered = delivery.assign(
            self._backend,
            audience.scope,
            message,
            unit=audience.unit,
            tools=audience.tools,
            always=audience.always,
            known=[*known, *audience.known],
            context=audience.context,
        )
        self._checks, self._checks_by_tool = offered.checks, {}
        return offered

    def _as_drawn(self, exposures: Sequence[Exposure], moment: Delivery) -> list[Exposure]:
        return [exposure.model_copy(update={"moment": moment}) for exposure in exposures]


def _call_key(tool: str, arguments: Any) -> str:
    return digest(orjson.dumps([tool, decoded(snapshot(arguments))], option=orjson.OPT_SORT_KEYS))
