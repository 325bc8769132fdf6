import gzip
import io
import json
import sys
import tracemalloc

import pytest

from lessonbook.errors import LogError
from lessonbook.formats import read_logs
from lessonbook.formats.core import documents, streams
from lessonbook.records import Experience, Outcome


@pytest.fixture
def records(chat):
    return [{"id": n, "success": True, "messages": chat(f"退款 {n} \u2028 😀")} for n in range(3)]


def lines(records, end="\n"):
    return "".join(json.dumps(record, ensure_ascii=False) + end for record in records)


SAVED = {
    "crlf": lambda records: lines(records, "\r\n"),
    "cr": lambda records: lines(records, "\r"),
    "empty lines": lambda records: "\n" + lines(records, "\n \n"),
    "no last newline": lambda records: lines(records).strip(),
    "bom": lambda records: lines(records).encode("utf-8-sig"),
    "utf-16": lambda records: lines(records).encode("utf-16"),
    "gzip": lambda records: b"".join(gzip.compress(lines([record]).encode()) for record in records),
    "list": json.dumps,
    "list by lines": lambda records: "[" + ",\n".join(map(json.dumps, records)) + "]\n",
    "indented": lambda records: json.dumps(records, indent=2),
    "indented one by one": lambda records: "\n".join(json.dumps(record, indent=2) for record in records),
    "wrapped": lambda records: json.dumps({"version": 1, "runs": records}),
    "wrapped on a line": lambda records: lines([{"runs": records}]),
    "oddly wrapped": lambda records: json.dumps({"monday": records}),
    "by id": lambda records: json.dumps({record["id"]: record for record in records}),
    "nan": lambda records: lines(record | {"cost": float("nan")} for record in records),
}


@pytest.mark.parametrize("chunk", [documents.CHUNK, 128])
@pytest.mark.parametrize("way", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(read, records, way, chunk, monkeypatch):
    clean = read(records).content
    monkeypatch.setattr(documents, "CHUNK", chunk)
    monkeypatch.setattr("lessonbook.formats.recognise.CHUNK", chunk)
    log = read(SAVED[way](records))
    assert (log.content, log.skipped) == (clean, [])


def test_half_an_emoji_and_a_long_number_survive(read):
    call = {"role": "assistant", "tool_calls": [{"name": "t", "arguments": json.dumps({"n": 10**30})}]}
    (run,) = read([{"messages": [{"role": "user", "content": "cut \ud83d"}, call]}]).runs
    assert (run.task, run.steps[0].arguments) == ("cut ?", {"n": 10**30})


@pytest.mark.parametrize("at", range(4))
@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (b'{"id": 9, "messages": [{"role": "us', "not valid JSON"),
        (b'{"id": 9, "messages": [', "not valid JSON"),
        (b"Starting the agent", "not valid JSON"),
        (b'{"messages": [{"role": "user", "content": "caf\xe9"}]}', "save the file as UTF-8"),
        (b'{"messages": [{"role": "user", "content": "a"}, 4]}', "expected an object with a role"),
        (b'{"id": 9, "colour": "red"}', "id, colour"),
        (b"[" * 100_000, "nested more than 200"),
        (b'{"a":' * 300 + b"1" + b"}" * 300, "nested more than 200"),
    ],
    ids=range(8),
)
def test_a_bad_line_is_named_and_the_rest_is_kept(read, records, bad, cause, at):
    good = [json.dumps(record).encode() for record in records]
    log = read(b"\n".join([*good[:at], bad, *good[at:]]))
    assert [run.id for run in log.runs] == ["0", "1", "2"]
    assert [(skipped.line, cause in skipped.reason) for skipped in log.skipped] == [(at + 1, True)]


