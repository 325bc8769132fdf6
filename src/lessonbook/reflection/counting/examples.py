"""Picks a lesson's worked example from the runs that mended the failure, and gives it stand-ins."""

import re

from lessonbook.checks import PlannedCall, compile_check, replay
from lessonbook.privacy.stand_ins import with_stand_ins
from lessonbook.records import MIN_GROUPS, Example, Experience, as_text
from lessonbook.reflection.counting.episodes import Episode
from lessonbook.reflection.counting.remedies.base import Remedy
from lessonbook.reflection.counting.samples import FailureSample
from lessonbook.text.actions import is_idle
from lessonbook.text.clipping import GAP
from lessonbook.text.injection import looks_like_injection
from lessonbook.text.values import leaves, significant_digits

MAX_RESULT_CHARS = 200
MAX_EXAMPLE_CHARS = 900
MAX_STEPS = 4
MAX_CANDIDATES = 12

_PROSE = re.compile(r"(?:\b[^\W\d_]+[ ,:]+){3}[^\W\d_]|[\u3400-\u9fff]{8}")
_WORDS = re.compile(r"[\u3400-\u9fff]|\b[^\W\d_]+\b")
_PIECE = re.compile(r"[1-9]\d*|[^\W\d_]{2,}")
_NUMBER = re.compile(r"\d+(?:\.\d+)?")


def worked_example(sample: FailureSample, remedy: Remedy, lesson: str) -> Example | None:
    """The example that loses the fewest words, from a run that passed if there is one.

    The constants that the lesson quotes stay as they are.
    """
    if not remedy.prevents or len(remedy.episodes) < MIN_GROUPS or not sample.has_several_people:
        return None
    found = [(one, plain) for one in remedy.episodes if (plain := _as_it_should_have_gone(one, remedy))]
    if not found:
        return None
    ranked = []
    for episode, plain in found[:MAX_CANDIDATES]:
        masked = with_stand_ins(plain, sample.provenance, lesson)
        lost = 1 - len(_WORDS.findall(masked.task)) / max(1, len(_WORDS.findall(plain.task)))
        has_whole_calls = GAP not in as_text([step.arguments for step in masked.steps])
        is_sound = has_whole_calls and _still_adds_up(plain, masked) and _shows_the_mend(episode, masked)
        if is_sound and not _is_warned_of(masked, remedy, sample):
            ranked.append(((episode.run.success is not True, lost, len(as_text(plain))), masked))
    return min(ranked, key=lambda item: item[0])[1] if ranked else None


def _as_it_should_have_gone(episode: Episode, remedy: Remedy) -> Example | None:
    """The run's working calls, up to the one that had failed."""
    run = episode.run
    if not episode.fix or not episode.is_mended or not run.request:
        return None
    if any(turn.role == "user" and 0 < turn.after <= episode.retries[-1] for turn in run.turns):
        return None  # The calls may rest on something that the user said after the task.
    named = zip(episode.names, run.steps[: episode.retries[-1] + 1], strict=False)
    working = [(name, step) for name, step in named if step.error is None and not is_idle(name)]
    steps, firsts = [step for _, step in working], [step for name, step in working if name == remedy.first]
    if not steps or (remedy.first and not firsts):
        return None
    if len(steps) > MAX_STEPS or run.success is False:
        steps = [*firsts[-2:], episode.fix]
    is_whole = run.success is not False and run.steps[-1] is episode.fix
    example = Example(
        task=run.request,
        steps=[step.model_copy(update={"result": _if_short(step.result)}) for step in steps],
        output=run.output if is_whole and len(as_text(run.output)) <= MAX_RESULT_CHARS else None,
    )
    text = as_text(example)
    return example if len(text) <= MAX_EXAMPLE_CHARS and not looks_like_injection(text) else None


def _shows_the_mend(episode: Episode, masked: Example) -> bool:
    """A stand-in for the corrected value teaches nothing, unless the example shows where it comes from."""
    shown, real = masked.steps[-1].arguments, episode.fix and episode.fix.arguments
    if not isinstance(shown, dict) or not isinstance(real, dict):
        return True
    given = set(_PIECE.findall(as_text([masked.task, *(step.result for step in masked.steps[:-1])]).casefold()))
    replaced = (shown[name] for name in episode.changed_arguments & shown.keys() if shown[name] != real.get(name))
    return all(not isinstance(value, str) or given & set(_PIECE.findall(value.casefold())) for value in replaced)


def _still_adds_up(plain: Example, masked: Example) -> bool:
    """A stand-in breaks a number that was worked out from another, as 120 minutes is from 2 hours."""

    def numbers(example: Example) -> tuple[list[str], list[str]]:
        given = _NUMBER.findall(" ".join([example.task, *(as_text(step.result) for step in example.steps)]))
        sent = [str(value) for step in example.steps for value in leaves(step.arguments) if type(value) in (int, float)]
        given, sent = list(map(significant_digits, given)), list(map(significant_digits, sent))
        return [number for number in given if number not in sent], [number for number in sent if number not in given]

    given, sent = numbers(plain)
    are_ids = not given and all(len(number) > 4 for number in sent)
    return not sent or are_ids or (given, sent) == numbers(masked)


def _is_warned_of(example: Example, remedy: Remedy, sample: FailureSample) -> bool:
    return bool(remedy.check) and any(
        step.tool in sample.tools and PlannedCall(step.tool, step.arguments, state).fires(compile_check(remedy.check))
        for step, state in replay(Experience(input=example.task, steps=example.steps))
    )


def _if_short(value: object) -> object:
    """Prose is left out too: the example is about the calls, and a sentence from a tool could be an order."""
    text = as_text(value)
    return value if len(text) <= MAX_RESULT_CHARS and not _PROSE.search(text) else "…"
