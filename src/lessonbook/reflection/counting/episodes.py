"""What a run did about one of its failures."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from lessonbook.records import Experience, Step
from lessonbook.reflection.counting.counts import RunDigest
from lessonbook.store import StoredRun
from lessonbook.text.actions import is_idle
from lessonbook.text.signatures import CRASH
from lessonbook.text.values import decoded
from lessonbook.text.words import words

MAX_FOLLOWED_STEPS = 100
"""Steps after a failure that are looked at."""


@dataclass
class Episode:
    """A run from its first failure with `key` until the same action works, or the run ends."""

    stored: StoredRun
    digest: RunDigest
    key: str
    start: int

    @classmethod
    def find(cls, stored: StoredRun, digest: RunDigest, key: str) -> Episode | None:
        if key == digest.crash:  # It is treated as the run's only step.
            run = stored.run.model_copy(update={"steps": [Step(tool=CRASH, error=stored.run.error)]})
            return cls(stored._replace(run=run), digest._replace(steps=[(CRASH, key)]), key, 0)
        start = next((index for index, (_, failure) in enumerate(digest.steps) if failure == key), None)
        return None if start is None else cls(stored, digest, key, start)

    @property
    def run(self) -> Experience:
        return self.stored.run

    @property
    def action(self) -> str:
        return self.digest.steps[self.start][0]

    @property
    def failed(self) -> Step:
        return self.run.steps[self.start]

    @cached_property
    def names(self) -> list[str]:
        """The action of each step, as it relates to the failed call."""
        names = [named for named, _ in self.digest.steps[: self.start + MAX_FOLLOWED_STEPS]]
        steps, failed = self.run.steps, self.failed
        same_tool = [index for index in range(self.start + 1, len(names)) if steps[index].tool == failed.tool]
        again = next((index for index in same_tool if steps[index].arguments == failed.arguments), None)
        if again is not None and steps[again].error is None:
            # Then the calls in between, such as a log-in through the same HTTP tool, were means and not retries.
            for index in same_tool[: same_tool.index(again)]:
                if names[index] == self.action and steps[index].error is None:
                    names[index] = f"{failed.tool}:{_difference(failed, steps[index])}"
        return names

    @cached_property
    def retries(self) -> list[int]:
        """The later tries of the action, up to the first that worked."""
        tries = []
        for index in range(self.start + 1, len(self.names)):
            if self.names[index] == self.action:
                tries.append(index)
                if self.run.steps[index].error is None:
                    break
        return tries

    @cached_property
    def fix(self) -> Step | None:
        """The retry that worked."""
        last = self.run.steps[self.retries[-1]] if self.retries else None
        return last if last and last.error is None else None

    @cached_property
    def tried(self) -> dict[str, bool]:
        """Each new call between the failure and a retry, and whether the failure came back after it.

        An action that was called before is new if it is now about the same thing as the failed call.
        """
        earlier = self._worked(0, self.start)
        known = {named for named, _ in earlier}
        linked = {named for named, index in earlier if share_a_value(self.run.steps[index], self.failed)}
        last_failure = max([self.start, *self._relapses])
        first_calls: dict[str, int] = {}
        for named, index in self._worked(self.start, self.retries[-1] if self.retries else self.start):
            if named not in known or (named not in linked and share_a_value(self.run.steps[index], self.failed)):
                first_calls.setdefault(named, index)
        return {named: index < last_failure for named, index in first_calls.items()}

    @cached_property
    def cleared(self) -> int | None:
        """The first retry that got past the failure, if only to meet another."""
        return next((index for index in self.retries if self.digest.steps[index][1] != self.key), None)

    @cached_property
    def helpers(self) -> dict[str, Step]:
        """The calls made just before the first retry that got past the failure."""
        if (cleared := self.cleared) is None:
            return {}
        since = max(index for index in (self.start, *self._relapses) if index < cleared)
        return {named: self.run.steps[index] for named, index in self._worked(since, cleared)}

    @property
    def repeats_in_vain(self) -> bool:
        """Whether a call that had failed was made again unchanged, and failed again."""
        calls = [self.run.steps[index].arguments for index in (self.start, *self._relapses)]
        return any(call == previous for previous, call in pairwise(calls))

    @property
    def repeats_at_once(self) -> bool:
        steps = self.run.steps
        return any(steps[index].arguments == steps[index - 1].arguments for index in self._relapses)

    @property
    def worked_unchanged(self) -> bool:
        return self.fix is not None and self.fix.arguments == self.failed.arguments

    @property
    def is_mended(self) -> bool:
        """Whether the retry shows a remedy.

        A wrong value may be accepted, so a changed call counts only in a run that did not fail.
        """
        return self.fix is not None and (self.worked_unchanged or (self.run.success is not False and self.is_retried))

    @cached_property
    def changed_arguments(self) -> set[str]:
        """The names of the arguments that differ in the retry that mended the call."""
        old, new = decoded(self.failed.arguments), self.is_mended and self.fix and decoded(self.fix.arguments)
        if not isinstance(old, dict) or not isinstance(new, dict):
            return set()
        return {name for name in old.keys() | new.keys() if old.get(name) != new.get(name)}

    @property
    def is_retried(self) -> bool:
        """Whether the last try was at the same thing. Two commands of one program may be unrelated."""
        if not self.retries or self.action == self.failed.tool:
            return bool(self.retries)
        steps = self.failed, self.run.steps[self.retries[-1]]
        old, new = (set(words(" ".join(_values(step))[:2000])) for step in steps)
        return 2 * len(old & new) >= len(old)

    @cached_property
    def _relapses(self) -> list[int]:
        return [index for index in self.retries if self.digest.steps[index][1] == self.key]

    def _worked(self, start: int, end: int) -> list[tuple[str, int]]:
        return [
            (named, index)
            for index, named in enumerate(self.names[start:end], start)
            if self.digest.steps[index][1] is None and named != self.action and not is_idle(named)
        ]


def share_a_value(one: Step, other: Step) -> bool:
    """Whether two calls are about the same thing, such as an order or a file."""
    return not _values(one).keys().isdisjoint(_values(other))


def _values(step: Step) -> dict[str, None]:
    values = step.arguments.values() if isinstance(step.arguments, dict) else [step.arguments]
    return dict.fromkeys(str(value) for value in values if type(value) in (str, int) and value != "")


def _difference(failed: Step, other: Step) -> str:
    if isinstance(failed.arguments, dict) and isinstance(other.arguments, dict):
        other = Step(tool=other.tool, arguments={name: other.arguments.get(name) for name in failed.arguments})
    return " ".join(value for value in _values(other) if value not in _values(failed))[:80]
