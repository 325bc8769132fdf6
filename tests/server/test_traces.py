"""Live traces, from the real OpenTelemetry exporter and as JSON."""

import json
import zlib

import pytest
import sqlalchemy as sa
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from lessonbook.store.schema import spans
from tests.formats import test_conversations as chats
from tests.servers import bearer, serving

KEY = "sk-ant-api03-Zq7Lm2Xv9Rt4Kp8Wn3Bd6Hf1Jc5Gs0YaUeIoPl"
TRACE = "5b8efff798038103d269b633813fc60c"
ASKED = {"role": "user", "parts": [{"type": "text", "content": "Refund order 7"}]}


def call(id, name):
    return {"role": "assistant", "parts": [{"type": "tool_call", "id": id, "name": name, "arguments": {"order": 7}}]}


def reply(id):
    return {"role": "tool", "parts": [{"type": "tool_call_response", "id": id, "response": "ok"}]}


def chat(heard, said):
    messages = {"gen_ai.input.messages": json.dumps(heard), "gen_ai.output.messages": json.dumps([said])}
    return {"gen_ai.operation.name": "chat"} | messages


def tool(id, name, result="ok"):
    named = {"gen_ai.tool.name": name, "gen_ai.tool.call.id": id, "gen_ai.tool.call.result": result}
    return {"gen_ai.operation.name": "execute_tool"} | named


def span(number, attributes, parent=1, trace=TRACE):
    return {
        "traceId": trace,
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "startTimeUnixNano": str((1_700_000_000 + number) * 10**9),
        "attributes": [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()],
    }


def send(server, *batch):
    response = server.http.post("/v1/traces", json={"resourceSpans": [{"scopeSpans": [{"spans": batch}]}]})
    assert response.status_code == 200, response.text
    return response.json()


def stored_runs(server):
    return [(run.task, [step.tool for step in run.steps]) for run in server.book.experiences()]


def kept(server):
    with server.book.backend.store.read() as conn:
        return [zlib.decompress(body) for body in conn.scalars(sa.select(spans.c.body))]


ROOT = span(1, {"gen_ai.operation.name": "invoke_agent"}, parent=None)
ASK, LOAD = span(2, chat([ASKED], call("c1", "load"))), span(3, tool("c1", "load"))
REFUND = span(4, tool("c2", "refund"))


@pytest.mark.parametrize("compression", [Compression.NoCompression, Compression.Gzip])
def test_the_real_exporter_makes_a_run(server, compression):
    headers = bearer(server.tokens.create("shop", "agent", "shop"))
    provider = TracerProvider()
    exporter = OTLPSpanExporter(f"{server.url}/v1/traces", headers=headers, compression=compression)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("test")
    with tracer.start_as_current_span("agent", attributes={"gen_ai.operation.name": "invoke_agent"}) as root:
        usage = {"gen_ai.usage.input_tokens": 123456789}
        tracer.start_span("chat", attributes=chat([ASKED], call("c1", "refund")) | usage).end()
        with pytest.raises(ValueError), tracer.start_as_current_span("tool", attributes=tool("c1", "refund", "")):
            raise ValueError("order is not loaded")
    provider.shutdown()
    [run] = server.book.experiences(scope="shop")
    assert (run.id, run.task, run.tokens) == (f"{root.context.trace_id:032x}", "Refund order 7", 123456789)
    assert [(step.tool, step.error) for step in run.steps] == [("refund", "order is not loaded")]


def test_spans_meet_across_servers_restarts_and_repeats(server, location):
    with serving(location) as other:
        send(other, LOAD)
        send(other, ASK, LOAD)
    assert stored_runs(server) == []
    send(server, ROOT)
    assert stored_runs(server) == [("Refund order 7", ["load"])]
    server.book.feedback(TRACE, success=True)
    send(server, REFUND)
    send(server, ASK, LOAD, REFUND, ROOT)
    assert stored_runs(server) == [("Refund order 7", ["load", "refund"])]
    assert server.book.experience(TRACE).success


def test_a_trace_without_its_root_becomes_a_run_once_it_is_idle(server):
    sweep = server.app.state.collector.sweep
    send(server, LOAD)
    sweep()
    assert stored_runs(server) == []
    sweep(quiet=0)
    assert stored_runs(server) == [("", ["load"])]
    send(server, ASK, ROOT)
    sweep(kept=0)
    assert kept(server) == []
    send(server, ASK, LOAD, ROOT)
    assert stored_runs(server) == [("Refund order 7", ["load"])]


def test_requests_that_are_each_a_trace_make_one_run(server):
    first, second = [ASKED, call("c1", "load"), reply("c1")], [call("c2", "refund"), reply("c2")]
    done = {"role": "assistant", "parts": [{"type": "text", "content": "Done."}]}
    for number, request in enumerate([chat([ASKED], first[1]), chat(first, second[0]), chat(first + second, done)], 1):
        send(server, span(number, request, parent=None, trace=f"{number:032x}"))
    assert stored_runs(server) == [("Refund order 7", ["load", "refund"])]
    assert server.book.experience(f"{1:032x}").output == "Done."


