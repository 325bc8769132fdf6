"""Decides what may be quoted to another person, by where a value came from."""

from lessonbook.privacy.provenance import Provenance

__all__ = ["Provenance"]
