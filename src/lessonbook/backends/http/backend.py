"""The back end for a server's address. Each method is a request."""

import functools
import inspect
import math
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import wait
from pathlib import Path
from typing import Any, Concatenate, get_type_hints

import orjson
from pydantic import TypeAdapter
from pydantic_core import to_json

from lessonbook.backends.http.connection import AGENT_TIMEOUT_S, DEFAULT_TIMEOUT_S, ServerConnection
from lessonbook.backends.http.upload import Upload, outcome_json, run_json
from lessonbook.backends.local import LocalBackend
from lessonbook.defaults import DEFAULT_EMBEDDER
from lessonbook.errors import StoreError, UsageError
from lessonbook.faults import FaultLog
from lessonbook.lessons.assignment import Assignment, Query
from lessonbook.recording.serialize import plain_json, redacted, serialize_run
from lessonbook.records import (
    Addition,
    ConversationState,
    Experience,
    Exposure,
    ImportResult,
    Outcome,
    PlannedCallInTurn,
    ReflectionResult,
    ReflectionType,
    Skipped,
    Subject,
    new_id,
)
from lessonbook.settings import Settings
from lessonbook.store import SerializedRun
from lessonbook.text.redaction import Redactor
from lessonbook.threads import DaemonExecutor

_REDACTED_ARGUMENTS = ("point", "fields", "result")
"""The arguments that hold users' text, and so are redacted before they are sent."""
_MIN_UPLOAD_BYTES_PER_S = 500_000
"""The slowest upload rate to allow for, which extends the timeout for a large run."""
_STOP_TIMEOUT_S = 10.0
"""Seconds to wait for a reflection's result after asking the server to stop it."""


def _route[**Params, Result](
    method: str, path: str, local: Callable[Concatenate[LocalBackend, Params], Result]
) -> Callable[Concatenate[HttpBackend, Params], Result]:
    """Builds a request method with the signature of `local`. The server's route uses the same argument names."""
    signature = inspect.signature(local)
    reader = functools.cache(lambda: TypeAdapter[Result](get_type_hints(local)["return"]))

    def call(self: HttpBackend, /, *args: Params.args, **kwargs: Params.kwargs) -> Result:
        fields = dict(list(signature.bind(self, *args, **kwargs).arguments.items())[1:])
        if method == "GET":
            return reader().validate_python(self._server.request(method, path, fields))
        fields |= {name: redacted(fields[name], self.redactor) for name in _REDACTED_ARGUMENTS if name in fields}
        return reader().validate_python(self._post(path, fields.pop("scope"), fields))

    return call


