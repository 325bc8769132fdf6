"""Remedies for the failures of a shell, where one tool runs every program."""
