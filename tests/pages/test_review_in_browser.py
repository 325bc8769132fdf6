"""Review as people do it in Chromium: two at once, with a hasty mouse, and with no mouse."""

import pytest
from playwright.sync_api import expect

from lessonbook import LearningPoint
from tests.pages.test_browser import follow, pending, press
from tests.servers import serving
from tests.worlds import failed, ok, run


@pytest.fixture
def two(server, location, sign_in):
    """The tabs of two reviewers, each on a server of their own over one book."""
    with serving(location) as other:
        other.url = f"http://localhost:{other.port}"  # Under another name, the browser keeps a second session.
        yield lambda: [
            sign_in(one, one.tokens.create(name, "admin", None)) for one, name in ((server, "ana"), (other, "bo"))
        ]


def reasons(book, point):
    return [change.reason for change in book.history(point.id)[1:]]


def key_to(tab, text):
    """Presses Tab until the focus is on the element whose text, or whose label, starts with this."""
    for _ in range(60):
        tab.keyboard.press("Tab")
        said = tab.evaluate("() => (document.activeElement.labels?.[0] ?? document.activeElement).innerText")
        if said.strip().startswith(text):
            return
    pytest.fail(f"Tab never reached {text!r}")


def enter(tab, text):
    key_to(tab, text)
    with tab.expect_navigation():
        tab.keyboard.press("Enter")


def double_click(tab, button):
    """The second click comes once the next page is there, as it does from a person with a quick server."""
    button.scroll_into_view_if_needed()
    box = button.bounding_box()
    spot = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    # A busy machine must not be able to make the pause longer than a double click's.
    tab.context.new_cdp_session(tab).send("Animation.setPlaybackRate", {"playbackRate": 0.01})
    with tab.expect_navigation():
        tab.mouse.click(*spot)
    assert tab.evaluate("spot => document.elementFromPoint(...spot).className", spot) == "shield"
    tab.mouse.click(*spot)
    tab.wait_for_load_state("networkidle")


def test_a_stale_page_on_another_server_undoes_nothing_and_says_who_decided(server, two):
    draft, live = pending(server.book, "Always refund twice."), server.book.add_lesson("Be brief.", pinned=False)
    ana, bo = two()
    for point, first, second, said in ((draft, "Reject", "Approve", "rejected"), (live, "Retire", "Pin", "retired")):
        press(ana, first)
        press(bo, second)
        row = bo.locator("li", has_text=point.lesson)
        expect(row.get_by_role("alert")).to_contain_text(f"It was {said} by ana at")
        expect(row.get_by_role("button")).to_have_text("Restore")
        assert reasons(server.book, point) == [first.lower()]


def test_two_edits_on_two_servers_lose_neither(server, two):
    point = pending(server.book, "Check the order.")
    ana, bo = two()
    for tab, label, text in ((ana, "Context", "refunds"), (bo, "Lesson", "Check the order twice.")):
        follow(tab, point.lesson)
        tab.get_by_text("Edit", exact=True).click()
        tab.get_by_role("textbox", name=label).fill(text)
    press(ana, "Save")
    press(bo, "Save")
    expect(bo.get_by_role("alert")).to_contain_text("It was edited by ana")
    assert server.book.lesson(point.id).lesson == point.lesson
    press(bo, "Save")
    saved = server.book.lesson(point.id)
    assert (saved.lesson, saved.context, saved.status) == ("Check the order twice.", "refunds", "pending")


def test_a_rollback_is_refused_after_an_approval_elsewhere_and_is_undone_in_one_step(server, two):
    book = server.book
    pending(book, "Quote the ticket number.")
    book.add_lesson("Be brief.")
    ana, bo = two()
    follow(ana, "History")
    follow(ana, "Roll the book back to before this")
    press(bo, "Approve")
    press(ana, "Roll back 1 lesson")
    expect(ana.get_by_role("alert")).to_contain_text("nothing was rolled back")
    assert [point.status for point in book.lessons()] == ["trial", "pinned"]
    press(ana, "Roll back 2 lessons")
    assert [point.status for point in book.lessons()] == ["pending", "retired"]
    follow(bo, "History")
    press(bo, "Undo the rollback")
    assert [point.status for point in book.lessons()] == ["trial", "pinned"]
    book.add_lesson("Greet the customer.")
    bo.reload()
    expect(bo.get_by_role("link", name="Preview undoing it")).to_be_visible()