class HttpBackend:
    """Implements `Backend`.

    Secrets are removed here too, so that they never travel, and so that the client's own patterns apply.
    """

    path: Path | None = None

    def __init__(self, location: str, settings: Settings, token: str | None) -> None:
        _refuse_server_options(settings)
        self.settings = settings
        self.redactor = Redactor(settings.redact)
        self.faults = FaultLog(self.redactor)
        self._server = ServerConnection(location, token)
        self.name, self.token_id = self._server.name, self._server.token_id

    def close(self, timeout: float) -> bool:
        self._server.close()
        return True

    def assign(self, scope: str, query: Query) -> Assignment:
        fields = dict(query) | {"always": query.always or self.settings.holdout == 0}
        return Assignment(**self._post("briefings", scope, fields, AGENT_TIMEOUT_S))

    def open_conversation(
        self, scope: str, id: str | None, marks: Sequence[str], new_id: str | None = None
    ) -> ConversationState:
        fields = {"id": id, "marks": marks, "new_id": new_id}
        return ConversationState(**self._post("conversation/open", scope, fields, AGENT_TIMEOUT_S))

    def add_to_conversation(self, scope: str, id: str, addition: Addition) -> list[Addition]:
        found = self._post("conversation/additions", scope, to_json({"id": id, "addition": addition}), AGENT_TIMEOUT_S)
        return [Addition(**fields) for fields in found]

    def firing_checks(self, scope: str, call: PlannedCallInTurn) -> list[str]:
        return list(self._post("conversation/checks", scope, redacted(call, self.redactor), AGENT_TIMEOUT_S))

    def record(
        self, scope: str, serialized: SerializedRun, exposures: list[Exposure], tokens: int, timeout: float
    ) -> None:
        rest = to_json({"exposures": exposures, "prompt_tokens": tokens, "part": serialized.part})
        body = b'{"run":%b,%b' % (run_json(serialized), rest[1:])
        self._post(
            "runs",
            scope,
            body,
            timeout if timeout <= AGENT_TIMEOUT_S else timeout + len(body) / _MIN_UPLOAD_BYTES_PER_S,
        )

    def feedback(self, scope: str, outcome: Outcome, timeout: float) -> None:
        self._post("feedback", scope, outcome_json(outcome, self.redactor), timeout)

    def import_runs(self, scope: str, items: Iterable[Experience | Outcome | Skipped]) -> ImportResult:
        return Upload(lambda body: self._post("import", scope, body, 5 * DEFAULT_TIMEOUT_S), self.redactor).send(items)

    def experiences(self, scope: str, after: int) -> tuple[list[Experience], int]:
        page = self._server.request("GET", "export", {"scope": scope, "after": after})
        return [Experience(**run) for run in page["runs"]], page["after"]

    def reflect(
        self,
        scope: str,
        subject: Subject | None,
        type: ReflectionType,
        dry_run: bool,
        keep: bool,
        stop: threading.Event,
    ) -> ReflectionResult:
        if isinstance(subject, list):
            clean = [orjson.loads(run_json(serialize_run(run, self.redactor))) for run in subject]
        else:
            clean = redacted(subject, self.redactor)
        fields = {"subject": clean, "type": type, "dry_run": dry_run, "keep": keep, "handle": new_id()}
        answer = DaemonExecutor().submit(self._post, "reflect", scope, fields, math.inf)
        deadline = math.inf
        while not wait([answer], 0.1).done:
            if stop.is_set():
                deadline = min(deadline, time.monotonic() + _STOP_TIMEOUT_S)
                if time.monotonic() > deadline:
                    raise StoreError(f"The server {self.name} did not end the reflection in time.")
                # Repeated, since behind a load balancer another server may get it.
                self._post("reflect/stop", scope, {"handle": fields["handle"]}, _STOP_TIMEOUT_S)
        return ReflectionResult(**answer.result())

    experience = _route("GET", "run", LocalBackend.experience)
    step_count = _route("GET", "run/step-count", LocalBackend.step_count)
    exposures = _route("GET", "run/exposures", LocalBackend.exposures)
    runs = _route("GET", "runs", LocalBackend.runs)
    count_runs = _route("GET", "runs/count", LocalBackend.count_runs)
    scopes = _route("GET", "scopes", LocalBackend.scopes)
    forget = _route("POST", "forget", LocalBackend.forget)
    forget_user = _route("POST", "forget/user", LocalBackend.forget_user)
    trim = _route("POST", "trim", LocalBackend.trim)
    reflections = _route("GET", "reflections", LocalBackend.reflections)
    keep_reflection = _route("POST", "reflections", LocalBackend.keep_reflection)
    reflection_summaries = _route("GET", "reflections/figures", LocalBackend.reflection_summaries)
    recall = _route("POST", "recall", LocalBackend.recall)
    add_lesson = _route("POST", "lessons", LocalBackend.add_lesson)
    lessons = _route("GET", "lessons", LocalBackend.lessons)
    lesson = _route("GET", "lesson", LocalBackend.lesson)
    history = _route("GET", "lesson/history", LocalBackend.history)
    decide = _route("POST", "lesson/review", LocalBackend.decide)
    edit = _route("POST", "lesson/edit", LocalBackend.edit)
    backtest = _route("POST", "backtest", LocalBackend.backtest)
    plan_roll_back = _route("GET", "lessons/roll-back", LocalBackend.plan_roll_back)
    roll_back = _route("POST", "lessons/roll-back", LocalBackend.roll_back)
    effect = _route("GET", "lesson/effect", LocalBackend.effect)
    effects = _route("GET", "effects", LocalBackend.effects)
    overall_effect = _route("GET", "effects/overall", LocalBackend.overall_effect)
    nudge = _route("POST", "lesson/nudge", LocalBackend.nudge)
    applications = _route("GET", "applications", LocalBackend.applications)
    note_application = _route("POST", "applications", LocalBackend.note_application)

    def html_report(self, scope: str) -> str:
        return str(self._server.request("GET", "report", {"scope": scope}))

    def _post(self, path: str, scope: str, body: bytes | dict[str, Any], timeout: float = DEFAULT_TIMEOUT_S) -> Any:
        data = body if isinstance(body, bytes) else plain_json(body)
        return self._server.request("POST", path, {"scope": scope}, data, timeout)


def _refuse_server_options(settings: Settings) -> None:
    """Raises for options that only the server can set.

    Turning off the embedder or the background thread is allowed, since a client uses neither.
    """
    defaults = Settings()
    harmless = {"embedder": (None, DEFAULT_EMBEDDER), "holdout": (None, 0), "background": (True, False)}
    given = [
        name
        for name, value in settings
        if name != "redact" and value not in harmless.get(name, [getattr(defaults, name)])
    ]
    if given:
        raise UsageError(f"A client cannot set {', '.join(given)}: the server decides. See `lessonbook serve --help`.")
