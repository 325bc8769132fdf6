"""Learning offline, from tasks that the agent may try again and again."""

from lessonbook.practice.results import PracticeResult, Progress, ReplayResult, TaskResult

__all__ = ["PracticeResult", "Progress", "ReplayResult", "TaskResult"]
