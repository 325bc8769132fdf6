"""Checks: CEL expressions that are true when a tool call is about to go wrong."""

from lessonbook.checks.evaluator import PlannedCall
from lessonbook.checks.expression import Check, compile_check
from lessonbook.checks.state import RunState, replay

__all__ = ["Check", "PlannedCall", "RunState", "compile_check", "replay"]
