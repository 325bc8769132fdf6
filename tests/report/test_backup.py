import gzip
import io
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lessonbook import Experience, Lessonbook, LogError, UsageError
from lessonbook.report.backup import export_jsonl, load_jsonl
from lessonbook.store import dump, schema
from lessonbook.store.spans import SpanStore
from lessonbook.store.tokens import TokenStore
from tests.worlds import learn, play, refunds, run

OPTIONS = {"embedder": None, "background": False}


def dumped(book, **options):
    export_jsonl(book, file := io.BytesIO(), **options)
    return file.getvalue()


def contents(book, scope="default"):
    runs, lessons = list(book.experiences(scope=scope)), book.lessons(scope=scope)
    return {
        "runs": runs,
        "lessons": lessons,
        "exposures": [book.exposures(one.id, scope=scope) for one in runs],
        "history": [book.history(point.id, scope=scope) for point in lessons],
        # The runs still needed follow from the `holdout` that a book is opened with.
        "effects": [effect.model_dump(exclude={"runs_needed"}) for effect in book.effects(scope=scope).values()],
        "tokens": book.overall_effect(scope=scope).prompt_tokens,
        "reflections": book.reflections(scope=scope),
    }


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A book with lessons, versions, trials, feedback and a second scope. Tests restore it into `book`."""
    with Lessonbook(tmp_path_factory.mktemp("source") / "source.db", holdout=0.5, **OPTIONS) as source:
        [point] = learn(source, refunds(5)).learning_points
        play(source, refunds(12, start=5))
        source.feedback(source.runs()[0].id, success=False, note="订单\u2028不对")
        source.pin(point.id)
        source.unpin(point.id)
        source.reflect()
        play(source, [run("Say hello", id="hello")], scope="other")
        TokenStore(source.backend.store).create("deployment", "agent", None)
        assert source.effect(point.id).shown
        yield source


@pytest.mark.parametrize("name", ["book.jsonl", "book.jsonl.gz"])
def test_a_restored_book_is_the_same_and_so_is_its_dump(source, book, tmp_path, name):
    counts = export_jsonl(source, tmp_path / name)
    assert load_jsonl(book, tmp_path / name) == counts
    assert counts["runs"] == 18
    assert (tmp_path / name).stat().st_mode & 0o077 == 0
    assert [contents(book, scope) for scope in book.scopes()] == [contents(source), contents(source, "other")]
    first = (tmp_path / name).read_bytes()
    export_jsonl(book, tmp_path / name)
    assert (tmp_path / name).read_bytes() == first


def test_a_book_with_runs_of_its_own_takes_it_and_goes_on_learning(source, book):
    play(book, refunds(7, start=50), scope="mine")
    mine = contents(book, "mine")
    load_jsonl(book, io.BytesIO(dumped(source, scope="default")), rename="moved")
    assert (contents(book, "moved"), contents(book, "mine")) == (contents(source), mine)
    assert book.recall("Refund order 5", scope="moved")
    details = book.reflect(scope="moved").evaluation.details
    assert details == source.reflections()[0].evaluation.details
    play(book, refunds(2, start=70), scope="moved")
    book.forget(source.runs()[0].id, scope="moved")
    assert book.reflect(scope="moved").subject == "18 runs"
    assert len(book.lessons(scope="moved")) == 1


def test_the_counts_of_trimmed_runs_survive_a_move(book):
    play(book, refunds(2), scope="mine")
    with Lessonbook(":memory:", **OPTIONS) as old:
        learn(old, [*(run(f"Say {number}") for number in range(3)), *refunds(4)])
        assert old.trim(max_megabytes=0) == 3
        load_jsonl(book, io.BytesIO(dumped(old)))
        assert book.reflect().evaluation == old.reflect().evaluation
    assert book.reflect().subject == "7 runs"


def test_an_old_log_does_not_undo_feedback_after_a_move(book, tmp_path):
    (log := tmp_path / "runs.jsonl").write_text("".join(f"{run('Hi', id=id).model_dump_json()}\n" for id in "ab"))
    (outcomes := tmp_path / "outcomes.csv").write_text("id,success\na,false\nb,false\n")
    with Lessonbook(":memory:", **OPTIONS) as old:
        old.import_logs(log, outcomes)
        old.feedback("a", success=True)
        load_jsonl(book, io.BytesIO(moved := dumped(old)))
    again = book.import_logs(log, outcomes)
    assert (again.imported, again.updated) == (0, 0)
    assert [one.success for one in book.experiences()] == [True, False]
    assert dumped(book) == moved


def test_a_trace_that_is_not_yet_a_run_survives_a_move(book):
    with Lessonbook(":memory:", **OPTIONS) as old:
        with old.backend.store.write("default") as conn:
            SpanStore(old.backend.store).add(conn, "default", "trace", [b"span"], rooted=False)
        load_jsonl(book, io.BytesIO(dumped(old)))
    with book.backend.store.read() as conn:
        assert SpanStore(book.backend.store).unconverted(conn, "default", "trace") == ([b"span"], None)


def test_a_dump_holds_one_scope_if_asked_and_no_token(source):
    assert b"hello" not in dumped(source, scope="default")
    assert b"deployment" not in dumped(source)


def test_a_new_table_is_dumped_unless_it_is_known_to_be_left_out():
    left_out = {"run_words", "vectors", "leases", "lessonbook_format", "spend", "tokens", "sessions"}
    assert set(schema.metadata.tables) - set(dump._tables()) == left_out


def test_a_dump_is_of_one_moment_and_holds_up_no_writer(book):
    play(book, refunds(3))
    before = dumped(book)
    lines = dump.dump(book.backend.store, None, Counter())
    first = next(lines)
    learn(book, refunds(3, start=3))
    assert first + b"".join(lines) == before != dumped(book)


def test_a_scope_that_holds_data_is_not_overwritten(source, book):
    book.add_lesson("Mine.", scope="other")
    with pytest.raises(UsageError, match=r"'other' .* holds data already"):
        load_jsonl(book, io.BytesIO(dumped(source)))
    assert book.scopes() == ["other"]


@pytest.mark.parametrize(
    "resave",
    [
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n\r\n"),
        lambda data: data.decode().encode("utf-16"),
        lambda data: gzip.compress(data.rstrip()),
    ],
)
def test_a_dump_that_was_saved_another_way_restores_the_same(source, book, resave):
    load_jsonl(book, io.BytesIO(resave(dumped(source))))
    assert contents(book) == contents(source)


@pytest.mark.parametrize(
    ("harm", "said"),
    [
        (lambda data: b"", "empty"),
        (lambda data: b'{"messages": []}\n', "not a dump"),
        (lambda data: data[: data.rindex(b'{"sha256')], "end is missing"),
        (lambda data: data + data, "changed, added or removed"),
        (lambda data: data.replace(b"Say hello", b"Say hallo"), "changed, added or removed"),
        (lambda data: data.replace(b'"format":', b'"format":9'), "Upgrade"),
        (lambda data: data.replace(b'"steps":3', b'"steps":"3"'), r"line \d+ is not a row"),
        (lambda data: gzip.compress(data)[:-200], "cut off"),
    ],
)
def test_a_damaged_dump_names_the_cause_and_restores_nothing(source, book, harm, said):
    with pytest.raises(LogError, match=said):
        load_jsonl(book, io.BytesIO(harm(dumped(source))))
    assert book.scopes() == []


@settings(max_examples=25)
@given(st.data())
def test_any_damage_is_refused(source, data):
    whole = dumped(source)
    start = data.draw(st.integers(0, len(whole) - 3))
    end = data.draw(st.integers(start + 1, len(whole)))
    damaged = whole[:start] + data.draw(st.binary(max_size=3)) + whole[end:]
    with Lessonbook(":memory:", **OPTIONS) as book:
        if damaged.split() != whole.split():
            with pytest.raises(LogError):
                load_jsonl(book, io.BytesIO(damaged))
        assert book.scopes() == []


@settings(max_examples=12)
@given(st.lists(st.text(), min_size=1, max_size=3), st.binary(max_size=8))
def test_any_text_and_any_bytes_survive(tasks, state):
    with Lessonbook(":memory:", **OPTIONS) as old, Lessonbook(":memory:", **OPTIONS) as new:
        old.add_experiences(Experience(input=task) for task in tasks)
        with old.backend.store.write("default") as conn:
            old.backend.store.scopes.save_state(conn, "default", "any", state)
        load_jsonl(new, io.BytesIO(dumped(old)))
        assert list(new.experiences()) == list(old.experiences())
        assert new.backend.store.scopes.state("default", "any") == state


def test_a_dump_replaces_only_a_dump(source, tmp_path):
    (log := tmp_path / "runs.jsonl").write_text('{"id": 1}\n')
    for path in (log, source.backend.path):
        with pytest.raises(UsageError, match="not a dump"):
            export_jsonl(source, path)
    assert log.read_text() == '{"id": 1}\n'
