"""How long every route takes, API and pages, on a small and a large book, through a real server on loopback.

    python -m benchmarks.route_latency [--runs 10000] [--lessons 10000]
    python -m benchmarks.route_latency --pages [--runs 100000] [--lessons 20] [--keep FOLDER]

The options size the large book. The runs are simulated, and lessons are matched by words alone. It prints a Markdown
table of milliseconds, and fails if a request fails or if the server has a route that was not asked.

With --pages it asks only for the pages, in turns on a book of 1,000 runs and a large one with as many lessons, and
records a run before each round, as on a live server. It fails if a page takes over three times as long on the large.
"""

import argparse
import random
import re
import statistics
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path

import httpx2
from fastapi.routing import iter_route_contexts

from lessonbook import Experience, LearningPoint, Lessonbook, Step
from lessonbook.recording.serialize import serialize_run
from lessonbook.records import Exposure, new_id, now
from lessonbook.server import create_app
from lessonbook.server.listening import address, listen, server_for

SCOPE, TOKEN, BATCH = "default", "benchmark", 1000
SMALL = {"runs": 100, "lessons": 20}
ROUNDS = 5
PAGE_RUNS, PAGE_ROUNDS, MAX_RATIO = 1000, 15, 3
LONG_AGO = "2000-01-01T00:00:00Z"
FAILED = {"tool": "order", "arguments": {"id": 7}, "error": "the order is not loaded"}


def fill(book, runs, lessons):
    """Every run is live, has an outcome and is in the trials of three lessons, which is the costly case."""
    chance, backend = random.Random(0), book.backend
    words = ["".join(chance.choices("abcdefghilmnoprstu", k=chance.randrange(3, 9))) for _ in range(5000)]

    def text(length):
        return " ".join(chance.choices(words, k=length))

    with backend.store.write(SCOPE) as conn:
        points = []
        for _ in range(lessons):
            examples = [text(20) for _ in range(10)]
            draft = LearningPoint(lesson=text(20), context=text(8), examples=examples, status="trial")
            points.append(backend.store.lessons.save(conn, SCOPE, draft, by="benchmark", reason="added"))
    began = now() - timedelta(minutes=runs)
    for start in range(0, runs, BATCH):
        with backend.store.write(SCOPE):
            for number in range(start, min(runs, start + BATCH)):
                errors = [f"the {chance.choice(words[:30])} is not loaded" if chance.random() < 0.3 else None, None]
                steps = [Step(tool="order", arguments={"id": number}, result=text(30), error=error) for error in errors]
                run = Experience(
                    id=f"run-{number}",
                    input=text(35),
                    steps=steps,
                    success=chance.random() < 0.7,
                    timestamp=began + timedelta(minutes=number),
                )
                exposures = [
                    Exposure(lesson=point.id, version=1, probability=0.5, shown=chance.random() < 0.5)
                    for point in chance.sample(points, 3)
                ]
                backend.record(SCOPE, serialize_run(run, book.backend.redactor), exposures, 60, 60.0)
    book.reflect()
    backend.store.search.catch_up(SCOPE)


class Timer:
    """Sends requests, and keeps the elapsed and the CPU milliseconds of each, which include the client's."""

    def __init__(self, http):
        self.http = http
        self.times = defaultdict(list)

    def __call__(self, route, note="", /, json=None, form=None, **query):
        method, path = route.split()
        began, used = time.perf_counter(), time.process_time()
        response = self.http.request(method, path, params=query, json=json, data=form)
        self.times[route, note].append((1000 * (time.perf_counter() - began), 1000 * (time.process_time() - used)))
        if response.is_error:
            raise SystemExit(f"{route} answered {response.status_code}: {response.text}")
        return response

    def seen(self, name, path, **query):
        """The field that a page's form sends back, to prove what its sender saw."""
        return {name: re.search(f'name="{name}" value="(.*?)"', self.http.get(path, params=query).text)[1]}


def new_run():
    return {"id": new_id(), "input": f"Refund order {new_id()}", "steps": [FAILED], "success": False}


def new_trace():
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "order"}
    span = {"traceId": 2 * new_id(), "spanId": new_id(), "name": "order", "startTimeUnixNano": time.time_ns()}
    span["attributes"] = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
    return {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}


