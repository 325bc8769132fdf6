"""`lessonbook report`."""

import html
import re

import pytest
from typer.testing import CliRunner

from lessonbook.cli.report import app
from lessonbook.errors import NotFoundError, UsageError
from tests.servers import TOKEN


def report(*arguments, **environment):
    done = CliRunner().invoke(app, list(map(str, arguments)), env=environment, catch_exceptions=False)
    return done.stdout


def test_the_file_has_the_findings_but_nothing_of_a_single_run(shop, location, tmp_path):
    assert "Wrote" in report(tmp_path / "out.html", "--db", location)
    page = (tmp_path / "out.html").read_text(encoding="utf-8")
    text, result = html.unescape(page), shop.book.reflections()[0]
    assert all(point.lesson in text for point in shop.book.lessons() if point.status == "trial")
    assert all(item.description in text for item in result.improvements)
    assert not any(run.task in text or run.id in text for run in shop.book.experiences())
    assert re.findall(r'(?:href|src|action)="([^"]*)"|url\(|@import|<script', page) == ["data:,"]
    assert location not in text


def test_a_server_gives_the_same_report(shop, location):
    local, remote = (report("-", "--db", db, LESSONBOOK_TOKEN=TOKEN) for db in (location, shop.url))
    assert re.sub("Written at .*? UTC", "", remote) == re.sub("Written at .*? UTC", "", local)


def test_a_slip_overwrites_nothing(shop, location, tmp_path):
    with pytest.raises(UsageError, match="goes after --db"):
        report(location, "--db", location)
    with pytest.raises(NotFoundError, match="typo"):
        report(tmp_path / "out.html", "--db", location, "--scope", "typo")
    assert not (tmp_path / "out.html").exists()
