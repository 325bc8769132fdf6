"""Sets up Jinja so that every value that a template prints is escaped."""

import json
from functools import cache
from importlib.resources import files

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from lessonbook.report.plain import escape_controls, one_line
from lessonbook.text.figures import duration, percent
from lessonbook.text.plurals import counted, dollars

STYLE = Markup(files(__package__).joinpath("style.css").read_text(encoding="utf-8"))


@cache
def environment(*packages: str) -> Environment:
    """Returns an environment with the shared templates, and those of these packages."""
    jinja = Environment(
        loader=ChoiceLoader([PackageLoader(package) for package in (*packages, __package__)]),
        autoescape=True,
        finalize=_visible,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    jinja.filters |= {
        "counted": counted,
        "one_line": one_line,
        "pretty": _pretty,
        "number": "{:,.0f}".format,
        "percent": percent,
        "duration": duration,
        "dollars": dollars,
        "points": lambda share: f"{share * 100:+z.1f}".replace("-", "−"),
        "time": "{:%Y-%m-%d %H:%M} UTC".format,
    }
    return jinja


def _visible(value: object) -> object:
    """Escapes control characters, which could hide words from a reviewer or reorder them."""
    return escape_controls(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _pretty(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, dict) and any(isinstance(one, str) and "\n" in one for one in value.values()):
        # A script or a file is unreadable with its line ends escaped.
        return "\n".join(f"{name}: {_pretty(one)}" for name, one in value.items())
    line = json.dumps(value, ensure_ascii=False)
    return line if len(line) <= 100 else json.dumps(value, ensure_ascii=False, indent=2)
