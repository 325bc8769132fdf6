from lessonbook import Lessonbook
from tests.llm_reflection.scripts import add, statuses
from tests.worlds import ok, run


def test_fault_07_a_note_is_no_support_for_its_words_in_another_order(location):
    advice, reverse = "Call get_order before cancel_order.", "Call cancel_order before get_order."
    with Lessonbook(location, embedder=None, background=False) as book:
        add(book, range(3))
        for number, note in enumerate((advice, advice, reverse)):
            book.feedback(f"run-{number}", note=note)
        book.reflect()
        assert statuses(book) == {advice: "pending", reverse: "pending"}


def test_notes_are_learned_one_by_one_however_they_arrive(location):
    advice = "Always call load_order before refund."
    with Lessonbook(location, embedder=None, background=False) as book:
        book.add_experiences(run(f"Look at {n}", ok("load_order"), ok("refund"), id=f"old-{n}") for n in range(5))
        with book.run("Refund the lamp") as live:
            live.step("load_order")
            book.feedback(live.id, note=advice)
        book.reflect()
        book.add_experiences([run("Refund the sofa", ok("load_order"), notes=[advice])])
        book.reflect()
        assert statuses(book) == {advice: "pending"}
        book.feedback("old-0", note=advice)
        book.reflect()
        assert [(point.lesson, point.status, point.groups) for point in book.lessons()] == [(advice, "pending", 3)]
        assert book.approve(book.lessons()[0].id).status == "trial"
