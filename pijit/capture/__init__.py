"""Builds a graph by interpreting bytecode abstractly."""

from pijit.capture.rounds import Start, capture

__all__ = ["Start", "capture"]
