import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from lessonbook import Lessonbook
from lessonbook.defaults import DEFAULT_EMBEDDER
from lessonbook.recall import onnx_model
from tests.postgres import Postgres

os.environ["HF_HUB_OFFLINE"] = "1"  # `make test` fetches the embedding model; the tests reach no network.

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The public test data, which lies beside the checkout and is no part of it."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public test data is not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def model():
    if not onnx_model.find_files(DEFAULT_EMBEDDER):
        pytest.skip("the default embedding model has not been downloaded")
    return DEFAULT_EMBEDDER


def pytest_addoption(parser):
    parser.addoption("--postgresql", action="store_true", help="run the tests that take `location` on PostgreSQL")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--postgresql"):
        items[:] = [item for item in items if "location" in item.fixturenames and not item.get_closest_marker("file")]


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def location(request, tmp_path, monkeypatch):
    """Where a new, empty book can be made."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    if request.config.getoption("--postgresql"):
        with request.getfixturevalue("postgres").database() as url:
            yield url
    else:
        yield str(tmp_path / "book.db")


@pytest.fixture
def book(location):
    """A book that matches by words, always shows its lessons, and reflects only when asked."""
    with Lessonbook(location, embedder=None, background=False, holdout=0) as opened:
        yield opened
        assert opened.faults == {}


@pytest.fixture(autouse=True)
def short_wait_for_unknown_runs(monkeypatch):
    monkeypatch.setattr("lessonbook.recording.sender.RUN_WAIT_S", 0.05)


@pytest.fixture(autouse=True)
def seeded_draws(request, monkeypatch):
    """A run's draws depend on when it started. Here they depend on its id alone, so that a test can be repeated."""
    if not request.node.get_closest_marker("unseeded"):
        for module in ("run", "server.api.messages"):
            if name := sys.modules.get(f"lessonbook.{module}"):
                monkeypatch.setattr(name, "trial_unit", lambda group, id, started: group or id)
