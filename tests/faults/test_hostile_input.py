"""Input that is made to be slow or huge."""

import gzip
import json
import time
from pathlib import Path

import pytest

from benchmarks import fuzz
from benchmarks.soak import word
from lessonbook import Experience, LogError, Step
from lessonbook.formats import read_logs
from lessonbook.privacy import Provenance
from lessonbook.text.injection import looks_like_injection, strip_lessons
from lessonbook.text.redaction import Redactor
from lessonbook.text.signatures import failure_key
from lessonbook.text.tool_errors import error_in

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
MEGABYTE = 2**20


@pytest.mark.parametrize(
    ("start", "filler", "cause"),
    [
        (b'{"input": "', b"a", "longer than"),
        (b"id,input,success\n1,", b"a", "longer than"),
        (b"", b"[", "nested"),
        (b"", b'{"a":', "nested"),
        (b"", b" ", "expands"),
        (b"", b"{}\n", "not a record"),
        (b'{"steps": [', b"[],", "expands"),
        (b'{"data": [', b"1,", "expands"),
    ],
)
def test_ten_gigabytes_of_gzip_are_refused_under_a_memory_cap(tmp_path, in_child, start, filler, cause):
    path = tmp_path / "log.gz"
    path.write_bytes(gzip.compress(start + filler) + gzip.compress(filler * (MEGABYTE // len(filler))) * 10_000)
    in_child(lambda: refuse(path, cause))


@pytest.mark.parametrize(("start", "filler"), [(b'{"steps": [', b"[],"), (b"[" * 2, b"{},"), (b"id,success\n", b",")])
def test_a_record_of_millions_of_values_is_refused_under_a_memory_cap(tmp_path, in_child, start, filler):
    path = tmp_path / "log"
    path.write_bytes(start + filler * (30 * MEGABYTE // len(filler)))
    in_child(lambda: refuse(path, "4,000,000 values"))


def refuse(path, cause):
    held = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (held + 500 * MEGABYTE, resource.RLIM_INFINITY))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
    with pytest.raises(LogError, match=cause):
        list(read_logs([path]))


def handle(text):
    Redactor().json(json.dumps({"note": text, "password": text}).encode())
    failure_key(Step(tool="bash", arguments={"command": text}, error=text))
    provenance = Provenance([Experience(input=text, notes=[f'"{text}'])])
    for check in (error_in, looks_like_injection, strip_lessons, provenance.constant_part, provenance.without_doubts):
        check(text)


def work(function, argument):
    """Processor time, which a busy machine does not stretch."""
    began = time.process_time()
    function(argument)
    return time.process_time() - began


PIECES = [
    " ",
    "1",
    "a.",
    "\\",
    "中",
    "phone",
    "ignore ",
    "<lessonbook>",
    "pwd=a(",
    "curl ",
    "4111 ",
    "{number} ",
    "{word} ",
]


@pytest.mark.parametrize("piece", PIECES)
def test_sixteen_times_the_text_is_far_from_256_times_the_work(piece):
    text = "".join(piece.format(number=1001 + 7 * n, word=word(n)) for n in range(48_000 // len(piece)))
    assert work(handle, f"{text}!") < 0.2 + 64 * work(handle, f"{text[: len(text) // 16]}!")


def test_damaged_logs_give_lessons_or_a_named_error(tmp_path):
    assert {result for _, result in fuzz.cases(fuzz.made_up(), tmp_path / "log", range(60))} == set(fuzz.FINE)
