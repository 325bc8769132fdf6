import logging
import multiprocessing
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pytest

from lessonbook.defaults import DEFAULT_EMBEDDER
from lessonbook.errors import UsageError
from lessonbook.recall import onnx_model
from lessonbook.recall.cache import IndexCache
from lessonbook.recall.embedding import Embedder, load_embedder
from lessonbook.recall.index import LessonIndex
from lessonbook.recall.retriever import Retriever
from lessonbook.records import LearningPoint, now
from lessonbook.store import Store

QUESTIONS = [
    "How many employees work in each department?",
    "What are the names of the products that cost more than 20?",
    "List the titles of all books ordered by year.",
    "What is the average salary of the nurses?",
    "Find the number of trains that leave from each station.",
    "Which hospital has the most patients?",
    "Show the name and the age of every pilot.",
    "What are the ids of the invoices with the highest total?",
    "Count the distinct cities of the suppliers.",
    "Return the maximum and minimum height of the buildings.",
    "Which authors have published at least two papers?",
    "Give the total population of each region.",
    "List the names of the schools without any teachers.",
]


class Synonyms:
    """An embedder that knows that a reimbursement is a refund, and remembers what it was asked."""

    def __init__(self, size=256, salt=""):
        self.size, self.salt, self.seen = size, salt, []

    def __call__(self, texts):
        self.seen += texts
        return [sum(map(self.word, text.lower().replace("reimburse", "refund").split())) for text in texts]

    def word(self, word):
        return np.random.default_rng(zlib.crc32((self.salt + word).encode())).normal(size=self.size)


@pytest.fixture
def store(location):
    store = Store(location)
    yield store
    store.close()


@pytest.fixture(params=[None, DEFAULT_EMBEDDER], ids=["words", "model"])
def retriever(request, store):
    if request.param and not onnx_model.find_files(request.param):
        pytest.skip("the default model has not been downloaded")
    return Retriever(store, load_embedder(request.param))


def add(store, lesson="Mind the rule.", scope="s", **fields):
    with store.write(scope) as conn:
        point = LearningPoint(lesson=lesson, **{"status": "trial"} | fields)
        return store.lessons.save(conn, scope, point, by="test", reason="test")


def ids(points):
    return [point.id for point in points]


def test_relevance_follows_the_formula(store, retriever):
    add(store, context="Refund an order", applicability=0.9, confidence=0.5, timestamp=now() - timedelta(days=15))
    [equal] = retriever.search("s", " refund an ORDER")
    [near] = retriever.search("s", "Refund this order today")
    assert equal.relevance == pytest.approx((0.5 + 0.27 + 0.1) * 0.9, abs=1e-4)
    assert 0.3 < near.relevance < equal.relevance
    assert retriever.search("s", "Refund an order", threshold=0.9) == []


def test_a_bare_lesson_is_matched_on_its_own_text(store, retriever):
    point = add(store, "When refunding, load the order first")
    assert ids(retriever.search("s", "Refund order 1432")) == [point.id]
    assert retriever.search("s", "What is the weather in Oslo?") == []
    assert retriever.search("other", "Refund order 1432") == []


def test_a_context_is_found_in_a_long_task(store, retriever):
    point = add(store, context="refunds")
    story = "My blender arrived on Monday with a cracked jar, and nobody answers the phone. "
    assert ids(retriever.search("s", story * 50_000 + "I want a refund. \ud83d")) == [point.id]


def test_fault_12_a_broad_lesson_reaches_new_questions_but_no_poem(store, retriever):
    broad = add(store, context="calling SELECT with the sql tool", examples=QUESTIONS, confidence=1)
    add(store, examples=["Count the refunds of this month", "Count last month's refunds"], confidence=1)
    assert ids(retriever.search("s", "What is the average number of goals of each team?")) == [broad.id]
    add(store, context="write a SQL query", confidence=1)
    assert retriever.search("s", "Write a poem about autumn leaves") == retriever.search("s", "Write a poem") == []


def test_tasks_that_differ_only_in_ids_match(store, retriever):
    point = add(store, examples=["Ship parcel 9f8e7d6c-11 to depot 12", "Ship parcel A77B21 to depot 9"])
    assert ids(retriever.search("s", "Ship parcel 0a1b2c3d-99 to depot 4471")) == [point.id]


def test_one_lesson_is_found_among_hundreds_on_its_topic(store, retriever):
    with store.write("s"):
        points = [add(store, context=f"refund fails with code {code}") for code in range(1000, 1300)]
    assert retriever.search("s", "my refund fails with code 1234 again", wait=True)[0].id == points[234].id
    assert len(retriever.search("s", "The refund for Ann fails")) == 5


