"""Whole runs a second that one server process holds, and its memory with many scopes.

    python -m benchmarks.server_load [--seconds 60] [--rate 200] [--scopes 1 1000]

The server is `lessonbook serve` with its defaults, on a new SQLite file. Runs start on a fixed schedule, whether or
not earlier ones have ended, and each is timed from the moment that it was due. Then a burst of runs is due at once,
which shows the most that the server takes. Needs Linux, for the process metrics.
"""

import argparse
import http.client
import json
import math
import os
import queue
import random
import re
import secrets
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lessonbook.store import Store
from lessonbook.store.tokens import TokenStore

CLIENTS = 32
BURST = 3000
VERBS = ["refund", "cancel", "exchange", "track", "insure"]
THINGS = ["order", "booking", "subscription", "parcel"]


class Client:
    """The standard library's client, which takes the least of the processor that it shares with the server."""

    def __init__(self, port: int, token: str) -> None:
        self.port, self.token = port, token
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)

    def call(self, path: str, body: Any = None) -> bytes:
        headers = {"authorization": f"Bearer {self.token}", "content-type": "application/json"}
        self._connection.request("POST" if body else "GET", path, body and json.dumps(body).encode(), headers)
        response = self._connection.getresponse()
        content = response.read()
        if response.status != 200:
            raise OSError(f"{response.status} {content!r}")
        return content

    def metric(self, name: str) -> float:
        lines = self.call("/metrics").decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(name))


@contextmanager
def serve(db: str) -> Iterator[tuple[Client, int]]:
    token = secrets.token_hex(16)
    command = [sys.executable, "-c", "from lessonbook.cli import main; main()", "serve", "--db", db, "--port", "0"]
    environment = os.environ | {"LESSONBOOK_TOKEN": token}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Client(int(process.stdout.readline().rpartition(":")[2]), token), process.pid
        finally:
            process.terminate()


def teach(admin: Client, scope: str) -> None:
    """Twenty lessons on trial, so that every run is matched, drawn and counted."""
    for verb in VERBS:
        for thing in THINGS:
            point = {"lesson": f"Call load_{thing} before {verb}_{thing}.", "context": f"{verb} my {thing}"}
            admin.call(f"/v1/lessons?scope={scope}", {"point": point, "pinned": False})


def whole_run(client: Client, scope: str, number: int) -> bool:
    """Tells whether the run was shown a lesson."""
    chance = random.Random(number)
    verb, thing = chance.choice(VERBS), chance.choice(THINGS)
    # No two tasks are alike but for their ids, so that each has to be embedded.
    days, dollars = divmod(number, 1000)
    task = f"Hello, could you {verb} my {thing} {1000 + number}? I paid {dollars} dollars {days + 2} days ago."
    started = json.loads(client.call(f"/v1/runs/start?scope={scope}", {"task": task}))
    record = {"id": number, "status": "paid", "items": [{"sku": chance.randrange(10**6), "name": "A thing"}] * 8}
    steps = [{"tool": f"{verb}_{thing}", "arguments": {"id": number}, "error": f"{thing} {number} is not loaded"}]
    steps = steps if chance.random() < 0.3 else []
    steps += [
        {"tool": f"{name}_{thing}", "arguments": {"id": number}, "result": record} for name in ("find", "load", verb)
    ]
    finish = {"ticket": started["ticket"], "steps": steps, "output": "Done.", "success": chance.random() < 0.8}
    client.call("/v1/runs/finish", finish)
    return bool(started["prompt"])


def drive(agent: Client, scopes: list[str], numbers: range, rate: float) -> dict[str, Any]:
    due: queue.SimpleQueue[tuple[int, float] | None] = queue.SimpleQueue()
    times, shown, errors = [], [], []
    began = time.perf_counter()
    deadline = began + 3 * len(numbers) / rate + 60

    def work() -> None:
        client = Client(agent.port, agent.token)
        for number, moment in iter(due.get, None):
            try:
                if time.perf_counter() > deadline:
                    raise TimeoutError("the server fell too far behind")
                shown.append(whole_run(client, scopes[number % len(scopes)], number))
                times.append(time.perf_counter() - moment)
            except (OSError, http.client.HTTPException) as error:
                errors.append(str(error))
                client = Client(agent.port, agent.token)

    threads = [threading.Thread(target=work) for _ in range(CLIENTS)]
    for thread in threads:
        thread.start()
    for place, number in enumerate(numbers):
        time.sleep(max(0, began + place / rate - time.perf_counter()))
        due.put((number, began + place / rate))
    for _ in threads:
        due.put(None)
    for thread in threads:
        thread.join()
    times.sort()
    return {
        "runs": len(times),
        "runs a second": round(len(times) / (time.perf_counter() - began), 1),
        "errors": len(errors),
        "first error": errors[:1],
        "share shown a lesson": round(sum(shown) / max(len(shown), 1), 2),
        "median ms": times and round(1000 * times[len(times) // 2], 1),
        "99th percentile ms": times and round(1000 * times[int(len(times) * 0.99)], 1),
    }


def measure(folder: Path, scopes: int, count: int, rate: float) -> dict[str, Any]:
    db, names = str(folder / f"{scopes}.db"), [f"tenant-{number}" for number in range(scopes)]
    with serve(db) as (admin, pid):
        store = Store(db)
        agent = Client(admin.port, TokenStore(store).create("agents", "agent"))
        for scope in names:
            teach(admin, scope)
            admin.call(f"/v1/recall?scope={scope}", {"task": "refund my order"})
        before = admin.metric("process_cpu_seconds_total")
        figures = drive(agent, names, range(count), rate)
        admin = Client(admin.port, admin.token)
        peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
        figures |= {
            "stored": sum(store.scopes.change(scope) for scope in names),
            "server CPU ms a run": round(
                1000 * (admin.metric("process_cpu_seconds_total") - before) / figures["runs"], 2
            ),
            "background faults": admin.metric("lessonbook_faults_total"),
            "peak MB": round(int(peak[1]) * 1024 / 1e6),
        }
        burst = drive(agent, names, range(count, count + BURST), math.inf)
        figures |= {"runs a second in a burst": burst["runs a second"], "errors in the burst": burst["errors"]}
        store.close()
    return {"scopes": scopes} | figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--rate", type=float, default=200, help="whole runs a second")
    parser.add_argument("--scopes", type=int, nargs="+", default=[1, 1000], help="one measurement for each number")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for scopes in options.scopes:
            print(
                json.dumps(measure(Path(folder), scopes, int(options.seconds * options.rate), options.rate)), flush=True
            )


if __name__ == "__main__":
    main()
