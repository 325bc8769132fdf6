"""Evaluation logs of Inspect: a run for each sample and epoch."""

from collections.abc import Iterable
from typing import Any

from lessonbook.formats.chats import Chats
from lessonbook.formats.core.documents import Entry
from lessonbook.formats.core.fields import RawRecord, content_hash, dig, tokens_in
from lessonbook.formats.core.reader import LogItem
from lessonbook.formats.core.text_calls import read_messages
from lessonbook.formats.core.usage import dollars

_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
"""Correct, partly correct, incorrect and no answer."""


class Inspect(Chats):
    def accepts(self, record: RawRecord) -> bool:
        return record.raw.keys() >= {"id", "epoch", "messages"} and record.has("input", "target", "scores")

    def read(self, record: RawRecord, entry: Entry) -> Iterable[LogItem]:
        sample, about = record.raw, entry.header.get("eval")
        replies = {
            dig(choice, "message", "id"): event["output"].get("usage")
            for event in sample.get("events") or ()
            if event.get("event") == "model"
            for choice in (dig(event, "output", "choices") or ())[:1]
        }
        messages = [message | {"usage": replies.get(message.get("id") or "")} for message in sample["messages"]]
        conversation = read_messages(messages)
        if used := list((sample.get("model_usage") or {}).values()):
            conversation.tokens = sum(map(tokens_in, used))
            conversation.cost = sum(dollars(dig(usage, "total_cost")) or 0 for usage in used)
        task = "/".join(str(part) for part in (dig(about, "task"), record.name("id")) if part is not None)
        evaluation = content_hash([dig(about, name) for name in ("eval_id", "task_id", "created", "model")])[:8]
        scorer, score = self._score(sample.get("scores") or {})
        known = {
            "id": sample.get("uuid") or f"{task}-{record.name('epoch')}-{evaluation}",
            "group": task,
            "sample_id": sample["id"],
            "start_time": sample.get("started_at") or dig(about, "created"),
            "duration": sample.get("total_time"),
            "scores": None,
            self.log.fields.outcome if scorer and self.log.fields.outcome else "score": score,
        }
        if self.log.fields.outcome and not scorer:
            del known["scores"]
        if not any(vars(self.log.fields).values()):
            known["metadata"] = None  # It describes the question, and may well have a `label` or a `score`.
        judged = bool(scorer and score is not None and scorer.startswith("model_graded"))
        return self.add_run(conversation, RawRecord({**sample, **known}), judged=judged)

    def _score(self, scores: dict[str, Any]) -> tuple[str | None, Any]:
        """The scorer that `--outcome-field` names, or else the first, and its value. `scorer.key` names a part."""
        wanted = self.log.fields.outcome or next(iter(scores), "")
        scorer, key = (wanted, "") if wanted in scores else wanted.rpartition(".")[::2]
        if scorer not in scores:
            return None, None
        value = dig(scores[scorer], "value", *filter(None, [key]))
        if isinstance(value, dict | list):
            parts = value if isinstance(value, dict) else [""]
            for part in parts:
                self.unread_outcomes.note_name(f"{scorer}.{part}".rstrip("."))
            return scorer, None
        return scorer, _GRADES.get(value, value)
