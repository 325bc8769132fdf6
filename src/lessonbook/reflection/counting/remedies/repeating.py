"""Retrying a call unchanged, not repeating it, and the tool's own rule."""

import re
from collections.abc import Sequence

from lessonbook.records import Step, as_text
from lessonbook.reflection.counting.arguments import MAJORITY
from lessonbook.reflection.counting.episodes import is_idle
from lessonbook.reflection.counting.remedies.finding import Finding, Remedy
from lessonbook.stats import Rate, fisher
from lessonbook.store import StoredRun

_RULE = re.compile(
    r"\b(?:must|cannot|can't|should|only|requires?|required|expected|missing|at (?:most|least)|exceeds?|too \w+|"
    r"ambiguous|already|insufficient|unsupported|deprecated|invalid \w+ \w+|command not found|is in \w+|"
    r"not (?:\w+ed|enough|valid|eligible|add up|match|equal|been|yet|an?|in|on))\b|"
    r"必须|不能|不得|只能|应[该为]|需要|缺少|不足|超[过出]|不支持|不一致|尚?未(?!找到|知)",
    re.I,
)


def retry(finding: Finding, recent: Sequence[StoredRun]) -> list[Remedy]:
    """A retry counts only if it is a response to the failure, and not a call that the agent repeats anyway."""
    at_once = [episode for episode in finding.episodes if _is_repeated(episode.run.steps, episode.start)]
    if len(at_once) < finding.fewest:
        return []
    worked = [episode for episode in at_once if episode.worked_unchanged and not episode.helpers]
    after_success = [
        _is_repeated(run.steps, index)
        for run in finding.sample(recent)
        for index, step in enumerate(run.steps)
        if step.error is None and step.tool == finding.episodes[0].failed.tool
    ]
    habit = Rate(sum(after_success), len(after_success))
    return [
        Remedy(
            "retry",
            worked if len(worked) >= max(finding.fewest, MAJORITY * len(at_once)) else [],
            p_value=fisher(Rate(len(at_once), len(finding.episodes)), habit),
            flawless=len(worked) == len(finding.episodes) and not habit.hits,
        )
    ]


def _is_repeated(steps: Sequence[Step], index: int) -> bool:
    call = steps[index]
    following = next((step for step in steps[index + 1 : index + 4] if not is_idle(step.tool)), None)
    return following is not None and (following.tool, following.arguments) == (call.tool, call.arguments)


def rule(finding: Finding, recent: Sequence[StoredRun]) -> list[Remedy]:
    """With no remedy: the tool's own rule, or at least not to repeat the call. Neither, if the same calls also work."""
    episodes = finding.episodes
    calls = finding.calls_in(stored.run for stored in recent)
    accepted = {as_text(step.arguments) for step in calls if step.error is None}
    also_work = sum(e.worked_unchanged or as_text(e.failed.arguments) in accepted for e in episodes)
    finding.also_works = also_work >= len(episodes) / 2
    if finding.is_transient or finding.outdated or finding.also_works:
        return []
    if _RULE.search(finding.signature):
        return [Remedy("rule", episodes)]
    repeating = [episode for episode in episodes if episode.repeats_in_vain]
    return [Remedy("stop", repeating)] if len(repeating) >= max(finding.fewest, len(episodes) / 4) else []