@pytest.mark.parametrize(
    "content",
    [
        "",
        "[]",
        "Dear diary\n",
        "name,age\nAda,36\n",
        '{"name": "app", "version": "1.0"}',
        '{"id": 1, "success": true, "events": [{"who": "me", "did": "x"}]}',
        '{"task": "a", "output": "b", "events": [{"did": "x"}]}',
        '{"id": 1, "success": true, "messages": [{"who": "me"}]}',
        '{"resourceSpans": [{"scopeSpans": [{"spans": [{"traceId": "a1", "spanId": "b1", "name": "GET /"}]}]}]}',
        b"PK\x03\x04\x14\x00\x00\x00",
    ],
)
def test_fault_24_an_unknown_shape_is_an_error_that_names_the_file(read, content):
    with pytest.raises(LogError, match=r"(?s)log: no run found \(.+\).*Expected JSON"):
        read(content)


def test_a_missing_path_stops_the_import_before_it_starts(tmp_path, records):
    (tmp_path / "a.jsonl").write_text(lines(records))
    with pytest.raises(LogError, match=r"b\.jsonl: no such file"):
        next(read_logs([tmp_path / "a.jsonl", tmp_path / "b.jsonl"]))


def test_a_file_without_runs_fails_only_after_the_others_are_read(tmp_path, records):
    (tmp_path / "a.json").write_text("{}")
    (tmp_path / "b.jsonl").write_text(lines(records))
    found = []
    with pytest.raises(LogError, match=r"a\.json: no run found"):
        found.extend(read_logs([tmp_path / "a.json", tmp_path / "b.jsonl"]))
    assert len(found) == 3


def test_a_folder_gives_its_runs_before_their_outcomes(tmp_path, records):
    (tmp_path / "sub").mkdir()
    (tmp_path / "logo.png").write_bytes(b"\x89PNG")
    (tmp_path / "config.json").write_text('{"debug": true}')
    with pytest.raises(LogError, match="no run found in this folder"):
        list(read_logs([tmp_path]))
    (tmp_path / "a.csv").write_text("id,success\n1,no\n")
    (tmp_path / "sub" / "runs.jsonl").write_text(lines(records))
    progress = []
    found = list(read_logs([tmp_path], progress=lambda done, total: progress.append((done, total))))
    assert [type(item) for item in found[:4]] == [Experience] * 3 + [Outcome]
    assert [item.file for item in found[4:]] == [str(tmp_path / "config.json"), str(tmp_path / "logo.png")]
    assert progress == sorted(progress)
    assert progress[-1][0] == progress[-1][1] > 0


def test_standard_input_may_be_gzip(records, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(lines(records).encode()))))
    assert [run.id for run in read_logs(["-"])] == ["0", "1", "2"]


def test_a_cut_off_file_keeps_its_whole_runs(read, records):
    log = read(json.dumps(records, indent=1)[:-200])
    assert (len(log.runs), "the rest of the file" in log.skipped[0].reason) == (2, True)
    log = read(gzip.compress(lines(records).encode())[:-8])
    assert (len(log.runs), log.skipped[0].reason) == (3, "the gzip data is cut off")


@pytest.mark.parametrize("at", [0, 1])
def test_a_huge_line_is_skipped(read, records, monkeypatch, at):
    monkeypatch.setattr(documents, "MAX_RECORD", 2_000_000)
    log = read([*records[:at], {"messages": "x" * 3_000_000}, *records[at:]])
    assert len(log.runs) == 3
    assert [(s.line, s.reason) for s in log.skipped] == [(at + 1, "a record is longer than 2,000,000 characters")]


@pytest.mark.parametrize("filler", [b"\n", b" ", b"x\n", b"{}\n"])
def test_an_endless_gzip_is_refused(read, monkeypatch, filler):
    monkeypatch.setattr(streams, "FREE_BYTES", 20_000_000)
    with pytest.raises(LogError, match=r"the gzip data expands|line 1"):
        read(gzip.compress(filler * 4_000_000) * 500)


def test_a_big_document_is_streamed(tmp_path, chat):
    record = json.dumps({"success": True, "messages": chat(), "padding": "x" * 100_000})
    (tmp_path / "big.json").write_text('{"runs": [' + ",".join([record] * 300) + "]}")
    tracemalloc.start()
    count = sum(1 for _ in read_logs([tmp_path / "big.json"]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 300
    assert peak < 12_000_000
