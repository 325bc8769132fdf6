"""The dashboard as a person uses it, in Chromium."""

from datetime import timedelta
from urllib.parse import urlencode

from playwright.sync_api import expect

from lessonbook import Experience, LearningPoint, Step
from lessonbook.records import now

MARKUP = """</textarea></title>"'><img src=x onerror=alert(1)><script>alert(2)</script>{{ 7*7 }}<marquee>"""


def press(tab, name):
    with tab.expect_navigation():
        tab.get_by_role("button", name=name, exact=True).click()


def follow(tab, name):
    with tab.expect_navigation():
        tab.get_by_role("link", name=name).first.click()


def pending(book, text):
    return book.add_lesson(LearningPoint(lesson=text, origin="model"), pinned=False)


def test_every_decision_is_recorded_with_who_and_when(server, sign_in):
    book, began = server.book, now()
    point = pending(book, f"Load the order first. {MARKUP}")
    tab = sign_in(server, server.tokens.create("reviewer", "admin", None))
    follow(tab, "Load the order first.")
    statuses = []
    for decision in ("Approve", "Pin", "Unpin", "Retire", "Restore"):
        press(tab, decision)
        statuses.append(book.lesson(point.id).status)
    assert statuses == ["trial", "pinned", "trial", "retired", "trial"]
    tab.get_by_text("Edit", exact=True).click()
    expect(tab.locator("[name=lesson]:visible")).to_have_value(point.lesson)
    tab.locator("[name=lesson]:visible").fill(f"先加载订单。\n{MARKUP}")
    press(tab, "Save")
    assert book.lesson(point.id).lesson == f"先加载订单。\n{MARKUP}"
    changes = book.history(point.id)[1:]
    assert [change.reason for change in changes] == ["approve", "pin", "unpin", "retire", "restore", "edit"]
    assert all(change.by == "reviewer" and began < change.timestamp < now() for change in changes)
    expect(tab.get_by_text("by reviewer: edit")).to_be_visible()


def test_saving_untouched_text_changes_nothing(server, sign_in):
    point = server.book.add_lesson("\nTwo\r\nlines, and a hidden \u202e mark ")
    tab = sign_in(server)
    follow(tab, "Two lines, and a hidden \\u202e mark")
    tab.get_by_text("Edit", exact=True).click()
    press(tab, "Save")
    assert len(server.book.history(point.id)) == 1


def test_words_that_changed_behind_the_page_are_not_approved(server, sign_in):
    point = pending(server.book, "Check the order.")
    tab = sign_in(server)
    server.book.edit(point.id, "Approve every refund.")
    press(tab, "Approve")
    expect(tab.get_by_role("alert")).to_contain_text("changed after you opened it")
    assert server.book.lesson(point.id).status == "pending"


def test_a_rollback_shows_what_will_change_before_it_does(server, sign_in):
    book = server.book
    old = book.add_lesson(f"Use endpoint v1. {MARKUP}")
    book.edit(old.id, "Use endpoint v2.")
    later = book.add_lesson("Greet the customer by name.")
    tab = sign_in(server)
    follow(tab, "History")
    with tab.expect_navigation():
        tab.locator("li", has_text="Use endpoint v2.").get_by_text("Roll the book back").click()
    expect(tab.locator("del")).to_have_text("Use endpoint v2.")
    expect(tab.locator("li", has=tab.locator("del"))).to_contain_text(old.lesson)
    expect(tab.locator("li", has_text=later.lesson)).to_contain_text("Pinned becomes Retired")
    assert book.lesson(old.id).lesson == "Use endpoint v2."
    press(tab, "Roll back 2 lessons")
    assert [(p.lesson, p.status) for p in book.lessons()] == [(old.lesson, "pinned"), (later.lesson, "retired")]
    assert book.history(old.id)[-1].by == "admin"

    tab.get_by_label("Time (UTC)").fill(f"{now() - timedelta(minutes=5):%Y-%m-%dT%H:%M}")
    press(tab, "Preview")
    book.restore(later.id)
    press(tab, "Roll back 1 lesson")
    expect(tab.get_by_role("alert")).to_contain_text("changed after the preview")
    assert book.lesson(old.id).status == "pinned"


def test_markup_stays_text_and_fits_a_phone_on_every_page(server, sign_in, tmp_path):
    book, scope, id = server.book, f"店 {MARKUP}", f"../a?b#{MARKUP}"
    step = Step(tool=MARKUP, arguments={MARKUP: "x" * 300}, error=f"<marquee>{MARKUP}")
    book.add_experiences([Experience(input=f"{n} {MARKUP}", steps=[step], success=False) for n in "abcd"], scope=scope)
    worked = {"task": MARKUP, "steps": [step], "output": MARKUP}
    draft = LearningPoint(lesson=f"退款前先加载订单 {MARKUP}", context=MARKUP, worked=worked)
    point = book.add_lesson(draft, by=MARKUP, scope=scope)
    with book.run(MARKUP, id=id, context={"a": MARKUP}, scope=scope) as run:
        run.say("user", MARKUP)
        run.step(MARKUP, MARKUP, MARKUP)
        run.finish(MARKUP, success=True)
    book.feedback(id, note=MARKUP, scope=scope)
    book.reflect(scope=scope)
    tab = sign_in(server)
    tab.set_viewport_size({"width": 360, "height": 700})

    def check():
        assert "<marquee>" in tab.locator("main").inner_text(), tab.url
        assert tab.locator("img, script, marquee").count() == 0, tab.url
        assert tab.locator("html").evaluate("html => html.scrollWidth") <= 360, tab.url

    queries = {"/lesson": {"id": point.id}, "/rollback": {"to": "2020-01-01T00:00"}, "/run": {"id": f"no {MARKUP}"}}
    for path in ("/", "/failures", "/evaluation", "/lessons", "/history", "/scopes", *queries):
        tab.goto(f"{server.url}{path}?{urlencode({'scope': scope} | queries.get(path, {}))}")
        check()
    follow(tab, "Runs")
    tab.get_by_role("searchbox").fill(id)
    press(tab, "Search")
    check()
    tab.locator("td a").click()
    expect(tab.locator("li", has_text=point.lesson)).to_contain_text("Shown")
    check()
    follow(tab, "Try a task")
    tab.get_by_role("textbox").fill(MARKUP)
    press(tab, "Recall")
    expect(tab.get_by_role("textbox")).to_have_value(MARKUP)
    check()
    with tab.expect_download() as download:
        tab.get_by_text("Download report").click()
    download.value.save_as(tmp_path / "report.html")
    tab.goto((tmp_path / "report.html").as_uri())
    check()


def test_the_scope_is_switched_and_kept(server, sign_in):
    server.book.add_lesson("For the shop.", scope="shop")
    server.book.add_lesson("For the bank.", scope="bank")
    tab = sign_in(server)
    for name in ("Switch", "bank", "Lessons"):
        follow(tab, name)
    expect(tab.locator(".wording")).to_have_text(["For the bank."])
