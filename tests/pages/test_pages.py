"""What the pages say, read over HTTP."""

import html
import re

import pytest
import sqlalchemy as sa
from pydantic_ai.models.function import FunctionModel

from lessonbook import Experience, PerformanceMetrics, ReflectionResult, Step
from lessonbook.store.spend import SpendStore, today
from tests.servers import bearer, serving

PATHS = ("/", "/failures", "/lessons", "/runs", "/evaluation", "/try", "/history", "/spend", "/scopes", "/report.html")


def words(response):
    assert response.headers["content-type"].startswith("text/html")
    return " ".join(html.unescape(re.sub(r"<style>.*?</style>|<[^>]*>", " ", response.text, flags=re.S)).split())


def read(server, path, **query):
    return words(server.http.get(path, params=query).raise_for_status())


@pytest.mark.parametrize(
    ("path", "said"),
    [
        ("/", "lessonbook learn FILE"),
        ("/failures", "once the scope has runs"),
        ("/lessons", "No lessons yet"),
        ("/runs", "No runs yet"),
        ("/history", "No changes yet"),
        ("/spend", "No reflection yet"),
        ("/scopes", "No scopes yet"),
        ("/report.html", "lessonbook reflect"),
    ],
)
def test_an_empty_book_says_what_to_do(server, path, said):
    assert said in read(server, path)


def test_the_pages_show_the_books_own_figures(shop):
    runs, result = list(shop.book.experiences()), shop.book.reflections()[0]
    assert f"{sum(run.success for run in runs)} of 120 runs with an outcome" in read(shop, "/")
    failures, evaluation = read(shop, "/failures"), read(shop, "/evaluation")
    for row in result.evaluation.details["failures"]:
        assert f"{row['action']} {row['error']}" in failures
    places = [evaluation.index(item.description) for item in result.improvements]
    assert places == sorted(places)
    assert all(line in evaluation for line in result.evaluation.weaknesses)
    point = next(point for point in shop.book.lessons() if point.worked)
    lesson = read(shop, "/lesson", id=point.id)
    assert point.worked.task in lesson
    assert shop.book.experience(point.evidence[0]).task in lesson


def test_a_measured_effect_and_a_withheld_lesson_are_shown(location):
    with serving(location, holdout=0.5) as server:
        book, saw = server.book, {}
        point = book.add_lesson("Load the order before a refund.", pinned=False)
        for number in range(200):
            with book.run("Load the order before a refund.", id=number) as run:
                run.finish(success=bool(run.lessons))
                saw[bool(run.lessons)] = run.id
        effect, overall = book.effect(point.id), book.overall_effect()
        assert f"Helps {effect.lift * 100:+.1f} pts {effect.low * 100:+.1f} to" in read(server, "/lessons")
        assert f"Shown in {effect.shown} runs, withheld from {effect.withheld}" in read(server, "/lesson", id=point.id)
        assert f"Measured lift {overall.lift * 100:+.1f} pts" in read(server, "/")
        book.edit(point.id, "Other words.")
        assert f"{point.lesson} Shown" in read(server, "/run", id=saw[True])
        assert f"{point.lesson} Withheld" in read(server, "/run", id=saw[False])


def test_a_get_writes_nothing_and_calls_no_model(location):
    asked, statements = [], []
    with serving(location, llm=FunctionModel(lambda *question: asked.append(question))) as server:
        server.book.add_experiences(Experience(input=f"Task {n}", success=False) for n in range(20))
        point, run = server.book.add_lesson("Be brief."), server.book.runs()[0]

        def note(conn, cursor, statement, *rest):
            statements.append(statement.split()[0])

        sa.event.listen(sa.Engine, "before_cursor_execute", note)
        try:
            for path in (*PATHS, f"/lesson?id={point.id}", f"/run?id={run.id}", "/rollback?to=2020-01-01T00:00"):
                server.http.get(path).raise_for_status()
        finally:
            sa.event.remove(sa.Engine, "before_cursor_execute", note)
    assert set(statements) <= {"SELECT", "WITH"}
    assert statements
    assert asked == []


def test_the_page_says_what_is_new_and_reflects_when_asked(shop):
    shop.book.add_experiences(Experience(input=f"Task {n}") for n in range(3))
    shop.book.reflect("A thought, which is no reflection on the book.")
    assert re.search("Reflected on 120 runs .* 3 new runs or outcomes since", read(shop, "/failures"))
    after = words(shop.http.post("/failures", follow_redirects=True))
    assert re.search("Reflected on 123 runs .* Nothing is new since", after)


