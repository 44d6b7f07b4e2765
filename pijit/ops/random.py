"""Draws from NumPy's generators, and what native code has to know of those objects.

A draw leaves the state that NumPy's would. It is made with the GIL held and the generator's lock
free, so no other thread can be in the middle of one; if the lock is taken, it exits instead.

Nothing here relies on a private layout without having seen it in a sample object first.

    draw rng, 0.0, 2.0 (normal)  ->  0.0 + 2.0 * standard_normal(rng)
"""

from __future__ import annotations

import ctypes
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from pijit.ir.graph import MEMORY, Effects, Op

RANDOM: Effects = frozenset({"random"})

# attrs: distribution, the name of a recipe or of one of NumPy's C functions.
# inputs: generator, then the parameters.
DRAW = Op("draw", reads=RANDOM | MEMORY, writes=RANDOM, exits=True, kept=True)
# The same for each element of a contiguous array, which comes before the parameters.
FILL = Op("fill", reads=RANDOM | MEMORY, writes=RANDOM | MEMORY, exits=True, kept=True)

WORD = 8
BIT_GENERATOR_BYTES = 5 * WORD  # the state, and functions for uint64, uint32, double and raw bits
PCG_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645


@dataclass(frozen=True)
class Layout:
    """Offsets in a generator: of its bit generator's C struct, of its lock, and inside that lock
    of a byte-aligned word that is zero only while it is free."""

    bits: int
    lock: int
    taken: int
    taken_bytes: int


def _words(address: int, count: int) -> list[int]:
    return list((ctypes.c_uint64 * count).from_address(address))


def _lock_field(lock: Any) -> tuple[int, int]:
    """The last field that taking the lock sets, which is its count or its flag."""
    size = type(lock).__basicsize__
    free = ctypes.string_at(id(lock), size)
    with lock:
        held = ctypes.string_at(id(lock), size)
    again = ctypes.string_at(id(lock), size)
    changed = [at for at in range(2 * WORD, size) if held[at] and not free[at] and not again[at]]
    start = changed[-1] & -WORD
    is_whole_word = not any(again[start : start + WORD])
    return (start, WORD) if is_whole_word else (changed[-1], 1)


@functools.cache
def layout_of(cls: type) -> Layout | None:
    source = np.random.PCG64(0)
    sample = cls(source)
    words = _words(id(sample), cls.__basicsize__ // WORD)
    try:
        bits = WORD * words.index(source.ctypes.state_address)
        layout = Layout(bits, WORD * words.index(id(source.lock)), *_lock_field(source.lock))
    except (IndexError, ValueError):
        return None
    # The legacy generator's spare normal deviate follows a pointer to that struct.
    after = words[(bits + BIT_GENERATOR_BYTES) // WORD]
    return layout if cls is np.random.Generator or after == id(sample) + bits else None


@functools.cache
def lock_class() -> type:
    return type(np.random.PCG64(0).lock)


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(np.random._generator.__file__)  # type: ignore[attr-defined]


def c_function(name: str) -> int | None:
    """The address of one of the distributions that NumPy exports."""
    found = getattr(_library(), name, None)
    return found and ctypes.cast(found, ctypes.c_void_p).value


@functools.cache
def rounds_each_step() -> bool:
    """Whether NumPy was compiled without fusing `loc + scale * z`."""
    scaled = np.random.default_rng(0).normal(0.1, 1.7, 64)
    return bool((scaled == 0.1 + 1.7 * np.random.default_rng(0).standard_normal(64)).all())


@functools.cache
def pcg_function() -> int | None:
    """The address of PCG64's `next_uint64`, if its state is a pointer to two 128-bit words."""
    source = np.random.PCG64(0)
    (pointer,) = _words(source.ctypes.state_address, 1)
    state = source.state["state"]
    expected = [part for n in (state["state"], state["inc"]) for part in (n % 2**64, n >> 64)]
    address = ctypes.cast(source.ctypes.next_uint64, ctypes.c_void_p).value
    return address if _words(pointer, 4) == expected else None


@dataclass(frozen=True)
class Ziggurat:
    """Most draws are `magnitude * widths[layer]`, of one random word cut into these fields."""

    method: str
    layer_shift: int
    magnitude_shift: int
    magnitude_bits: int
    sign_bit: int | None = None


NORMAL = Ziggurat("standard_normal", 0, 9, 52, sign_bit=8)
EXPONENTIAL = Ziggurat("standard_exponential", 3, 11, 53)
LAYERS = 256


@functools.cache
def ziggurat_table(ziggurat: Ziggurat) -> np.ndarray[Any, Any]:
    """For each layer, its width and the magnitude below which NumPy takes no further word.

    NumPy's tables are private, so they are measured, by making PCG64 give chosen words. A limit
    that is too low only sends more draws to NumPy's own function.
    """
    source = np.random.PCG64(0)
    method, state = getattr(np.random.Generator(source), ziggurat.method), source.state
    inverse = pow(PCG_MULTIPLIER, -1, 2**128)

    def draw(layer: int, magnitude: int) -> tuple[float, bool]:
        # A state with no high word is its own output.
        word = magnitude << ziggurat.magnitude_shift | layer << ziggurat.layer_shift
        state["state"]["state"] = (word - state["state"]["inc"]) * inverse % 2**128
        source.state = state
        return method(), source.state["state"]["state"] == word

    table = np.zeros(LAYERS, [("width", np.float64), ("limit", np.uint64)])
    widths = table["width"] = [draw(layer, 1)[0] for layer in range(LAYERS)]
    for layer, width in enumerate(widths):
        ratio = widths[layer - 1] / width if width > 0 else 1
        limit = int(ratio * (1 - 1e-9) * 2**ziggurat.magnitude_bits)
        if 0 < ratio < 1 and draw(layer, limit) == (limit * width, True):
            table["limit"][layer] = limit
    return table
