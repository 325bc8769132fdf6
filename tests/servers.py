"""Real servers on the loopback interface, for tests."""

import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import httpx2

from lessonbook import Lessonbook
from lessonbook.server import create_app
from lessonbook.server.listening import address, listen, server_for
from lessonbook.store.tokens import TokenStore

TOKEN = "the-servers-own-token"


def bearer(token):
    return {"authorization": f"Bearer {token}"}


def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def serving(location, *, port=0, max_body_bytes=2**22, **options):
    """Gives the server's `url`, `port`, `app`, `book` and `tokens`, and `http`, a client that has its token."""
    with (
        listen("127.0.0.1", port) as listener,
        Lessonbook(location, **{"embedder": None, "background": False, "holdout": 0} | options) as book,
        httpx2.Client(base_url=address(listener), headers=bearer(TOKEN), trust_env=False, timeout=30) as http,
    ):
        app = create_app(book, TOKEN, max_body_bytes=max_body_bytes)
        server = server_for(app)
        thread = threading.Thread(target=server.run, args=[[listener]])
        url, port = address(listener), listener.getsockname()[1]
        thread.start()
        try:
            http.get("/healthz").raise_for_status()
            yield SimpleNamespace(
                url=url, port=port, app=app, book=book, http=http, tokens=TokenStore(book.backend.store)
            )
        finally:
            server.should_exit = True
            thread.join()
