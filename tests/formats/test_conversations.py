"""However a log cuts a chat into traces or records, it makes one run."""

import json
import random
from itertools import zip_longest

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lessonbook.formats import from_messages
from tests.formats.test_traces import batch, span

SAID = ["Hi!", "I want to cancel the hose in my order", "Yes please", "Thanks, bye"]


def exchange(text, *calls, answer):
    messages = [{"role": "user", "content": text}]
    for name, result in calls:
        call = {"id": "call_0", "type": "function", "function": {"name": name, "arguments": '{"item": "hose"}'}}
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": "call_0", "content": result})
    return [*messages, {"role": "assistant", "content": answer}]


def turns_of(customer):
    return [
        exchange(SAID[0], answer="Hello."),
        exchange(SAID[1], ("look_up", f"the order of {customer}"), answer="Shall I?"),
        exchange(SAID[2], ("cancel", "Error: locked"), ("cancel", f"cancelled for {customer}"), answer="Done."),
        exchange(SAID[3], answer="Bye."),
    ]


def requests_of(turns):
    """For each turn, its requests as (history, reply)."""
    history = []
    for turn in turns:
        yield [([*history, *turn[:at]], reply) for at, reply in enumerate(turn) if reply["role"] == "assistant"]
        history = history + turn


def request_span(number, parent, trace, history, reply, **tags):
    messages = {"gen_ai.input.messages": json.dumps(history), "gen_ai.output.messages": json.dumps([reply])}
    usage = {"gen_ai.request.model": "m", "gen_ai.usage.input_tokens": "100", "gen_ai.usage.cost": "0.5"}
    return span(number, parent, {"gen_ai.operation.name": "chat", **messages, **usage, **tags}, trace)


def trace_for_each_turn(turns, key, named):
    for at, requests in enumerate(requests_of(turns), 1):
        trace, root = f"{key}{at:031x}", at * 100
        tags = {"gen_ai.operation.name": "invoke_agent"} | ({"gen_ai.conversation.id": key} if named else {})
        inner = [request_span(root + n, root, trace, *request) for n, request in enumerate(requests, 1)]
        yield batch(*inner, span(root, 0, tags, trace))


def trace_for_each_request(turns, key, named):
    for at, request in enumerate((request for turn in requests_of(turns) for request in turn), 1):
        yield batch(request_span(at, 0, f"{key}{at:031x}", *request, **({"session.id": key} if named else {})))


def record_for_each_request(turns, key, named):
    for at, (history, reply) in enumerate(request for turn in requests_of(turns) for request in turn):
        response = {"model": "m", "choices": [{"message": reply}], "usage": {"total_tokens": 100, "cost": 0.5}}
        about = {"id": f"{key}{at}", "created": 1_750_000_000 + at} | ({"conversation_id": key} if named else {})
        yield about | {"request": {"messages": history}, "response": response}


LOGS = [trace_for_each_turn, trace_for_each_request, record_for_each_request]


def story(run):
    return run.task, run.output, run.turns, [(step.tool, step.arguments, step.result, step.error) for step in run.steps]


def whole(turns):
    return story(from_messages(message for turn in turns for message in turn))


def interleaved(write, named):
    logs = (write(turns_of(key), key, named) for key in "abc")
    return [line for lines in zip_longest(*logs) for line in lines]


@pytest.mark.parametrize("named", [True, False], ids=["by id", "by history"])
@pytest.mark.parametrize("write", LOGS)
def test_customers_who_say_the_same_each_get_one_run(read, write, named):
    log = read(interleaved(write, named))
    assert sorted(map(story, log.runs), key=str) == [whole(turns_of(key)) for key in "abc"]
    assert log.skipped == []
    for run in log.runs:
        assert (run.tokens, run.cost, run.model) == (700, 3.5, "m")
        assert [(step.model, step.tokens, step.cost) for step in run.steps] == [("m", 100, 0.5)] * 3
    if named:
        assert {run.id: story(run) for run in log.runs} == {key: whole(turns_of(key)) for key in "abc"}


WORDS = st.sampled_from(["yes", "no"])
TURNS = st.lists(st.tuples(WORDS, st.lists(st.tuples(WORDS, WORDS), max_size=2), WORDS), min_size=1, max_size=4)


