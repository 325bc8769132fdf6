"""Reflection with a language model, which reads a few runs from each cluster of failures.

`backlog` and `clusters` sort new runs, `selection` picks those to read, and `transcripts` condenses them. `judging`,
`diagnosis`, `editing` and `review` each ask the model one kind of question, and `grounding` checks the answers.
`session` runs these steps for a scope, and `reflector` is the entry point.
"""

from lessonbook.reflection.llm.reflector import LlmReflector
from lessonbook.reflection.llm.remarks import LlmFindings

__all__ = ["LlmFindings", "LlmReflector"]
