"""Lessonbook makes any LLM agent learn from its own runs, and measures whether each lesson helps.

Start with `Lessonbook`, which stores an agent's runs and the lessons learned from them, or wrap a callable in
`SelfReflectiveAgent`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from lessonbook.errors import (
    LessonbookError,
    LogError,
    MissingExtraError,
    ModelError,
    NotFoundError,
    RefusedError,
    StoreError,
    UsageError,
)

if TYPE_CHECKING:
    from lessonbook.agent import AgentInput, AgentOutput, ReflectiveAgent, SelfReflectiveAgent
    from lessonbook.book import Lessonbook
    from lessonbook.learning import LearningModel, ReflectionMetrics
    from lessonbook.records import (
        Backtest,
        Evaluation,
        Example,
        Experience,
        ImportResult,
        Improvement,
        Insight,
        LearningPoint,
        PerformanceMetrics,
        ReflectionResult,
        ReflectionType,
        Step,
    )
    from lessonbook.run import Run, current_run
    from lessonbook.trials import Effect

__all__ = [
    "AgentInput",
    "AgentOutput",
    "Backtest",
    "Effect",
    "Evaluation",
    "Example",
    "Experience",
    "ImportResult",
    "Improvement",
    "Insight",
    "LearningModel",
    "LearningPoint",
    "Lessonbook",
    "LessonbookError",
    "LogError",
    "MissingExtraError",
    "ModelError",
    "NotFoundError",
    "PerformanceMetrics",
    "ReflectionMetrics",
    "ReflectionResult",
    "ReflectionType",
    "ReflectiveAgent",
    "RefusedError",
    "Run",
    "SelfReflectiveAgent",
    "Step",
    "StoreError",
    "UsageError",
    "current_run",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Imports a name when it is first used, from the lightest module that has it."""
        if name in __all__:
            for module in ("records", "book", "run", "learning", "agent"):
                if found := vars(import_module(f"lessonbook.{module}")).get(name):
                    globals()[name] = found
                    return found
        raise AttributeError(f"module 'lessonbook' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
