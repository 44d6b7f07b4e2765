"""Where CPython keeps the insides of sets and deques, as byte offsets. See `layouts`."""

from __future__ import annotations

SET_USED, SET_MASK, SET_TABLE = 24, 32, 40
SET_ENTRY = 16  # A key, then its hash, which is -1 if the key was removed.

DEQUE_LEFT_BLOCK, DEQUE_LEFT_INDEX, DEQUE_STATE = 24, 40, 56
BLOCK_LENGTH = 64
BLOCK_ITEMS = 8
BLOCK_RIGHT_LINK = BLOCK_ITEMS + 8 * BLOCK_LENGTH