def test_other_languages_are_matched_by_words(store, retriever):
    chinese = add(store, examples=["打开卧室的窗帘", "把客厅窗帘打开"])
    spanish = add(store, examples=["Quiero cancelar el pedido de la semana pasada por favor"])
    assert ids(retriever.search("s", "请打开书房的窗帘")) == [chinese.id]
    assert ids(retriever.search("s", "Necesito cancelar el pedido por favor")) == [spanish.id]
    assert retriever.search("s", "明天上海会下雨吗") == []
    assert retriever.search("s", "Escribe un poema sobre el mar y las estrellas") == []


def test_tools_and_statuses_are_honoured(store, retriever):
    for status in ("pending", "retired"):
        add(store, context="refund", status=status, targets=["k"])
    point = add(store, context="refund", tools=["pay"], targets=["k"])
    assert (
        ids(retriever.search("s", "refund")) == ids(retriever.search("s", "refund", tools=["a", "pay"])) == [point.id]
    )
    assert retriever.search("s", "refund", tools=["mail"]) == []
    assert ids(retriever.for_failure("s", "k")) == [point.id]
    assert retriever.for_failure("s", "other") == []


def test_changes_by_another_writer_are_seen(store, location, retriever):
    other = Store(location)
    point = add(other, context="refund an order", targets=["k"])
    assert retriever.search("s", "refund an order")
    add(other, id=point.id, context="book a flight")
    assert (retriever.search("s", "refund an order"), retriever.for_failure("s", "k")) == ([], [])
    for status, count in (("retired", 0), ("proven", 1)):
        add(other, id=point.id, context="book a flight", status=status)
        assert len(retriever.search("s", "book a flight")) == count
    with other.write("s") as conn:
        other.lessons.erase(conn, "s", point.id)
    assert retriever.search("s", "book a flight") == []
    other.close()


def test_threads_see_their_own_writes(store):
    retriever = Retriever(store, load_embedder(Synonyms()))

    def work(number):
        point = add(store, context=f"refund case {number}")
        return retriever.search("s", point.context)[0].id == point.id

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(60)))


def test_old_scopes_leave_memory(store):
    cache = IndexCache(store, LessonIndex, 50_000, in_writes=False)
    for scope in "abcdefghijklmnopqrst":
        add(store, scope=scope)
    first = {scope: cache.fresh(scope) for scope in "abcdefghijklmnopqrst"}
    assert cache.fresh("t") is first["t"]
    assert cache.fresh("a") is not first["a"]
    assert len(cache.fresh("a").index) == 1


def test_fault_07_a_duplicate_has_any_status_and_the_same_context(store, retriever):
    point = add(store, "Load the order before refunding.", context="refunds", status="retired")
    add(store, "Do not load the order before refunding.")
    reworded = "Before a refund, always fetch the order"
    for context in ("", "Refund"):
        assert retriever.find_duplicate("s", LearningPoint(lesson=reworded, context=context)).id == point.id
    assert retriever.find_duplicate("s", LearningPoint(lesson=reworded, context="gift cards")) is None
    assert retriever.find_duplicate("s", LearningPoint(lesson="Refund before loading the order.")) is None


def test_a_write_that_was_rolled_back_leaves_no_trace(store):
    retriever = Retriever(store, None)
    with pytest.raises(KeyError), store.write("s"):
        add(store, "Pass amounts in cents.")
        assert retriever.find_duplicate("s", LearningPoint(lesson="Pass amounts in cents"))
        raise KeyError
    point = add(store, "Quote all file names.")
    assert retriever.find_duplicate("s", LearningPoint(lesson="Pass amounts in cents")) is None
    assert retriever.find_duplicate("s", LearningPoint(lesson="Quote all file names")).id == point.id


def test_nearest_leaves_out_retired_lessons(store, retriever):
    add(store, "Use endpoint v3 for orders", status="retired")
    far, near = add(store, "Quote all file names"), add(store, "Use endpoint v1 for orders", status="pending")
    assert ids(retriever.nearest("s", LearningPoint(lesson="Use endpoint v2 for orders"), 5)) == [near.id, far.id]
    assert retriever.nearest("empty", near, 5) == []


def test_similarities(retriever):
    scores = retriever.similarities(
        ["Cancel my flight", "打开窗帘"], ["今天天气怎么样", "打开卧室窗帘", "cancel the flight"]
    )
    assert scores.argmax(axis=1).tolist() == [2, 1]
    assert scores[1, 0] == 0


def test_an_empty_scope_does_not_load_the_model(store):
    embedder = Synonyms()
    assert Retriever(store, load_embedder(embedder)).search("s", "refund") == []
    assert embedder.seen == []


