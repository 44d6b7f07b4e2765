"""The tape of reverse mode: a capsule that owns a stack of words and a stack of references.

Generated code pushes and pops in line, and calls `grow` when a stack is full. If a call is left
half way, the capsule releases whatever is still on the second stack.
"""

from __future__ import annotations

from pijit.cpython import layouts
from pijit.ge.libc import calloc, free, realloc
from pijit.ge.systems import WORD, address, load, routine, store
from pijit.runtime.objects import release
from pijit.runtime.python_api import PyCapsule_New, PyErr_NoMemory

TOP, END, BASE = 0, WORD, 2 * WORD  # the words of one stack
NUMBERS, REFERENCES = 0, 3 * WORD  # where each stack is, in the capsule's memory
_FIRST_BYTES = 1000


@routine
def new_tape() -> int:
    stacks = calloc(6, WORD)
    if not stacks:
        return PyErr_NoMemory()
    capsule = PyCapsule_New(stacks, 0, address(_destroy))
    if not capsule:
        free(stacks)
    return capsule


@routine
def grow(stack: int, wanted: int) -> int:
    """Make room for so many more bytes. Returns the new top, or null."""
    used = load(stack + TOP) - load(stack + BASE)
    size = max(2 * (used + wanted), _FIRST_BYTES)
    base = realloc(load(stack + BASE), size)
    if not base:
        return PyErr_NoMemory()
    store(stack + BASE, base)
    store(stack + END, base + size)
    store(stack + TOP, base + used)
    return base + used


@routine
def _destroy(capsule: int) -> None:
    stacks = load(capsule + layouts.CAPSULE_POINTER)
    held = load(stacks + REFERENCES + BASE)
    release(held, (load(stacks + REFERENCES + TOP) - held) // WORD)
    free(held)
    free(load(stacks + NUMBERS + BASE))
    free(stacks)
