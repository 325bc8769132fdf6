import json
import subprocess
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest

_numbers = count()


class Claude:
    """Plays Claude Code: writes a transcript, and gives each event to `send`, which returns the hook's output."""

    def __init__(self, folder, send, id):
        self.id, self.send, self.path = id, send, folder / f"{id}.jsonl"

    def event(self, name, **fields):
        output = self.send({"hook_event_name": name, "session_id": self.id, "transcript_path": str(self.path)} | fields)
        if not output:
            return ""
        [specific] = json.loads(output).values()
        assert specific["hookEventName"] == name
        if name == "PreToolUse":
            assert specific.pop("permissionDecision") == "deny"
        [text] = [value for key, value in specific.items() if key != "hookEventName"]
        assert text == specific["permissionDecisionReason" if name == "PreToolUse" else "additionalContext"]
        return text

    def write(self, role, content, **fields):
        number = next(_numbers)
        time = (datetime(2026, 5, 1, tzinfo=UTC) + timedelta(seconds=number)).isoformat()
        line = {"type": role, "sessionId": self.id, "uuid": f"u{number}", "timestamp": time}
        with self.path.open("a") as file:
            print(json.dumps(line | {"message": {"role": role, "content": content}} | fields), file=file)

    def prompt(self, text):
        context = self.event("UserPromptSubmit", prompt=text)
        self.write("user", text)
        return context

    def bash(self, command, error=None, output="ok"):
        return self.call("Bash", {"command": command, "description": f"Step {next(_numbers)}"}, error, output)

    def call(self, tool, arguments, error=None, output="ok"):
        """Returns all that the hook said about the call. One with a <tool_use_error> is rejected before any hook."""
        id, is_rejected = f"call{next(_numbers)}", "<tool_use_error>" in (error or "")
        call = {"tool_name": tool, "tool_input": arguments, "tool_use_id": id}
        self.write("assistant", [{"type": "tool_use", "id": id, "name": tool, "input": arguments}])
        said = "" if is_rejected else self.event("PreToolUse", **call)
        if said:
            error = said
        elif error and not is_rejected:
            said = self.event("PostToolUseFailure", **call, error=error)
        result = {"type": "tool_result", "tool_use_id": id, "content": error or output, "is_error": bool(error)}
        self.write("user", [result])
        return said + self.event("PostToolBatch", tool_calls=[call | {"tool_response": error or output}])

    def stop(self, answer="Done."):
        self.write("assistant", [{"type": "text", "text": answer}])
        assert self.event("Stop") == ""

    def stumble(self, prompt):
        """A turn in which the tests fail until the code has been generated."""
        self.prompt(prompt)
        hint = self.bash("npm test", "Exit code 1\nError: the generated client is missing")
        self.bash("make generate")
        self.bash("npm test")
        self.stop()
        return hint


@pytest.fixture
def git():
    def git(folder, *arguments):
        folder.mkdir(parents=True, exist_ok=True)
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        subprocess.run(["git", *identity, *map(str, arguments)], cwd=folder, check=True, capture_output=True)

    return git


@pytest.fixture
def shop(tmp_path, git):
    """A repository with a remote and a commit."""
    git(folder := tmp_path / "src" / "shop", "init")
    git(folder, "commit", "--allow-empty", "-m", "Begin")
    git(folder, "remote", "add", "origin", "git@git.example.com:acme/shop.git")
    return folder


@pytest.fixture
def playing(tmp_path):
    return lambda send, id="session": Claude(tmp_path, send, id)
