"""`lessonbook init`, and the scope that other commands choose in a project."""
# ruff: noqa: F401, F811 - fixtures of another folder.

import json
from pathlib import Path

import pytest

from lessonbook import LearningPoint, Lessonbook
from lessonbook.adapters.claude_code.settings import hook_in
from tests.cli.conftest import cli, folder
from tests.coding_agents.conftest import Claude
from tests.servers import serving
from tests.worlds import refunds

SHOP = "git.example.com/acme/shop"
SETTINGS = Path(".claude", "settings.local.json")


@pytest.fixture(autouse=True)
def transcripts(folder, shop, git, monkeypatch):
    """Claude Code's folder, with four sessions in checkouts of the shop and one in another project."""
    monkeypatch.setenv("HOME", str(folder / "home"))
    for name in ("XDG_DATA_HOME", "CLAUDE_CONFIG_DIR", "CLAUDE_PROJECT_DIR", "CODEX_HOME"):
        monkeypatch.delenv(name, raising=False)
    git(shop, "worktree", "add", folder / "feature")
    places = {"parser": shop, "router": shop, "cache": shop / "api", "logger": folder / "feature", "blog": "/src/blog"}
    for name, place in places.items():
        (parent := folder / "home" / ".claude" / "projects" / name).mkdir(parents=True)
        claude = Claude(parent, lambda event: "", name)
        claude.write("system", "", cwd=str(place))
        claude.stumble(f"Fix the failing tests of the {name}")
    monkeypatch.chdir(shop)
    return parent.parent


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def write_settings(path, *arguments):
    path.parent.mkdir(exist_ok=True)
    handlers = [{"type": "command", "command": line} for line in ("./lint", " ".join(["lessonbook hook", *arguments]))]
    path.write_text(json.dumps({"model": "opus", "hooks": {"Stop": [{"hooks": handlers}]}}))


def test_it_reports_and_offers_and_writes_only_the_book(cli, folder, monkeypatch):
    before = files(folder)
    done = cli("init")
    assert f"Found 4 sessions of {SHOP}" in done.err and "Imported 4 runs" in done.err
    assert all(
        text in done.out for text in ("make generate", "--hook", "PostToolBatch", "--agents", "lessonbook:begin")
    )
    after = files(folder)
    assert before.items() <= after.items()
    assert {path.parent for path in after.keys() - before} == {folder / "home/.local/share/lessonbook"}
    assert "make generate" in cli("export", "agents", "-").out
    monkeypatch.chdir(folder)
    assert "no book at lessonbook.db" in cli("lessons", code=4).err


def test_once_set_up_the_hook_and_the_commands_agree_in_every_worktree(cli, shop, folder, monkeypatch, playing):
    monkeypatch.chdir(folder / "feature")
    changed = cli("init", "--hook", "--agents", "--json").json["changed"]
    assert changed == [str(shop / SETTINGS), str(folder / "feature" / "AGENTS.md")]
    assert "make generate" in Path("AGENTS.md").read_text()
    assert cli("init", "--hook", "--agents", "--json").json["changed"] == []
    cli("add", "Tests need the VPN.", "--standing")
    monkeypatch.chdir(shop)
    assert len(cli("lessons", "--json").json) == 2
    options = [*hook_in(shop / SETTINGS).arguments, "--idle=0"]
    said = playing(lambda event: cli("hook", *options, stdin=json.dumps(event).encode()).out).prompt("Hello")
    assert "Tests need the VPN." in said


def test_an_earlier_hook_is_replaced_with_its_options_and_other_settings_stay(cli, shop, folder):
    write_settings(shop / SETTINGS, "--db", str(folder / "old.db"), "--scope=team", "--wait=5")
    assert cli("init", "--hook", "--json").json["scope"] == "team"
    settings = json.loads((shop / SETTINGS).read_text())
    [lint], [ours] = (group["hooks"] for group in settings["hooks"]["Stop"])
    assert (settings["model"], lint["command"]) == ("opus", "./lint")
    assert all(word in ours["command"] for word in ("old.db", "--scope=team", "--wait=5"))


