"""Reflection with a language model, which reads failed runs until nothing new comes.

`backlog` and `clusters` sort new runs, `selection` orders them, and `transcripts` condenses them to a `budget`.
`judging`, `diagnosis`, `editing`, `check_writing`, `pooling`, `second_opinion` and `review` each ask the model one kind
of question. `grounding` holds its answers against the prompt, and `check_record` its checks against the stored runs.
`check_literals` vets the values in a check. `reading` and `checking` store what holds, `session` runs these steps for a
scope, and `reflector` is the entry point.
"""

from lessonbook.reflection.llm.reflector import LlmReflector
from lessonbook.reflection.llm.remarks import LlmFindings, scrub_remarks, stored_findings

__all__ = ["LlmFindings", "LlmReflector", "scrub_remarks", "stored_findings"]
