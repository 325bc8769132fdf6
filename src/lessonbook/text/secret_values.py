"""Decides whether a matched value is a secret, or a placeholder, code, the next word of a sentence or an id."""

import re
from functools import lru_cache
from typing import NamedTuple

from lessonbook.text.words import STOP_WORDS

PASSWORD_NAME = r"pass(?:word|wd|phrase|code)s?|[_.-]pass|pwd|\bpw|_pw|cv[vc]2?|密码|密碼|口令"
KEY_NAME = (
    r"(?:api|access|secret|private|account|auth|signing|encryption|license|master|subscription)[ _-]?keys?"
    r"|secret|密钥|秘钥"
)
OPENING_QUOTES = ("'", '"', "`", "“", "‘", "「")

_KINDS = (
    ("password", re.compile(rf"(?i)(?:{PASSWORD_NAME})$")),
    ("key", re.compile(rf"(?i)(?:{KEY_NAME})$")),
    ("authorization", re.compile(r"(?i)(?:^|(?:proxy|http|x|headers?)[_.-])authorization$")),
    ("cookie", re.compile(r"(?i)cookies?$")),
    ("token", re.compile(r"(?i)(?:access|auth|refresh|api|session|bearer)[_-]?token$")),
    # These names have harmless uses too, so their values count only if they look random.
    ("credential", re.compile(r"(?i:token|credentials?|secrets|^pass|令牌)$|[A-Z]_KEY$")),
)
_HARMLESS_NAME = re.compile(
    r"""(?ix) (?:page|next|prev|continuation|pagination|cursor|sync|idempotency|[be]os|pad|stop) [_-]? token $
    | ^ (?:has|is|requires?|use|show|min|max|num) (?:[_-]|(?-i:[A-Z]))
    | (?:first|second|boarding|day|[_.-]to|all|must|did|one|multi|tests?) [_.-] pass $"""
)
_PLACEHOLDER = re.compile(
    r"""(?ix) \W{0,3} | [,)]\ .* | \ \+\ .* | [*•.x_-]+ | \[redacted:.* | \[?redacted\]? | <[\w -]+>
    | your[_ -][a-z_ -]+ | \$[{(].* | \{\{.* | \{\w*\}? | %\(?\w*\)?s
    | (?-i: \$[A-Z_]+ | ~?/(?:Users|[a-z]+)(?:/[\w.-]+)* )
    | none | null | nil | true | false | undefined | str | string"""
)
_SCHEME = re.compile(r"(?i)^(?:bearer|basic|token|bot|negotiate|ntlm|digest|api-?key)(?: +|$)")
_CODE = re.compile(
    r"[a-z_][A-Za-z_.]*(?:\([A-Za-z_.,()\[\]]*|\[\d*\]?)|(?:self|this|os|args|env|process|config|settings)\.[\w.\[\]]+"
)
_IDENTIFIER = re.compile(r"[A-Za-z_.]+")
_ORDINARY = STOP_WORDS | frozenset(
    """
    again always approved bad blank bool bytes case changed correct denied different empty enough expired failed field
    forgotten good hidden incorrect int invalid known long lost mandatory missing necessary never new now ok old only
    optional pending required reset right safe same secure sent set short something still str string strong text
    unknown valid varchar weak written wrong yes
    """.split()  # noqa: SIM905
)
_GOES_ON = re.compile(r" (?!(?:and|but|so|if|please|thanks|for|can)\b)[a-z]+\b(?![=:])")
_ID_LABEL = re.compile(
    r"(?i)(?:(?:\b|_|(?-i:(?=I)))ids?|order|invoice|tracking|ticket|imei|timestamp|订单号?|单号)"
    r"""(?:[ _]?(?:number|no\.?|is))*[\s\\"':：=#]*$"""
)
_ISSUER = re.compile(
    r"(?:4\d{3}|6[25]\d\d|6011|64[4-9]\d|35[2-8]\d)\d{12}(?:\d{3})?|(?:5[1-5]|2[2-7])\d{14}|3[47]\d{13}|3[068]\d{12}"
)
_NAME_BEFORE = re.compile(
    r"""(?i)((?:[a-z]+ (?=key))?[\w./-]+?)(?:: *\w+ *(?==))?"""
    r"""(?:[\s\\"'`“‘「:：=>\]*,]|\\t|[bu](?=\\*["'])|SecretStr\()*$"""
)


