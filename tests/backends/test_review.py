"""Review by several people at once, on a database and through a server."""

import pytest

from lessonbook import LearningPoint, Lessonbook
from lessonbook.errors import RefusedError
from lessonbook.lessons.rollback import just_before
from lessonbook.records import now
from tests.servers import serving
from tests.worlds import learn, prompt_for, refunds


def proposed(book, text="Load the order first."):
    return book.add_lesson(LearningPoint(lesson=text, origin="model"), pinned=False)


def states(book):
    return [(point.lesson, point.context, point.check, point.status, point.approved) for point in book.lessons()]


@pytest.mark.parametrize("change", [{"lesson": "Load it first."}, {"context": "refund"}, {"check": "args.order > 1"}])
def test_an_edited_draft_waits_for_approval_however_many_runs_arrive(book, change):
    [draft] = learn(book, refunds(2)).learning_points
    edited = book.edit(draft.id, **change)
    learn(book, refunds(8, start=2))
    assert (book.lesson(draft.id).status, book.lesson(draft.id).groups) == ("pending", 10)
    assert book.recall("Refund order 5") == []
    assert book.approve(draft.id, version=edited.version).status == "trial"  # New evidence is no reason to refuse.
    assert [point.lesson for point in book.recall("Refund order 5")] == [edited.lesson]


@pytest.mark.parametrize("learned_under_review", [True, False])
def test_under_review_an_edit_is_no_approval(location, learned_under_review):
    options = {"embedder": None, "background": False, "holdout": 0}
    with Lessonbook(location, review=learned_under_review, **options) as book:
        [draft] = learn(book, refunds(4)).learning_points
    with Lessonbook(location, review=True, **options) as book:
        assert book.edit(draft.id, "Load it first.").status == "pending"
        learn(book, refunds(4, start=4))
        assert prompt_for(book, "Refund order 5") == ""
        book.approve(draft.id)
        book.edit(draft.id, "Load it at once.")
        assert "Load it at once." in prompt_for(book, "Refund order 5")
        assert book.add_lesson("Greet the customer.", pinned=False).status == "trial"


@pytest.mark.parametrize(("first", "done"), [("reject", "rejected"), ("retire", "retired")])
@pytest.mark.parametrize("second", ["approve", "pin"])
def test_a_decision_is_not_undone_by_one_who_has_not_seen_it(book, first, done, second):
    point = proposed(book)
    getattr(book, first)(point.id, by="ana")
    for version in (point.version, None):
        with pytest.raises(RefusedError, match=f"{done} by ana at 20"):
            getattr(book, second)(point.id, version=version, by="bo")
    with pytest.raises(RefusedError, match=f"{done} by ana"):
        book.edit(point.id, "Other words.", version=point.version, by="bo")
    assert [change.reason for change in book.history(point.id)] == ["added", first]


def test_words_or_a_version_that_nobody_saw_are_not_approved(book):
    point = proposed(book)
    book.edit(point.id, check="args.order > 1", by="ana")
    for version, said in ((point.version, "edited by ana"), (99, "no version 99"), (0, "no version 0")):
        with pytest.raises(RefusedError, match=said):
            book.approve(point.id, version=version)
    assert book.lesson(point.id).status == "pending"


def test_a_repeated_request_is_one_action(book):
    id = proposed(book).id
    for action in ("reject", "restore", "approve", "pin", "unpin", "retire"):
        version = book.lesson(id).version
        assert {getattr(book, action)(id, version=version).version for _ in range(2)} == {version + 1}
    assert {book.edit(id, "Other words.", version=version + 1).version for _ in range(2)} == {version + 2}


def test_a_restored_lesson_returns_to_where_it_was(book):
    [point] = learn(book, refunds(2)).learning_points
    for turn_down in (book.reject, book.retire):
        turn_down(point.id)
        assert [book.restore(point.id).status for _ in range(2)] == ["pending", "pending"]
    learn(book, refunds(6, start=2))
    assert book.lesson(point.id).status == "pending"
    book.approve(point.id)
    book.retire(point.id)
    assert book.restore(point.id).status == "trial"


