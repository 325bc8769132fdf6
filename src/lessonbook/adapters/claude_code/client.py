"""Connects to the helper process over a Unix socket in a private folder, and starts it if it is not running."""

import hashlib
import json
import os
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import chdir, suppress
from pathlib import Path

from lessonbook.environment import state_folder
from lessonbook.errors import LessonbookError

SOCKET = "socket"
"""Always used from within its folder, since the path of a socket may be only about 100 bytes long."""
STOP = b"stop\n"
ACK = b"\n"
_PROTOCOL = 2
"""Keeps events away from a helper that an earlier release has left running."""
AVAILABLE = hasattr(socket, "AF_UNIX") and os.name == "posix"


def cause_of(error: Exception) -> str:
    """Returns a description that is safe to show. The message of an unexpected error might quote the session."""
    return str(error) if isinstance(error, LessonbookError | OSError) else type(error).__name__


def warning(error: Exception) -> str:
    """Returns the hook output that makes Claude Code show the error to the user."""
    return json.dumps({"systemMessage": f"Lessonbook is not working: {cause_of(error)}"})


def home() -> Path:
    return state_folder() / "hooks"


def folder_for(settings: object) -> Path:
    """Returns the helper's folder. Hooks share a helper only if all settings match, such as what to redact."""
    folder = home() / hashlib.sha256(json.dumps([_PROTOCOL, settings], sort_keys=True).encode()).hexdigest()[:20]
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def ask(folder: Path, command: Sequence[str], event: object, wait: float, show: Callable[[str], object]) -> None:
    """Sends the event, and passes the answer to `show` if it comes in time. A late helper still gets the event."""
    deadline = time.monotonic() + wait
    with chdir(folder), suppress(TimeoutError, BlockingIOError), _connect_or_start(command, deadline) as connection:
        connection.settimeout(_seconds_left(deadline))
        connection.sendall(json.dumps(event).encode() + b"\n")
        connection.settimeout(_seconds_left(deadline))
        with connection.makefile("rb") as reader:
            answer = reader.readline()
        if not answer.endswith(b"\n"):
            raise ConnectionError(f"its helper ended without an answer; see {folder / 'log'}")
        show(answer.decode().strip())
        with suppress(ConnectionError):
            connection.sendall(ACK)  # Only lessons that reached the session count in a trial.


def stop_all() -> int:
    """Stops every helper, waits until each has stored its runs and exited, and returns how many there were."""
    stopped = 0
    for path in home().glob(f"*/{SOCKET}"):
        with chdir(path.parent), suppress(ConnectionError):
            if connection := _connect(60):
                with connection:
                    connection.sendall(STOP)
                    connection.recv(1)
                stopped += 1
    return stopped


def _connect_or_start(command: Sequence[str], deadline: float) -> socket.socket:
    while not (connection := _connect(_seconds_left(deadline))):
        _start(command)
        if connection := _connect(_seconds_left(deadline)):
            break
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.005)
    return connection


def _connect(timeout: float) -> socket.socket | None:
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(timeout)
    try:
        connection.connect(SOCKET)
    except FileNotFoundError, ConnectionRefusedError:
        connection.close()
        return None
    return connection


def _start(command: Sequence[str]) -> None:
    """Starts the helper. It inherits a listening socket, so events queue in memory while it loads."""
    import fcntl
    import subprocess

    with Path("lock").open("w") as lock, socket.socket(socket.AF_UNIX) as listener:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return
        if connection := _connect(0.01):  # Another hook has just started one.
            connection.close()
            return
        Path(SOCKET).unlink(missing_ok=True)
        listener.bind(SOCKET)
        listener.listen(128)
        with Path("log").open("wb") as log:
            helper = subprocess.Popen(command, stdin=listener.fileno(), stdout=log, stderr=log, start_new_session=True)
        Path("pid").write_text(str(helper.pid))


def _seconds_left(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0.01)
