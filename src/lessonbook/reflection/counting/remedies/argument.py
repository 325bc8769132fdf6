"""The remedy of changing an argument."""

from collections import Counter
from collections.abc import Sequence

from lessonbook.records import MIN_GROUPS
from lessonbook.reflection.counting import arguments
from lessonbook.reflection.counting.arguments import KINDS, ArgumentChange, Form, flatten, has_form
from lessonbook.reflection.counting.episodes import Episode
from lessonbook.reflection.counting.remedies.finding import Finding, Remedy
from lessonbook.stats import Rate, fisher, split_rates
from lessonbook.store import StoredRun
from lessonbook.text.signatures import failure_key

_EXACT = ("scale", "prefix", "suffix")
"""Changes that are no coincidence. Any other form may be one."""
_NEARLY_ALL = 0.9


def change_argument(finding: Finding, dropped: dict[Form, list[Episode]], recent: Sequence[StoredRun]) -> list[Remedy]:
    return [*_from_retries(finding, dropped, recent), *_from_other_runs(finding, recent)]


def _from_retries(finding: Finding, dropped: dict[Form, list[Episode]], recent: Sequence[StoredRun]) -> list[Remedy]:
    changes, retries = arguments.changes(finding.episodes, dropped, finding.fewest)
    changes = [change for change in changes if change.unchanged <= retries / 5]
    if not changes:
        return [Remedy("argument", [])] if retries >= MIN_GROUPS else []
    main = changes[0]
    p_value = fisher(Rate(len(main.episodes), retries), Rate(main.unchanged, retries))
    flawless = len(main.episodes) == retries and not main.unchanged
    if main.form.kind not in _EXACT:
        without, with_it = _failure_rates(finding, main, recent)
        holds = with_it.share <= without.share / 4
        flawless = flawless and holds and without.share >= _NEARLY_ALL
        p_value = max(p_value, fisher(without, with_it)) if holds else 1.0
    forms = sorted(change.form for change in changes)
    working = main.episodes[0].fix
    return [Remedy("argument", main.episodes, forms=forms, working=working, p_value=p_value, flawless=flawless)]


def _failure_rates(finding: Finding, change: ArgumentChange, recent: Sequence[StoredRun]) -> tuple[Rate, Rate]:
    """How often calls without the form fail in this way, and calls with it, since the change was first needed."""
    calls = finding.calls_in(finding.sample(recent, min(episode.stored.seq for episode in change.episodes)))
    known = set(map(id, calls))
    calls += [episode.fix for episode in change.episodes if episode.fix and id(episode.fix) not in known]
    counts: Counter[tuple[bool, bool]] = Counter()
    for step in calls:
        if (key := failure_key(step)) in (None, finding.key):
            counts[has_form(flatten(step.arguments), change.form), key is not None] += 1
    return split_rates(counts)


def _from_other_runs(finding: Finding, recent: Sequence[StoredRun]) -> list[Remedy]:
    """Where agents give up: a form that the working calls of other runs have, and none of the failed calls."""
    stuck = [episode for episode in finding.episodes if not episode.fix]
    if len(stuck) < max(MIN_GROUPS, len(finding.episodes) / 4) or finding.is_transient:
        return []
    working = {
        run.group_key: (step, run.task)
        for run in finding.sample(recent, min(episode.stored.seq for episode in stuck))
        for step in finding.calls_in([run] if run.success is not False else [])[:3]
        if step.error is None
    }
    failed = [flatten(episode.failed.arguments) for episode in stuck]
    flats = [flatten(step.arguments) for step, _ in working.values()]
    paths = {path for flat in (*flats, *failed) for path in flat}
    votes = Counter(form for flat in flats for path in paths for form in arguments.forms(path, flat.get(path)))
    usual = [form for form, count in votes.items() if count >= max(MIN_GROUPS, _NEARLY_ALL * len(flats))]
    tasks = [task for _, task in working.values()]
    telling = [
        form
        for form in usual
        if not any(has_form(flat, form) for flat in failed) and not any(arguments.is_from(task, form) for task in tasks)
    ]
    if not telling:
        return []
    form = min(telling, key=lambda form: (KINDS.index(form.kind), form))
    example = next(step for (step, _), flat in zip(working.values(), flats, strict=True) if has_form(flat, form))
    p_value = fisher(Rate(votes[form], len(flats)), Rate(0, len(failed)))
    flawless = votes[form] == len(flats) and len(flats) + len(failed) >= 8
    p_value = min(1.0, p_value * len(paths))  # Any argument could have been the one.
    return [
        Remedy("argument", stuck, forms=[form], working=example, p_value=p_value, flawless=flawless, seen_to_mend=False)
    ]
