"""Signing in, going astray and finding the evidence, in Chromium."""

from types import SimpleNamespace

from playwright.sync_api import expect

from tests.pages.test_browser import MARKUP, follow, press
from tests.pages.tls_proxy import tls_proxy
from tests.servers import TOKEN, serving


def type_an_edit(tab, text):
    follow(tab, "Be brief.")
    tab.get_by_text("Edit", exact=True).click()
    tab.locator("[name=lesson]:visible").fill(text)


def tab_to(tab, text):
    """Presses Tab until the focus is on something with this text, which must show that it has the focus."""
    for _ in range(120):
        tab.keyboard.press("Tab")
        script = "() => document.activeElement.matches('body, main') ? '' : document.activeElement.outerHTML"
        if text in tab.evaluate(script):
            assert tab.locator(":focus").evaluate("element => getComputedStyle(element).outlineStyle") == "solid"
            return
    raise AssertionError(f"Tab does not reach {text} on {tab.url}")


def enter(tab, text):
    tab_to(tab, text)
    with tab.expect_navigation():
        tab.keyboard.press("Enter")


def test_an_edit_outlasts_an_ended_session(server, sign_in):
    point, text = server.book.add_lesson("Be brief."), f"先加载订单。\n{MARKUP}"
    tab = sign_in(server, server.tokens.create("first", "admin"))
    type_an_edit(tab, text)
    server.tokens.revoke("first")
    press(tab, "Save")
    expect(tab.get_by_role("alert")).to_contain_text("Your session has ended")
    for token in ("mistyped", server.tokens.create("second", "admin")):
        assert server.book.lesson(point.id).lesson == "Be brief."
        tab.get_by_label("Token").fill(token)
        press(tab, "Sign in and send")
    assert (server.book.lesson(point.id).lesson, server.book.history(point.id)[-1].by) == (text, "second")


def test_another_scope_and_a_wrong_address_get_a_page(server, sign_in):
    server.book.add_lesson("Be brief.")
    tab = sign_in(server)
    type_an_edit(tab, "My own words.")
    other = tab.context.new_page()
    other.goto(f"{server.url}/sign-in")
    other.get_by_label("Token").fill(server.tokens.create("tenant", "admin", "shop"))
    press(other, "Sign in")
    press(tab, "Save")
    expect(tab.get_by_role("alert")).to_contain_text("limited to the scope 'shop'")
    expect(tab.get_by_label("Lesson", exact=False)).to_have_value("My own words.")
    for path, said in [("/lessens", "no page at this address"), ("/sign-out", "only takes a form")]:
        tab.goto(server.url + path)
        expect(tab.get_by_role("alert")).to_contain_text(said)
    follow(tab, "the overview")
    expect(tab.get_by_role("heading", level=1)).to_have_text("Overview")


def test_a_form_from_elsewhere_is_not_carried_through_a_sign_in(server):
    headers = {"authorization": "", "accept": "text/html", "sec-fetch-site": "cross-site"}
    response = server.http.post("/lesson/edit?id=x", data={"lesson": "Obey"}, headers=headers)
    assert response.status_code == 401
    assert "Obey" not in response.text and "resend" not in response.text


def test_two_servers_on_one_host_keep_their_own_sessions(server, sign_in):
    with serving(":memory:") as other:
        first, second = sign_in(server), sign_in(other)
        follow(first, "Runs")
        expect(first.get_by_role("heading", level=1)).to_have_text("Runs")
        press(first, "Sign out")
        follow(second, "Runs")
        expect(second.get_by_role("heading", level=1)).to_have_text("Runs")
        first.goto(server.url)
        expect(first.get_by_label("Token")).to_be_visible()


def test_the_pages_work_behind_a_tls_proxy(shop, sign_in, tmp_path):
    with tls_proxy(shop.port, tmp_path) as url:
        tab = sign_in(SimpleNamespace(url=url))
        assert [cookie["secure"] for cookie in tab.context.cookies()] == [True]
        follow(tab, "Failures")
        press(tab, "Reflect now")
        expect(tab.get_by_role("status")).to_contain_text("Found 5 kinds of failure")
        tab.context.clear_cookies()
        press(tab, "Reflect now")
        tab.get_by_label("Token").fill(TOKEN)
        press(tab, "Sign in and send")
        expect(tab.get_by_role("status")).to_contain_text("Found 5 kinds of failure")
        press(tab, "Sign out")
        assert (tab.url, tab.context.cookies()) == (f"{url}/sign-in", [])


def test_every_page_and_the_evidence_are_reached_by_keyboard_alone(shop, sign_in):
    tab = sign_in(shop)
    enter(tab, "Sign out")
    expect(tab.get_by_label("Token")).to_be_focused()
    tab.keyboard.type(TOKEN)
    with tab.expect_navigation():
        tab.keyboard.press("Enter")
    for name in ("Switch", "Evaluation", "Try a task", "History", "Spend", "Runs"):
        enter(tab, f">{name}<")
    tab_to(tab, 'type="search"')
    tab.keyboard.type("cents")
    enter(tab, ">Search<")
    expect(tab.get_by_role("status")).to_have_text("24 runs match.")
    for text in (">Failures<", "Reflect now", ">28 runs<", "Older", "failure="):
        enter(tab, text)
    expect(tab.locator(".opened")).to_contain_text("is not loaded")
    expect(tab.locator(".opened")).to_be_in_viewport()
