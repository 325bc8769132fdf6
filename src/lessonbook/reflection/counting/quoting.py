"""What a lesson may quote of a tool's error, and whether that error states a rule.

A word is quoted if the errors of different people have it alike, and it did not come from a user or a record.
"""

import re
from collections import Counter
from typing import NamedTuple

from lessonbook.privacy.tokens import Token, masked, terms
from lessonbook.records import Step, as_text
from lessonbook.reflection.counting.episodes import Episode
from lessonbook.reflection.counting.samples import FailureSample
from lessonbook.text.clipping import GAP, clip, on_one_line
from lessonbook.text.injection import looks_like_injection
from lessonbook.text.sentences import first_sentence, split_sentences
from lessonbook.text.signatures import error_line, error_of, signature, variable_parts
from lessonbook.text.values import decoded, leaves
from lessonbook.text.words import words

MAX_QUOTE_CHARS = 120
MAX_RULE_CHARS = 400
MIN_EXPLAINING_WORDS = 2
ALIKE = 0.9
"""The share of the errors that must have a word for it to be a constant."""

_FIRST_CLAUSE = re.compile(r"^(.{12,}?)(?:, | [-–—] | \(|，).*")
_TRAILING_GAP = re.compile(rf"\s*(?:[,;，；]|\s\()[^,;，；(]{{0,30}}{GAP}(?: \w+)?\W*$")

# A rule is told from a report by its grammar: it says what must or may be, and not only what happened.
_MODAL = re.compile(
    r"\b(?:must|should|shall|ha(?:s|ve) to|needs?|needed|requires?|required|expect(?:s|ed)|only|at (?:most|least)"
    r"|(?:one|any) of|(?:no|not) (?:more|less|fewer|longer) than"
    r"|(?:is|are) not (?:allowed|permitted|accepted|supported)"
    r"|(?<!not )(?:allowed|permitted|accepted)|accepts|takes"
    r"|(?:valid|supported|available|possible) \w+(?: are|(?=:))|choose|maximum|minimum"
    r"|(?<=\w )(?:cannot|can't|can not|may not))\b"
    r"|(?:^|[:;,] )(?:(?:please )?always )?(?:use|pass|give|write|specify|provide|retry with)\b"
    r"|必须|不能|不得|只能|只支持|仅支持|应[该为是]|需要|最[多少]|可选值|请使用",
    re.I,
)
_REFUSAL = re.compile(
    rf"^{GAP}|(?:\b(?:this|that|your) \w+|{GAP}) can(?:not|'t| not) be "
    r"(?!.*\b(?:because|since|while|when|if|unless|after|before|once|without)\b)",
    re.I,
)
"""About one thing, with no condition that would tell the next."""
_OTHER_ACTION = re.compile(
    r"(?<!be )\b(?:before|after|until|first|then)\b|\b(?:call|run|execute|invoke|visit|contact|ask|tell|send|sudo)\b"
    r"|://|先|之前|调用|执行|联系",
    re.I,
)
_DUTY = re.compile(r"\b(?:must|should|shall|ha(?:s|ve) to|needs? to|required to) (?:\w+ly |also |always )?", re.I)
_DESCRIBES_A_CALL = re.compile(
    r"not\b|never\b|be\b(?! \w+(?:ed|ent|aid)\b)|(?:be )?(?:giv|pass|provid|specif|suppl|set|us|writ|enter|format"
    r"|express|encod|round|quot|includ|contain|ha[sv]|match|equal|start|begin|end|add up|sum|lie|fall|differ)",
    re.I,
)
"""What may follow a duty in a rule about the call itself. Any other verb is taken for an order."""
_EXPLANATION = re.compile(r"[:;,] | [(–—-]|[：（，；]")
_FILLER = frozenset(words("invalid error value argument parameter field request input valid provided given"))


class StatedRule(NamedTuple):
    text: str
    arguments: list[str]
    """The call's arguments that it names."""
    orders_other_action: bool


def short_quote(sample: FailureSample) -> str:
    """Enough of the error to recognise it by. The less that is quoted, the safer."""
    sentence = first_sentence(_constant_text(sample, error_line(sample.by_group[0].failed)))
    text = clip(_FIRST_CLAUSE.sub(r"\1", sentence), MAX_QUOTE_CHARS, whole_words=True)
    is_readable = any(map(str.isalpha, text)) and sample.has_several_people
    return text if is_readable and not looks_like_injection(sentence) else ""


