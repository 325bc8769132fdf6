import json

import pytest
from google.protobuf.json_format import MessageToDict
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic_ai import Agent, ModelRetry
from pydantic_ai.capabilities import Instrumentation
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.instrumented import InstrumentationSettings

from lessonbook.errors import LogError
from lessonbook.formats import from_otlp


@pytest.fixture
def traced():
    """Makes pydantic-ai agents that follow a script, and gives what they emitted as OTLP JSON."""
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))

    def agent(*replies, content=True, **options):
        script = iter(replies)
        tracing = Instrumentation(InstrumentationSettings(tracer_provider=provider, include_content=content))
        model = FunctionModel(lambda *_: ModelResponse(parts=[next(script)]))
        agent = Agent(model, instructions="Be kind.", retries=5, capabilities=[tracing], **options)

        @agent.tool_plain
        def refund(order: int):
            if order == 1:
                raise ModelRetry("not loaded")
            return {"share": 1 / order}

        return agent

    return agent, lambda: MessageToDict(encode_spans(exporter.get_finished_spans()))


def refund(order):
    return ToolCallPart("refund", {"order": order})


def test_a_pydantic_ai_trace_gives_its_steps_and_errors(traced, read):
    agent, document = traced
    agent(refund("x"), ToolCallPart("nope", {}), refund(1), refund(2), TextPart("Done.")).run_sync("Refund")
    (run,) = from_otlp(document())
    assert (run.task, run.output, run.instructions, run.success) == ("Refund", "Done.", "Be kind.", None)
    assert [step.arguments for step in run.steps] == [{"order": "x"}, {}, {"order": 1}, {"order": 2}]
    invalid, unknown, refused, good = run.steps
    assert "valid integer" in invalid.error
    assert "Unknown tool" in unknown.error
    assert (refused.error, refused.result) == ("not loaded", None)
    assert (good.error, json.loads(good.result)) == (None, {"share": 0.5})
    assert read([document(), document()]).runs == [run]


def test_a_crash_is_a_failed_run(traced):
    agent, document = traced
    with pytest.raises(ZeroDivisionError):
        agent(refund(0)).run_sync("Refund")
    (run,) = from_otlp(document())
    assert (run.success, run.error, run.steps[0].error) == (False, "division by zero", "division by zero")


def test_the_turns_of_a_conversation_make_one_run(traced):
    agent, document = traced
    talker = agent(refund(2), TextPart("One."), refund(2), TextPart("Two."))
    first = talker.run_sync("First")
    talker.run_sync("Second", message_history=first.all_messages())
    (run,) = from_otlp(document())
    assert (run.id, run.user_messages, run.output) == (first.conversation_id, ["First", "Second"], "Two.")
    assert [(step.arguments, bool(step.tokens and step.model)) for step in run.steps] == [({"order": 2}, True)] * 2


def test_an_agent_called_as_a_tool_is_a_run_of_its_own(traced):
    agent, document = traced
    outer = agent(ToolCallPart("ask", {}), ToolCallPart("final_result", {"response": 3}), output_type=int)

    @outer.tool_plain
    async def ask():
        return (await agent(refund(2), TextPart("Inner.")).run("Help")).output

    outer.run_sync("Refund")
    runs = from_otlp(document())
    assert {run.task: [step.tool for step in run.steps] for run in runs} == {"Refund": ["ask"], "Help": ["refund"]}


def test_a_trace_without_content_still_shows_its_failures(traced):
    agent, document = traced
    agent(refund(1), refund(2), TextPart("Done."), content=False).run_sync("Refund")
    assert [step.error is not None for step in from_otlp(document())[0].steps] == [True, False]


def span(own, parent, tags, trace="a" * 32, **more):
    attributes = [{"key": key, "value": {"stringValue": value}} for key, value in tags.items()]
    start = str(1_750_000_000 * 10**9 + own * 10**6)
    ids = {"traceId": trace, "spanId": f"{own:016x}", "parentSpanId": f"{parent:016x}"}
    return {**ids, "startTimeUnixNano": start, "attributes": attributes, **more}


