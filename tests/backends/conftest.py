from tests.server.conftest import on_disk, outbox, server  # noqa: F401
