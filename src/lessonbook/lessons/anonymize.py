"""Keeps one customer's values out of the lessons and examples that other customers' prompts get."""

import calendar
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, count
from string import ascii_lowercase
from typing import Any

from lessonbook.records import MIN_GROUPS, Experience, as_text
from lessonbook.text.names import CHINESE_NAME, ROLE_IN_CHINESE, SURNAMES, USER_NAME
from lessonbook.text.words import STOP_WORDS

_HAN = "\u3400-\u9fff"
_PIECE = re.compile(rf"\d+(?:\.\d+)?|[^\W\d_{_HAN}]+")
_TOKEN = re.compile(rf"[{_HAN}]+|[^\W{_HAN}]+(?:(?:[-.@+]|(?<=\d)[/:](?=\d))[^\W{_HAN}]+)*")
_DATE = re.compile(r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}")
_IDENTIFYING = re.compile(r"@|\d{5}|[^\W\d][-_]?\d{3}|\d{3}[-_]?[^\W\d]|\d{3}-\d{3}|^(?=(?:.*\d){2})[A-Z\d]{5,}$")
_PERSON = (
    r"(?:(?:first|last|full|given|family|middle|sur|nick|user|display|contact|holder)[_ -]?)?name|e?mail\w*|mobile"
    r"|(?=\w*(?:phone|address|birth))\w++|street|zip\w*|post(?:al_?)?code|dob|ssn|passport\w*|author|owner|recipient"
    r"|(?:user|customer|client|patient|passenger|member|guest|employee|account)(?:_?(?:id|name|email))?|姓名|电话|地址|邮箱"
)
_PERSONAL_KEY = re.compile(_PERSON, re.I)
_NAME = r"([A-Z]\w+(?: [A-Z]\w+)?)"
# Apart, each pattern begins with characters that a search can skip to.
_PERSONAL_VALUES = [
    re.compile(rf"""["'](?i:{_PERSON})\\?["']\s*:\s*\\?["']?([^"'\\{{\[,]{{1,80}})"""),
    re.compile(
        r"(?:Name is|name is|I am|I'm|This is|this is|Hi|Hello|Dear|M[rs]s?\.?|Dr\.?|Customer|customer),? " + _NAME
    ),
    re.compile(rf"(?:我叫|我是|姓名[:：]?)([{_HAN}]{{2,3}})"),
    re.compile(rf"(?:{ROLE_IN_CHINESE})({CHINESE_NAME})"),
    re.compile(rf" ({USER_NAME})"),
]
_FULL_NAME = re.compile(r"[A-Z](?:(?<=[a-z,] .)|(?<=\".))[a-z]{1,20}(?: [A-Z][a-z]{1,20}){1,2}\b")
_WORD_PAIR = re.compile(r"\b(?=([^\W\d_]{2,30}) ([^\W\d_]{2,30})\b)")
_MONTHS = {name: number for names in (calendar.month_name, calendar.month_abbr) for number, name in enumerate(names)}
_READ = 4000
"""Characters read of each text in a run. What lies beyond is unknown, and so gets a stand-in."""


def is_personal(path: str, value: str) -> bool:
    """Whether an argument identifies somebody, however many runs it appears in."""
    return bool(_PERSONAL_KEY.fullmatch(path.removesuffix("[]").rpartition(".")[2]) or _IDENTIFYING.search(value))


def count_people(runs: Iterable[Experience]) -> int:
    """Runs count as one person if they share a group, or a name, address or account that their user gave."""
    people: list[set[str]] = []
    for run in runs:
        said = "\n".join(
            [run.task[:_READ], as_text(run.context)[:_READ], *(t.text[:_READ] for t in run.turns if t.role == "user")]
        )
        text = "\n".join([said, *(as_text(step.arguments)[:_READ] for step in run.steps[:20])])
        named = {value for pattern in _PERSONAL_VALUES for value in pattern.findall(text) if value in said}
        marks = {
            run.group_key,
            *named,
            *_FULL_NAME.findall(said),
            *(word for word in _TOKEN.findall(said) if "@" in word),
        }
        same = [person for person in people if not person.isdisjoint(marks)]
        people = [*(person for person in people if person.isdisjoint(marks)), marks.union(*same)]
    return len(people)


