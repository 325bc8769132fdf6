"""From a failure to its runs, and what a run's page marks."""

import html
import re

from lessonbook import Experience, LearningPoint, Step
from lessonbook.records import Turn
from tests.pages.test_findings import links
from tests.pages.test_pages import read, words
from tests.servers import serving


def row_of(server, error):
    return next(row for row in server.book.reflections()[0].evaluation.details["failures"] if error in row["error"])


def test_a_failure_lists_all_its_runs(shop):
    seen, address = [], f"/failure?kind={row_of(shop, 'not loaded')['kinds'][0]}"
    while address:
        seen += [re.search(r"id=([\w-]+)", link)[1] for link in links(shop, address, "/run")]
        address = html.unescape("".join(re.findall(r'rel="next" href="([^"]+)"', shop.http.get(address).text)))
    failing = [run.id for run in shop.book.experiences() if any("not loaded" in (s.error or "") for s in run.steps)]
    assert len(failing) > 25
    assert seen == failing[::-1]


def test_errors_that_differ_only_in_a_name_share_a_list(server):
    names = ["alvarez", "brennan", "castellano", "dimitrov"]
    server.book.add_experiences(
        Experience(input=f"Find {name}", steps=[Step(tool="find", error=f"there is no customer named {name}")])
        for name in names
    )
    server.book.reflect()
    [address] = links(server, "/failures", "/failure")
    assert len(links(server, address, "/run")) == len(names)


def test_the_runs_under_a_remedy_show_it(shop):
    row = row_of(shop, "cents")
    offered = [link for link in links(shop, "/failures", "/run") if row["kinds"][0] in link]
    assert [re.search(r"id=([\w-]+)", link)[1] for link in offered] == row["evidence"]
    for run in map(shop.book.experience, row["evidence"]):
        failed = next(step for step in run.steps if "cents" in (step.error or ""))
        assert run.steps[-1].arguments["amount"] == round(100 * failed.arguments["amount"])
    assert all("Mend This got past the error" in words(shop.http.get(link)) for link in offered)


def test_a_long_run_opens_at_its_failure_and_marks_the_mend(server):
    failed, paid = Step(tool="pay", arguments={"id": 1}, error="not signed in"), Step(tool="pay", arguments={"id": 1})
    steps = [Step(tool="read", error="no such file"), *[Step(tool="think")] * 58, failed, Step(tool="sign_in"), paid]
    server.book.add_experiences([Experience(id="long", input="Pay", steps=steps)])
    server.book.reflect()
    point = server.book.add_lesson(LearningPoint(lesson="Sign in first.", targets=["pay: not signed in"]))
    for query in ({"failure": row_of(server, "signed")["kinds"][0]}, {"step": 60}, {"lesson": point.id}):
        response = server.http.get("/run", params={"id": "long", **query})
        assert '<li id="step-60" class="opened">' in response.text
        assert re.search("got past this at step 62 . Step 61 sign_in Mend .* Step 62 pay .* Retry", words(response))
    assert "no such file" in read(server, "/run", id="long", step=60, page=1)


def test_an_accepted_call_in_a_failed_run_is_no_mend(server):
    steps = [Step(tool="pay", arguments={"amount": 3.5}, error="not cents"), Step(tool="pay", arguments={"amount": 3})]
    server.book.add_experiences([Experience(id="wrong", input="Pay", steps=steps, success=False)])
    said = read(server, "/run", id="wrong")
    assert "Doubtful" in said and "Mend" not in said


def test_a_commands_mend_is_marked(server):
    commands = [("pytest tests/", "bash: pytest: command not found"), ("ls", None), ("python -m pytest tests/", None)]
    steps = [Step(tool="bash", arguments={"command": command}, error=error) for command, error in commands]
    server.book.add_experiences([Experience(id="shell", input="Run the tests", steps=steps)])
    assert "The run got past this at step 3" in read(server, "/run", id="shell")


def test_a_conversation_is_in_order_with_its_warning_and_hint(server):
    book = server.book
    book.add_lesson(LearningPoint(lesson="Refund at most 100.", tools=["refund"], check="args.amount > 100"))
    book.add_lesson(LearningPoint(lesson="My parcel: no debts.", tools=["refund"], check="args.amount < 0"))
    book.add_lesson(LearningPoint(lesson="Wait a second.", targets=["refund: the bank is busy"], hint_only=True))
    with book.run("Hello", conversation="chat") as run:
        run.step("greet")
        run.finish("How can I help?")
    with book.run("My parcel broke", conversation="chat") as run:
        run.step("refund", {"amount": 250}, result=run.check("refund", {"amount": 250}))
        assert run.step("refund", {"amount": 90}, error="the bank is busy")
        run.finish("Sorry.")
    order = (
        "Conversation .*User Hello Step 1 greet Agent How can I help. User My parcel broke "
        'Warning A check stopped this call of refund .*"amount": 250} Refund at most 100. '
        "Step 2 refund .* Hint Wait a second. Agent Sorry."
    )
    assert re.search(order, read(server, "/run", id="chat"))


def test_a_withheld_warning_is_shown_at_its_call(location):
    with serving(location, holdout=0.5) as server:
        rule = LearningPoint(lesson="Refund at most 100.", tools=["refund"], check="args.amount > 100")
        server.book.add_lesson(rule, pinned=False)
        for number in range(30):
            with server.book.run("Hello", id=number) as run:
                run.step("refund", {"amount": 5})
                if not run.check("refund", {"amount": 250}):
                    run.step("refund", {"amount": 250})
                    break
        assert '"amount": 250} Warning withheld Refund at most 100.' in read(server, "/run", id=run.id)


def test_a_script_keeps_its_lines(server):
    step = Step(tool="bash", arguments={"command": "cd src\nmake", "timeout": 5})
    server.book.add_experiences([Experience(id="script", input="Build", steps=[step])])
    assert "command: cd src\nmake\ntimeout: 5" in server.http.get("/run?id=script").text


def test_a_search_says_how_many_runs_match(server):
    turns = [Turn(role="user", text="I have Insurance.")]
    server.book.add_experiences(Experience(input=f"Hi {n}", turns=turns, success=n < 3) for n in range(30))
    assert "30 runs match" in read(server, "/runs", q="insurance")
    assert "27 failed runs match" in read(server, "/runs", q="insurance", failed=1)
