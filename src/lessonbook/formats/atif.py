"""The Agent Trajectory Interchange Format of Harbor, with the reward from the trial's result.json."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from lessonbook.errors import LogError
from lessonbook.formats.core.documents import Entry
from lessonbook.formats.core.fields import RawRecord, content_hash, dig, normalize_name, number
from lessonbook.formats.core.messages import Conversation, text_of
from lessonbook.formats.core.reader import LogItem, Reader
from lessonbook.formats.core.scores import outcome_of
from lessonbook.formats.core.times import parse_time, timing
from lessonbook.formats.core.usage import model_name, usage_in
from lessonbook.records import Experience
from lessonbook.records.scores import REWARDS

_CONTINUATION = re.compile(r"trajectory\.cont-(\d+)\.json")


def belongs_to_trial(file: Path, trajectories: set[Path]) -> bool:
    """Whether the file only repeats or continues one of these trajectories. A sub-agent's file does neither.

    Beside its trajectory, a trial has the agent's own log, the verifier's output and summaries of the context.
    """
    if file in trajectories:
        return False
    if file.match("trajectory.*.json") and file.with_name("trajectory.json") in trajectories:
        return bool(_CONTINUATION.fullmatch(file.name)) or file.name.startswith("trajectory.summarization")
    trials = (folder for folder in file.parents if folder / "agent" / "trajectory.json" in trajectories)
    return any((folder / "result.json").is_file() for folder in trials)


class Atif(Reader):
    def accepts(self, record: RawRecord) -> bool:
        return str(record.raw.get("schema_version")).upper().startswith("ATIF")

    def read(self, record: RawRecord, entry: Entry) -> Iterable[LogItem]:
        fields, trial = self.log.fields, _trial(self.log.path)
        if trial and self.log.path and _is_side_file(self.log.path):
            if not _calls_tools(record.raw["steps"]):
                raise LogError("it belongs to trajectory.json, and calls no tool")
            trial = {"task_name": trial.get("task_name")}  # The reward counts once.
        rewards = dig(trial, "verifier_result", "rewards") or {}
        reward = number(rewards.get(fields.outcome or "reward", next(iter(rewards.values()), None)))
        success, score = outcome_of(record, fields.outcome)
        score = reward if score is None else score
        error = dig(trial, "exception_info", "exception_message") or dig(trial, "exception_info", "exception_type")
        if success is None and score is not None and score <= REWARDS.top:  # A file has one, which shows no scale.
            success = REWARDS.is_success(score)
        known = {
            "id": fields.id and record.name(fields.id),
            "group": record.name(fields.group) if fields.group else trial.get("task_name"),
            "success": False if error and score is None else success,
            "score": score,
            "error": error,
        }
        runs = list(_runs({**record.raw, "steps": [*record.raw["steps"], *_continued_steps(self.log.path)]}, known))
        keys = {name: trial.get(name) for name in ("trial_name", "task_name")}
        self.log.joins.add_run(runs[0].id, RawRecord(keys | dict(record.raw)), self.log.name)
        return runs


def _json_in(file: Path, what: str) -> Any:
    try:
        return from_json(file.read_text("utf-8-sig"))
    except (ValueError, OSError) as error:
        raise LogError(f"{what} is in {file}, which cannot be read ({error})") from error


def _continued_steps(path: Path | None) -> Iterator[dict[str, Any]]:
    """When its context is full, an agent goes on in another file. There the harness speaks as the user."""
    files = path.parent.glob("trajectory.cont-*.json") if path and path.name == "trajectory.json" else ()
    for _, file in sorted((int(found[1]), file) for file in files if (found := _CONTINUATION.fullmatch(file.name))):
        steps = _json_in(file, "its continuation")["steps"]
        yield from (step for step in steps if normalize_name(step["source"]) == "agent")


def _trial(path: Path | None) -> dict[str, Any]:
    """Reads the trial's result.json, which lies beside agent/trajectory.json. The job's own names no trial."""
    for folder in path.resolve().parents[:2] if path else ():
        if (file := folder / "result.json").is_file():
            result = _json_in(file, "its reward")
            if isinstance(result, dict) and result.keys() & {"verifier_result", "trial_name"}:
                return result
    return {}


def _is_side_file(path: Path) -> bool:
    """Sub-agents have files such as trajectory.explore-1.json."""
    return path.match("trajectory.*.json") and path.with_name("trajectory.json").is_file()


def _runs(trajectory: Mapping[str, Any], known: dict[str, Any]) -> Iterator[Experience]:
    conversation = Conversation()
    for step in trajectory["steps"]:
        _add(conversation, step, model_name(dig(trajectory, "agent", "model_name")))
    if conversation.task is None and not conversation.steps:
        raise LogError("the steps hold neither a user's task nor a tool call")
    own = known.get("id") or RawRecord(trajectory).name("trajectory_id", "session_id") or content_hash(trajectory)
    times = timing(parse_time(step.get("timestamp")) for step in trajectory["steps"])
    yield conversation.run(**known | times | {"id": own})
    for inner in trajectory.get("subagent_trajectories") or ():
        if _calls_tools(inner["steps"]):
            name = inner.get("trajectory_id") or content_hash(inner["steps"][:1])
            yield from _runs(
                inner, {"id": f"{own}-{name}", "group": known.get("group") or own, "context": {"delegated": True}}
            )


def _calls_tools(steps: list[dict[str, Any]]) -> bool:
    return any(step.get("tool_calls") and not step.get("is_copied_context") for step in steps)


def _add(conversation: Conversation, step: dict[str, Any], model: str | None) -> None:
    source, text = normalize_name(step["source"]), text_of(step.get("message"))
    if source == "system":
        conversation.say("system", text if conversation.task is None else "")
    elif source == "user":
        conversation.say("user", text)
    elif source != "agent":
        raise LogError(f"a step has the source {step['source'][:40]!r}; expected system, user or agent")
    elif not step.get("is_copied_context"):  # Those steps are another trajectory's.
        conversation.say("assistant", text)
        calls, before = step.get("tool_calls") or [], len(conversation.steps)
        for call in calls:
            conversation.call(call)
        results = dig(step, "observation", "results") or ()
        for at, result in enumerate(results):
            if result.get("source_call_id") or calls:
                # A single terminal screen is the output of all the step's commands, so it is attached to the last.
                key = result.get("source_call_id") or calls[at if len(results) == len(calls) else -1].get(
                    "tool_call_id"
                )
                flags = {name: dig(result, "extra", name) for name in ("is_error", "exit_code")}
                conversation.answer({"id": key, "content": result.get("content"), **flags})
        conversation.charge(usage_in(step, {"model": model}), before)
