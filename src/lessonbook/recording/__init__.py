"""Serializes, redacts and stores runs and outcomes, with an outbox for when the book is unavailable."""
