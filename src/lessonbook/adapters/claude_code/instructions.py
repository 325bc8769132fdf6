"""Finds the lessons that Claude Code reads by itself, since they were exported to a file of instructions.

The hook need not repeat them, and a trial cannot withhold them.
"""

from contextlib import suppress
from pathlib import Path

from lessonbook.adapters.projects import Project
from lessonbook.backends import Backend
from lessonbook.recall.prompt import escaped
from lessonbook.text.injection import OPEN_TAG

_OWN_FILES = ("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")


def exported_ids(backend: Backend, scope: str, project: Project) -> list[str]:
    text = _instructions(project)
    if OPEN_TAG not in text:
        return []
    text = text.replace("\\", "")  # An export disarms some characters with one.
    return [point.id for point in backend.lessons(scope) if f"- {escaped(point.lesson)}".replace("\\", "") in text]


def _instructions(project: Project) -> str:
    """Claude Code reads AGENTS.md if the project has no file of its own kind, or if that imports it."""
    folders = dict.fromkeys((project.folder, project.root))
    own = "\n".join(_text(folder / name) for folder in folders for name in _OWN_FILES)
    reads_agents = not own.strip() or "@AGENTS.md" in own or "@./AGENTS.md" in own
    return "\n".join([own, *(_text(folder / "AGENTS.md") for folder in folders if reads_agents)])


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_bytes().decode(errors="replace") if path.is_file() else ""
    return ""
