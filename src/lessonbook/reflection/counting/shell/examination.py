"""Decides what to teach about a failure of a shell."""

from dataclasses import replace

from lessonbook.checks.backtest import backtest
from lessonbook.records import Backtest, Experience, LearningPoint
from lessonbook.reflection.counting.remedies.base import Remedy
from lessonbook.reflection.counting.samples import FailureSample
from lessonbook.reflection.counting.shell.dead_ends import limit_of_the_tool, missing_program, rule_of_the_program
from lessonbook.reflection.counting.shell.evidence import ShellEvidence
from lessonbook.reflection.counting.shell.mends import find_mends
from lessonbook.reflection.counting.shell.sessions import Session
from lessonbook.reflection.counting.shell.wording import remedy_for


def remedies(sample: FailureSample) -> list[Remedy]:
    """With the outdated ones, whose lessons are retired."""
    evidence = ShellEvidence(sample)
    mends = list(find_mends(evidence))
    found = [remedy_for(evidence, mend) for mend in mends]
    found += missing_program(evidence, {place for mend in mends for place in mend.places})
    found = found or [*limit_of_the_tool(evidence)] or [*rule_of_the_program(evidence)]
    return [one if one.is_outdated else _backtested(evidence, one) for one in found if one.episodes or one.is_outdated]


def _backtested(evidence: ShellEvidence, remedy: Remedy) -> Remedy:
    """Its check is kept if it warns of at most one working call for every ten failed calls that it catches."""
    sample, failing = evidence.sample, {one.command.name for one in evidence.attempts}
    sessions = evidence.sessions(remedy.repositories or None, failing if remedy.check else ())
    calls = [call for session in sessions for call in session.calls if call.step.tool in sample.tools]
    point = LearningPoint(lesson=remedy.sentence, tools=sample.tools, check=remedy.check, targets=sample.keys)
    found = backtest(point, (_that_may_fire(session, remedy.check, sample.keys) for session in sessions))
    if not found.caught or 10 * found.bothered > found.caught:
        remedy, found = replace(remedy, check=""), Backtest(runs=found.runs, failed_calls=found.failed_calls)
    totals = {"working_calls": sum(call.worked for call in calls), "caught_in": [], "bothered_in": []}
    return replace(remedy, backtest=found.model_copy(update=totals))


def _that_may_fire(session: Session, check: str, keys: list[str]) -> Experience:
    """The run with only its failures and the calls of programs that the check names, since it looks at no others."""
    steps = [
        call.step
        for call in session.calls
        if call.key in keys or any(f'"{one.program}' in check for one in call.commands)
    ]
    return session.stored.run.model_copy(update={"steps": steps})
