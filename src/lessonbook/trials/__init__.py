"""Randomised trials: each lesson is withheld from some runs, which shows whether it helps."""

from lessonbook.trials.effects import BookEffect, Effect, Estimate, UsageEffect
from lessonbook.trials.manager import Trials
from lessonbook.trials.scoring import Scoring

__all__ = ["BookEffect", "Effect", "Estimate", "Scoring", "Trials", "UsageEffect"]
