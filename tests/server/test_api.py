"""The API as an agent in another language uses it."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

from lessonbook import LearningPoint, Lessonbook
from lessonbook.errors import StoreError
from tests.servers import TOKEN, bearer, serving, until
from tests.worlds import play, refunds

KEY = "sk-ant-api03-Zq7Lm2Xv9Rt4Kp8Wn3Bd6Hf1Jc5Gs0YaUeIoPl"
REFUND = LearningPoint(lesson="Load the order before you refund it.", context="Refund an order")


def post(server, path, body, **query):
    response = server.http.post(f"/v1/{path}", json=body, params=query)
    assert response.status_code == 200, response.text
    return response.json()


def test_any_server_takes_the_finish_and_takes_it_once(server, location):
    point = server.book.add_lesson(REFUND, scope="a/b ?")
    started = post(server, "runs/start", {"task": "Refund an order", "id": 7}, scope="a/b ?")
    assert REFUND.lesson in started["prompt"]
    finish = {
        "ticket": started["ticket"],
        "steps": [{"tool": "refund", "result": {"error": "not loaded"}}],
        "success": False,
    }
    with serving(location) as other:
        assert post(other, "runs/finish", finish) == post(server, "runs/finish", finish) == {"id": "7"}
    post(server, "feedback", {"id": "7", "success": True}, scope="a/b ?")
    [run] = server.book.experiences(scope="a/b ?")
    assert (run.task, run.success, run.steps[0].error is not None) == ("Refund an order", True, True)
    assert [each.lesson for each in server.book.exposures("7", scope="a/b ?")] == [point.id]


def test_a_finish_may_reuse_the_id_of_a_trimmed_run(server):
    post(server, "runs", {"run": {"id": "7", "input": "An old task"}})
    assert server.book.trim(max_megabytes=0) == 1
    started = post(server, "runs/start", {"task": "A new task", "id": "7"})
    post(server, "runs/finish", {"ticket": started["ticket"]})
    assert server.book.experience("7").task == "A new task"


def test_a_failed_step_gets_its_lesson(server):
    failed = {"tool": "refund", "error": "order is not loaded"}
    for number in range(8):
        steps = [failed, {"tool": "load_order", "result": "ok"}, {"tool": "refund", "result": "ok"}]
        post(server, "runs", {"run": {"input": f"Refund order {number}", "steps": steps, "success": True}})
    assert server.http.post("/v1/reflect").json()["learning_points"]
    ticket = post(server, "runs/start", {"task": "Something else"})["ticket"]
    assert "load_order" in post(server, "runs/hint", {"ticket": ticket, "step": failed})["prompt"]


def test_the_server_removes_secrets_whatever_the_client_did(server, on_disk):
    started = post(server, "runs/start", {"task": KEY, "id": "r", "group": KEY, "context": {"note": KEY}})
    post(server, "runs/finish", {"ticket": started["ticket"], "steps": [{"tool": "t", "result": KEY}], "output": KEY})
    post(server, "feedback", {"id": "r", "note": KEY})
    post(server, "runs", {"run": {"input": KEY}})
    post(server, "import", {"runs": [{"input": KEY}], "outcomes": [{"id": "r", "note": f"again {KEY}"}]})
    id = post(server, "lessons", {"point": {"lesson": f"Use {KEY}"}})["id"]
    post(server, "lesson/edit", {"id": id, "fields": {"context": KEY}})
    post(server, "reflect", {"subject": KEY})
    disk = on_disk()
    assert b"[redacted:" in disk and KEY.encode() not in disk


def test_text_that_was_cut_inside_an_emoji_costs_no_run(server):
    json = {"content-type": "application/json"}
    started = server.http.post("/v1/runs/start", content=rb'{"task": "cut \ud83d"}', headers=json).json()
    finish = rb'{"ticket": "%b", "steps": [{"tool": "t", "error": "cut \ud83d"}]}' % started["ticket"].encode()
    assert server.http.post("/v1/runs/finish", content=finish, headers=json).status_code == 200
    assert server.book.experience(started["id"]).steps[0].error.startswith("cut ")


def test_text_that_was_cut_inside_an_emoji_costs_no_feedback_and_no_start(server):
    post(server, "runs", {"run": {"id": "r"}})
    for path, body in [
        ("feedback", rb'{"id": "r", "note": "one \ud83d"}'),
        ("import", rb'{"outcomes": [{"id": "r", "note": "two \ud83d"}]}'),
        ("runs/start", rb'{"task": "x", "group": "\ud83d"}'),
    ]:
        server.http.post(f"/v1/{path}", content=body, headers={"content-type": "application/json"}).raise_for_status()
    with Lessonbook(server.url, token=TOKEN) as book:
        book.feedback("r", note="three \ud83d")
    assert server.book.experience("r").notes == ["one ?", "two ?", "three ?"]


def test_a_result_marks_itself_as_an_error_on_every_way_in(server):
    steps = [
        {"tool": "refund", "result": {"error": "not loaded"}},
        {"tool": "cat", "result": "Error: x", "error": None},
    ]
    post(server, "runs", {"run": {"id": "whole", "steps": steps}})
    post(server, "import", {"runs": [{"id": "imported", "steps": steps}]})
    assert [[step.error for step in run.steps] for run in server.book.experiences()] == [["not loaded", None]] * 2


def test_an_empty_id_erases_nothing(server):
    post(server, "runs", {"run": {"id": "r"}})
    assert server.http.post("/v1/forget", json={"id": ""}).status_code == 400
    assert len(server.book.runs()) == 1


def test_no_writer_waits_while_a_proposal_loads_the_index(server, monkeypatch):
    retriever, loading, stored = server.book.backend.retriever, threading.Event(), threading.Event()
    find_duplicate = retriever.find_duplicate

    def slow_at_first(*arguments):
        loading.set()
        assert stored.wait(20)
        return find_duplicate(*arguments)

    monkeypatch.setattr(retriever, "find_duplicate", slow_at_first)
    proposal = {"json": {"point": {"lesson": "Be brief."}, "pinned": False}}
    with ThreadPoolExecutor(1) as pool:
        headers = bearer(server.tokens.create("bot", "agent"))
        answer = pool.submit(server.http.post, "/v1/lessons", headers=headers, **proposal)
        loading.wait(20)
        post(server, "runs", {"run": {"id": "r"}})
        stored.set()
        assert answer.result().json()["status"] == "pending"


def test_errors_name_their_cause(server):
    lesson = server.book.add_lesson(REFUND).id
    for path, body, status, cause in [
        ("runs/start", {}, 400, "task"),
        ("runs/start", {"task": "x", "scope": "a"}, 400, "scope"),
        ("runs/start?scope=", {"task": "x"}, 400, "scope"),
        ("runs/finish", {"ticket": "nonsense"}, 400, "ticket"),
        ("feedback", {"id": "r", "success": KEY}, 400, "success"),
        ("feedback", {"id": "r", "success": True}, 404, "no run 'r'"),
        ("forget", {"id": None}, 400, "scope=NAME"),
        ("forget?scope=default", {}, 400, "id"),
        ("lesson/edit", {"id": lesson, "fields": {"lesson": " "}}, 400, "lesson"),
        ("nowhere", {}, 404, "Not Found"),
    ]:
        response = server.http.post(f"/v1/{path}", json=body)
        assert response.status_code == status
        assert cause in response.json()["message"] and KEY not in response.text


def test_a_body_that_is_no_json_is_explained(server):
    lines = {"content": b'{"task": "x"}', "headers": {"content-type": "application/jsonl"}}
    assert {server.http.post(f"/v1/{path}", **lines).status_code for path in ("recall", "runs/start")} == {400}
    assert "Content-Type" in server.http.post("/v1/recall", data={"task": "x"}).json()["message"]
    for body in (b"{", b'{"task":' + b"[" * 100_000, b"\xff"):
        response = server.http.post("/v1/recall", content=body, headers={"content-type": "application/json"})
        assert response.status_code == 400 and response.json()["message"]


def test_openapi_describes_the_api_and_nothing_loads_from_elsewhere(server):
    schema = server.http.get("/openapi.json").json()
    assert schema["paths"]["/v1/runs/start"]["post"]["operationId"] == "start_run"
    assert [each["name"] for each in schema["paths"]["/v1/runs/start"]["post"]["parameters"]] == ["scope"]
    assert schema["security"] == [{"token": []}]
    assert server.http.get("/docs").status_code == server.http.get("/redoc").status_code == 404


def test_metrics_count_requests_and_name_no_scope(server):
    post(server, "runs/start", {"task": "x"}, scope="acme")
    text = server.http.get("/metrics", headers=bearer(server.tokens.create("prometheus", "agent"))).text
    assert 'lessonbook_request_seconds_count{operation="start_run",status="200"} 1.0' in text
    assert "acme" not in text


def test_a_run_that_fails_takes_no_other_of_its_commit_with_it(server, monkeypatch):
    record = server.book.backend.ingester.record

    def fragile(scope, serialized, *rest):
        record(scope, serialized, *rest)
        if serialized.run.id == "5":
            raise StoreError("not this one")

    monkeypatch.setattr(server.book.backend.ingester, "record", fragile)
    with ThreadPoolExecutor(12) as pool:
        with server.book.backend.store.write("default"):
            answers = [pool.submit(server.http.post, "/v1/runs", json={"run": {"id": id}}) for id in range(12)]
            time.sleep(0.3)
        assert [answer.result().status_code for answer in answers] == [503 if id == 5 else 200 for id in range(12)]
    assert sorted(int(run.id) for run in server.book.experiences()) == [id for id in range(12) if id != 5]


def test_a_scope_that_is_slow_to_load_holds_up_no_other(server, monkeypatch):
    brief, loaded = server.book.backend.assign, threading.Event()

    def slow(scope, *rest):
        assert scope != "large" or loaded.wait(5)
        return brief(scope, *rest)

    monkeypatch.setattr(server.book.backend, "assign", slow)
    with ThreadPoolExecutor(8) as pool:
        waiting = [pool.submit(post, server, "runs/start", {"task": "x"}, scope="large") for _ in range(8)]
        time.sleep(0.3)
        post(server, "runs/start", {"task": "x"}, scope="small")
        loaded.set()
        assert all(each.result()["ticket"] for each in waiting)


def test_the_server_reflects_by_itself(location):
    with serving(location, background=True) as server, Lessonbook(server.url, token=TOKEN) as book:
        play(book, refunds(10))
        until(book.lessons)