def agents_routes(ask, point):
    task = point.examples[0]
    ask("POST /v1/recall", json={"task": task})
    started = ask("POST /v1/runs/start", json={"task": task}).json()
    ask("POST /v1/runs/check", json={"ticket": started["ticket"], "tool": "order", "arguments": {"id": 1}})
    ask("POST /v1/runs/hint", json={"ticket": started["ticket"], "step": FAILED})
    ask("POST /v1/runs/finish", json={"ticket": started["ticket"], "steps": [FAILED], "success": False})
    ask("POST /v1/feedback", json={"id": started["id"], "success": True})
    assignment = ask("POST /v1/briefings", json={"unit": new_id(), "task": task}).json()
    ask("POST /v1/runs", json={"run": new_run() | {"user": "u-1"}, "exposures": assignment["exposures"]})
    ask("POST /v1/conversation/open", json={"id": started["id"]})
    ask("POST /v1/conversation/additions", json={"id": started["id"], "addition": {"place": "refused"}})
    call = {"conversation": started["id"], "turn": "1", "lessons": [point.id], "tool": "order"}
    ask("POST /v1/conversation/checks", json=call)
    ask("POST /v1/import", "10 runs", json={"runs": [new_run() for _ in range(10)]})
    ask("POST /v1/traces", json=new_trace())
    ask("POST /v1/lesson/nudge", json={"id": point.id, "success": True})
    ask("POST /v1/applications", json={"success": True})
    ask("POST /v1/forget/user", json={"user": "u-1"})
    ask("POST /v1/forget", "one run", json={"id": started["id"]})


def reading_routes(ask, point):
    for path in (
        "scopes",
        "runs",
        "runs/count",
        "export",
        "lessons",
        "effects",
        "effects/overall",
        "applications",
        "report",
    ):
        ask(f"GET /v1/{path}")
    for path in ("run", "run/step-count", "run/exposures"):
        ask(f"GET /v1/{path}", id="run-1")
    for path in ("lesson", "lesson/history", "lesson/effect"):
        ask(f"GET /v1/{path}", id=point.id)
    for path in ("healthz", "metrics", "openapi.json"):
        ask(f"GET /{path}")


def review_routes(ask, point):
    before = now().isoformat()
    ask("POST /v1/lessons", json={"point": {"lesson": f"Call {new_id()} before {new_id()}."}})
    ask("POST /v1/backtest", json={"point": {"lesson": "Pass an id.", "tools": ["order"], "check": "!has(args.id)"}})
    ask("POST /v1/lesson/review", json={"id": point.id, "decision": "pin"})
    ask("POST /v1/lesson/edit", json={"id": point.id, "fields": {"context": new_id()}})
    ask("POST /v1/lessons/roll-back", "two lessons", json={"to": before})
    for path, decision in (("/lessons", "retire"), ("/lesson", "restore")):
        ask(
            f"POST {path}",
            form={"lesson": point.id, "decision": decision} | ask.seen("version", "/lesson", id=point.id),
        )
    edit = {"lesson": point.lesson, "context": new_id()} | ask.seen("version", "/lesson", id=point.id)
    ask("POST /lesson/edit", "backtest", form=edit | {"check": "has(args.id)", "action": "backtest"}, id=point.id)
    ask("POST /lesson/edit", form=edit, id=point.id)
    ask("GET /lesson/edit", id=point.id)
    ask("GET /v1/lessons/roll-back", "one lesson", to=before)
    ask("GET /rollback", "one lesson", to=before)
    ask("POST /rollback", "one lesson", form=ask.seen("digest", "/rollback", to=before), to=before)


def reflection_routes(ask, point):
    for route in ("POST /v1/reflect", "POST /", "POST /failures", "POST /evaluation"):
        ask.http.post("/v1/import", json={"runs": [new_run() for _ in range(10)]}).raise_for_status()
        ask(route, "10 new runs")
    ask("POST /v1/reflect/stop", json={"handle": "none"})
    result = ask("GET /v1/reflections").json()[0]
    ask("POST /v1/reflections", json={"result": result | {"id": new_id()}})
    ask("GET /v1/reflections/figures")


