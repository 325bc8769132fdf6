"""The default of each option. This module imports nothing heavy, so that the command line's help can show them."""

from datetime import timedelta

DEFAULT_DB = "lessonbook.db"
DEFAULT_SCOPE = "default"
DEFAULT_EMBEDDER = "Xenova/all-MiniLM-L6-v2"

LLM_CONTEXT: int | None = None
"""The model's own context window, where that is known."""
REFLECTION_INTERVAL = timedelta(hours=1)
MIN_EXPERIENCES = 10
LEARNING_THRESHOLD = 0.7
RELEVANCE_THRESHOLD = 0.3
MAX_LESSONS = 5
PROMPT_TOKENS = 500
LEARNING_RATE = 0.1
CLOSE_TIMEOUT_S = 2.0
PRACTICE_ATTEMPTS = 4
REFLECTIONS_LISTED = 20
RUNS_LISTED = 50
MAX_REQUEST_MEGABYTES = 64
