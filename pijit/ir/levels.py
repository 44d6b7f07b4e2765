"""How much Python a graph may leave to PyExecute."""

from __future__ import annotations

import enum


class Level(enum.IntEnum):
    STRICT = 0
    COMPATIBLE = 1
    LAX = 2
