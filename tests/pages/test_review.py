"""What the pages for review say, read over HTTP."""

import html
import re
from pathlib import Path

import pytest

from lessonbook import LearningPoint
from tests.pages.test_pages import read, words
from tests.servers import serving
from tests.worlds import failed, learn, ok, refunds, run


def send(server, point, **fields):
    form = {"version": point.version, "lesson": point.lesson, "context": point.context, "check": point.check}
    return server.http.post("/lesson/edit", params={"id": point.id}, data=form | fields, follow_redirects=True)


def test_a_book_learned_without_review_waits_whole_under_it(shop, location):
    with serving(location, review=True) as strict:
        assert "All 5 Proven 0 On trial 0 Pinned 0 Pending 5" in read(strict, "/lessons")
        assert "Lessons in use 0" in read(strict, "/")
        assert read(strict, "/lessons", status="pending").count("Approve Reject") == 5


@pytest.mark.parametrize("batch", [80, 10])
def test_under_review_each_lesson_quotes_its_own_error(location, tmp_path, batch):
    lines = (Path(__file__).parents[2] / "examples" / "shop-runs.jsonl").read_text(encoding="utf-8").splitlines(True)
    with serving(location, review=True) as server:
        for end in range(batch, 81, batch):
            (tmp_path / "runs.jsonl").write_text("".join(lines[:end]), encoding="utf-8")
            server.book.import_logs(tmp_path / "runs.jsonl")
            server.book.reflect()
            for point in server.book.lessons():
                assert all(quote in " ".join(point.targets) for quote in re.findall('"(.*?)"', point.lesson))
        [cents] = [point for point in server.book.lessons() if "cents" in point.targets[0]]
        assert "must be in cents" in cents.lesson


def test_a_lessons_page_lists_the_calls_that_its_check_catches_flags_and_misses(server):
    calls = {"big": failed("pay", "refused", sum=900), "fine": ok("pay", sum=150), "odd": failed("pay", "no", sum=-1)}
    server.book.add_experiences(run("Pay", ok("look"), call, id=id) for id, call in calls.items())
    point = server.book.add_lesson(LearningPoint(lesson="Pay little.", tools=["pay"], check="args.sum > 100"))
    page = read(server, "/lesson", id=point.id)
    assert 'Caught: 1 of 2 failed calls pay {"sum": 900} refused big, step 2' in page
    assert 'Wrongly flagged: 1 of 1 working call pay {"sum": 150} fine, step 2' in page
    assert 'Missed: 1 of 2 failed calls pay {"sum": -1} no odd, step 2' in page


def test_a_rare_failure_is_backtested_on_the_runs_that_the_lesson_cites(server, monkeypatch):
    monkeypatch.setattr("lessonbook.server.pages.lesson_replay.MAX_RUNS", 5)
    [point] = learn(server.book, refunds(6)).learning_points
    server.book.add_experiences(run(f"Write poem {number}") for number in range(20))
    assert re.search("replayed on 11 runs.* Caught: 6 of 6", read(server, "/lesson", id=point.id))


@pytest.mark.parametrize("action", ["backtest", "save"])
@pytest.mark.parametrize(
    ("typed", "said"), [({"check": "args.order >"}, "check"), ({"lesson": " "}, "cannot be empty")]
)
def test_a_mistake_is_named_and_the_form_keeps_what_was_typed(server, action, typed, said):
    point = server.book.add_lesson("Be brief.")
    answer = send(server, point, context="typed with care", action=action, **typed)
    assert answer.status_code == 400
    assert said in re.search('role="alert">(.*?)<', answer.text, re.S)[1]
    assert "typed with care</textarea>" in answer.text
    assert len(server.book.history(point.id)) == 1


def test_narrowing_says_what_the_lesson_now_reaches(server):
    [point] = learn(server.book, [*refunds(6), *refunds(2, start=6, task="Refund gift card {}")]).learning_points
    assert "It fits the task of 8 of the latest 8 runs" in read(server, "/lesson", id=point.id)
    before = words(send(server, point, context="gift card", action="backtest"))
    assert re.search("2 of the latest 8 runs.* As saved: It fits the task of 8 of", before)
    after = words(send(server, point, context="gift card"))
    assert "Saved. The lesson is on trial. It fits the task of 2 of the latest 8 runs." in after
    assert "must also have one of these words, in any form: gift, card" in after


def test_all_pages_of_a_long_preview_are_of_one_plan(server):
    for number in range(27):
        server.book.add_lesson(f"Use endpoint v{number}.")
    first = server.http.get("/rollback?to=2020-01-01T00:00").text
    server.book.add_lesson("Be brief.")
    address = html.unescape(re.search('rel="next" href="(.*?)"', first)[1])
    digest = re.search('name="digest" value="(.*?)"', server.http.get(address).text)[1]
    answer = words(server.http.post(address, data={"digest": digest}, follow_redirects=True))
    assert re.search("Roll back 28 lessons .*nothing was rolled back", answer)


def test_avoiding_an_error_is_not_shown_as_a_gain_in_success(location):
    with serving(location, holdout=0.5) as server:
        server.book.add_experiences(refunds(6))
        [point] = server.book.reflect().learning_points
        for number in range(160):
            with server.book.run(f"Refund order {number}", id=number) as live:
                if not live.lessons:
                    live.step("refund", {"order": number}, error=f"order {number} is not loaded")
                live.step("load_order", {"order": number}, "ok")
                live.finish(success=True)
        effect = server.book.effect(point.id)
        assert (effect.verdict, effect.basis) == ("helps", "target")
        fewer = f"−{effect.lift * 100:.1f} pts"
        for page in (read(server, "/lessons"), read(server, "/lesson", id=point.id)):
            assert ("Prevents its error" in page, fewer in page, "Helps" in page) == (True, True, False)
        assert str(effect.usage["tool_calls"]) in page


@pytest.mark.parametrize("done", ["approve", "approve.x.y", "approve.-9.gone", "approve." + "9" * 30 + ".gone", "..."])
def test_an_odd_address_still_lists_the_lessons(server, done):
    server.book.add_lesson("Be brief.")
    assert "Be brief." in read(server, "/lessons", done=done)
