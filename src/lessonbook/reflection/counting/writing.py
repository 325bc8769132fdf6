"""Turns a remedy into a lesson: its sentence, its check, its backtest, when it is delivered, and a worked example."""

from collections.abc import Callable

from lessonbook.checks.backtest import backtest, messages_before
from lessonbook.lessons.curator import MAX_CITED_RUNS, MAX_EXAMPLE_CHARS, support_confidence
from lessonbook.records import Backtest, LearningPoint, digest
from lessonbook.records.lessons import repository_in
from lessonbook.reflection.counting import miner
from lessonbook.reflection.counting.contrasts import Contrast
from lessonbook.reflection.counting.examples import worked_example
from lessonbook.reflection.counting.quoting import short_quote
from lessonbook.reflection.counting.remedies.base import Remedy
from lessonbook.reflection.counting.samples import CallSample, FailureSample
from lessonbook.store import StoredRun
from lessonbook.text.injection import looks_like_injection
from lessonbook.text.signatures import CRASH

MIN_REACH = 0.9
"""A lesson is given to every run if its topic would have reached less than this share of the runs that needed it."""
LONG_CHAT_MESSAGES = 3
MIN_LONG_CHATS = 10
FOLDS = 4
_GROWTH = 1.1

Reach = Callable[[LearningPoint, list[list[str]]], int]
"""Counts the runs, each given by its messages, in which a lesson fits one."""


def lesson_id(identity: str) -> str:
    """The same remedy always gets the same id, which is why reflecting again cannot duplicate it."""
    return digest(identity)[:10]


def write(sample: FailureSample, remedy: Remedy, reach: Reach, old: LearningPoint | None) -> LearningPoint | None:
    """`old` is the stored lesson for this remedy, if there is one. Returns None if there is nothing safe to say."""
    text = _text(sample, remedy)
    if looks_like_injection(text):
        return None
    groups = _count_support(sample, remedy)
    point = _draft(sample, remedy.identity, text, remedy.check, remedy.category, groups).model_copy(
        update={
            "applicability": 0.9 if remedy.prevents else 0.7,
            "targets": [] if sample.actions == [CRASH] else sample.keys,
            "repositories": remedy.repositories,
            "hint_only": remedy.delivery == "hint",
            "held": remedy.needs_approval,
        }
    )
    if remedy.delivery:
        hit = sum(point.holds_in(repository_in(episode.run.context)) for episode in sample.episodes)
        hit = min(hit, remedy.backtest.runs) if remedy.backtest else hit
        is_standing = remedy.delivery == "standing"
        reach_of = {"needed": hit, "reached": hit} if is_standing else {"hinted": hit}
        found = (remedy.backtest or Backtest(runs=len(sample.episodes))).model_copy(update=reach_of)
        return point.model_copy(update={"standing": is_standing, "backtest": found})
    if old and old.backtest and old.status != "pending" and old.check == point.check and groups <= old.groups * _GROWTH:
        worked = None if old.worked else worked_example(sample, remedy, old.lesson)
        return point.model_copy(update={"standing": old.standing, "backtest": old.backtest, "worked": worked})
    needed, reached = _reach_on_other_groups(sample, remedy, point, reach)
    standing = remedy.prevents and not _is_reach_enough(sample, needed, reached)
    found = _backtest(point, sample.runs).model_copy(
        update={"needed": needed, "reached": needed if standing else reached}
    )
    worked = None if old and old.worked and old.backtest else worked_example(sample, remedy, text)
    return point.model_copy(update={"standing": standing, "backtest": found, "worked": worked})


def write_contrast(contrast: Contrast) -> LearningPoint:
    sample, condition = contrast.sample, contrast.condition
    text = miner.sentence_for(sample, condition) + sample.say(".", "。")
    groups = len({stored.run.group_key for stored in contrast.runs})
    point = _draft(sample, f"outcome\n{sample.actions[0]}\n{condition.check}", text, condition.check, "policy", groups)
    return point.model_copy(update={"held": True, "backtest": _backtest(point, sample.runs)})


def _draft(sample: CallSample, identity: str, text: str, check: str, category: str, groups: int) -> LearningPoint:
    return LearningPoint(
        id=lesson_id(identity),
        lesson=text,
        context=sample.say(f"calling {sample.name}", f"调用 {sample.name}") if sample.tools else "",
        category=category,
        confidence=support_confidence(max(groups, 2)),  # A single group is examined only if it fails repeatedly.
        origin="counting",
        tools=sample.tools,
        check=check,
        groups=groups,
    )


def _text(sample: FailureSample, remedy: Remedy) -> str:
    if remedy.quotes_error or not (quote := short_quote(sample)):
        return remedy.sentence + sample.say(".", "。")
    english, chinese = ("fails", "会") if remedy.is_sure else ("may fail", "可能")
    quote = sample.quoted(quote)
    return remedy.sentence + sample.say(f", or it {english} with {quote}.", f"，否则{chinese}报错{quote}。")


def _count_support(sample: FailureSample, remedy: Remedy) -> int:
    """The groups that show the remedy. Once it holds in much of a sample that is not whole, as many of all groups."""
    counts, examined, shown = sample.history.counts, len(sample.by_group), len(remedy.episodes)
    groups = max(map(counts.count_groups, sample.keys))
    is_typical = examined >= MAX_CITED_RUNS and shown >= examined / 4
    return max(shown, groups * shown // examined) if is_typical else shown


def _backtest(point: LearningPoint, runs: list[StoredRun]) -> Backtest:
    """Without the ids of runs, which a lesson's history must not keep."""
    found = backtest(point, (stored.run for stored in runs))
    return found.model_copy(update={"caught_in": [], "bothered_in": []})


def _is_reach_enough(sample: FailureSample, needed: int, reached: int) -> bool:
    """Among a handful of tasks, one miss says little. Among a handful of long chats, some message fits by luck."""
    messages = [len(messages_before(one.run, one.start)) for one in sample.episodes[:MAX_CITED_RUNS]]
    if needed < MIN_LONG_CHATS and sum(messages) >= LONG_CHAT_MESSAGES * len(messages):
        return False
    return needed - reached <= max(1, (1 - MIN_REACH) * needed + 1e-9)


def _reach_on_other_groups(
    sample: FailureSample, remedy: Remedy, point: LearningPoint, reach: Reach
) -> tuple[int, int]:
    """The latest runs that hit the failure, and how many the lesson fits when it has no example from their group."""
    latest, reached = sample.episodes[:MAX_CITED_RUNS], 0
    groups = list(dict.fromkeys(episode.digest.group for episode in latest))
    for fold in range(FOLDS):
        unseen = set(groups[fold::FOLDS])
        tasks = [messages_before(one.run, one.start) for one in latest if one.digest.group in unseen]
        seen = [one.run.request for one in remedy.episodes[:MAX_CITED_RUNS] if one.digest.group not in unseen]
        examples = [task[: 10 * MAX_EXAMPLE_CHARS] for task in seen]
        reached += reach(point.model_copy(update={"examples": examples}), tasks) if tasks else 0
    return len(latest), reached
