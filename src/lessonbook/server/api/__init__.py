"""The HTTP API. Ids and scopes travel in the query or the body, never in the path, so any character is safe."""

from lessonbook.server.api import conversations, lessons, live, reflection, runs, traces

ROUTERS = (live.router, conversations.router, runs.router, lessons.router, reflection.router, traces.router)
"""A request is matched against them in this order, so the busiest come first."""
