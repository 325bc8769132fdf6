"""Reflection with a language model, which reads a few runs of each kind of failure."""

from lessonbook.reflection.llm.reflector import LlmReflector
from lessonbook.reflection.llm.remarks import LlmFindings

__all__ = ["LlmFindings", "LlmReflector"]
