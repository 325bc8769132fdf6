"""Randomised trials: each lesson is withheld from some runs, which shows whether it helps."""

from lessonbook.trials.effects import BookEffect, Effect, Estimate
from lessonbook.trials.manager import Trials

__all__ = ["BookEffect", "Effect", "Estimate", "Trials"]