def test_a_models_failure_is_visible(location):
    def fail(*question):
        raise ConnectionError("no route")

    with serving(location, llm=FunctionModel(fail)) as server:
        server.book.add_experiences(Experience(input=f"Task {n}", output="No.", success=False) for n in range(5))
        assert "The model did not finish" in words(server.http.post("/", follow_redirects=True))
        assert server.book.reflections()[0].metadata["llm"]["errors"][0] in read(server, "/spend")


def test_paging_reaches_every_run_once_and_keeps_the_filter(shop):
    seen, address = [], "/runs?q=order"
    while address:
        page = shop.http.get(address).text
        seen += re.findall(r"/run\?scope=default&amp;id=([\w-]+)", page)
        address = html.unescape("".join(re.findall(r'rel="next" href="([^"]+)"', page)))
    assert len(seen) > 50
    assert seen == [run.id for run in shop.book.runs(limit=200, search="order")]


def test_a_long_run_is_paged_and_links_to_its_errors(server):
    steps = [Step(tool="read", result="x" * 2_000_000), *[Step(tool="think")] * 58, Step(tool="pay", error="declined")]
    server.book.add_experiences([Experience(id="long", input="Pay", steps=steps)])
    first = server.http.get("/run?id=long")
    assert len(first.content) < 50_000
    assert "The first 10,000 of 2,000,000 characters" in words(first)
    assert "page=3#step-60" in first.text
    assert "declined" in read(server, "/run", id="long", page=3)


def test_trying_a_task_records_nothing(shop):
    assert "load_order" in words(shop.http.post("/try", data={"task": "Refund $3.20 on order 1500"}))
    assert "No lesson fits" in words(shop.http.post("/try", data={"task": "Write a poem about snow"}))
    assert len(shop.book.runs(limit=200)) == 120


def test_under_review_a_live_lesson_without_approval_can_get_it(shop, location):
    with serving(location, review=True) as strict:
        assert "Approve" in read(strict, "/lessons", status="pending")
    assert "Approve" not in read(shop, "/lessons", status="trial")


def test_a_token_for_one_scope_sees_no_other_and_no_shared_spend(shop):
    shop.book.add_lesson("Be brief.", scope="mine")
    SpendStore(shop.book.backend.store).add(today(), 987_654)
    assert "987,654" in read(shop, "/spend")
    limited = bearer(shop.tokens.create("tenant", "admin", "mine"))
    for path in PATHS:
        assert not re.search("default|987,654|load_order|other scope", words(shop.http.get(path, headers=limited)))
        assert shop.http.get(path, params={"scope": "default"}, headers=limited).status_code == 403


@pytest.mark.parametrize(
    ("address", "status", "said"),
    [
        ("/lesson?id=gone", 404, "has no lesson 'gone'"),
        ("/run?id=gone", 404, "has no run 'gone'"),
        ("/runs?page=0", 400, "page"),
        ("/runs?q=%00", 400, "q"),
        ("/lessons?status=best", 400, "status"),
        ("/rollback?to=yesterday", 400, "datetime"),
        ("/rollback?to=0001-01-01T00:00%2B14:00", 400, "time"),
    ],
)
def test_a_wrong_address_gets_a_page_that_names_the_cause(server, address, status, said):
    response = server.http.get(address)
    assert response.status_code == status
    assert said in re.search('role="alert">(.*)<', html.unescape(response.text))[1]


def test_other_reflections_do_not_pass_for_the_books_own(shop):
    shop.book.reflect(PerformanceMetrics(custom_metrics={"new_runs": 3}))
    shop.book.backend.keep_reflection("default", ReflectionResult(subject="my own", metadata={"llm": "some-model"}))
    assert "Reflected on 120 runs" in read(shop, "/failures")
    assert "my own" in read(shop, "/spend")


def test_paging_reaches_every_version_once(server):
    id = server.book.add_lesson("Wait 0 seconds.").id
    for number in range(1, 30):
        server.book.edit(id, f"Wait {number} seconds.")
    for path in ("/history", "/lesson"):
        pages = " ".join(read(server, path, id=id, page=page) for page in (1, 2, 3))
        assert re.findall(r"Wait (\d+) seconds. Pinned Version", pages) == [str(number) for number in range(30)][::-1]
