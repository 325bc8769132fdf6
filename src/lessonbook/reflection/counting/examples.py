"""Picks a lesson's worked example from the runs that did not fail, and gives it stand-ins."""

import re

from lessonbook.lessons.anonymize import StandIns, Vocabulary
from lessonbook.records import MIN_GROUPS, Example, Step, as_text
from lessonbook.reflection.counting.episodes import Episode, is_idle
from lessonbook.reflection.counting.remedies import Remedy
from lessonbook.text.injection import looks_like_injection

LONGEST_RESULT = 200
LONGEST_EXAMPLE = 900
MOST_STEPS = 4
MOST_GARBLED = 0.4
"""The share of a task's words that may be stand-ins."""
_PROSE = re.compile(r"(?:\b[^\W\d_]+[ ,:]+){3}[^\W\d_]|[\u3400-\u9fff]{8}")
_WORDS = re.compile(r"[\u3400-\u9fff]|\b[^\W\d_]+\b")


def worked_example(remedy: Remedy, vocabulary: Vocabulary) -> Example | None:
    """The example that needs the fewest stand-ins, from a run that passed if there is one."""
    ranked = []
    for passed, plain in plain_examples(remedy):
        calls = [part for step in plain.steps for part in (step.arguments, step.result)]
        task, output, *calls = StandIns(vocabulary).together([plain.task, plain.output, *calls])
        words = list(zip(_WORDS.findall(plain.task), _WORDS.findall(task), strict=False))
        garbled = sum(old != new for old, new in words) / max(1, len(words))
        if garbled <= MOST_GARBLED:
            steps = [
                Step(tool=step.tool, arguments=arguments, result=result)
                for step, arguments, result in zip(plain.steps, calls[::2], calls[1::2], strict=True)
            ]
            ranked.append(((not passed, garbled, len(as_text(plain))), Example(task=task, steps=steps, output=output)))
    return min(ranked, key=lambda item: item[0])[1] if ranked else None


def plain_examples(remedy: Remedy) -> list[tuple[bool, Example]]:
    """The candidates with their real values, each with whether its run is known to have passed."""
    if remedy.kind not in ("first", "argument") or len(remedy.episodes) < MIN_GROUPS:
        return []
    found = [(episode.run.success is True, _as_it_should_have_gone(episode, remedy)) for episode in remedy.episodes]
    return [(passed, example) for passed, example in found if example]


def _as_it_should_have_gone(episode: Episode, remedy: Remedy) -> Example | None:
    """The run's working calls, up to the one that had failed."""
    run = episode.run
    if not episode.fix or run.success is False or not run.task:
        return None
    named = zip(episode.names, run.steps[: episode.retries[-1] + 1], strict=False)
    working = [(name, step) for name, step in named if step.error is None and not is_idle(name)]
    steps, firsts = [step for _, step in working], [step for name, step in working if name == remedy.first]
    if remedy.first and not firsts:
        return None
    if len(steps) > MOST_STEPS:
        steps = [*firsts[-2:], episode.fix]
    example = Example(
        task=run.task,
        steps=[step.model_copy(update={"result": _if_short(step.result)}) for step in steps],
        output=run.output if run.steps[-1] is episode.fix and len(as_text(run.output)) <= LONGEST_RESULT else None,
    )
    text = as_text(example)
    return example if len(text) <= LONGEST_EXAMPLE and not looks_like_injection(text) else None


def _if_short(value: object) -> object:
    """Prose is left out too: the example is about the calls, and a sentence from a tool could be an order."""
    text = as_text(value)
    return value if len(text) <= LONGEST_RESULT and not _PROSE.search(text) else "…"