@pytest.mark.parametrize("address", ["/lessons", "/lessons?status=pending", "/lesson?id={}"])
def test_a_double_click_on_approve_approves_one(server, sign_in, address):
    first, second = pending(server.book, "Always refund twice."), pending(server.book, "Quote the ticket number.")
    tab = sign_in(server)
    tab.goto(server.url + address.format(first.id))
    double_click(tab, tab.get_by_role("button", name="Approve").first)
    assert (reasons(server.book, first), reasons(server.book, second)) == (["approve"], [])


@pytest.mark.parametrize("address", ["/lessons", "/lesson?id={}"])
def test_a_double_click_on_retire_does_not_restore(server, sign_in, address):
    point = server.book.add_lesson("Be brief.")
    tab = sign_in(server)
    tab.goto(server.url + address.format(point.id))
    double_click(tab, tab.get_by_role("button", name="Retire"))
    assert reasons(server.book, point) == ["retire"]


def test_a_decision_keeps_its_place_in_a_long_list(server, sign_in):
    points = [pending(server.book, f"Use endpoint v{number}.") for number in range(27)]
    tab = sign_in(server)
    follow(tab, "Pending")
    with tab.expect_navigation():
        tab.get_by_role("button", name="Approve").nth(15).click()
    expect(tab.get_by_role("status")).to_be_in_viewport()
    expect(tab.get_by_text(points[16].lesson, exact=True)).to_be_in_viewport()
    expect(tab.locator(".wording")).to_have_text([point.lesson for point in points[:26]])
    follow(tab, "Next")
    expect(tab.locator(".wording")).to_have_text([points[26].lesson])


def test_back_from_a_lesson_returns_to_the_tried_task(server, sign_in):
    point = server.book.add_lesson(LearningPoint(lesson="Be brief.", context="refund an order"))
    tab = sign_in(server)
    follow(tab, "Try a task")
    tab.get_by_role("textbox").fill("refund an order")
    press(tab, "Recall")
    follow(tab, point.lesson)
    tab.go_back()
    expect(tab.get_by_role("textbox")).to_have_value("refund an order")
    expect(tab.get_by_role("link", name=point.lesson)).to_be_visible()


def test_the_queue_and_a_rollback_are_worked_by_keyboard_alone(server, sign_in):
    first, second = pending(server.book, "Always refund twice."), pending(server.book, "Quote the ticket number.")
    tab = sign_in(server)
    key_to(tab, "Skip to the content")
    expect(tab.locator(":focus")).to_be_in_viewport()
    tab.keyboard.press("Enter")
    enter(tab, "Pending")
    enter(tab, "Reject")
    expect(tab.get_by_role("status")).to_contain_text("Rejected")
    tab.keyboard.press("Tab")
    expect(tab.locator(":focus")).to_have_text(second.lesson)
    enter(tab, "Approve")
    for text in ("History", "Roll the book back to before this", "Roll back 1 lesson", "Undo the rollback"):
        enter(tab, text)
    assert reasons(server.book, first) == ["reject"]
    assert [change.point.status for change in server.book.history(second.id)] == ["pending", "trial"] * 2


def test_a_check_is_backtested_and_then_saved_by_keyboard_alone(server, sign_in):
    book = server.book
    book.add_experiences([run("Pay", failed("pay", "refused", sum=900), id="big"), run("Pay", ok("pay", sum=150))])
    point = book.add_lesson(LearningPoint(lesson="Pay little.", tools=["pay"], check="args.sum > 100"))
    tab = sign_in(server)
    enter(tab, point.lesson)
    key_to(tab, "Edit")
    tab.keyboard.press("Enter")
    key_to(tab, "Check")
    tab.keyboard.press("ControlOrMeta+a")
    tab.keyboard.type("args.sum > 500")
    enter(tab, "Backtest")
    expect(tab.locator("#backtest")).to_contain_text("Wrongly flagged: 0 of 1 working call The saved check: 1")
    assert book.lesson(point.id).check == point.check
    enter(tab, "big, step 1")
    expect(tab.locator("main")).to_contain_text("refused")
    tab.go_back()
    expect(tab.get_by_role("textbox", name="Check")).to_have_value("args.sum > 500")
    enter(tab, "Save")
    assert book.lesson(point.id).check == "args.sum > 500"
