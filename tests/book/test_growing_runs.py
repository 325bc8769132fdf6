from datetime import timedelta

import pytest

from lessonbook import Experience, LearningPoint, Step
from lessonbook.recording.serialize import serialize_run
from lessonbook.records import Exposure

FIRST = Experience(id="turn", input="Refund order 5", steps=[Step(tool="load_order", result="paid")])
LONGER = FIRST.model_copy(update={"steps": [*FIRST.steps, Step(tool="refund", result="done")]})


def record(book, run, exposures=()):
    book.backend.record("default", serialize_run(run, book.backend.redactor), list(exposures), 10, 1.0)


def test_a_run_that_has_grown_takes_its_own_place_and_counts_once(book):
    point = book.add_lesson(LearningPoint(lesson="Load it first.", context="refund"), pinned=False)
    shown = [Exposure(lesson=point.id, version=1, probability=0.5, shown=True, unit="1")]
    record(book, FIRST, shown)
    book.feedback("turn", success=True)
    record(book, LONGER, shown)
    [stored] = book.experiences()
    assert (stored.steps, stored.success) == (LONGER.steps, True)
    assert book.exposures("turn") == shown
    assert book.backend.applications("default") == (1, 1)


@pytest.mark.parametrize(
    "change",
    [
        {"timestamp": FIRST.timestamp + timedelta(seconds=1), "steps": LONGER.steps},
        {"steps": LONGER.steps[::-1]},
        {"success": True},
    ],
    ids=["later", "other steps", "other outcome"],
)
def test_another_run_with_the_same_id_is_kept_beside_it(book, change):
    first = FIRST.model_copy(update={"success": False})
    record(book, first)
    record(book, first.model_copy(update=change))
    assert [run.id == "turn" for run in book.experiences()] == [False, True]