def stated_rule(sample: FailureSample) -> StatedRule | None:
    """The sentences of the error that say what a call must be like, whole and with their constants."""
    if not sample.has_several_people:
        return None
    failed = sample.by_group[0].failed
    sentences = [_TRAILING_GAP.sub("", one) for one in split_sentences(_constant_text(sample, _message(failed)))]
    known = _FILLER.union(words(" ".join(sample.actions)))
    stating = [at for at, one in enumerate(sentences) if _is_rule(one, known) or _explains(sample, one, known)]
    rules = [at for at in stating if not looks_like_injection(sentences[at])]
    if not rules:
        return None
    # In "Invalid priority. Allowed: a, b", the sentence before the rule says what it is about.
    if (
        rules[0]
        and not named_arguments(sample, sentences[rules[0]])
        and not looks_like_injection(sentences[rules[0] - 1])
    ):
        rules.insert(0, rules[0] - 1)
    own = [at for at in rules if not _orders_other_action(sample, sentences[at])]
    is_order = set(own).isdisjoint(stating)
    text = " ".join(sentences[at] for at in (rules if is_order else own)).rstrip(".。 ")
    return StatedRule(text, named_arguments(sample, text), is_order) if len(text) <= MAX_RULE_CHARS else None


def advice_in(sample: FailureSample) -> list[str]:
    """The later sentences of an error that are alike in all runs, and order no other action."""
    sentences = split_sentences(_constant_text(sample, _message(sample.by_group[0].failed)))[1:]
    whole = (one for one in sentences if GAP not in one and len(one) <= MAX_RULE_CHARS / 2)
    return [one for one in whole if not _orders_other_action(sample, one) and not looks_like_injection(one)]


def named_arguments(sample: FailureSample, text: str) -> list[str]:
    """The arguments of the failed calls and their retries that the text has the words of."""
    steps = [step for episode in sample.by_group for step in (episode.failed, episode.fix) if step]
    names = {name for step in steps if isinstance(arguments := decoded(step.arguments), dict) for name in arguments}
    said = set(words(text))
    return sorted(
        name
        for name in names
        if re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text, re.A) or set() < set(words(name)) - {"id"} <= said
    )


def subject_of(episode: Episode) -> frozenset[str]:
    """The names that a signature leaves out, though they tell two rules apart, as in "'unit' is required"."""
    sent = " ".join([episode.run.task, *map(as_text, leaves(decoded(episode.failed.arguments)))]).casefold()
    parts = {part.strip("'\"`") for part in variable_parts(episode.failed)}
    return frozenset(part for part in parts if re.fullmatch(r"[a-z][A-Za-z_]+", part) and part.casefold() not in sent)


def _message(step: Step) -> str:
    """A short error whole, and of a long one its telling line."""
    line, lines = error_line(step), (error := error_of(step) or "").strip().splitlines()
    if len(lines) > 6 or len(error) > 2 * MAX_RULE_CHARS:
        return line
    whole = on_one_line(" ".join(lines))
    return whole[whole.index(line) :] if line in whole else line


def _constant_text(sample: FailureSample, text: str) -> str:
    """The text of one error, with a gap for each word that may not be quoted."""
    episodes = sample.by_group
    having = Counter(term for one in episodes for term in terms(_message(one.failed)))
    plain, groups = terms(signature(episodes[0].failed)), {episode.digest.group for episode in episodes}

    def is_quotable(token: Token) -> bool:
        if all(having[term] < ALIKE * len(episodes) for term in token.terms):
            return False
        if not sample.provenance.is_constant(token):
            return False
        if not plain.isdisjoint(token.terms) or token.text in episodes[0].run.instructions:
            return True
        # What looks like a value, and was given in every run, is an echo, however many people gave it.
        return not sample.failed or not all(one.state.seen(token.text) for one in sample.failed if one.group in groups)

    return masked(text, is_quotable).replace('"', "'").replace("”", "'").replace("“", "'")


def _orders_other_action(sample: FailureSample, sentence: str) -> bool:
    return bool(_OTHER_ACTION.search(sentence)) or any(
        not _DESCRIBES_A_CALL.match(sentence, duty.end()) and not named_arguments(sample, sentence[: duty.start()])
        for duty in _DUTY.finditer(sentence)
    )


def _explains(sample: FailureSample, sentence: str, known: frozenset[str]) -> bool:
    """In whatever grammar: it names an argument, goes on to explain, and changing that argument has mended a call.

    An example is "size … is too small: the unit is bytes".
    """
    return any(
        GAP not in sentence[mark.end() :]
        and len(set(words(sentence[mark.end() :])) - known) >= MIN_EXPLAINING_WORDS
        and any(
            name in episode.changed_arguments
            for name in named_arguments(sample, sentence[: mark.start()])
            for episode in sample.by_group
        )
        for mark in _EXPLANATION.finditer(sentence)
    )


def _is_rule(sentence: str, known: frozenset[str]) -> bool:
    """ "This loan cannot be renewed" only refuses one call: it says nothing that the tool's name does not."""
    if not (modal := _MODAL.search(sentence)) or GAP in sentence[max(0, modal.start() - 2) :]:
        return False
    if _REFUSAL.search(sentence):
        return False
    return bool(set(words(_MODAL.sub(" ", sentence))) - known)
