"""Which scope a folder has."""

import pytest

from lessonbook.adapters.projects import find_project

SHOP = "git.example.com/acme/shop"


def test_subfolders_worktrees_and_clones_share_the_repository(shop, git, tmp_path):
    git(shop, "worktree", "add", tmp_path / "feature")
    git(tmp_path, "clone", shop, "copy")
    git(tmp_path, "clone", "--bare", shop, "bare.git")
    git(tmp_path / "bare.git", "worktree", "add", tmp_path / "of-bare")
    (tmp_path / "link").symlink_to(shop)
    folders = [
        shop,
        shop / "deleted" / "worktree",
        *(tmp_path / name for name in ("feature", "copy", "of-bare", "link")),
    ]
    assert {(find_project(one).name, find_project(one).repository) for one in folders} == {(SHOP, "acme/shop")}
    assert find_project(tmp_path / "feature").main == shop


@pytest.mark.parametrize(
    "url",
    [
        "https://git.example.com/Acme/Shop",
        "https://ann:pass@word@git.example.com/acme/shop.git/",
        "https://git.example.com/acme/shop.git?token=secret",
        "ssh://git@git.example.com:2222/acme/shop.git",
        "git.example.com:acme/shop",
    ],
)
def test_every_spelling_of_a_remote_is_one_name_without_its_password(shop, git, url):
    git(shop, "remote", "add", "another", "https://git.example.com/ann/fork")
    git(shop, "remote", "set-url", "origin", url)
    assert find_project(shop).name == SHOP


def test_without_a_remote_the_main_checkout_gives_the_name(shop, git, tmp_path):
    git(shop, "remote", "remove", "origin")
    git(shop, "worktree", "add", tmp_path / "feature")
    assert (find_project(tmp_path / "feature").name, find_project(shop).repository) == (str(shop), "shop")


def test_a_repository_of_dotfiles_does_not_swallow_the_projects_below_it(shop, monkeypatch):
    monkeypatch.setenv("HOME", str(shop))
    assert find_project(shop / "notes").name == str(shop / "notes")


def test_a_scope_that_is_named_by_a_path_keeps_serving_its_repository(shop, git, tmp_path):
    git(tmp_path, "clone", shop, "copy")
    copy, old = find_project(tmp_path / "copy"), ["default", "/gone/elsewhere", str(shop)]
    assert copy.scope_among(old[:2]) == SHOP
    assert copy.scope_among(old) == find_project(shop / "docs").scope_among([*old, SHOP]) == str(shop)
    assert copy.scope_among([*old, str(tmp_path / "copy")]) == str(tmp_path / "copy")
