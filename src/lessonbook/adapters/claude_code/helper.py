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

from lessonbook.adapters.claude_code.client import RECEIPT, SOCKET, STOP
from lessonbook.adapters.claude_code.events import Hook

LAG = 1.0
"""Seconds after an event at which its transcript is read again. Claude Code writes the last lines late."""
PATIENCE = 5.0
"""Seconds that a silent client is given."""
_TICK = 0.1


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
        self._begin(threading.Thread(target=self._hook.sweep))
        busy = time.monotonic()
        while not self._ending.is_set() and time.monotonic() < busy + self._idle and Path(SOCKET).exists():
            if self._accept(_TICK):
                busy = time.monotonic()
        self._ending.set()
        Path(SOCKET).unlink(missing_ok=True)
        while self._accept(_TICK):  # Those who connected just before.
            pass
        for thread in self._threads:
            thread.join()
        self._hook.sweep()
        self._hook.close()

    def _accept(self, timeout: float) -> bool:
        if not select.select([self._listener], [], [], timeout)[0]:
            return False
        with suppress(ConnectionError):
            self._begin(threading.Thread(target=self._attend, args=[self._listener.accept()[0]]))
        return True

    def _begin(self, thread: threading.Thread) -> None:
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        thread.start()

    def _attend(self, line: socket.socket) -> None:
        def reply(answer: str) -> bool:
            with suppress(OSError):
                line.sendall(answer.encode() + b"\n")
                return line.recv(1) == RECEIPT
            return False

        line.settimeout(PATIENCE)
        request, again = b"", None
        with line:
            with suppress(OSError), line.makefile("rb") as reader:
                request = reader.readline()
            if request == STOP:
                os.dup(line.fileno())  # Open until the process has ended, which is what the caller waits for.
                self._ending.set()
            elif request.endswith(b"\n"):
                again = self._hook.handle(json.loads(request), reply)
        if again and not self._ending.wait(LAG):
            again()
