"""Splits an import into batches, each small enough for one transaction or one request."""

from collections.abc import Callable, Iterable, Sequence

from lessonbook.recording.serialize import serialize_run
from lessonbook.records import Experience, ImportResult, Outcome, Skipped
from lessonbook.store import SerializedRun
from lessonbook.text.redaction import Redactor

BATCH_RUNS = 500
BATCH_BYTES = 8_000_000


def import_in_batches(
    items: Iterable[Experience | Outcome | Skipped],
    redactor: Redactor,
    *,
    add_runs: Callable[[list[SerializedRun]], ImportResult],
    add_outcomes: Callable[[list[Outcome]], ImportResult],
) -> ImportResult:
    """Stores the runs and then the outcomes, since an outcome may come before its run in the log.

    If reading the items raises, what was read until then is stored first.
    """
    results: list[ImportResult] = []
    skipped: list[Skipped] = []
    outcomes: list[Outcome] = []
    batch: list[SerializedRun] = []
    size = 0
    try:
        for item in items:
            if isinstance(item, Skipped):
                skipped.append(item.model_copy(update={"reason": redactor.text(item.reason)}))
            elif isinstance(item, Outcome):
                outcomes.append(item)
            else:
                batch.append(serialize_run(item, redactor))
                size += len(batch[-1].body)
            if len(batch) >= BATCH_RUNS or size >= BATCH_BYTES:
                full, batch, size = batch, [], 0
                results.append(add_runs(full))
    finally:
        if batch:
            results.append(add_runs(batch))
        results += [add_outcomes(outcomes[start : start + BATCH_RUNS]) for start in range(0, len(outcomes), BATCH_RUNS)]
    return sum_results([ImportResult(skipped=skipped), *results])


def sum_results(results: Sequence[ImportResult]) -> ImportResult:
    return ImportResult(
        imported=sum(result.imported for result in results),
        updated=sum(result.updated for result in results),
        unchanged=sum(result.unchanged for result in results),
        skipped=[skipped for result in results for skipped in result.skipped],
    )