@pytest.mark.parametrize("meanwhile", ["approval", "reflection", "check"])
def test_a_rollback_does_what_its_plan_says_or_nothing(book, meanwhile):
    waiting, kept = proposed(book, "Quote the ticket number."), book.add_lesson("Be brief.")
    then = now()
    book.edit(kept.id, "Be long.")
    plan = book.plan_roll_back(then)
    assert [(old.lesson, new.lesson) for old, new in plan.changes] == [("Be long.", "Be brief.")]
    {
        "approval": lambda: book.approve(waiting.id),
        "reflection": lambda: learn(book, refunds(4)),
        "check": lambda: book.edit(kept.id, check="args.order > 1"),
    }[meanwhile]()
    before = states(book)
    with pytest.raises(RefusedError, match="changed after the preview"):
        book.roll_back(plan)
    assert states(book) == before


def test_new_evidence_neither_stops_a_rollback_nor_is_lost_to_it(book):
    [learned] = learn(book, refunds(3)).learning_points
    then = now()
    later = book.add_lesson("Be brief.")
    plan = book.plan_roll_back(then)
    learn(book, refunds(9, start=3))
    assert [point.id for point in book.roll_back(plan)] == [later.id]
    assert book.lesson(learned.id).confidence > learned.confidence


def test_one_step_undoes_a_rollback(book):
    edited, rejected = proposed(book), proposed(book, "Quote the ticket number.")
    then = now()
    book.edit(edited.id, "Load it.", context="refund", check="args.order > 1")
    book.approve(edited.id)
    book.reject(rejected.id)
    book.add_lesson("Be brief.")
    before = states(book)
    changed = book.roll_back(then)
    assert [point.status for point in book.lessons()] == ["pending", "pending", "retired"]
    [moment] = {just_before(book.history(point.id)[-1]) for point in changed}
    book.roll_back(moment)
    assert states(book) == before


def test_undoing_a_rollback_keeps_a_lessons_proof(location):
    with Lessonbook(location, embedder=None, background=False, holdout=0.5) as book:
        then, point = now(), book.add_lesson("Load the order before a refund.", pinned=False)
        for number in range(80):
            with book.run(point.lesson, id=number) as live:
                live.finish(success=bool(live.lessons))
        effect = book.effect(point.id)
        book.roll_back(then)
        book.roll_back(just_before(book.history(point.id)[-1]))
        assert (book.lesson(point.id).status, book.effect(point.id)) == ("proven", effect)


def test_a_new_context_narrows_a_learned_lesson_for_good(book):
    [point] = learn(book, refunds(6)).learning_points
    then = now()
    book.edit(point.id, context="gift card")
    learn(book, refunds(6, start=6))
    assert prompt_for(book, "Refund order 5") == prompt_for(book, point.examples[0]) == ""
    assert point.lesson in prompt_for(book, "Refund my gift card")
    book.roll_back(then)
    assert point.lesson in prompt_for(book, "Refund order 5")


@pytest.mark.parametrize(
    ("context", "fits"),
    [
        ("gift card refunds", [False, True]),
        ("when the customer asks for a refund", [True, True]),
        ("refunds and cancellations", [True, True]),
    ],
)
def test_a_narrower_context_is_not_matched_by_its_topic_alone(location, model, context, fits):
    with Lessonbook(location, background=False) as book:
        [point] = learn(book, refunds(6)).learning_points
        book.edit(point.id, context=context)
        assert [bool(book.recall(task)) for task in ("Refund order 5", "Refund the gift cards of order 5")] == fits


def test_a_new_context_narrows_a_lesson_for_every_run(book):
    point = book.add_lesson(LearningPoint(lesson="Be brief.", standing=True))
    book.edit(point.id, context="gift card")
    assert [len(book.recall(task)) for task in ("Write a poem", "Refund my gift card")] == [0, 1]


def test_a_stale_request_over_http_gets_409(location):
    with serving(location) as server:
        point = proposed(server.book)
        plan = server.http.get("/v1/lessons/roll-back", params={"to": now().isoformat()}).json()
        server.book.reject(point.id, by="ana")
        seen = {"id": point.id, "version": point.version}
        for path, body, said in (
            ("lesson/review", seen | {"decision": "pin"}, "rejected by ana"),
            ("lesson/edit", seen | {"fields": {"lesson": "Other words."}}, "rejected by ana"),
            ("lessons/roll-back", {"to": plan["to"], "digest": plan["digest"]}, "changed after the preview"),
        ):
            answer = server.http.post(f"/v1/{path}", json=body)
            assert (answer.status_code, said in answer.json()["message"]) == (409, True)
        assert len(server.book.history(point.id)) == 2
