"""Books with one topic, and agents whose outcome depends on what they are shown."""

from lessonbook import LearningPoint, Lessonbook

TASK = "refund an order"


def open_book(location=":memory:", **options):
    return Lessonbook(location, embedder=None, background=False, **options)


def add(book, pinned=False, id="load", lesson="Load the order first.", **fields):
    return book.add_lesson(LearningPoint(id=id, lesson=lesson, context=TASK, **fields), pinned=pinned).id


def play(book, count, outcome, name="run", group=None, field="success"):
    """Runs tasks whose outcome is a function of whether a lesson was shown, and returns whether one was."""
    shown = []
    for number in range(count):
        with book.run(TASK, id=f"{name}{number}", group=group) as run:
            shown.append(bool(run.lessons))
            run.finish("", **{field: outcome(shown[-1])})
    return shown
