import pytest

from lessonbook import LearningPoint, LessonbookError
from tests.trials.books import TASK, add, open_book


def test_a_lesson_that_could_never_be_shown_cannot_be_pinned():
    long = LearningPoint(lesson="Mind the order. " * 100, context=TASK)
    with open_book(prompt_tokens=100) as book:
        short, unpinned = add(book, pinned=True), book.add_lesson(long, pinned=False).id
        for pin in (lambda: book.add_lesson(long), lambda: book.pin(unpinned), lambda: book.edit(short, long.lesson)):
            with pytest.raises(LessonbookError, match="budget is 100, so it would never be shown"):
                pin()
        assert [point.status for point in book.lessons()] == ["pinned", "trial"]