class Vocabulary:
    """Which words of these runs may be quoted: those that three groups use, unless they name a person."""

    def __init__(self, runs: Iterable[Experience]) -> None:
        groups: defaultdict[str, set[str]] = defaultdict(set)
        self._own: set[str] = set()
        self._personal: set[str] = set()
        self._arguments: set[str] = set()
        self._texts: defaultdict[str, str] = defaultdict(str)
        names: defaultdict[str, set[str]] = defaultdict(set)
        for run in runs:
            text = "\n".join(_texts(run))
            terms = self._own if run.origin == "practice" else groups[run.group_key]
            terms.update(_terms(text))
            if run.origin != "practice":
                self._texts[run.group_key] += text
                for name in _FULL_NAME.findall(text):
                    names[name].add(run.group_key)
                personal = {value for pattern in _PERSONAL_VALUES for value in pattern.findall(text)}
                self._personal.update(_terms(" ".join(personal)))
                for step in run.steps:
                    self._arguments.update(re.findall(r':"(\w+)"', as_text(step.arguments)[:_READ].casefold()))
        self._seen = Counter(chain.from_iterable(groups.values()))
        # Mary and Davis may both be common, and Mary Davis still be one customer.
        self._rare_names = {name for name, seen_in in names.items() if len(seen_in) < MIN_GROUPS}

    def is_common(self, token: str) -> bool:
        term = token.casefold()
        if token in STOP_WORDS or (term in STOP_WORDS and term not in self._personal):
            return True
        if term in self._personal or (_IDENTIFYING.search(token) and term not in self._own):
            return False
        return term in self._own or self._seen[term] >= MIN_GROUPS

    def is_known(self, token: str) -> bool:
        return token.casefold() in self._seen

    def is_a_rare_name(self, words: str) -> bool:
        return words in self._rare_names

    def mask(self, text: str) -> str:
        """The text with a stand-in of the same shape for each word that may not be quoted."""
        return StandIns(self).text(text)

    def scrub(self, prose: str) -> str:
        """Like `mask` for prose about the runs, in which a rare ordinary word is the writer's own."""
        stand_ins, copied = StandIns(self), self._copied(prose)

        def replace(match: re.Match[str]) -> str:
            token, term = match[0], match[0].casefold()
            if _is_han(token):
                return _blot(
                    token, [pair in self._personal or self._is_a_chinese_name(pair) for pair in _pairs(token)], any
                )
            if token in copied:
                return stand_ins.text(token)
            mid_sentence = prose[max(0, match.start() - 2) : match.start()].strip() not in ("", ".", ":", "-")
            looks_like_a_value = not token.isalpha() or (mid_sentence and not token.islower())
            if term in self._personal:
                # An everyday word that is also somebody's name or street is told apart by its capital.
                is_value = not token.islower() or looks_like_a_value or self._seen[term] < MIN_GROUPS
                is_value = is_value or term in self._arguments
            else:
                is_value = self.is_known(token) and (looks_like_a_value or term in self._arguments)
            return stand_ins.text(token) if is_value or _IDENTIFYING.search(token) else token

        return _TOKEN.sub(replace, prose)

    def _copied(self, prose: str) -> set[str]:
        """The rare words that the prose has from the runs: two in a row, or one that they only write with a capital."""

        def is_rare(word: str) -> bool:
            return self.is_known(word) and not self.is_common(word)

        def in_the_runs(pattern: str) -> bool:
            return any(re.search(pattern, text) for text in self._texts.values())

        pairs = [pair for pair in _WORD_PAIR.findall(prose) if all(map(is_rare, pair))]
        names = [word for word in re.findall(r"\b[A-Z][a-z]+\b", prose) if is_rare(word)]
        copied = {word for pair in pairs if in_the_runs(" ".join(pair)) for word in pair}
        return copied | {name for name in names if in_the_runs(rf"\w {name}\b") and not in_the_runs(name.lower())}

    def _is_a_chinese_name(self, pair: str) -> bool:
        return pair[0] in SURNAMES and 0 < self._seen[pair] < MIN_GROUPS