@pytest.mark.parametrize(("size", "salt", "again"), [(256, "", False), (256, "other", True), (128, "", True)])
def test_fault_21_another_embedder_is_detected(store, size, salt, again):
    point = add(store, context="refund")
    add(store, context="book flights")
    first, embedder = Retriever(store, load_embedder(Synonyms())), Synonyms(size, salt)
    first.prepare("s")
    second = Retriever(store, load_embedder(embedder))
    assert ids(second.search("s", "reimburse")) == ids(first.search("s", "reimburse")) == [point.id]
    assert ("book flights" in embedder.seen) is again


def test_fault_21_an_embedder_that_differs_only_on_the_lessons_is_detected(store):
    def relative(salt):
        return lambda texts: [Synonyms(salt=salt * ("re" in text[:2]))([text])[0] for text in texts]

    point = add(store, context="refund")
    for salt in "ab":
        assert ids(Retriever(store, load_embedder(relative(salt))).search("s", "reimburse")) == [point.id]


def test_a_model_that_finds_everything_alike_is_corrected(store):
    point = add(store, context="refund")
    retriever = Retriever(store, load_embedder(lambda texts: np.array(Synonyms()(texts)) + 6))
    assert ids(retriever.search("s", "reimburse")) == [point.id]
    assert retriever.search("s", "poem") == []


@pytest.mark.parametrize(
    "broken",
    [lambda t: 1 / 0, lambda t: None, lambda t: [[1.0]], lambda t: np.eye(len(t)), lambda t: [[np.nan]] * len(t)],
)
def test_a_broken_embedder_leaves_words_and_one_warning(store, caplog, broken):
    point = add(store, context="refund an order")
    retriever = Retriever(store, load_embedder(broken))
    for _ in range(5):
        assert ids(retriever.search("s", "Refund order 7")) == [point.id]
    assert [record.levelno for record in caplog.records] == [logging.WARNING]


def test_a_hanging_download_does_not_hold_up_a_search(store, monkeypatch, caplog):
    give_up, calls = threading.Event(), []

    def download(name):
        calls.append(name)
        give_up.wait()
        raise OSError

    monkeypatch.setattr(onnx_model, "download", download)
    point = add(store, context="refund an order")
    retriever = Retriever(store, Embedder("nobody/absent"))
    assert ids(retriever.search("s", "Refund order 7")) == [point.id]
    give_up.set()
    for _ in range(3):
        assert ids(retriever.search("s", "Refund order 7", wait=True)) == [point.id]
    assert (calls, caplog.text.count("words alone")) == (["nobody/absent"], 1)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forked_child_can_search(store, retriever):
    add(store, context="refund an order")
    expected = ids(retriever.search("s", "Refund order 7"))

    def check():
        assert ids(retriever.search("s", "Refund order 8")) == expected != []

    child = multiprocessing.get_context("fork").Process(target=check)
    child.start()
    child.join(30)
    assert child.exitcode == 0


def test_embedders_are_shared_and_bad_ones_refused(tmp_path):
    assert load_embedder(DEFAULT_EMBEDDER) is load_embedder(DEFAULT_EMBEDDER)
    for spec in (7, "", "./no/such/folder", tmp_path):
        with pytest.raises(UsageError, match="embedder"):
            load_embedder(spec)


def test_a_near_miss_is_shown_only_beside_a_lesson_that_just_fits(store):
    cosines = {"north": [1, 0], "south": [0, 1], "weak": [0.55, 0.45], "sure": [0.88, 0.45], "neither": [0.45, 0.45]}

    def embed(texts):
        known = {text: [*pair, np.sqrt(1 - np.dot(pair, pair)), *[0] * 253] for text, pair in cosines.items()}
        return [known.get(text, Synonyms().word(text)) for text in texts]

    north, south = add(store, context="north"), add(store, context="south")
    retriever = Retriever(store, load_embedder(embed))
    assert ids(retriever.search("s", "weak")) == [north.id, south.id]
    assert ids(retriever.search("s", "sure")) == [north.id]
    assert retriever.search("s", "neither") == []


def test_searches_that_arrive_together_embed_only_a_lessons_new_example_and_once(store):
    def slowly(texts):
        threading.Event().wait(0.02)
        return embedder(texts)

    embedder, point = Synonyms(), add(store, examples=QUESTIONS[1:])
    retriever = Retriever(store, load_embedder(slowly))
    retriever.search("s", QUESTIONS[1])
    add(store, id=point.id, examples=QUESTIONS)
    embedder.seen.clear()
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: ids(retriever.search("s", QUESTIONS[1])), range(4)))
    assert (found, embedder.seen) == ([[point.id]] * 4, [QUESTIONS[0]])
