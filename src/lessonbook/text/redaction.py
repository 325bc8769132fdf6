"""Removes secrets from text and from JSON documents."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, partial

from lessonbook.errors import UsageError
from lessonbook.text.secret_values import is_secret, kind_of_name, looks_random
from lessonbook.text.secrets import find_secrets, may_hold_secret

_REDACTED = re.compile(r"(\[redacted:[a-z-]+\])")
_JSON_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*+:)?|-?\d[\d.eE+-]*+|[\[\]{}]')
_ESCAPE = re.compile(r"(?<!\\)\\++(?:u(?![dD][89a-fA-F])([0-9a-fA-F]{4})|/)")
_HOLDS_VALUE = re.compile(r"(?i)(?:string_?|secret_?)?value|new|old|current|plain(?:text)?")
_MAX_PASSES = 4


class Redactor:
    """Replaces each secret with `[redacted:kind]`. `patterns` are regular expressions for further secrets."""

    def __init__(self, patterns: Iterable[str | re.Pattern[str]] = ()) -> None:
        if isinstance(patterns, str | re.Pattern):
            patterns = [patterns]
        self._patterns = [_compile(pattern) for pattern in patterns]

    def text(self, text: str) -> str:
        """The text without its secrets. A text that is JSON stays JSON."""
        return self._string(text, "")

    def json(self, data: bytes) -> bytes:
        """A JSON document without its secrets: the very same bytes if it has none."""
        if not self._patterns and not may_hold_secret(data):
            return data
        document = data.decode(errors="surrogatepass")
        clean = self._document(document)
        return data if clean == document else _encode(clean)

    def _string(self, text: str, label: str) -> str:
        if not self._patterns and not may_hold_secret(_encode(text)):
            return text
        if _is_document(text):
            return self._document(text)
        text = self._prose(text, label)
        unescaped = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)) if escape[1] else "/", text)
        if unescaped != text and (clean := self._prose(unescaped, label)) != unescaped:
            return clean
        return text

    def _prose(self, text: str, label: str) -> str:
        # Removing one secret can expose another that was attached to it.
        for _ in range(_MAX_PASSES):
            clean = _without_secrets(text, label)
            for pattern in self._patterns:
                clean = _without_matches(clean, pattern)
            if clean == text:
                break
            text = clean
        return text

    def _document(self, document: str) -> str:
        """Rewrites token by token, which keeps the layout and every number as they are, at any depth."""
        levels, clean_key = [_Level()], cache(partial(self._string, label=""))

        def rewrite(token: re.Match[str]) -> str:
            level, source = levels[-1], token[1] or token[0]
            if source in ("{", "["):
                levels.append(_Level(level.key, level.kind, inherited=level.kind, is_array=source == "["))
                return source
            if source in ("}", "]"):
                levels.pop()
                return source
            value = (json.loads(source) if "\\" in source else source[1:-1]) if token[1] else source
            if token[2]:
                level.enter(value)
                clean = clean_key(value)
                clean = clean if clean == value else level.distinct(clean)
            else:
                clean = self._value(value, level)
            return token[0] if clean == value else _quote(clean) + (token[2] or "")

        return _JSON_TOKEN.sub(rewrite, document)

    def _value(self, value: str, level: _Level) -> str:
        kind = level.kind or (kind_of_name(level.item) if len(value) >= 16 and looks_random(value) else None)
        level.item = value if level.is_array else ""
        if kind and is_secret(kind, value):
            return f"[redacted:{kind}]"
        if level.key.lower() in ("name", "key"):
            level.inherited = kind_of_name(value) or level.inherited
        return self._string(value, level.key)


@dataclass
class _Level:
    """An open object or array: its latest key, and the kind of secret that this key holds."""

    key: str = ""
    kind: str | None = None
    inherited: str | None = None
    """The kind that a "value" key holds, as in {"name": "password", "value": …}."""
    is_array: bool = False
    item: str = ""
    """An array's latest item, which may name the next, as in ["x-api-key", …]."""
    renamed: dict[str, int] = field(default_factory=dict)

    def enter(self, key: str) -> None:
        self.key = key
        self.kind = self.inherited if _HOLDS_VALUE.fullmatch(key) else kind_of_name(key)

    def distinct(self, key: str) -> str:
        """Numbers a repeated key. Two keys that are redacted alike must stay distinct, or a value would be lost."""
        count = self.renamed[key] = self.renamed.get(key, 0) + 1
        return key if count == 1 else f"{key} {count}"


def _compile(pattern: str | re.Pattern[str]) -> re.Pattern[str]:
    try:
        compiled = re.compile(pattern)
        matches_nothing = compiled.fullmatch("")
    except (re.error, TypeError, OverflowError) as error:
        raise UsageError(f"The secret pattern {pattern!r} is not a regular expression for text: {error}.") from error
    if matches_nothing:
        raise UsageError(
            f"The secret pattern {pattern!r} matches empty text. Make it require a character: use + for *."
        )
    return compiled


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _quote(text: str) -> str:
    # A lone surrogate is valid JSON only as an escape.
    return json.dumps(text, ensure_ascii=False).encode(errors="backslashreplace").decode()


def _is_document(text: str) -> bool:
    if not text.lstrip().startswith(("{", "[", '"')):
        return False
    try:
        json.loads(text)
    except ValueError, RecursionError:
        return False
    return True


def _without_secrets(text: str, label: str) -> str:
    data, pieces, done = _encode(text), [], 0
    for start, end, kind in sorted(find_secrets(data, label), key=lambda span: span.start):
        if start >= done:
            pieces += [data[done:start], f"[redacted:{kind}]".encode()]
        done = max(done, end)
    return b"".join([*pieces, data[done:]]).decode(errors="surrogatepass")


def _without_matches(text: str, pattern: re.Pattern[str]) -> str:
    pieces = _REDACTED.split(text)
    pieces[::2] = [pattern.sub(lambda match: match[0] and "[redacted:custom]", piece) for piece in pieces[::2]]
    return "".join(pieces)
