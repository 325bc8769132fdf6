"""The parts of a run, by who wrote them."""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any

from lessonbook.privacy.tokens import HOME_FOLDER, terms
from lessonbook.records import Experience, as_text
from lessonbook.text.commands import commands, script_of
from lessonbook.text.signatures import error_line, error_of, headline
from lessonbook.text.values import MAX_DEPTH, decoded, decoded_result, scalar_text
from lessonbook.text.words import all_words, is_chinese

MAX_READ_CHARS = 4000
MAX_STEPS = 50
_LAST_STEPS = 20
MAX_FIELDS = 300
MAX_VALUE_CHARS = 100
"""A longer value is prose."""
_MAX_INSTRUCTION_CHARS = 50_000
_INSIDE_SENTENCE = re.compile(r"(?<=[\w,:] )[^\W\da-z]\w+|\b[A-Z]\w+(?=\s[A-Z])")
_IDENTIFIER = re.compile(r"|[a-z_][\w.-]*|\w+[_A-Z]\w*[a-z]\w*", re.A)
_HOME_OWNER = re.compile(rf"{HOME_FOLDER.pattern}([\w.-]+)")
_ACCOUNT = re.compile(r"(?:user|customer|member|patient)_?id", re.I)

Field = tuple[str, Any]
"""A value, after the name that it stands under."""


