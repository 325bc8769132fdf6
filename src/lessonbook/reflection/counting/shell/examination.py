"""Decides what to teach about a failure of a shell."""

from dataclasses import replace

from lessonbook.checks.backtest import backtest
from lessonbook.records import LearningPoint
from lessonbook.reflection.counting.remedies.base import Remedy
from lessonbook.reflection.counting.samples import FailureSample
from lessonbook.reflection.counting.shell.dead_ends import limit_of_the_tool, missing_program, rule_of_the_program
from lessonbook.reflection.counting.shell.evidence import ShellEvidence
from lessonbook.reflection.counting.shell.mends import find_mends
from lessonbook.reflection.counting.shell.wording import remedy_for


def remedies(sample: FailureSample) -> list[Remedy]:
    """With the outdated ones, whose lessons are retired."""
    evidence = ShellEvidence(sample)
    mends = list(find_mends(evidence))
    found = [remedy_for(evidence, mend) for mend in mends]
    found += missing_program(evidence, {place for mend in mends for place in mend.places})
    found = found or [*limit_of_the_tool(evidence)] or [*rule_of_the_program(evidence)]
    return [_with_precise_check(sample, remedy) for remedy in found if remedy.episodes or remedy.is_outdated]


def _with_precise_check(sample: FailureSample, remedy: Remedy) -> Remedy:
    """A check is kept if it warns of at most one working call for every ten failed calls that it catches."""
    if not remedy.check:
        return remedy
    point = LearningPoint(
        lesson=remedy.sentence,
        tools=sample.tools,
        check=remedy.check,
        targets=sample.keys,
        repositories=remedy.repositories,
    )
    found = backtest(point, (stored.run for stored in sample.runs))
    return remedy if found.caught and 10 * found.bothered <= found.caught else replace(remedy, check="")
