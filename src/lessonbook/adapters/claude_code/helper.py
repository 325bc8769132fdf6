"""The resident process that keeps a book open for the hook, and ends when it is idle."""

import json
import os
import select
import signal
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

from lessonbook.adapters.claude_code.client import ACK, SOCKET, STOP
from lessonbook.adapters.claude_code.events import Hook

REREAD_DELAY_S = 1.0
"""How long after an event the transcript is read again, since Claude Code writes the last lines late."""
CLIENT_TIMEOUT_S = 5.0
"""How long to wait for a client that sends nothing."""
_POLL_INTERVAL_S = 0.1


class Helper:
    def __init__(self, hook: Hook, listener: socket.socket, idle: float) -> None:
        self._hook = hook
        self._listener = listener
        self._idle = idle
        self._ending = threading.Event()
        self._threads: list[threading.Thread] = []

    def serve(self) -> None:
        """Runs in the folder of the socket, until it is idle, asked to stop, or sent SIGTERM."""
        signal.signal(signal.SIGTERM, lambda *_: self._ending.set())
        self._start_thread(threading.Thread(target=self._hook.sweep))
        last_active = time.monotonic()
        while not self._ending.is_set() and time.monotonic() < last_active + self._idle and Path(SOCKET).exists():
            if self._accept(_POLL_INTERVAL_S):
                last_active = time.monotonic()
        self._ending.set()
        Path(SOCKET).unlink(missing_ok=True)
        while self._accept(_POLL_INTERVAL_S):  # Clients that connected just before the socket was removed.
            pass
        for thread in self._threads:
            thread.join()
        self._hook.sweep()
        self._hook.close()

    def _accept(self, timeout: float) -> bool:
        if not select.select([self._listener], [], [], timeout)[0]:
            return False
        with suppress(ConnectionError):
            self._start_thread(threading.Thread(target=self._handle, args=[self._listener.accept()[0]]))
        return True

    def _start_thread(self, thread: threading.Thread) -> None:
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        thread.start()

    def _handle(self, connection: socket.socket) -> None:
        def reply(answer: str) -> bool:
            with suppress(OSError):
                connection.sendall(answer.encode() + b"\n")
                return connection.recv(1) == ACK
            return False

        connection.settimeout(CLIENT_TIMEOUT_S)
        request, again = b"", None
        with connection:
            with suppress(OSError), connection.makefile("rb") as reader:
                request = reader.readline()
            if request == STOP:
                os.dup(connection.fileno())  # The copy stays open until the process exits, which the caller waits for.
                self._ending.set()
            elif request.endswith(b"\n"):
                again = self._hook.handle(json.loads(request), reply)
        if again and not self._ending.wait(REREAD_DELAY_S):
            again()
