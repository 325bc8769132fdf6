"""Reflection without a model: counts failures over all runs, and tests what mended them."""
