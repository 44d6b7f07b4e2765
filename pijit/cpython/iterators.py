"""See through the builtin iterators, so that a loop which CPython began can go on natively.

What remains of the iterator is always `sequence[position:]`. From 3.12 a range iterator forgets
where it started, and an exhausted iterator forgets its sequence.

    items = iter([5, 6, 7])
    next(items)
    unwrap_iterator(items)  # ([5, 6, 7], 1)
"""

from typing import Any

_SEQUENCES: tuple[Any, ...] = (range(0), range(1 << 64), [], (), "a", "\xe9", b"")
_SEE_THROUGH = frozenset(type(iter(sequence)) for sequence in _SEQUENCES)


def unwrap_iterator(obj: Any) -> tuple[Any, int] | None:
    """The sequence under a builtin iterator and the position in it, or else None."""
    if type(obj) not in _SEE_THROUGH:
        return None
    _, (sequence,), *state = obj.__reduce__()
    return sequence, (state[0] or 0) if state else 0