@pytest.mark.parametrize("named", [True, False], ids=["by id", "by history"])
@pytest.mark.parametrize("write", LOGS)
@given(script=TURNS, seed=st.integers())
def test_any_chat_comes_back_whole_however_much_it_repeats_itself(read, write, named, script, seed):
    turns = [exchange(text, *calls, answer=answer) for text, calls, answer in script]
    lines = list(write(turns, "a", named))
    if named or write is not record_for_each_request:
        random.Random(seed).shuffle(lines)
    assert [story(run) for run in read(lines).runs] == [whole(turns)]


@pytest.mark.parametrize("window", [1, 2, 9])
def test_records_may_hold_one_turn_or_the_latest_few(read, window):
    turns = turns_of("a")
    held = ([message for turn in turns[max(0, end - window) : end] for message in turn] for end in range(1, 5))
    [run] = read([{"id": at, "thread_id": "t", "messages": messages} for at, messages in enumerate(held)]).runs
    assert (run.id, story(run)) == ("t", whole(turns))


def test_a_table_with_a_row_for_each_turn(read):
    [run] = read("Session ID,Input,Output,Passed\ns,Hi!,Hello.,\ns,Yes,Sure?,\ns,Yes,Done.,no\n").runs
    assert (run.id, run.user_messages, run.output, run.success) == ("s", ["Hi!", "Yes", "Yes"], "Done.", False)


def test_a_request_for_a_title_and_an_edited_message_repeat_no_call(read):
    turns, rules = turns_of("a"), [{"role": "system", "content": "Be kind."}]
    title = [{"role": "system", "content": "Name the chat."}, *exchange("A hose", answer="Hose")]
    histories = [turns[1], None, turns[1] + exchange("No", answer="Fine."), turns[1] + turns[2]]
    records = [
        {"conversation_id": "c", "id": at, "messages": rules + one if one else title}
        for at, one in enumerate(histories)
    ]
    chat, aside = read(records).runs
    assert (chat.id, chat.user_messages, len(chat.steps)) == ("c", [SAID[1], "No", SAID[2]], 3)
    assert (aside.id, aside.task) == ("1", "A hose")


@pytest.mark.parametrize("own", [{"user_id": ["ann", "bo"]}, {"success": [True, False]}], ids=["people", "outcomes"])
def test_a_session_may_hold_runs_that_stay_apart(read, own):
    [(name, values)] = own.items()
    records = [
        {"session_id": "s", "id": at, "input": f"Task {at}", "output": "Done.", name: values[at]} for at in (0, 1)
    ]
    assert [run.task for run in read(records).runs] == ["Task 0", "Task 1"]


def paused(resumed):
    tool = {"openinference.span.kind": "TOOL", "tool.name": "cancel", "input.value": '{"item": "hose"}'}
    root = {"openinference.span.kind": "AGENT", "session.id": "s"}
    pause = {"status": {"code": 2, "message": "GraphInterrupt((Interrupt(value='Sure?'),))"}}
    first = [span(1, 0, root | {"input.value": "Cancel it"}, **pause), span(2, 1, tool, **pause)]
    later = [span(3, 0, root | resumed, "b" * 32), span(4, 3, tool | {"output.value": "cancelled"}, "b" * 32)]
    return [batch(*first), batch(*later)]


@pytest.mark.parametrize(("resumed", "said"), [('{"resume": true}', []), ("Go on", ["Go on"])])
def test_a_pause_for_approval_continues_the_run(read, resumed, said):
    log = read(paused({"input.value": resumed}))
    [run] = log.runs
    assert (run.id, run.user_messages, run.success, run.error) == ("s", ["Cancel it", *said], None, None)
    assert log.steps == [("cancel", {"item": "hose"}, "cancelled", None)]


def test_the_id_field_keeps_traces_apart(read):
    runs = read(list(trace_for_each_turn(turns_of("a"), "a", True)), id="trace_id").runs
    assert [(run.task, run.group) for run in runs] == [(text, "a") for text in SAID]


