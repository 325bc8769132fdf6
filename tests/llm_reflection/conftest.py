import pytest

from lessonbook import Lessonbook
from tests.llm_reflection.scripts import Script
from tests.mock_llm import MockLLM


@pytest.fixture
def script():
    return Script()


@pytest.fixture
def llm(script, monkeypatch):
    monkeypatch.setattr("lessonbook.llm.client.RETRY_DELAY_S", 0)
    with MockLLM(script) as server:
        yield server


@pytest.fixture
def open_book(location, llm):
    def open_book(**options):
        defaults = {"llm": "mock", "llm_url": llm.url, "embedder": None, "background": False, "holdout": 0}
        return Lessonbook(location, **defaults | options)

    return open_book


@pytest.fixture
def book(open_book):
    with open_book() as book:
        yield book
