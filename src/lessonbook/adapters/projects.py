"""Finds the scope of a coding project. All worktrees and clones of a git repository share one.

It reads git's files and does not run git, which may be missing, and would be slow for a book of many projects.
"""

import hashlib
import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, NamedTuple

from lessonbook.settings import MAX_SCOPE_CHARS

if TYPE_CHECKING:
    from lessonbook.records import Experience

_MAX_LOCAL_CLONES = 8
"""How far a clone of a clone is followed. Remotes may point at each other."""
_REMOTE = re.compile(r'^[ \t]*\[(?i:remote) +"(.+)"\](?:(?!^[ \t]*\[)[\s\S])*?^[ \t]*(?i:url)[ \t]*=(.+)', re.M)
_URL = re.compile(r"(?!file:)(?:[\w+]+://(?:.*@)?(?P<host>[^/]+?)(?::\d*)?/|(?:[^/]*@)?(?P<ssh>[^/\\:]{2,}):)(.+)")


class Project(NamedTuple):
    folder: Path
    """Where the agent was started."""
    root: Path
    """The top of the checkout that holds `folder`, or `folder` if there is none."""
    main: Path
    """The repository's main checkout. It differs from `root` in a worktree."""
    name: str
    """The address of the repository's remote, such as "github.com/acme/shop", or else the path of `main`."""

    @property
    def repository(self) -> str:
        """What a run's context calls it, as logs do: "acme/shop", or the folder's name if there is no remote."""
        return PureWindowsPath(self.name).name if is_path(self.name) else self.name.partition("/")[2]

    def scope_among(self, scopes: Collection[str]) -> str:
        """Returns the project's scope in a book that has these. One that is named by a path of the project stays."""
        for name in (*(_scope_name(str(path)) for path in (self.folder, self.root, self.main)), self.name):
            if name in scopes:
                return name
        others = (scope for scope in sorted(scopes) if Path(scope).is_absolute())
        return next((scope for scope in others if find_project(scope).name == self.name), self.name)


def current_project() -> Project:
    return find_project(os.environ.get("CLAUDE_PROJECT_DIR") or Path.cwd())


def find_project(folder: str | Path, remote: str = "") -> Project:
    """The folder need not exist. It belongs to the checkout that it was in, or else to `remote`, if a log has that."""
    folder = Path(folder)
    return _find(folder, _MAX_LOCAL_CLONES) or Project(
        folder, folder, folder, _url_name(remote) or _scope_name(str(folder))
    )


def in_repository(run: Experience, repository: str) -> Experience:
    """Names the run's repository, so that a lesson can be limited to it in a scope of many."""
    return run.model_copy(update={"context": {"repository": repository} | run.context}) if repository else run


def is_path(scope: str) -> bool:
    """Whether a scope is named by an absolute path, of this system or another."""
    return scope.startswith("/") or PureWindowsPath(scope).is_absolute()


def is_project_scope(scope: str) -> bool:
    """Whether a scope's name is a path, or the address of a repository."""
    return is_path(scope) or re.match(r"[^/.]+\.[^/]+/", scope) is not None


def _find(folder: Path, hops: int) -> Project | None:
    with suppress(OSError, ValueError, RuntimeError):
        start = folder.resolve() if folder.is_absolute() else None
        for root in (start, *start.parents) if start else ():
            if root != start and root == Path.home().resolve():
                break  # A repository of dotfiles does not make one project of all that lies below it.
            if git := _git_folder(root):
                is_worktree = (git / "commondir").is_file()
                git = (git / _text(git / "commondir")).resolve() if is_worktree else git
                main = git.parent if is_worktree and git.name == ".git" else git if is_worktree else root
                return Project(folder, root, main, _remote_name(git, main, hops) or _scope_name(str(main)))
    return None


def _git_folder(root: Path) -> Path | None:
    if (root / ".git").is_file():  # A worktree or a submodule.
        return (root / _text(root / ".git").removeprefix("gitdir:").strip()).resolve()
    is_bare = (root / "objects").is_dir() and (root / "HEAD").is_file()
    return root / ".git" if (root / ".git" / "HEAD").is_file() else root if is_bare else None


def _remote_name(git: Path, main: Path, hops: int) -> str | None:
    remotes = dict(reversed(_REMOTE.findall(_text(git / "config")))) if (git / "config").is_file() else {}
    if not remotes:
        return None
    value = remotes.get("origin") or remotes[min(remotes)]
    url = re.sub(r'\\(.)|"', r"\1", value.strip())
    if (name := _url_name(url)) or not hops:
        return name
    source = _find(main / url.removeprefix("file://").removesuffix("/.git"), hops - 1)
    return source.name if source else None


def _url_name(url: str) -> str | None:
    """The user name and the password are left out."""
    if not (found := _URL.fullmatch(url)):
        return None
    path = re.split(r"[?#]", found[3])[0].strip("/").removesuffix(".git")
    return _scope_name(f"{found['host'] or found['ssh']}/{path}".lower())


def _text(path: Path) -> str:
    return os.fsdecode(path.read_bytes()).strip()


def _scope_name(text: str) -> str:
    if len(text) <= MAX_SCOPE_CHARS and text.isprintable():
        return text
    return f"{ascii(text)[-150:-1]}-{hashlib.sha256(os.fsencode(text)).hexdigest()[:12]}"
