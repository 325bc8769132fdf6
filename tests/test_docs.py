"""The examples in the manual and in docstrings run, and the manual's links lead somewhere."""

import doctest
import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import lessonbook

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


PUBLIC = {name: getattr(lessonbook, name) for name in lessonbook.__all__}


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S))


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=lambda page: page.name)
def test_the_examples_of_a_page_run(page, tmp_path):
    (tmp_path / "page.py").write_text(code_of(page), encoding="utf-8")
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "Lessonbook could not" not in done.stderr


@pytest.mark.parametrize("module", sorted({value.__module__ for value in PUBLIC.values()}))
def test_the_examples_in_docstrings_run_with_public_names_alone(module, caplog):
    failed, attempted = doctest.testmod(module := importlib.import_module(module), globs=PUBLIC)
    assert (bool(attempted), failed) == (">>>" in inspect.getsource(module), 0)
    assert "Lessonbook could not" not in caplog.text


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_has_a_docstring_that_covers_its_options_or_fields(name):
    value = PUBLIC[name]
    assert value.__doc__
    described = set(re.findall(r"^ +(\w+): ", value.__doc__, re.M))
    expected = inspect.signature(value).parameters if name == "Lessonbook" else getattr(value, "model_fields", ())
    assert set(expected) <= described


@pytest.mark.parametrize("name", PUBLIC)
def test_the_signatures_of_a_public_name_can_be_inspected(name):
    functions = [value for key, value in inspect.getmembers(PUBLIC[name], inspect.isfunction) if key[0] != "_"]
    assert all(inspect.signature(value) for value in functions)


def test_every_link_leads_to_a_file_and_every_page_is_linked():
    linked = set()
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
            linked.add((page.parent / target).resolve())
    assert set(PAGES[1:]) <= linked


def test_the_example_log_is_what_the_example_agent_writes():
    written = subprocess.check_output([sys.executable, ROOT / "examples" / "shop_agent.py"], text=True)
    assert written == (ROOT / "examples" / "shop-runs.jsonl").read_text()
