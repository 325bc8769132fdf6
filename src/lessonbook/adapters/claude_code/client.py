"""Reaches the helper over a Unix socket in a private folder, and starts it if it is not there."""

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
RECEIPT = b"\n"
AVAILABLE = hasattr(socket, "AF_UNIX") and os.name == "posix"


def cause_of(error: Exception) -> str:
    """The message of any other error might quote the session."""
    return str(error) if isinstance(error, LessonbookError | OSError) else type(error).__name__


def warning(error: Exception) -> str:
    """The hook's output that has Claude Code show a fault to the person."""
    return json.dumps({"systemMessage": f"Lessonbook is not working: {cause_of(error)}"})


def home() -> Path:
    return state_folder() / "hooks"


def folder_for(settings: object) -> Path:
    """Hooks share a helper only if they agree on everything, such as what to redact."""
    folder = home() / hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:20]
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def ask(folder: Path, command: Sequence[str], event: object, wait: float, show: Callable[[str], object]) -> None:
    """Shows the helper's answer if it comes in time. A late helper still gets the event."""
    deadline = time.monotonic() + wait
    with chdir(folder), suppress(TimeoutError, BlockingIOError), _reach(command, deadline) as line:
        line.settimeout(_left(deadline))
        line.sendall(json.dumps(event).encode() + b"\n")
        line.settimeout(_left(deadline))
        with line.makefile("rb") as reader:
            answer = reader.readline()
        if not answer.endswith(b"\n"):
            raise ConnectionError(f"its helper ended without an answer; see {folder / 'log'}")
        show(answer.decode().strip())
        with suppress(ConnectionError):
            line.sendall(RECEIPT)  # Only lessons that reached the session count in a trial.


def stop_all() -> int:
    """Has each helper store what it has and end, waits for that, and tells how many there were."""
    stopped = 0
    for path in home().glob(f"*/{SOCKET}"):
        with chdir(path.parent), suppress(ConnectionError):
            if line := _connect(60):
                with line:
                    line.sendall(STOP)
                    line.recv(1)
                stopped += 1
    return stopped


def _reach(command: Sequence[str], deadline: float) -> socket.socket:
    while not (line := _connect(_left(deadline))):
        _start(command)
        if line := _connect(_left(deadline)):
            break
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.005)
    return line


def _connect(timeout: float) -> socket.socket | None:
    line = socket.socket(socket.AF_UNIX)
    line.settimeout(timeout)
    try:
        line.connect(SOCKET)
    except (FileNotFoundError, ConnectionRefusedError):
        line.close()
        return None
    return line


def _start(command: Sequence[str]) -> None:
    """The helper inherits a socket that listens already, so events wait in memory while it loads."""
    import fcntl
    import subprocess

    with Path("lock").open("w") as lock, socket.socket(socket.AF_UNIX) as listener:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return
        if line := _connect(0.01):  # Another hook has just started one.
            line.close()
            return
        Path(SOCKET).unlink(missing_ok=True)
        listener.bind(SOCKET)
        listener.listen(128)
        with Path("log").open("wb") as log:
            helper = subprocess.Popen(command, stdin=listener.fileno(), stdout=log, stderr=log, start_new_session=True)
        Path("pid").write_text(str(helper.pid))


def _left(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0.01)