def batch(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


def openinference(trace="a" * 32):
    kind, call = "openinference.span.kind", "llm.output_messages.0.message.tool_calls.0.tool_call"
    tool = {kind: "TOOL", "tool.name": "refund", "input.value": "7"}
    asks = {f"{call}.id": "c1", f"{call}.function.name": "refund", f"{call}.function.arguments": '{"order": 7}'}
    return [
        span(2, 1, {kind: "LLM", "llm.output_messages.0.message.role": "assistant", **asks}, trace),
        span(4, 3, tool, trace),
        span(3, 1, tool, trace, status={"code": 2, "message": "not loaded"}),
        span(1, 0, {kind: "AGENT", "input.value": "Refund", "output.value": "Sorry."}, trace),
    ]


@pytest.mark.parametrize(
    "export",
    [
        lambda spans: [batch(*spans)],
        lambda spans: [batch(one) for one in spans],
        lambda spans: [{"batches": [{"resource": {}, "instrumentationLibrarySpans": [{"spans": spans}]}]}],
        lambda spans: [{"trace": batch(*spans)}],
    ],
    ids=["document", "collector", "tempo", "tempo v2"],
)
def test_a_call_with_nested_spans_counts_once(read, export):
    log = read(export(openinference()))
    assert log.steps == [("refund", {"order": 7}, None, "not loaded")]
    assert (log.runs[0].id, log.runs[0].task, log.runs[0].output) == ("a" * 32, "Refund", "Sorry.")


def test_a_trace_for_each_request_makes_one_run(read, chat, steps):
    messages, spans = chat(), []
    for at in (2, 4, 6):
        tags = {
            "gen_ai.input.messages": json.dumps(messages[:at]),
            "gen_ai.output.messages": json.dumps([messages[at]]),
        }
        spans.append(span(at, 0, {"gen_ai.operation.name": "chat", **tags}, trace=str(at) * 32))
    assert read([batch(*spans)]).steps == steps


@pytest.mark.parametrize(("torn", "steps"), [([0], 2), ([3], 2), ([1, 2], 1)], ids=["request", "root", "result"])
def test_a_trace_with_a_damaged_line_keeps_the_calls_whose_results_are_known(read, torn, steps):
    lines = [json.dumps(batch(one)) for trace in "ab" for one in openinference(trace * 32)]
    log = read("\n".join(line[:-30] if at in torn else line for at, line in enumerate(lines)))
    assert [error for *_, error in log.steps] == ["not loaded"] * steps
    assert [skipped.line for skipped in log.skipped] == [at + 1 for at in torn]


def test_a_malformed_document_is_a_named_error():
    with pytest.raises(LogError, match="traceId"):
        from_otlp(batch({"spanId": "1"}))


def score(name, value, **more):
    return {"id": name, "trace_id": "t1", "name": name, "value": value, "source": "API", **more}


def test_a_langfuse_blob_export_is_joined_across_its_files(read, tmp_path):
    time = "2025-05-29 13:46:19.963000"
    trace = {"id": "t1", "timestamp": time, "project_id": "p", "bookmarked": False, "input": "Refund", "output": "No."}
    tool = {"id": "o1", "trace_id": "t1", "type": "TOOL", "name": "refund", "start_time": time, "input": '{"order": 7}'}
    files = {
        "observations": [tool | {"level": "ERROR", "status_message": "not loaded"}],
        "scores": [score("user_feedback", 0, comment="Load it first"), score("correctness", 1, source="EVAL")],
        "traces": [trace],
    }
    for name, records in files.items():
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, records)))
    log = read(tmp_path)
    assert (log.steps, log.skipped) == ([("refund", {"order": 7}, None, "not loaded")], [])
    (run,) = log.runs
    assert (run.task, run.success, run.judged, run.notes) == ("Refund", False, False, ["Load it first"])


@pytest.mark.parametrize(
    ("scores", "field", "outcome"),
    [
        ([score("correctness", 1, source="EVAL"), score("toxicity", 0)], None, (True, 1, True)),
        ([score("outcome", 0, data_type="CATEGORICAL", string_value="pass")], None, (True, None, False)),
        ([score("user_rating", 1)], None, (False, 1, False)),
        ([score("refund_ok", 0), score("helpful", 1)], "refund_ok", (False, 0, False)),
        ([{"id": "f", "run_id": "t1", "key": "correct", "score": False}], None, (False, None, False)),
    ],
)
def test_scores_alone_are_outcomes_by_id(read, scores, field, outcome):
    (found,) = read(scores, outcome=field).outcomes
    assert (found.id, found.success, found.score, found.judged) == ("t1", *outcome)


def test_a_score_of_something_else_is_no_outcome(read):
    with pytest.raises(LogError, match="--outcome-field"):
        read([score("hallucination", 1)])


def test_a_langsmith_tree_with_feedback(read):
    error = "ValueError('not loaded')Traceback (most recent call last):\n  File ..."
    tool = {"id": "c", "run_type": "tool", "name": "refund", "inputs": {"input": "{'order': 7}"}, "error": error}
    root = {"id": "r", "run_type": "chain", "inputs": {"question": "Refund"}, "reference_example_id": "e1"}
    log = read([root | {"child_runs": [tool], "feedback_stats": {"correctness": {"n": 1, "avg": 0.0}}}])
    assert log.steps == [("refund", {"order": 7}, None, "ValueError('not loaded')")]
    assert [(run.id, run.task, run.group, run.success) for run in log.runs] == [("r", "Refund", "e1", False)]