class Candidate(NamedTuple):
    """What a rule captured, and a little of the text on each side."""

    value: str
    before: str
    after: str


def kind_of_name(name: str) -> str | None:
    """The kind of secret that a field or variable of this name holds, if any."""
    return _kind_of_name(name[-60:])


@lru_cache(maxsize=1024)
def _kind_of_name(name: str) -> str | None:
    kind = next((kind for kind, pattern in _KINDS if pattern.search(name)), None)
    if kind is None or _HARMLESS_NAME.search(name):
        return None
    # After a path such as /etc/passwd comes an error message more often than a value.
    return "credential" if re.search(r"/\w+/\w+$", name) else kind


def is_secret(kind: str, value: str) -> bool:
    """Whether a value under a name of this kind is a secret, rather than a placeholder or a count."""
    if kind == "authorization":
        value = "" if value.lower() in _ORDINARY else _SCHEME.sub("", value)
    if _PLACEHOLDER.fullmatch(value):
        return False
    if kind == "cookie":
        return "=" in value or looks_random(value)
    return kind != "credential" or looks_random(value)


def looks_random(value: str) -> bool:
    mixed = any(map(str.isdigit, value)) or sum(map(str.isupper, value[1:])) > 3
    return len(value) >= 8 and " " not in value and mixed and any(map(str.isalpha, value))


def named(candidate: Candidate) -> str | None:
    """The kind of a value that follows its name, as in `password: …`."""
    name = _NAME_BEFORE.search(candidate.before)
    kind = name and kind_of_name(name[1])
    return kind if kind and is_secret(kind, candidate.value) and not _is_prose(candidate) else None


def named_and_random(candidate: Candidate) -> str | None:
    return named(candidate) if looks_random(candidate.value) else None


def password(candidate: Candidate) -> str | None:
    return "password" if is_secret("password", candidate.value) else None


def in_sentence(candidate: Candidate) -> str | None:
    """The kind of a value in a sentence, as in "my password is …"."""
    participle = candidate.value.rstrip(".!?").isalpha() and re.search(r"(?:ed|..ing|ly|able)[.!?]?$", candidate.value)
    return (
        None
        if _is_prose(candidate) or (participle and not candidate.before.endswith(OPENING_QUOTES))
        else password(candidate)
    )


def card(candidate: Candidate) -> str | None:
    digits = re.sub(r"\D", "", candidate.value)
    in_longer_number = re.match(r"\.\d*[1-9]|-[0-9a-f]{4}", candidate.after) or re.search(
        r"[0-9a-f]{4}-$", candidate.before
    )
    if in_longer_number or not _ISSUER.fullmatch(digits):
        return None
    if (
        candidate.value.isdigit()
        and _ID_LABEL.search(candidate.before)
        and "card" not in candidate.before[-20:].lower()
    ):
        return None
    doubled = (sum(divmod(2 * int(digit), 10)) for digit in digits[-2::-2])
    return "card" if (sum(map(int, digits[::-2])) + sum(doubled)) % 10 == 0 else None


def _is_prose(candidate: Candidate) -> bool:
    """Whether an unquoted value is code or the next word of a sentence, as in "password: must be longer"."""
    if candidate.before.endswith(OPENING_QUOTES):
        return False
    word = candidate.value.rstrip(".!?:)")
    is_name = _IDENTIFIER.fullmatch(word) and kind_of_name(word)
    if _CODE.fullmatch(word) or (is_name and candidate.after.startswith((",", ")"))):
        return True
    if candidate.before.endswith(" = ") and (is_name or "(" in word or (_IDENTIFIER.fullmatch(word) and "." in word)):
        return True
    if not word.isalpha() or word[1:] != word[1:].lower() or re.search(r"\S=$", candidate.before):
        return False
    return word.lower() in _ORDINARY or bool(word == candidate.value and _GOES_ON.match(candidate.after))
