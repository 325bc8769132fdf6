"""The pages say what a reflection found, what it did not, and what still waits."""

import asyncio
import gzip
import html
import re
import threading
from datetime import timedelta

from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel

from lessonbook import Experience, LearningPoint, ReflectionType, Step
from lessonbook.reflection.llm import LlmFindings, LlmReflector
from tests.pages.test_pages import read, words
from tests.servers import serving
from tests.store.test_released_books import BOOKS


def reflect(server):
    """The page after Reflect now, and the tone of its notice."""
    response = server.http.post("/failures", follow_redirects=True)
    return words(response), re.search(r'notice (\w+)" role="status"', response.text)[1]


def links(server, path, to):
    return list(map(html.unescape, re.findall(rf'href="({to}\?[^"#]+)', server.http.get(path).text)))


def add_failed_runs(book):
    book.add_experiences(Experience(input=f"Task {n}", output="No.", success=False) for n in range(5))


def test_reflect_now_says_what_it_found(shop):
    shop.book.add_experiences(Experience(input=f"Task {n}") for n in range(3))
    said, tone = reflect(shop)
    assert "Counted 3 new or changed runs. Found 5 kinds of failure in all, and wrote 0 new lessons." in said
    assert tone == "passed"


def test_a_models_error_stays_in_view_until_it_has_caught_up(location):
    def fail(*question):
        raise ConnectionError("no route")

    with serving(location, llm=FunctionModel(fail)) as server:
        add_failed_runs(server.book)
        said, tone = reflect(server)
        assert re.search("did not finish.*no route.*5 runs to read. It pauses until", said)
        assert tone == "pending"
        server.book.backend.reflector.on_book("default", ReflectionType.SELF_EVALUATION, threading.Event(), wait=False)
        assert "llm" not in server.book.reflections()[0].metadata
        assert "no route" in read(server, "/")
    with serving(location) as server:
        assert re.search("no route.*This server has no model", read(server, "/evaluation"))
    with serving(location, llm=TestModel()) as server:
        said, tone = reflect(server)
        assert "model" not in said.partition("Tool errors")[0]
        assert tone == "passed"


def test_a_model_that_hangs_is_no_success(location, monkeypatch):
    async def hang(*question):
        await asyncio.sleep(60)

    monkeypatch.setattr("lessonbook.server.pages.findings.REFLECTION_TIMEOUT_S", 2)
    with serving(location, llm=FunctionModel(hang)) as server:
        add_failed_runs(server.book)
        said, tone = reflect(server)
    assert re.search("Ran out of time.*Still waiting for the model: 5 runs to read", said)
    assert tone == "pending"


def test_another_reflection_is_not_passed_off_as_ours(shop, monkeypatch):
    monkeypatch.setattr("lessonbook.server.pages.findings.LEASE_WAIT_S", 0.1)
    shop.book.backend.store.scopes.lease("default", "another server", 60)
    said, tone = reflect(shop)
    assert "Another reflection is under way, so none was started" in said
    assert (tone, len(shop.book.reflections())) == ("pending", 1)


def test_forgetting_a_cited_run_brings_back_no_old_reflection(shop):
    step = Step(tool="pay", error="the card is declined")
    shop.book.add_experiences([Experience(id="cited", input="Pay", steps=[step])])
    shop.book.reflect()
    shop.book.forget("cited")
    for path in ("/", "/failures", "/evaluation"):
        said = read(shop, path)
        assert re.search("Reflect now.*findings were erased.*120 runs left", said)
        assert "Reflected on" not in said
    assert "were erased" in read(shop, "/report.html")
    assert "must be in cents" in reflect(shop)[0]


def test_no_link_leads_to_a_trimmed_run(shop):
    before = links(shop, "/failures", "/run")
    shop.book.trim(max_megabytes=0)
    lists = links(shop, "/failures", "/failure")
    after = {link for path in ("/", "/failures", "/evaluation", lists[0]) for link in links(shop, path, "/run")}
    assert set(before) - after
    assert {shop.http.get(link).status_code for link in after} == {200}


