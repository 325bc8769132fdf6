"""What secrets look like, and where they lie in a text.

The rules are RE2 patterns, so all of them are tried in one linear pass. They allow for the backslashes that JSON puts
before quotes and line ends, so the same pass clears a serialised document without parsing it.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import re2

from lessonbook.forks import on_fork
from lessonbook.text import secret_values as values
from lessonbook.text.secret_values import KEY_NAME, OPENING_QUOTES, PASSWORD_NAME, Candidate

Classifier = Callable[[Candidate], str | None]

_MAX_AUTOMATON_BYTES = 48 << 20
"""RE2 takes it only as needed. With its default of 8 MB, source code makes it build the same states over and over."""

_SPACE = r"(?:[ \t]|\\+t)"
_BLANK = r"(?:\s|\\+[nrtf])"
_QUOTE = r"""(?:\\*["'`])"""
_ESCAPED = r"\\[bfnrt]|\\u[0-9A-Fa-f]{4}|%[0-9A-Fa-f]{2}|[\[;]\d\d?m"
_START = rf"(?:^|[^A-Za-z0-9]|{_ESCAPED})"
_NUMBER_START = rf"(?:^\.?|[^A-Za-z0-9.]|\D\.|{_ESCAPED})"
_QUOTED = (
    r"""(?:[bu]|SecretStr\()?(?:\\+"((?:[^"\\\n]|\\+[^"\\\n])*)|"((?:[^"\\\n]|\\.)*)|\\*'((?:[^'\\\n]|\\+[^'\\\n])*))"""
    r"|`([^`\n]*)|[“‘「]([^“‘「”’」\n]*)"
)
_STOP = r"""\s"'`&;,\x{3000}-\x{9fff}\x{ff00}-\x{ffef}"""
_BARE = rf"([^{_STOP}]+(?:[&;,][^{_STOP}=]*)*)"
_VALUE = rf"(?:{_QUOTED}|{_BARE})"
_NAME = rf"(?i:{PASSWORD_NAME}|{KEY_NAME}|_key|\bpass|secrets|token|credentials?|authorization|cookies?|令牌)"
_BASE64 = r"[A-Za-z0-9+/=]"
_PEM = r"[A-Z0-9 ]* PRIVATE KEY(?: BLOCK)?-----"
_GAP = r"[ .\x{a0}-]"
_PROVIDER_KEYS = (
    r"sk-(?:ant-[a-z]+\d\d|proj|svcacct|or-v1|lf)-[\w-]{16,}",
    r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16,}",
    r"AIza[\w-]{30,}|ya29\.[\w.-]{20,}|GOCSPX-[\w-]{20,}",
    r"gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}|glpat-[\w-]{20,}",
    r"xox[abeoprs]-[\w-]{10,}|xapp-\d-[\w-]{10,}",
    r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}|whsec_[A-Za-z0-9+/=]{20,}",
    r"(?:hf|gsk|npm|r8)_[A-Za-z0-9]{30,}|(?:xai|pplx)-[A-Za-z0-9]{40,}",
    r"(?:lsv2_(?:pt|sk)_|pcsk_|tvly-|nvapi-|pypi-AgE|shp(?:at|ss|ca)_|do[opr]_v1_|dckr_pat_|lin_api_)[\w-]{20,}",
    r"SG\.[\w-]{16,}\.[\w-]{16,}|hvs\.[\w-]{24,}|dapi[0-9a-f]{32,}|AGE-SECRET-KEY-1\w{50,}",
)


class SecretSpan(NamedTuple):
    """Where a secret lies, in bytes of UTF-8."""

    start: int
    end: int
    kind: str


def _always(kind: str) -> Classifier:
    return lambda _: kind


def _if_random(kind: str) -> Classifier:
    return lambda candidate: (
        kind if values.looks_random(candidate.value) and values.is_secret(kind, candidate.value) else None
    )


def _if_matches(pattern: str, classify: Classifier) -> Classifier:
    return lambda candidate: classify(candidate) if re.search(pattern, candidate.value) else None


