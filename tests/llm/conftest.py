import pytest

from lessonbook.store import Store


@pytest.fixture
def store(location, monkeypatch):
    monkeypatch.setattr("lessonbook.llm.client.RETRY_DELAY_S", 0)
    store = Store(location)
    yield store
    store.close()
