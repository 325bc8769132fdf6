"""Word lists for comparing lessons, in English and Chinese: which words are only phrasing, and which carry meaning."""

import re

from lessonbook.text.words import stem


def _stems(words: str) -> frozenset[str]:
    return frozenset(map(stem, words.split()))


BREAKS = frozenset(",.;:!?。、") | {"but"}
PIVOTS = frozenset({"to", "from", "into", "over", "than", "of", "by", "with", "for", "in", "on", "as", "at"})
ORDER = {
    "before": ("early", "late"),
    "after": ("late", "early"),
    "then": ("early", "late"),
    "first": ("early", "early"),
    "ahead": ("late", "early"),
}
"""For each marker of order, the phase of the words before it and of the words after it."""
FILLERS = _stems(
    """
    a an the this that these those it its they them their you your we our i s is are be been being was has have had do
    does and any each every always please must should shall need ought will would can so just also there which what
    make sure ensure remember important necessary essential required mandatory certain really actually
    use call run execute invoke issue perform process attempt try go given give pass send provide specify supply
    express written start begin tool function command statement request value detail
    """
)
VAGUE = _stems("query api endpoint field argument operation step method action data set time number format available")
"""Words that one wording may have and the other lack, as in "a SELECT" and "a SELECT query"."""
SYNONYMS = {
    stem(word): stem(group.split()[0])
    for group in (
        "load fetch retrieve get obtain lookup read",
        "check verify confirm validate inspect examine",
        "list show enumerate display",
        "delete remove erase",
        "change modify edit alter update",
        "customer user client",
        "id identifier",
        "fail failure error",
        "retry reattempt again",
        "wait pause sleep",
        "tell inform notify",
        "choose pick",
        "folder directory",
        "argument parameter",
        "available exist",
        "big large",
        "short brief concise",
        "answer reply respond response",
        "pay payment paid",
        "cancel cancellation",
        "approve approval",
    )
    for word in group.split()
} | {word: str(n) for n, word in enumerate(map(stem, "zero one two three four five six seven eight nine ten".split()))}  # noqa: SIM905
RIGID = _stems(
    """
    0 1 2 3 4 5 6 7 8 9 10 eleven twelve fifteen twenty thirty forty fifty sixty hundred thousand million half once
    twice cent dollar euro pound penny yen yuan percent millisecond ms second minute hour day week month year byte
    kilobyte megabyte gigabyte kb mb gb gram kilogram kg ounce meter metre kilometer kilometre km mile inch foot
    celsius fahrenheit only all some none or more less fewer most least min max minimum maximum above below under up
    down on off out ascending descending upper lower uppercase lowercase high higher low large larger small smaller
    long longer short shorter old older oldest new newer newest early earlier earliest late later latest last next
    previous left right inner outer true false open close add buy sell buyer seller sender receiver recipient source
    target destination accept reject allow deny approve enable disable include exclude increase decrease import export
    upload download input output public private absolute relative local remote internal external domestic
    international debit credit single double singular plural north south east west arrival departure inbound outbound
    sometimes rarely may optional monday tuesday wednesday thursday friday saturday sunday weekday weekend daily
    weekly monthly yearly
    """
)
_PHRASES = [
    (re.compile(pattern, re.IGNORECASE), plain)
    for pattern, plain in (
        (r"\b(?:do not|don't|never) forget\b", " "),
        (r"不要忘记|别忘了", " "),
        (r"\b(?:(?:no|not) more than|up to(?= \d)|(?:a )?maximum of)\b", " at most "),
        (r"\b(?:(?:no|not) (?:fewer|less) than|(?:a )?minimum of)\b", " at least "),
        (r"(?<=\d)-(?=[a-z]{3})", " "),
        (r"\b(?:prior to|ahead of|in advance of)\b", " before "),
        (r"\b(?:beforehand|in advance|up front)\b", " first "),
        (r"\b(?:only (?=after\b|then\b))", " "),
        (r"\bonce(?= (?:you|the|it)\b)", " after "),
        (r"\bafterwards?\b", " then "),
        (r"\b(?:whenever|when|in case)\b", " if "),
        (r"\b(?:\w+n't|cannot|never|no|avoid|refrain from|instead of|rather than)\b", " not "),
        (r"\b(?:unless|without)\b", " if not "),
        (r"\b(?:look|pull)(?:s|ed|ing)? up\b", " lookup "),
        (r"(?:之前|以前|(?<![当目提向])前(?![端台缀面往]))(?=[,\s请要先必务一应需都总记不别])|之前", " ahead "),
        (r"之后|以后|然后|(?<![最售])后(?![端台缀面续])|再(?!次)|才能?", " then "),
        (r"首先|(?<!优)先", " first "),
        (r"不要|不能|不得|不可以?|不应该?|切勿|禁止|避免|而不是|(?<![分区类识级特性])别|[不勿]", " not "),
        (r"如果|假如", " if "),
        (r"获取|读取|查询|载入", "加载"),
        (r"核实|核对|确认|验证", "检查"),
        (r"用户|顾客", "客户"),
        (r"请(?!求)|务必|必须|一定|总是|始终|应该|应当|需要|记得|确保", ""),
        (
            r"进行|执行|办理|处理|调用|使用|操作|[的了要把将都在应用]",
            "",
        ),
    )
]


def simplify(text: str) -> str:
    """The text with one spelling for each way to negate, to order and to set a condition."""
    text = text.replace("’", "'")
    for pattern, plain in _PHRASES:
        if pattern.pattern.isascii() or not text.isascii():
            text = pattern.sub(plain, text)
    return text


def are_opposed(first: str, second: str) -> bool:
    """Whether two words differ by a prefix or by "less", as "lock" and "unlock" or "encode" and "decode" do."""
    return stem(first)[-3:] == stem(second)[-3:] or first.endswith("less") != second.endswith("less")