class StandIns:
    """Replaces the values of one example, each always by the same stand-in, so that the example still adds up."""

    def __init__(self, vocabulary: Vocabulary, constants: str = "") -> None:
        """The words of `constants` stay as they are."""
        self._vocabulary = vocabulary
        self._constants = set(_TOKEN.findall(constants))
        self._chosen: dict[str, str] = {}
        self._taken: set[str] = set()
        self._names: set[str] = set()
        self._days: dict[int, int] = {}

    def together(self, values: list[Any]) -> list[Any]:
        """Masks twice: a common number must change too if a rare one, met later, is a multiple of it."""
        self.value(values)
        return [self.value(value) for value in values]

    def value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.text(str(name)): self.value(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        if isinstance(value, bool) or value is None:
            return value
        if isinstance(value, int | float):
            return type(value)(self.text(f"{value:f}".rstrip("0").rstrip(".") if type(value) is float else str(value)))
        return self.text(as_text(value))

    def text(self, text: str) -> str:
        for name in re.findall(r"\b(?=([A-Z][a-z]+ [A-Z][a-z]+(?: [A-Z][a-z]+)?)\b)", text):
            if self._vocabulary.is_a_rare_name(name):
                self._names.update(name.split())
        return _TOKEN.sub(lambda match: self._token(match[0]), text)

    def _token(self, token: str) -> str:
        if token in self._constants:
            return token
        if _is_han(token):
            return _blot(token, [not self._vocabulary.is_common(pair) for pair in _pairs(token)], all)
        if month := self._days.get(_MONTHS.get(token, 0)):
            return (calendar.month_name if token in calendar.month_name else calendar.month_abbr)[month]
        if token.isdecimal() and len(token) < 3 and int(token) in self._days:
            return self._date_part(token)
        if token in self._names:
            return self._piece(token, is_code=True)
        if self._vocabulary.is_common(token) and significant_digits(token) not in self._chosen:
            return token
        if _DATE.fullmatch(token):
            return re.sub(r"\d+", lambda match: self._date_part(match[0]), token)
        # Letters between digits, as in a booking code, are no words.
        is_code = "@" in token or bool(re.search(r"\d[^\W\d_]", token))
        return _PIECE.sub(lambda match: self._piece(match[0], is_code), token)

    def _piece(self, piece: str, is_code: bool) -> str:
        if piece[0].isdecimal():
            digits = iter(self._choose(significant_digits(piece), "123456789"))
            start, end = len(piece) - len(piece.lstrip("0.")), len(piece.rstrip("0."))
            return "".join(next(digits) if start <= i < end and c != "." else c for i, c in enumerate(piece))
        if not is_code and self._vocabulary.is_common(piece):
            return piece
        letters = self._choose(piece.lower()[: len(piece)], ascii_lowercase)
        return "".join(new.upper() if old.isupper() else new for old, new in zip(piece, letters, strict=False))

    def _choose(self, original: str, alphabet: str) -> str:
        if original not in self._chosen:
            for start in count(len(self._chosen)):
                new = "".join(alphabet[(start + i) % len(alphabet)] for i in range(len(original)))
                is_free = new not in self._taken and not self._vocabulary.is_known(new)
                if not original or (new != original and (is_free or start > len(self._chosen) + len(alphabet))):
                    self._chosen[original] = new
                    self._taken.add(new)
                    break
        return self._chosen[original]

    def _date_part(self, part: str) -> str:
        number = int(part)
        if number > 31:
            return part if self._vocabulary.is_common(part) else "2001"
        choices = range(1, 13) if number <= 12 else range(13, 29)
        new = next((n for n in choices if n != number and n not in self._days.values()), choices[0])
        return str(self._days.setdefault(number, new)).zfill(len(part))


def significant_digits(number: str) -> str:
    """The digits that 12.50 and 1250 have in common."""
    return number.replace(".", "").strip("0")


def _texts(run: Experience) -> Iterator[str]:
    yield from (run.task[:_READ], as_text(run.output)[:_READ], as_text(run.context)[:_READ], *run.notes)
    yield from (turn.text[:_READ] for turn in run.turns)
    for step in run.steps:
        yield from (step.tool, *(as_text(part)[:_READ] for part in (step.arguments, step.result, step.error)))


def _terms(text: str) -> set[str]:
    # Most of a text is plain words, many of them again and again, and those need no pattern.
    chunks = set(text.casefold().replace('"', " ").split())
    terms = {chunk for chunk in chunks if chunk.isascii() and chunk.isalpha()}
    for token in set(_TOKEN.findall(" ".join(chunks - terms))):
        terms.update(
            _pairs(token) if _is_han(token) else (token,) if token.isalpha() else (token, *_PIECE.findall(token))
        )
    return terms


def _is_han(token: str) -> bool:
    return _HAN[0] <= token[0] <= _HAN[-1]


def _pairs(text: str) -> list[str]:
    return [text[i : i + 2] for i in range(max(1, len(text) - 1))]


def _blot(text: str, hidden: list[bool], rule: Callable[[list[bool]], bool]) -> str:
    """Chinese has no word breaks, so a character is judged by the pairs that it is part of."""
    return "".join("某" if rule(hidden[max(0, i - 1) : i + 1]) else c for i, c in enumerate(text))
