"""Runs the app on a socket."""

import signal
import socket
import threading

import uvicorn
from starlette.types import ASGIApp

from lessonbook.errors import UsageError


def listen(host: str, port: int) -> socket.socket:
    """Binds the socket. Doing that first reports a taken port clearly, and before the book is opened."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise UsageError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --port or --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each answer waits 40 ms for an ACK.
    return listener


def address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def server_for(app: ASGIApp) -> uvicorn.Server:
    # There is no access log, since queries hold ids and searches. Idle connections outlast those of most clients.
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        server_header=False,
        ws="none",
        timeout_keep_alive=75,
        timeout_graceful_shutdown=3,
    )
    return uvicorn.Server(config)


def run(app: ASGIApp, listener: socket.socket) -> None:
    """Returns after SIGINT or SIGTERM, so that the caller can close the book."""
    server = server_for(app)
    if threading.current_thread() is threading.main_thread():
        # Uvicorn raises the signal again when it has stopped, and the default handlers would end the process there.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, server.handle_exit)
    server.run([listener])
