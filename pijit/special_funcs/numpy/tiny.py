"""Warnings of operations on tiny arrays, which come from their values rather than from flags."""

from __future__ import annotations

from pijit.abstract.builder import Builder
from pijit.ir.graph import Node


def watch_values(b: Builder, node: Node, flags: int) -> bool:
    """Check the result of the last node in place of its flags, if that can be done."""
    return False