def test_waiting_spans_hold_no_secret_and_go_with_their_run(server):
    send(server, ASK, span(3, tool("c1", "load", f"the key is {KEY}") | {"http.request.header.x": "unheard-of"}))
    waiting = b"".join(kept(server))
    assert b"the key is" in waiting and KEY.encode() not in waiting and b"unheard-of" not in waiting
    send(server, ROOT)
    server.book.forget(TRACE)
    assert kept(server) == []


def test_what_cannot_be_used_is_explained(server):
    empty = span(1, {"gen_ai.operation.name": "chat"}, parent=None)
    assert "record content" in send(server, empty)["partialSuccess"]["errorMessage"]
    for kind, body, status in [
        ("application/x-protobuf", b"\xff\xff", 400),
        ("application/json", b"[]", 400),
        ("application/json", b'{"resourceSpans": [{"scopeSpans": [{"spans": [{"name": "x"}]}]}]}', 400),
        ("text/plain", b"", 415),
        ("application/x-protobuf", b"", 200),
    ]:
        assert server.http.post("/v1/traces", content=body, headers={"content-type": kind}).status_code == status


def test_a_trace_that_cannot_be_converted_blocks_no_other(server, monkeypatch):
    take = server.book.backend.ingester.import_runs

    def fragile(scope, runs):
        assert runs[0].id != TRACE
        return take(scope, runs)

    monkeypatch.setattr(server.book.backend.ingester, "import_runs", fragile)
    send(server, LOAD)
    send(server, span(4, tool("c2", "refund"), trace=32 * "a"))
    server.app.state.collector.sweep(quiet=0)
    assert stored_runs(server) == [("", ["refund"])]
    assert server.book.faults == {"make a run of a trace": 1}
    monkeypatch.undo()
    send(server, ASK, ROOT)
    assert ("Refund order 7", ["load"]) in stored_runs(server)


@pytest.mark.file
def test_a_trace_whose_id_cannot_be_stored_as_it_is_makes_a_run(server):
    send(server, span(3, tool("c1", "load"), parent=None, trace="a\0b"))
    assert stored_runs(server) == [("", ["load"])]


def post(server, document):
    assert server.http.post("/v1/traces", json=document).status_code == 200


@pytest.mark.parametrize("named", [True, False], ids=["by id", "by history"])
@pytest.mark.parametrize("write", chats.LOGS[:2])
def test_customers_who_say_the_same_each_get_one_run(server, write, named):
    for document in chats.interleaved(write, named) * 2:
        post(server, document)
    runs = list(server.book.experiences())
    assert sorted(map(chats.story, runs), key=str) == [chats.whole(chats.turns_of(key)) for key in "abc"]
    assert {run.tokens for run in runs} == {700}
    assert not named or {run.id for run in runs} == set("abc")


@pytest.mark.parametrize("order", ["0123", "0312", "3210", "1032"])
def test_turns_may_come_in_any_order_and_feedback_at_any_time(server, order):
    documents = list(chats.trace_for_each_turn(chats.turns_of("a"), "a", True))
    for at in order:
        post(server, documents[int(at)])
        if at == order[1]:
            server.book.feedback("a", success=False)
    [run] = server.book.experiences()
    assert (chats.story(run), run.success) == (chats.whole(chats.turns_of("a")), False)
    server.book.forget("a")
    assert kept(server) == []


def test_a_conversation_goes_on_after_its_spans_have_expired(server):
    documents = list(chats.trace_for_each_turn(chats.turns_of("a"), "a", True))
    for document in [*documents[:2], documents[1], *documents[2:]]:
        post(server, document)
        server.app.state.collector.sweep(kept=0)
        assert kept(server) == []
    assert list(map(chats.story, server.book.experiences())) == [chats.whole(chats.turns_of("a"))]


def test_a_pause_for_approval_continues_the_run(server):
    for document in chats.paused({}):
        post(server, document)
    [run] = server.book.experiences()
    assert (run.id, run.success, [step.result for step in run.steps]) == ("s", None, ["cancelled"])


def test_a_next_turn_reads_no_earlier_one(server, monkeypatch):
    first, *later = chats.trace_for_each_turn(chats.turns_of("a"), "a", True)
    post(server, first)
    with monkeypatch.context() as patch:
        patch.delattr("lessonbook.store.spans.SpanStore.parts_of")
        patch.delattr("lessonbook.store.runs.RunStore.find")
        for document in later:
            post(server, document)
    assert server.book.experience("a").user_messages == chats.SAID


def test_feedback_may_name_any_trace_of_a_conversation(server):
    for document in chats.trace_for_each_turn(chats.turns_of("a"), "a", True):
        post(server, document)
    for number, success in ((1, True), (3, False)):
        server.book.feedback(f"a{number:031x}", success=success)
        assert server.book.experience("a").success is success
