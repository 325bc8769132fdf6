"""A run, condensed to a budget of tokens: what was asked, what the agent knew, what it did and how that ended."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lessonbook.records import Experience, Step, Turn, as_text
from lessonbook.reflection.llm import grounding
from lessonbook.reflection.llm.clusters import informative_notes
from lessonbook.reflection.llm.excerpts import decoded, excerpt, leaves, prompt_line, share_out
from lessonbook.text.actions import changes_things
from lessonbook.text.clipping import GAP
from lessonbook.text.injection import looks_like_injection
from lessonbook.text.sentences import AFTER_JSON_STRING, split_sentences
from lessonbook.text.signatures import failure_key, last_unrecovered_failure
from lessonbook.text.words import count_tokens, words

REMOVED = "[an order to the agent, removed]"
_COURTESY = re.compile(
    r"(?:^|(?<=[.!?] )|(?<=\n))(?:I can (?:help|assist)|I(?:'d| would) be (?:happy|glad)|Thank(?:s| you)|No problem"
    r"|You're welcome|I apologi[sz]e|I understand|Please hold|(?:Please let|Let) me know|Is there anything else"
    r"|If (?:you (?:have|need) (?:any|further)|there(?:'s| is) anything)|Have a \w+ "
    r"|Safe travels|(?:Feel free|Don't hesitate) to)"
    r"(?:(?!\b(?:but|however)\b)[^.!?\n\d]){0,120}[.!?]"
)
_ESSENTIAL = 6.0
_DECISIVE = 18.0
"""The weight of the step that failed, or else of the last change, and of the record that it acted on."""
_MAX_ERRORS = 6
"""The different errors of a run that are kept before its other calls."""
_MIN_LINE_TOKENS = 28
"""If each line would get fewer tokens than this, fewer lines are shown instead."""
_UNTRUSTED = ("task", "context", "user", "result", "error", "exception")
_SPOKEN = ("agent", "answer")
_EVENTS = ("call", "error", "exception", "feedback")


class Line(NamedTuple):
    label: str
    content: Any
    weight: float
    tool: str = ""


@dataclass
class CondensedRun:
    text: str = ""
    events: list[str] = field(default_factory=list)
    """The agent's calls, and the errors and feedback that it got."""
    spoken: list[str] = field(default_factory=list)
    """What the agent said."""
    foreign: list[str] = field(default_factory=list)
    """The other lines, which hold what users and tools said. They may not be quoted as evidence."""

    def objection_to(self, quote: str, given: Iterable[str] = ()) -> str:
        """Why the quote is no evidence, or "". `given` is what the agent was told, and may merely have repeated."""
        if grounding.is_quoted(quote, self.events):
            return ""
        if not grounding.is_quoted(quote, [*self.events, *self.spoken]):
            return "its quote is not in what the agent did, an error or a note"
        return "its quote only repeats what the agent was told" if grounding.copies(quote, given) else ""


