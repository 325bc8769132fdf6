import pytest

from lessonbook import Lessonbook
from tests.server.conftest import on_disk, outbox, server  # noqa: F401
from tests.servers import TOKEN, serving


@pytest.fixture(params=["local", "remote"])
def book(request, location):
    options = {"embedder": None, "background": False, "holdout": 0, "redact": [r"EMP-\d+"]}
    if request.param == "local":
        with Lessonbook(location, **options) as opened:
            yield opened
    else:
        with serving(location, holdout=0.9) as server, Lessonbook(server.url, token=TOKEN, **options) as opened:
            yield opened
    assert opened.faults == {}
