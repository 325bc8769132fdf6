"""The findings as HTML: one file to forward, and the parts and style that the server's pages share with it."""

from lessonbook.backends import Backend, require_local
from lessonbook.backends.http import HttpBackend
from lessonbook.records import LIVE, now
from lessonbook.report.html.figures import Figures
from lessonbook.report.html.findings import latest, overview
from lessonbook.report.html.templating import STYLE, environment

__all__ = ["html_report"]

MAX_LESSONS = 200


def html_report(backend: Backend, scope: str, figures: Figures | None = None) -> str:
    """Renders a self-contained page. It holds nothing of a single run, and only the lessons that are live."""
    if isinstance(backend, HttpBackend):
        return backend.html_report(scope)
    backend = require_local(backend, "The report")
    template = environment().get_template("report.html")
    figures = figures or Figures(backend.store)
    found = latest(backend, scope) | overview(backend, scope, figures.of(scope), MAX_LESSONS)
    found["lessons"] = [(point, effect) for point, effect in found["lessons"] if point.status in LIVE]
    found["live"] = sum(found["statuses"].get(status, 0) for status in LIVE)
    return template.render(found, scope=scope, written=now(), style=STYLE, url=None)