def test_every_kind_of_failure_is_listed_with_its_cost(server):
    server.book.add_experiences(
        Experience(input=f"Task {n}", steps=[Step(tool=f"tool{n}", error="it broke", tokens=7)] * (n + 1))
        for n in range(66)
    )
    server.book.reflect()
    pages = [read(server, "/failures", page=page) for page in (1, 2, 3)]
    assert "26 to 50 of 66 kinds" in pages[1]
    assert re.findall(r"Cost: (\d+) call", " ".join(pages)) == [str(cost) for cost in range(66, 0, -1)]
    assert "Its calls took 462 tokens" in pages[0]
    assert "1 to 3 of 66 kinds" in read(server, "/")


def test_calls_that_fail_with_only_an_exit_code_are_not_denied(server):
    step = Step(tool="bash", arguments={"command": "make"}, error="exit code 2")
    server.book.add_experiences(Experience(input=f"Build {n}", steps=[step]) for n in range(4))
    server.book.reflect()
    assert "4 calls failed, but a bare exit code" in read(server, "/failures")


def test_the_evaluation_advises_only_on_lessons_that_wait_now(shop):
    draft = shop.book.add_lesson(LearningPoint(lesson="Quote the ticket.", origin="model"), pinned=False)
    assert "Review the pending lesson: Quote the ticket." in read(shop, "/evaluation")
    shop.book.reject(draft.id)
    said = read(shop, "/evaluation") + " ".join(shop.book.reflections()[0].evaluation.opportunities)
    assert not any(point.lesson in said for point in shop.book.lessons())


def test_spend_counts_a_models_lessons(location, monkeypatch):
    def read_book(reflector, scope, *rest, **options):
        server.book.add_lesson(LearningPoint(lesson="Quote the ticket.", origin="model"), pinned=False)
        server.book.add_lesson("A person's, written meanwhile.")
        return LlmFindings(details=None)

    monkeypatch.setattr(LlmReflector, "read_book", read_book)
    with serving(location, llm=TestModel()) as server:
        add_failed_runs(server.book)
        assert "wrote 1 new lesson." in reflect(server)[0]
        assert "5 runs None 1 " in read(server, "/spend")


def test_nearly_all_is_not_all(server):
    took = timedelta(microseconds=91)
    server.book.add_experiences(Experience(input=f"Task {n}", success=n > 0, duration=took) for n in range(300))
    server.book.reflect()
    assert "Success 99.7%" in read(server, "/")
    assert "99.7% of runs succeed" in read(server, "/evaluation")


def test_an_unknown_lift_comes_with_its_reason_or_its_estimate(location):
    with serving(location, holdout=0.5) as server:
        add_failed_runs(server.book)
        assert "Not yet known No lesson is on trial" in read(server, "/")
        server.book.add_lesson("Refund the order.", pinned=False)
        assert "Not yet known No live run has been shown a lesson" in read(server, "/")
        for number in range(80):
            with server.book.run("Refund the order.", id=number) as run:
                run.step("refund")
                run.finish(success=number % 2 == 0)
            if number == 1:
                assert "Too few to compare" in read(server, "/")
        lift, said = server.book.overall_effect(), read(server, "/")
    assert f"{abs(lift.lift) * 100:.1f} pts, uncertain" in said
    assert f"{lift.withheld} without lessons. The interval still includes zero" in said
    assert f"No clear change {lift.usage['tool_calls']}" in said


def test_a_fall_in_success_is_on_the_overview(server):
    server.book.add_experiences(Experience(input=f"Task {n}", success=n < 200 or n % 4 == 0) for n in range(300))
    server.book.reflect()
    assert re.search("Success over time Success fell from 100% to 2\\d%", read(server, "/"))


def test_the_findings_of_a_format_1_book_are_shown(tmp_path):
    (path := tmp_path / "old.db").write_bytes(gzip.decompress((BOOKS / "format-1.sqlite.gz").read_bytes()))
    with serving(str(path)) as server:
        [row, *_] = server.book.reflections()[0].evaluation.details["failures"]
        assert f"{row['error']} {row['remedies'][0]}" in read(server, "/failures")
        assert all("Reflected on" in read(server, path) for path in ("/", "/evaluation", "/report.html"))
        reflect(server)
        assert len(links(server, links(server, "/failures", "/failure")[0], "/run")) >= min(25, row["runs"])