@pytest.mark.parametrize("text", ["{,}", "[]", '{"hooks": {"Stop": 1}}'])
def test_settings_that_cannot_be_understood_are_left_alone(cli, shop, text):
    (shop / ".claude").mkdir()
    (shop / SETTINGS).write_text(text)
    assert "left alone" in cli("init", "--hook", code=2).err
    assert (shop / SETTINGS).read_text() == text


def test_a_project_s_settings_do_not_choose_where_sessions_are_sent(cli, shop, folder):
    with serving(str(folder / "served.db")) as server:
        write_settings(shop / SETTINGS, f"--db={server.url}")
        assert "give --db" in cli("init", code=2).err
        assert "no book at lessonbook.db" in cli("lessons", code=4).err


def test_an_import_gives_each_project_the_scope_that_the_hook_reads(cli, transcripts):
    assert f"Scopes: /src/blog, {SHOP}" in cli("import", transcripts).out
    assert [run["task"] for run in cli("runs", "--scope", "/src/blog", "--json").json] == [
        "Fix the failing tests of the blog"
    ]
    assert len(cli("runs", "--json").json) == len(cli("runs", "--scope", ".", "--json").json) == 4
    assert cli("import", transcripts, "--scope", "all", "--json").json["imported"] == 5
    with Lessonbook("lessonbook.db", embedder=None, background=False) as book:
        assert {run.context["repository"] for run in book.experiences(scope="all")} == {"acme/shop", "blog"}


def test_an_import_follows_a_scope_named_by_path_and_the_hook_s_own_scope(cli, transcripts, shop):
    with Lessonbook("lessonbook.db", embedder=None, background=False) as book:
        book.add_lesson("Tests need the VPN.", scope=str(shop))
    assert f"Scopes: /src/blog, {shop}" in cli("import", transcripts).out
    write_settings(transcripts.parent / "settings.json", f"--db={shop / 'lessonbook.db'}", "--scope=team")
    assert "Imported 5 runs. Scope: team" in cli("import", transcripts).out


def test_the_default_scope_of_a_book_stays_the_default(cli, transcripts):
    with Lessonbook("lessonbook.db", embedder=None, background=False) as book:
        book.add_experiences(refunds(2))
    cli("import", transcripts)
    assert len(cli("runs", "--json").json) == 2


def test_the_sessions_of_one_project_are_found_from_any_folder(cli, transcripts, folder, monkeypatch):
    monkeypatch.chdir(folder)
    cli("import", transcripts / "blog")
    assert len(cli("runs", "--json").json) == 1


def test_a_codex_session_in_a_deleted_worktree_is_found_by_its_remote(cli, folder):
    (sessions := folder / "home" / ".codex" / "sessions").mkdir(parents=True)
    start = {"id": "c1", "cwd": "/deleted/worktree", "git": {"repository_url": "https://git.example.com/acme/shop.git"}}
    said = [{"type": "message", "role": role, "content": "Hello"} for role in ("user", "assistant")]
    lines = [{"type": "session_meta", "payload": start}, *({"type": "response_item", "payload": one} for one in said)]
    (sessions / "rollout.jsonl").write_text("\n".join(map(json.dumps, lines)))
    assert cli("init", "--json").json["imported"]["imported"] == 5


def test_an_export_keeps_to_the_repository_that_its_file_is_in(cli, folder):
    with Lessonbook("lessonbook.db", embedder=None, background=False) as book:
        for name in ("shop", "api"):
            book.add_lesson(LearningPoint(lesson=f"Run bin/{name}-test.", repositories=[f"acme/{name}"]))
    assert "Wrote 1 lesson" in cli("export", "agents").out
    assert "bin/shop-test" in Path("AGENTS.md").read_text()
    elsewhere = cli("export", "agents", folder / "AGENTS.md")
    assert "Wrote 2 lessons" in elsewhere.out and "--repository" in elsewhere.err
    assert "shop-test" not in cli("export", "agents", "-", "--repository", "acme/api").out


def test_a_project_without_sessions_is_set_up_too(cli, folder):
    (folder / "new").mkdir()
    done = cli("init", folder / "new", "--hook", "--agents")
    assert "Found 0 sessions" in done.err and "No lesson is live yet" in done.out
    assert list(files(folder / "new")) == [folder / "new" / SETTINGS]