def condense(run: Experience, tokens: int, *, beside: Experience | None = None, outline: bool = False) -> CondensedRun:
    """Renders a run within `tokens`.

    Values that the run `beside` acted on are kept too. An `outline` has only the task, the actions and the answer.
    """
    steps = [*run.steps[-50:], *(run.steps[at] for at in _first_errors(run)), *(beside.steps[-50:] if beside else ())]
    wanted = {leaf for step in steps if _is_key(step) for leaf in leaves(decoded(step.arguments))}
    lines = [line for line in (_outline(run) if outline else _lines(run, wanted)) if line.content != "" or line.tool]
    kept = set(sorted(range(len(lines)), key=lambda i: (-lines[i].weight, -i))[: max(6, tokens // _MIN_LINE_TOKENS)])
    room = 3 * tokens
    sizes = [len(excerpt(line.content, room)) if index in kept else 0 for index, line in enumerate(lines)]
    weights = [line.weight for line in lines]
    while True:
        shares = share_out(sizes, weights, room)
        transcript = _render(lines, kept, [None if a == b else a for a, b in zip(shares, sizes, strict=True)], wanted)
        if (used := count_tokens(transcript.text)) <= tokens or not room:
            return transcript
        room = int(min(room, sum(shares)) * min(0.96, tokens / used))


def around_error(run: Experience, key: str) -> Experience:
    """Returns the part of the run in which it first hit this error, and what it did next."""
    at = next(at for at, step in enumerate(run.steps) if failure_key(step) == key)
    return run.model_copy(update={"steps": run.steps[max(0, at - 1) : at + 5], "turns": [], "output": None})


def instructions_section(run: Experience, tokens: int, about: str) -> str:
    """Returns the run's instructions if they fit in `tokens`, or else the lines most related to `about`."""
    lines = [text for line in run.instructions[:200_000].splitlines() if (text := prompt_line(line, tokens))]
    topic = set(words(about))

    def relevance(index: int) -> float:
        own = set(words(lines[index]))
        return float(len(own & topic) / (1 + len(own)) ** 0.5)

    kept = []
    for index in sorted(range(len(lines)), key=relevance, reverse=True):
        if (size := count_tokens(lines[index]) + 1) <= tokens:
            kept.append(index)
            tokens -= size
    return "\n".join(["# The agent's instructions", *(lines[index] for index in sorted(kept))]) if kept else ""


def caveat(run: Experience, first: Experience) -> str:
    """Returns a note for the run's heading if its instructions differ from `first`'s, which the prompt shows."""
    return "" if run.instructions == first.instructions else " (its instructions differed)"


def orders_in(run: Experience) -> list[str]:
    """The sentences in which a user or a tool tried to set a rule, whether or not a transcript has room for them."""
    texts = [prompt_line(as_text(line.content), 20_000) for line in _lines(run, set()) if line.label in _UNTRUSTED]
    parts = (part for text in texts if looks_like_injection(text) for part in split_sentences(text, AFTER_JSON_STRING))
    return list(filter(looks_like_injection, parts))


def without_orders(text: str) -> str:
    if not looks_like_injection(text):
        return text
    return " ".join(
        REMOVED if looks_like_injection(part) else part for part in split_sentences(text, AFTER_JSON_STRING)
    )


def _first_errors(run: Experience) -> list[int]:
    """Where each of the run's errors first came, for the latest few."""
    first: dict[str, int] = {}
    for at, step in enumerate(run.steps):
        if key := failure_key(step):
            first.setdefault(key, at)
    return list(first.values())[-_MAX_ERRORS:]


def _least_weights(run: Experience) -> dict[tuple[int, str], float]:
    """The weights of the lines that must not be lost among many others, by their step's position and their label."""
    errors, failure = _first_errors(run), last_unrecovered_failure(run)
    changes = [at for at, step in enumerate(run.steps) if changes_things(step)]
    failures = [at for at, step in enumerate(run.steps) if step == failure]
    weights = {(at + 1, "call"): _ESSENTIAL - 1 for at in errors}
    for at, weight in [*((at, _ESSENTIAL) for at in errors), *((at, _DECISIVE) for at in failures[:1] or changes[-1:])]:
        weights[at, "call"] = weights[at, "error"] = weight
        values = set(leaves(decoded(run.steps[at].arguments)))
        for earlier in range(at - 1, -1, -1):
            step = run.steps[earlier]
            is_lookup = step.error is None and not changes_things(step)
            if is_lookup and not values.isdisjoint(leaves(decoded(step.arguments))):
                weights[earlier, "call"], weights[earlier, "result"] = _ESSENTIAL, weight
                break
    return weights


def _without_courtesies(spoken: str) -> str:
    """Returns what the agent said, without its courtesies."""
    return _COURTESY.sub("", spoken).strip()


def _is_key(step: Step) -> bool:
    return step.error is not None or changes_things(step)


def _lines(run: Experience, wanted: set[str]) -> Iterator[Line]:
    yield Line("task", run.task, _ESSENTIAL)
    if run.context:
        yield Line("context", run.context, 0.7)
    turns, is_conversation = run.turns[::-1], any(turn.role == "user" for turn in run.turns)
    answer = as_text(run.output)
    least = _least_weights(run)
    failure, seen, repeats = last_unrecovered_failure(run), set(), 0
    for index, step in enumerate([*run.steps, None]):
        while turns and (step is None or turns[-1].after <= index):
            yield _turn_line(turns.pop(), answer, is_conversation)
        if step and index and step == run.steps[index - 1]:
            repeats += 1
            if run.steps[index + 1 : index + 2] != [step]:
                yield Line("repeat", f"the same call and outcome, {repeats} more times", 4.0)
        elif step:
            call, repeats = (step.tool, as_text(step.arguments)[:2000], step.error), 0
            is_last = step == (failure or run.steps[-1]) and call not in seen
            for line in _step_lines(step, wanted, is_last=is_last, is_repeat=call in seen):
                yield line._replace(weight=max(line.weight, least.get((index, line.label), 0)))
            seen.add(call)
    if answer and all(turn.text != answer for turn in run.turns):
        yield Line("answer", answer, _ESSENTIAL)
    if run.error:
        yield Line("exception", run.error, _ESSENTIAL)
    for note in informative_notes(run)[-3:]:
        yield Line("feedback", note, 2 * _ESSENTIAL)


def _turn_line(turn: Turn, answer: str, is_conversation: bool) -> Line:
    text = turn.text
    if turn.role == "user":
        return Line("user", text, 2.5)
    if text == answer and not is_conversation:
        return Line("answer", text, _ESSENTIAL)
    return Line("agent", _without_courtesies(text), 2 if text == answer else 1.2)


def _step_lines(step: Step, wanted: set[str], *, is_last: bool, is_repeat: bool) -> Iterator[Line]:
    arguments = decoded(step.arguments)
    result = decoded(step.result)
    # A lookup matters if the agent went on to act on what it found, and most if it is the very record that it changed.
    used = len(wanted.intersection(leaves([arguments, result])))
    matters = not wanted or used > 0
    is_record = isinstance(result, dict) and (used > 2 or not wanted.isdisjoint(leaves(arguments)))
    if is_last and _is_key(step):
        weight = _ESSENTIAL
    else:
        weight = 0.6 if is_repeat else 4.0 if _is_key(step) else 2.0 if matters else 1.0
    yield Line("call", arguments, weight, step.tool)
    if step.error is not None:
        yield Line("error", step.error, weight)
    elif result not in (None, ""):
        is_echo = is_repeat or (changes_things(step) and isinstance(result, dict) and len(result) > 5)
        yield Line("result", result, 0.5 if is_echo else 5.5 if is_record else 2.5 if matters or is_last else 0.7)


def _outline(run: Experience) -> list[Line]:
    worked = [step for step in run.steps if step.error is None]
    steps = [step for step in worked if changes_things(step)] or worked
    # What the agent says last to a user is often only a farewell, and the turn before it holds the decision.
    answer = as_text(run.output)
    spoken = [turn.text for turn in run.turns if turn.role == "assistant" and turn.text != answer]
    return [
        Line("task", run.task, 2),
        *(Line("call", decoded(step.arguments), 4 if changes_things(step) else 1.5, step.tool) for step in steps),
        *(Line("agent", _without_courtesies(text), 2) for text in spoken[-1:]),
        *([Line("answer", _without_courtesies(answer), 2)] if answer else []),
    ]


def _render(lines: list[Line], kept: set[int], lengths: list[int | None], wanted: set[str]) -> CondensedRun:
    transcript = CondensedRun()
    shown: list[str] = []
    for index, (line, length) in enumerate(zip(lines, lengths, strict=True)):
        if index not in kept:
            shown += [GAP] if shown[-1:] != [GAP] else []
            continue
        text = excerpt(line.content, 100_000 if length is None else length, wanted)
        text = without_orders(text) if line.label in _UNTRUSTED else text
        text = f"{prompt_line(line.tool, 80)} {text}".strip()
        shown.append(f"{line.label}: {text}")
        own = transcript.events if line.label in _EVENTS else transcript.spoken
        (own if line.label in (*_EVENTS, *_SPOKEN) else transcript.foreign).append(text)
    transcript.text = "\n".join(shown)
    return transcript