def pages(ask, point, lessons):
    for path in ("", "failures", "evaluation", "lessons", "runs", "try", "history", "spend", "scopes", "report.html"):
        ask(f"GET /{path}")
    ask("GET /lessons", "search", q=point.lesson.split()[0])
    ask("GET /runs", "search without a hit", q="found nowhere")
    ask("GET /runs", "search for a rare pair of words", q=" ".join(point.lesson.split()[:2]))
    ask("GET /runs", "search for a word in 30% of runs", q="loaded")
    ask("GET /runs", "search for the start of an id", q="run-99")
    ask("GET /runs", "failed", failed=1)
    ask("GET /runs", "last page", before=26)
    for path in ("lessons", "history"):
        ask(f"GET /{path}", "last page", page=max(1, lessons // 25))
    kind = re.search(r"/failure\?.*?kind=(\w+)", ask.http.get("/failures").text)[1]
    ask("GET /failure", kind=kind)
    ask("GET /lesson", id=point.id)
    ask("GET /run", id="run-1")
    ask("GET /rollback", "all lessons", to=LONG_AGO)
    ask("POST /try", form={"task": point.examples[0]})
    ask("GET /style.css")
    ask("GET /sign-in")
    ask("POST /sign-in", form={"token": TOKEN})
    ask("POST /sign-out")


def sweeping_routes(ask):
    """These leave nothing to repeat them on."""
    before = now().isoformat()
    ask("POST /rollback", "all lessons, once", form=ask.seen("digest", "/rollback", to=LONG_AGO), to=LONG_AGO)
    ask("POST /v1/lessons/roll-back", "all lessons, once", json={"to": before})
    ask("POST /v1/trim", "all runs, once", json={"retention": {"max_megabytes": 0}})
    ask("POST /v1/forget", "the scope, once", json={"id": None}, scope=SCOPE)


@contextmanager
def client_of(app):
    server, headers = server_for(app), {"authorization": f"Bearer {TOKEN}"}
    with listen("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        with httpx2.Client(base_url=address(listener), headers=headers, trust_env=False, timeout=600) as http:
            thread.start()
            try:
                http.get("/healthz")
                yield http
            finally:
                server.should_exit = True
                thread.join()


def require_all(app, asked):
    # HEAD is answered by the function that answers GET.
    routes = {f"{method} {each.path}" for each in iter_route_contexts(app.routes) for method in each.methods - {"HEAD"}}
    if missed := sorted(routes - asked):
        raise SystemExit(f"These routes were not timed: {', '.join(missed)}. Add them to this benchmark.")


def measure(location, runs, lessons, rounds=ROUNDS):
    """The (elapsed, CPU) milliseconds of each request, by its route and note."""
    with Lessonbook(location, embedder=None, background=False) as book:
        fill(book, runs, lessons)
        point = book.backend.store.lessons.all(SCOPE)[0]
    with Lessonbook(location, embedder=None, background=False) as book:  # Afresh, so that first calls find no index.
        app = create_app(book, TOKEN)
        with client_of(app) as http:
            ask = Timer(http)
            for _ in range(rounds):
                for walk in (agents_routes, reading_routes, review_routes, reflection_routes):
                    walk(ask, point)
                pages(ask, point, lessons)
            sweeping_routes(ask)
    require_all(app, {route for route, _ in ask.times})
    return ask.times


def measure_pages(folder, sizes, lessons, rounds=PAGE_ROUNDS):
    """The times of the pages on a book of each size. A book that is in the folder already is used again."""
    with ExitStack() as stack:
        timers = []
        for runs in sizes:
            location = folder / f"{runs}-runs-{lessons}-lessons.db"
            is_new = not location.exists()
            book = stack.enter_context(Lessonbook(location, embedder=None, background=False))
            if is_new:
                fill(book, runs, lessons)
            http = stack.enter_context(client_of(create_app(book, TOKEN)))
            timers.append((Timer(http), book.backend.store.lessons.all(SCOPE)[0]))
        for _ in range(rounds):
            for ask, point in timers:
                ticket = ask.http.post("/v1/runs/start", json={"task": point.examples[0]}).json()["ticket"]
                ask.http.post("/v1/runs/finish", json={"ticket": ticket, "success": True}).raise_for_status()
                pages(ask, point, lessons)
    return [ask.times for ask, _ in timers]


def cpu_ratio(small, large):
    few, many = (statistics.median(cpu for _, cpu in times) for times in (small, large))
    return many / few


def table(small, large):
    yield "| Route | Small | Large | Large, CPU | Large, first call | CPU, large over small |"
    yield "|---|--:|--:|--:|--:|--:|"
    for route, note in sorted(large, key=lambda key: ("/v1/" not in key[0], key[0].split()[::-1], key[1])):
        [few, _], [elapsed, cpu] = (zip(*times[route, note], strict=True) for times in (small, large))
        figures = [*map(statistics.median, (few, elapsed, cpu)), elapsed[0]]
        figures.append(cpu_ratio(small[route, note], large[route, note]))
        name = f"`{route}`, {note}" if note else f"`{route}`"
        yield f"| {name} | {' | '.join(f'{figure:,.{int(figure < 10)}f}' for figure in figures)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int)
    parser.add_argument("--lessons", type=int)
    parser.add_argument("--pages", action="store_true")
    parser.add_argument("--keep", type=Path, help="a folder in which --pages keeps its books")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.pages:
            sizes = PAGE_RUNS, options.runs or 100_000
            small, large = measure_pages(options.keep or Path(folder), sizes, options.lessons or SMALL["lessons"])
        else:
            small = measure(Path(folder) / "small.db", **SMALL)
            large = measure(Path(folder) / "large.db", options.runs or 10_000, options.lessons or 10_000)
    print(*table(small, large), sep="\n")
    if options.pages and (slow := [key for key in large if cpu_ratio(small[key], large[key]) > MAX_RATIO]):
        raise SystemExit(f"Over {MAX_RATIO} times as slow: {'; '.join(' '.join(key).strip() for key in slow)}.")


if __name__ == "__main__":
    main()
