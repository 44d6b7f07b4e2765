"""What the stores of a vector form have overwritten, so that it can be put back.

An entry has the address of the first lane, the distance between lanes, the size of an element, and
then the old elements.
"""

from __future__ import annotations

from pijit.ge.libc import memcpy
from pijit.ge.systems import WORD, load, routine

ADDRESS, STRIDE, SIZE, ELEMENTS = range(0, 4 * WORD, WORD)


@routine
def undo(journal: int, used: int, lanes: int, entry_bytes: int) -> None:
    """Latest first, so that the oldest value of each element is the one that stays."""
    while used:
        used -= entry_bytes
        entry = journal + used
        size = load(entry + SIZE)
        for lane in range(lanes):
            target = load(entry + ADDRESS) + lane * load(entry + STRIDE)
            memcpy(target, entry + ELEMENTS + lane * size, size)