@pytest.mark.parametrize(
    ("outer", "tasks", "expected"),
    [({}, "ab", [("a", 1), ("b", 1)]), ({}, "aa", [("a", 2)]), ({"input.value": "c"}, "ab", [("c", 2)])],
    ids=["a job", "a handoff", "a workflow"],
)
def test_agents_side_by_side_are_runs_of_their_own_if_their_tasks_are(outer, tasks, expected):
    kind, spans = "openinference.span.kind", [span(1, 0, outer)]
    for own, task in zip((2, 4), tasks, strict=True):
        spans += [
            span(own, 1, {kind: "AGENT", "input.value": task}),
            span(own + 1, own, {kind: "TOOL", "tool.name": "f"}),
        ]
    assert [(run.task, len(run.steps)) for run in from_otlp(batch(*spans))] == expected


def event(name, **tags):
    return {"name": name, "attributes": span(0, 0, tags)["attributes"]}


def test_a_vercel_trace_has_its_task_and_answer():
    messages = json.dumps([{"role": "user", "content": [{"type": "text", "text": "Refund"}]}])
    spans = [
        span(1, 0, {"ai.prompt": '{"prompt": "Refund"}', "ai.response.text": "Done."}),
        span(2, 1, {"gen_ai.request.model": "m", "ai.prompt.messages": messages, "ai.response.text": "One moment."}),
        span(3, 1, {"ai.toolCall.name": "refund", "ai.toolCall.args": '{"order": 7}'}),
    ]
    (run,) = from_otlp(batch(*spans))
    assert (run.task, run.output, [step.arguments for step in run.steps]) == ("Refund", "Done.", [{"order": 7}])


def test_message_events_whose_blocks_are_json(read):
    call = json.dumps([{"toolUse": {"toolUseId": "c", "name": "refund", "input": {"order": 7}}}])
    result = json.dumps([{"toolResult": {"toolUseId": "c", "status": "error", "content": [{"text": "not loaded"}]}}])
    asked, chat = event("gen_ai.user.message", content='[{"text": "Refund"}]'), {"gen_ai.operation.name": "chat"}
    history = [asked, event("gen_ai.assistant.message", content=call), event("gen_ai.tool.message", content=result)]
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "refund", "gen_ai.tool.call.id": "c"}
    spans = [
        span(1, 0, {"gen_ai.operation.name": "invoke_agent"}, events=[asked]),
        span(2, 1, chat, events=[asked, event("gen_ai.choice", message=call)]),
        span(3, 1, tool, events=[event("gen_ai.choice", message='[{"text": "not loaded"}]')]),
        span(4, 1, chat, events=[*history, event("gen_ai.choice", message='[{"text": "Sorry."}]')]),
    ]
    log = read([batch(*spans)])
    assert log.steps == [("refund", {"order": 7}, None, "not loaded")]
    assert (log.runs[0].task, log.runs[0].output) == ("Refund", "Sorry.")


def test_an_openinference_function_call():
    reply = {"role": "assistant", "function_call_name": "refund", "function_call_arguments_json": '{"order": 7}'}
    tags = {f"llm.output_messages.0.message.{key}": value for key, value in reply.items()}
    (run,) = from_otlp(batch(span(1, 0, {"openinference.span.kind": "LLM", "input.value": "Refund", **tags})))
    assert [(step.tool, step.arguments) for step in run.steps] == [("refund", {"order": 7})]


@pytest.mark.parametrize("start", ["annotations.0.annotation", "trace.evaluations.0.evaluation"])
@pytest.mark.parametrize(("judge", "notes"), [("HUMAN", ["Load it first"]), ("LLM", [])])
def test_openinference_feedback_is_an_outcome(start, judge, notes):
    said = {"name": "correctness", "label": "incorrect", "annotator_kind": judge, "explanation": "Load it first"}
    tags = {f"{start}.{key}": value for key, value in said.items()}
    (run,) = from_otlp(batch(span(1, 0, {"openinference.span.kind": "AGENT", "input.value": "Refund", **tags})))
    assert (run.success, run.judged, run.notes) == (False, judge == "LLM", notes)


def test_the_group_field_applies_to_spans_and_observations(read):
    tags = {"openinference.span.kind": "AGENT", "input.value": "Refund", "session.id": "s", "app.ticket": "7"}
    assert read([batch(span(1, 0, tags))], group="app.ticket").runs[0].group == "7"
    tool = {"id": "o", "trace_id": "t", "type": "TOOL", "name": "f", "start_time": None, "session_id": "s"}
    assert read([tool | {"metadata": {"ticket": 7}}], group="ticket").runs[0].group == "7"