def test_the_outcome_of_a_trace_reaches_its_conversation_from_another_file(read, tmp_path):
    for at, line in enumerate(trace_for_each_turn(turns_of("a"), "a", True)):
        (tmp_path / f"{at}.json").write_text(json.dumps(line))
    (tmp_path / "feedback.csv").write_text(f"trace_id,success\na{3:031x},no\n")
    log = read(tmp_path)
    assert ([run.id for run in log.runs], [(one.id, one.success) for one in log.outcomes]) == (["a"], [("a", False)])


def test_langfuse_and_langsmith_name_their_conversations(read):
    times = [f"2026-01-01T10:0{at}:00" for at in range(4)]
    turns = list(enumerate(zip(SAID, times, strict=True)))
    langfuse = [
        {"id": at, "bookmarked": False, "sessionId": "s", "input": text, "timestamp": time}
        for at, (text, time) in turns
    ]
    langfuse.append({"id": "x", "sessionId": "s", "name": "user_feedback", "dataType": "BOOLEAN", "value": 0})
    extra = {"metadata": {"thread_id": "s"}}
    langsmith = [
        {"id": at, "run_type": "chain", "inputs": {"input": text}, "start_time": time, "extra": extra}
        for at, (text, time) in turns
    ]
    for log in (read(langfuse[::-1]), read(langsmith[::-1])):
        assert [(run.id, run.user_messages) for run in log.runs] == [("s", SAID)]
    assert [(one.id, one.success) for one in read(langfuse).outcomes] == [("s", False)]


def test_conversations_end_early_when_memory_is_short(read, monkeypatch):
    monkeypatch.setattr("lessonbook.formats.core.conversations.MAX_HELD", 45)
    lines = [line for key in "abc" for line in record_for_each_request(turns_of(key), key, True)]
    lines = [line | {"created": 1_750_000_000 + at} for at, line in enumerate(lines)]
    assert {run.id: story(run) for run in read(lines).runs} == {key: whole(turns_of(key)) for key in "abc"}


@pytest.mark.parametrize("write", [trace_for_each_turn, record_for_each_request])
def test_a_conversation_may_go_on_in_a_later_import(book, tmp_path, write):
    lines = list(map(json.dumps, write(turns_of("a"), "a", True)))
    for name, part in (("monday", lines[:3]), ("tuesday", lines[3:])):
        (tmp_path / name).write_text("\n".join(part))
    results = [book.import_logs(tmp_path / name) for name in ("monday", "tuesday", "tuesday", "monday")]
    assert [(one.imported, one.updated) for one in results] == [(1, 0), (0, 1), (0, 0), (0, 0)]
    assert list(map(story, book.experiences())) == [whole(turns_of("a"))]


def test_an_outcome_in_a_later_import_may_name_a_trace(book, tmp_path):
    (tmp_path / "traces").write_text("\n".join(map(json.dumps, trace_for_each_turn(turns_of("a"), "a", True))))
    (tmp_path / "feedback").write_text(f"trace_id,success\na{3:031x},no\n")
    assert [book.import_logs(tmp_path / name).skipped for name in ("traces", "feedback")] == [[], []]
    assert [(run.id, run.success) for run in book.experiences()] == [("a", False)]


@pytest.mark.parametrize("named", [True, False], ids=["by id", "by history"])
@pytest.mark.parametrize("stored", [2, 4])
def test_traces_that_the_book_has_as_runs_of_their_own_are_not_added_again(book, tmp_path, named, stored):
    lines = list(map(json.dumps, trace_for_each_turn(turns_of("a"), "a", named)))
    (file := tmp_path / "traces").write_text("\n".join(lines[:stored]))
    book.import_logs(file, id_field="trace_id")
    file.write_text("\n".join(lines))
    result = book.import_logs(file)
    assert (result.imported, result.updated, len(result.skipped)) == (0, 0, stored < 4)
    assert [run.task for run in book.experiences() if not run.user_messages[1:]] in (SAID[:stored], SAID[:stored][::-1])


@pytest.mark.parametrize("write", LOGS[1:])
def test_a_missing_request_repeats_no_call(read, write):
    lines = list(write(turns_of("a"), "a", False))
    del lines[4]
    assert list(map(story, read(lines).runs)) == [whole(turns_of("a"))]