class RunSources:
    """Each part is worked out when it is first needed."""

    def __init__(self, run: Experience) -> None:
        self.run = run
        errors = [step for step in run.steps[MAX_STEPS:-_LAST_STEPS] if step.error is not None]
        self._steps = [*run.steps[:MAX_STEPS], *errors[:MAX_STEPS], *run.steps[MAX_STEPS:][-_LAST_STEPS:]]

    @cached_property
    def typed(self) -> str:
        """What the user wrote, and the context that came with the task."""
        run = self.run
        parts = [run.task, *(turn.text for turn in run.turns if turn.role == "user")]
        return "\n".join(
            _ends(part) for part in [*parts[:MAX_STEPS], *(scalar_text(value) for _, value in self.context)]
        )

    @cached_property
    def scripts(self) -> list[str]:
        """What it gave a shell to run."""
        return [script for step in self.run.steps if (script := script_of(step.tool, step.arguments))]

    @cached_property
    def personal(self) -> frozenset[str]:
        """The terms of its user's name, as `user` and home folders give it."""
        text = "\n".join([str(self.run.context.get("cwd")), self.error_text])
        names = " ".join([self.run.user or "", *_HOME_OWNER.findall(text)])
        return terms(names) | terms(re.sub(r"[\W_]", " ", names))

    def is_own(self, term: str) -> bool:
        """Whether its user gave the term, or is called so. A command's programs, flags and variables are nobody's."""
        return term in self.personal or (term in self.given and term not in self._command_names)

    @cached_property
    def _command_names(self) -> frozenset[str]:
        found = [one for script in self.scripts for one in commands(script)]
        named = (
            word.partition("=")[0] for one in found for word in (one.program, one.family, *one.flags, *one.settings)
        )
        return terms("\n".join(sorted(set(named))))

    @cached_property
    def context(self) -> list[Field]:
        return [field for field in islice(_fields(self.run.context), MAX_FIELDS) if not _is_container(field[1])]

    @cached_property
    def arguments(self) -> list[Field]:
        return [field for step in self._steps for field in islice(_fields(decoded(step.arguments)), MAX_FIELDS)]

    @cached_property
    def records(self) -> list[Field]:
        results = (decoded_result(step.result) for step in self._steps if step.error is None)
        return [field for result in results for field in islice(_fields(result), MAX_FIELDS)]

    @cached_property
    def accounts(self) -> dict[str, set[str]]:
        """By field, the people that its calls worked for, as in `get_orders(customer_id=…)`."""
        found: dict[str, set[str]] = {}
        for step in (step for step in self._steps if step.error is None):
            for field in islice(_fields(decoded(step.arguments)), MAX_FIELDS):
                if _ACCOUNT.fullmatch(field[0]) and (values := set(short_values([field]))):
                    found.setdefault(field[0], set()).update(values)
        return found

    @cached_property
    def held(self) -> set[str]:
        """The short values of its records, in lower case."""
        return set(short_values(self.records))

    @cached_property
    def given(self) -> frozenset[str]:
        """The terms of what a user typed or a record held."""
        return terms(self.typed) | terms("\n".join(self.held))

    @cached_property
    def named(self) -> frozenset[str]:
        """The terms of its instructions, tools and fields' names. They are the developer's, unless they vary."""
        return self.declared | with_parts(self.odd_names)

    @cached_property
    def declared(self) -> frozenset[str]:
        """Like `named`, without the `odd_names`."""
        names = ({name for name, _ in (*self.arguments, *self.records)} - self.odd_names).union(
            step.tool for step in self._steps
        )
        return terms(self.run.instructions[:_MAX_INSTRUCTION_CHARS]) | with_parts(names)

    @cached_property
    def odd_names(self) -> set[str]:
        """The keys that do not look like a program's, and so may be data, such as a guest's name."""
        names = {name for name, _ in (*self.arguments, *self.records) if not _IDENTIFIER.fullmatch(name)}
        return {name for name in names if not (is_chinese(name) and is_chinese(self.run.task))}

    @cached_property
    def error_text(self) -> str:
        errors = {f"{error_line(step)}\n{_ends(error)}" for step in self._steps if (error := error_of(step))}
        crash = self.run.error
        return "\n".join([*errors, f"{headline(crash)}\n{_ends(crash)}"] if crash else errors)

    @cached_property
    def errors(self) -> frozenset[str]:
        """A signature may keep a part of a token, as it does of "order-7", so the parts count too."""
        return _with_pieces(self.error_text)

    @cached_property
    def sent_in_vain(self) -> frozenset[str]:
        """The terms of its failed calls, which their errors may repeat."""
        text = "\n".join(_ends(as_text(step.arguments)) for step in self._steps if error_of(step) is not None)
        return _with_pieces(text)

    @cached_property
    def chosen(self) -> frozenset[str]:
        """The terms of the arguments that the agent came up with itself, such as a unit or a mode."""
        return terms("\n".join(short_values(self.arguments))) - self.given

    @cached_property
    def values(self) -> frozenset[str]:
        """The terms of the values that the user gave and the agent passed on, and of those in records."""
        return (terms("\n".join(short_values(self.arguments))) & self.given) | terms("\n".join(self.held))

    @cached_property
    def prefixes(self) -> set[str]:
        """The letters that its ids begin with, as in ORD-1234."""
        return {
            found[1] for text in short_values(self.arguments) if (found := re.match(r"#?([a-z]{1,4})[-_]?\d", text))
        }

    @cached_property
    def capitalised(self) -> frozenset[str]:
        """The terms that have a capital where no sentence begins."""
        prose = [value for _, value in self.records if isinstance(value, str)][:MAX_FIELDS]
        texts = [self.typed, self.error_text, self.run.instructions[:_MAX_INSTRUCTION_CHARS], *self.run.notes, *prose]
        return terms(" ".join(word for text in texts for word in _INSIDE_SENTENCE.findall(text) if word.istitle()))

    @cached_property
    def given_names(self) -> frozenset[str]:
        """Like `capitalised`, of what a user typed or a record held."""
        held = (value for _, value in self.records if isinstance(value, str) and len(value) <= MAX_VALUE_CHARS)
        words = _INSIDE_SENTENCE.findall("\n".join([self.typed, *held]))
        return terms(" ".join(word for word in words if word.istitle()))

    @cached_property
    def notes(self) -> frozenset[str]:
        return terms("\n".join(_ends(note) for note in self.run.notes))

    @cached_property
    def foreign(self) -> frozenset[str]:
        """The terms of all that came from outside the agent, and so could be somebody's own."""
        prose = [value for _, value in self.records if isinstance(value, str) and len(value) > MAX_VALUE_CHARS]
        read = terms("\n".join(_ends(text) for text in prose[:MAX_STEPS]))
        return self.given | self.named | self.errors | self.notes | read

    @cached_property
    def everything(self) -> frozenset[str]:
        replies = [as_text(self.run.output), *(turn.text for turn in self.run.turns[:MAX_STEPS])]
        return self.foreign | self.chosen | terms("\n".join(_ends(reply) for reply in replies))


def short_values(fields: list[Field]) -> Iterator[str]:
    texts = (scalar_text(value) for _, value in fields if type(value) in (str, int, float))
    return (text.strip().casefold() for text in texts if len(text) <= MAX_VALUE_CHARS)


def with_parts(names: set[str]) -> frozenset[str]:
    """The terms of names such as order_id or startEngine, and of the words inside them."""
    return terms("\n".join([*names, *all_words(" ".join(names))]))


def _with_pieces(text: str) -> frozenset[str]:
    once = " ".join(set(text.split()))
    return terms(once) | terms(re.sub(r"\W", " ", once))


def _fields(value: Any, name: str = "", depth: int = MAX_DEPTH) -> Iterator[Field]:
    yield name, value
    if depth and isinstance(value, dict):
        for inner, item in value.items():
            yield from _fields(item, str(inner), depth - 1)
    elif depth and isinstance(value, list):
        for item in value:
            yield from _fields(item, name, depth - 1)


def _ends(text: str) -> str:
    """A long text's start and end, where greetings and signatures are. What lies between is no constant."""
    return text if len(text) <= MAX_READ_CHARS else f"{text[: MAX_READ_CHARS - 1000]}\n{text[-1000:]}"


def _is_container(value: Any) -> bool:
    return isinstance(value, dict | list)