@pytest.mark.parametrize(("kind", "value"), [("BOOLEAN", False), ("CATEGORICAL", "fail"), ("NUMERIC", 0)])
@pytest.mark.parametrize("subject", [{"kind": "trace", "id": "t"}, {"kind": "observation", "id": "o", "traceId": "t"}])
def test_langfuse_scores_that_name_a_subject(read, kind, value, subject):
    root = {"id": "o", "traceId": "t", "type": "AGENT", "startTime": None, "input": "Refund"}
    scored = {"id": "s", "name": "correct", "dataType": kind, "value": value, "subject": subject}
    log = read([{"data": [root]}, {"data": [scored]}])
    assert ([run.success for run in log.runs], log.skipped) == ([False], [])


def test_spans_give_the_same_runs_when_some_wait_compressed(read, monkeypatch):
    lines = [batch(one) for trace in "ab" for one in openinference(trace * 32)]
    loose = read(lines).content
    monkeypatch.setattr("lessonbook.formats.core.traces._MAX_UNPACKED_SPANS", 3)
    assert read(lines).content == loose


def test_a_trace_without_content_is_reported(traced, read):
    agent, document = traced
    agent(refund(2), TextPart("Done."), content=False).run_sync("Refund")
    [skipped] = read([document()]).skipped
    assert "content of 1 trace was not recorded" in skipped.reason


def test_a_score_that_is_not_read_is_named(read):
    trace = {"id": "t1", "bookmarked": False, "input": "Refund"}
    [skipped] = read([trace, score("refund_ok", 0), score("toxicity", 0)]).skipped
    assert "with 'refund_ok';" in skipped.reason


@pytest.mark.parametrize(
    ("kind", "name", "tags"),
    [
        ("TOOL", "running tool: refund", {}),
        ("SPAN", "running tool", {"gen_ai.tool.name": "refund", "gen_ai.tool.call.id": "c0"}),
        ("TOOL", "tools.refund", {}),
        ("SPAN", "refund", {}),
    ],
)
def test_a_langfuse_tool_counts_once_whatever_its_type_and_name(read, chat, kind, name, tags):
    asked = {"id": "g", "type": "GENERATION", "input": chat()[:2], "output": chat()[2], "model": "m"}
    asked |= {"usageDetails": {"total": 9}, "costDetails": {"total": 0.5}}
    tool = {"id": "o", "type": kind, "name": name, "metadata": {"attributes": tags}}
    failed = {"level": "ERROR", "statusMessage": "not loaded"}
    log = read([{"trace": {"id": "t"}, "observations": [asked, tool | failed]}])
    assert log.steps == [("refund", {"try": 0}, None, "not loaded")]
    assert [(step.model, step.tokens, step.cost) for step in log.runs[0].steps] == [("m", 9, 0.5)]


@pytest.mark.parametrize("has_own_attributes", [True, False])
def test_adk_s_calls_side_by_side_count_once(read, has_own_attributes):
    calls = [{"function_call": {"id": f"water_{bed}", "name": "water", "args": {"bed": bed}}} for bed in (4, 5)]
    asked, reply = [{"role": "user", "parts": [{"text": "Water"}]}], {"role": "model", "parts": calls}
    own = {"gcp.vertex.agent.llm_request": {"contents": asked}, "gcp.vertex.agent.llm_response": {"content": reply}}
    tags = own if has_own_attributes else {"gen_ai.input.messages": asked, "gen_ai.output.messages": [reply]}
    names = ("gcp.vertex.agent.tool_call_args", "gcp.vertex.agent.tool_response")
    names = names if has_own_attributes else ("gen_ai.tool.call.arguments", "gen_ai.tool.call.result")

    def tool(own, name, *content, **more):
        about = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, "gen_ai.tool.call.id": f"adk-{own}"}
        return span(own, 1, about | dict(zip(names, content, strict=True)), **more)

    spans = [
        span(2, 1, {"gen_ai.request.model": "m"} | {name: json.dumps(value) for name, value in tags.items()}),
        tool(3, "water", '{"bed": 5}', "wet"),
        tool(4, "water", '{"bed": 4}', '{"error": "it is shut"}', status={"code": 2, "message": "TOOL_ERROR"}),
        tool(5, "(merged tools)", "N/A", "{}"),
    ]
    assert read([batch(*spans)]).steps == [
        ("water", {"bed": 4}, None, "it is shut"),
        ("water", {"bed": 5}, "wet", None),
    ]


def test_calls_as_text_in_a_trace_are_read_or_refused(read):
    def trace(reply):
        return [batch(span(1, 0, {"openinference.span.kind": "LLM", "input.value": "Refund", "output.value": reply}))]

    assert [tool for tool, *_ in read(trace('<tool_call>{"name": "refund"}</tool_call>')).steps] == ["refund"]
    with pytest.raises(LogError, match="not understood"):
        read(trace("[TOOL_CALLS] refund"))
