"""People's values reach nobody else and do not survive `forget`, while the tools' constants come through exactly."""

import html
import json

import pytest

from lessonbook import Lessonbook
from lessonbook.report.backup import export_jsonl
from lessonbook.report.exports import export_agents
from lessonbook.report.html import html_report
from tests.privacy.people import World
from tests.worlds import live

SEEDS = range(40)


def learned(world, location=":memory:"):
    book = Lessonbook(location, embedder=None, background=False, holdout=0)
    half = len(world.runs) // 2
    for runs in (world.runs[:half], world.runs[half:]):
        book.add_experiences(runs)
        book.reflect()
    return book


def shown_to_others(book, world, folder):
    run = book.run(world.next_task)
    texts = [run.prompt, *(record.model_dump_json() for record in (*run.examples, *run.lessons))]
    for step in (step for person in world.people for step in person.runs[0].steps):
        texts += [run.check(step.tool, step.arguments), run.step(step.tool, step.arguments, step.result, step.error)]
    texts += [point.model_dump_json() for point in book.recall(world.next_task)]
    if live(book):
        export_agents(book, folder / "AGENTS.md")
        texts.append((folder / "AGENTS.md").read_text(encoding="utf-8"))
    return "\n".join([*texts, html.unescape(html_report(book.backend, "default"))])


def found_in(text, people):
    return {secret for person in people for secret in person.secrets if secret in text.casefold()}


@pytest.mark.parametrize("with_user", [False, True])
@pytest.mark.parametrize("seed", SEEDS)
def test_no_value_reaches_another_person_or_survives_forget(seed, with_user, tmp_path):
    world = World(seed, with_user=with_user)
    with learned(world, tmp_path / "book.db") as book:
        assert found_in(shown_to_others(book, world, tmp_path), world.people) == set()
        person = max(world.people, key=lambda person: len(person.runs))
        if with_user:
            assert book.forget(user=person.id) == len(person.runs)
        else:
            assert sum(book.forget(run.id) for run in person.runs) == len(person.runs)
        export_jsonl(book, tmp_path / "backup.jsonl")
        lines = (tmp_path / "backup.jsonl").read_text(encoding="utf-8").splitlines()
        assert found_in(json.dumps(list(map(json.loads, lines)), ensure_ascii=False), [person]) == set()
    assert found_in((tmp_path / "book.db").read_bytes().decode(errors="ignore"), [person]) == set()


@pytest.mark.parametrize("with_user", [False, True])
def test_constants_come_through_exactly(with_user):
    worlds = [world for seed in range(100, 160) if len((world := World(seed, with_user=with_user)).people) >= 3]
    exact = 0
    for world in worlds:
        with learned(world) as book:
            exact += any(world.constant in point.lesson for point in live(book))
    assert exact >= 0.95 * len(worlds) > 25