# Each rule is a pattern and a classifier. The matching group is a secret if the classifier returns its kind.
_RULES: tuple[tuple[str, Classifier], ...] = (
    (rf"(-----BEGIN{_PEM}(?s:.*?)-----END{_PEM})", _always("private-key")),
    (
        rf"(-----BEGIN{_PEM}(?:(?:[^A-Za-z]|\\[nr])*(?:(?:Proc-Type|DEK-Info|Version|Comment): [\w ,.-]+"
        rf"|{_BASE64}{{16,}}))*(?:{_BLANK}+{_BASE64}+$)?)",
        _if_matches(r"[^-]$", _always("private-key")),
    ),
    (rf"((?:{_BASE64}{{16,}}{_BLANK}+)+{_BASE64}*{_BLANK}*-----END{_PEM})", _always("private-key")),
    (f"({'|'.join(_PROVIDER_KEYS)})", _always("key")),
    (rf"{_START}(sk[-_][\w-]{{20,}})", _if_matches(r"[a-z0-9]{16}|[A-Z]|\d{5}", _always("key"))),
    (r"(eyJ[\w-]{8,}\.[\w-]{3,}(?:\.[\w-]+)*)", _always("jwt")),
    (r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/([\w/-]{20,})", _always("key")),
    (r"api\.telegram\.org/bot(\d+:[\w-]{30,})", _always("key")),
    (r"(?i:[?&](?:key|sig|signature|x-amz-signature))=([\w%+/=-]{16,})", _if_random("key")),
    (rf"(?i:bearer){_SPACE}+([\w.~+/=|:-]{{7,}}[\w+/=-])", _if_matches(r"\d|.[A-Z].*[A-Z]|.{20}", _always("token"))),
    (
        rf"(?i:authorization){_QUOTE}?\]?{_SPACE}*[:=,]{_SPACE}*{_QUOTE}?"
        rf"(?i:bearer|basic|token|bot|negotiate|ntlm|api-?key) +([^{_STOP}\\]+)",
        lambda candidate: "token" if values.is_secret("token", candidate.value) else None,
    ),
    (rf"(?i:cookie):{_SPACE}*([\w.-]+=[^\r\n\"'\\]+)", _always("cookie")),
    (r"://[^\s/:@\"'\\]*:([^\s/\"']+)@", values.password),
    (r"://([\w-]{20,})@", _if_random("token")),
    (rf"curl\b[^\n]*? (?:-u|--user)[ =]?{_QUOTE}?[^\s:]+:([^\s\"'\\]+)", values.password),
    (rf"(?:mysql|mariadb)[a-z]*(?: [^\s|;&]+)*? -p{_VALUE}", values.password),
    (rf"(?:sshpass -p|docker login(?: [^\s|;&]+)*? -p|redis-cli(?: [^\s|;&]+)*? -a) +{_VALUE}", values.password),
    (rf"--[a-z-]*{_NAME} +{_VALUE}", _if_matches("^[^-]", values.named)),
    (
        rf"{_NAME}(?:{_QUOTE}\]?|\*\*)?{_SPACE}*(?:: *(?:str|string) *=|:=|=>|==?|:(?:\*\* )?|：){_SPACE}*{_VALUE}",
        values.named,
    ),
    (rf"{_NAME}[:：]{_BLANK}+([^{_STOP}:=]{{8,}})(?:$|[^:=])", values.named_and_random),
    (rf"{_NAME}{_QUOTE},{_BLANK}*{_QUOTE}([\w+/=.-]{{16,}})", values.named_and_random),
    (r"(?i:<(?:password|passwd|secret|api_?key|token)>)([^<\n]+)</", values.password),
    (rf"(?i:identified by|password(?: to)?) +(?:{_QUOTED})", values.password),
    (rf"{_START}(?:PIN|(?i:pin (?:code|number)|my pin|cv[vc]2?))(?: is|:)? *(\d{{3,8}})\b", values.password),
    (
        r"(?i:(?:pass(?:word|phrase|code)|(?:api|secret|access) key|cv[vc])(?: (?:for|of|on)(?: \S+){1,3}?)?"
        rf"(?: is now| is| was|'s|(?: is| was| has been)? (?:re)?(?:set|changed) to)):? +{_VALUE}",
        values.in_sentence,
    ),
    (
        rf"(?i:password(?: to)?) +([^{_STOP}\\]*\d[^{_STOP}\\]*)",
        _if_matches(r"^(?!\d{4}-\d\d-\d\d|\{).{6}", values.in_sentence),
    ),
    (r"(?i:token(?: is)?|secret(?: is)?|api key) +([\w+/=.-]{15,}[\w=])", _if_matches(r"\d", _if_random("key"))),
    (
        rf"(?:密码|密碼|口令|密钥|秘钥|(?i:password|api ?key)) *(?:就?是|[为為]|[改设]置?[成为])[:： ]*{_VALUE}",
        _if_matches("....", values.password),
    ),
    (r"(?:密码|密碼|口令) *([A-Za-z0-9][!-~]{5,})", values.in_sentence),
    (rf"{_NUMBER_START}([2-6]\d{{13,18}})\b", values.card),
    (rf"{_NUMBER_START}([2-6]\d{{3}}(?:{_GAP}\d{{4}}){{3}}|3\d{{3}}{_GAP}\d{{6}}{_GAP}\d{{4,5}})\b", values.card),
    (rf"{_NUMBER_START}([46]\d{{3}}(?:{_GAP}\d{{4}}){{3}}{_GAP}\d{{3}})\b", values.card),
)
# Signs that a document must be parsed: an escape that may hide a secret, or a secret's name apart from its value.
_SIGNS = (
    r"(?i:\\u(?:00[2-7]|00a0|5bc6|53e3|4ee4|79d8))|\\/",
    rf'{_NAME}(?:(?: is| to)? *\\+u|\\*"{_BLANK}*(?::|,{_BLANK}*\\*"(?i:value)))',
    rf'\\*"(?i:name|key)\\*":{_BLANK}*\\*"[^"]*{_NAME}\\*"',
)


@cache
def _rule_set() -> Any:
    options = re2.Options()
    options.max_mem = _MAX_AUTOMATON_BYTES
    patterns = re2.Set.SearchSet(options)
    for pattern in (*(pattern for pattern, _ in _RULES), *_SIGNS):
        patterns.Add(pattern)
    patterns.Compile()
    return patterns


@cache
def _compiled_rule(rule: int) -> Any:
    return re2.compile(_RULES[rule][0].encode())


def _recompile(_: object) -> None:
    """Drops the compiled patterns after a fork, since another thread may have held one of RE2's locks."""
    _rule_set.cache_clear()
    _compiled_rule.cache_clear()
    re2.purge()


on_fork(re2, in_child=_recompile)


def may_hold_secret(data: bytes) -> bool:
    """False only if the text or JSON document is surely clean."""
    return bool(_rule_set().Match(data))


def find_secrets(data: bytes, label: str = "") -> Iterator[SecretSpan]:
    """The secrets in a text, perhaps overlapping. `label` is the name of the field that holds the text."""
    for rule in sorted(_rule_set().Match(data) or ()):
        if rule < len(_RULES):
            yield from _apply(rule, data, label)


def _apply(rule: int, data: bytes, label: str) -> Iterator[SecretSpan]:
    position = 0
    while match := _compiled_rule(rule).search(data, position):
        start, end = match.span(match.lastindex)
        before = data[max(start - 60, 0) : start].decode(errors="ignore") or f"{label[-60:]} "
        quoted = before.endswith(OPENING_QUOTES)
        if not quoted:
            end = start + len(_without_trailer(data[start:end], data[end : end + 1]))
        value, after = data[start:end].decode(errors="ignore"), data[end : end + 30].decode(errors="ignore")
        kind = None if before.endswith("[redacted:") else _RULES[rule][1](Candidate(value, before, after))
        if kind:
            yield SecretSpan(start, end, kind)
        # A harmless value may hold a secret. Only short or quoted ones are read again, which keeps the time linear.
        again = not kind and (quoted or end - start < 40)
        position = max(start if again else end, match.start() + 1)


def _without_trailer(value: bytes, following: bytes) -> bytes:
    """An unquoted value without the punctuation around it, or the name of the next pair in "a=1&b=2"."""
    if following == b"=" and (separator := max(map(value.rfind, b"&;,"))) > 0:
        value = value[:separator]
    return value.removesuffix(b"):").rstrip(b"\\,;)}")
