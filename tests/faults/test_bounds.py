"""However much is learned from, what is kept and sent stays small."""

from benchmarks import soak
from tests.worlds import live


def test_fault_15_endless_new_errors_and_proposals_stay_within_bounds(location, monkeypatch):
    monkeypatch.setattr("lessonbook.reflection.counting.counts.MAX_SUBJECTS", 60)
    monkeypatch.setattr("lessonbook.reflection.counting.ranking.COSTLIEST", 3)
    monkeypatch.setattr("lessonbook.reflection.counting.ranking.NEWEST", 4)
    *_, half, _, _, _, last = soak.bounds(location, 400, 8)
    assert min(last["counted lessons"], last["model's lessons"]) >= 5
    assert 0 < last["injected tokens"] <= 500
    assert last["prompt tokens"] <= 8000
    assert last["most versions"] <= 8
    for size in ("largest lesson", "result bytes", "census bytes"):
        assert last[size] < 1.3 * half[size], size


def test_fault_15_thousands_of_distinct_errors_leave_a_bounded_set_of_counts(book):
    sizes = []
    for start in (0, 1000):
        book.add_experiences(soak.troubled(8 * number + 7) for number in range(start, start + 1000))
        book.reflect()
        sizes.append(len(book.backend.store.scopes.state("default", "census")))
    assert sizes[1] < 1.15 * sizes[0]  # The same number of errors, with longer run numbers.
    assert len(book.lessons()) == 1


def test_fault_15_the_number_of_lessons_is_bounded_and_verdicts_stand(book, monkeypatch):
    monkeypatch.setattr("lessonbook.lessons.pruning.MAX_PER_STATUS", 4)
    monkeypatch.setattr("lessonbook.reflection.counting.ranking.COSTLIEST", 1)
    monkeypatch.setattr("lessonbook.reflection.counting.ranking.NEWEST", 3)
    book.add_experiences(map(soak.troubled, range(24)))
    book.reflect()
    common, approved, rejected, _ = sorted(book.lessons(), key=lambda point: -point.groups)
    book.approve(approved.id)
    book.retire(rejected.id)
    for start in range(24, 160, 16):
        book.add_experiences(map(soak.troubled, range(start, start + 16)))
        book.reflect()
    assert len(live(book)) <= 4 + 3 + 1  # The limit, the latest three, and the approved one.
    assert [book.lesson(point.id).status for point in (common, approved, rejected)] == ["trial", "trial", "retired"]
