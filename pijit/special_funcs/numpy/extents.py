"""Small sizes that come from outside start as constants, as the small extents of arrays do.

That makes `np.eye(self.states)` and `y[:n]` tiny arrays. After one call with another size, all
sizes of the function are run-time values.

    np.zeros(2 * n)    ->    check n == 3;  allocate f64[6]

A size that is counted, such as the length of a list to be stacked, becomes a constant too once a
call has shown it to be small and always the same. If it is small and varies, it gets a bound.
"""

from __future__ import annotations

from pijit.abstract.builder import Builder
from pijit.guards.hints import STATIC_EXTENT
from pijit.ir.arrays import BRIEF_EXTENT
from pijit.ir.symbolic import Sym
from pijit.ir.types import BOOL, INT
from pijit.ir.values import Constant, Value
from pijit.ops import control, elementwise, objects
from pijit.special_funcs.table import entry


def _example(atom: Value) -> Value:
    example = getattr(atom.hint, "example", None)
    is_small = atom.type == INT and type(example) is int and 0 < example <= STATIC_EXTENT
    return Constant(example) if is_small else atom


def pinned(b: Builder, size: Sym) -> Sym:
    """`size` as a guarded constant if it follows from small ints from outside, or else as it is."""
    constant = size.substitute(_example)
    if size.number is not None or constant.number is None or b.state.checkpoint is None:
        return size
    site = b.session.feedback.site("small sizes are constant", "value")
    if site.failures or site.misses:
        return size
    for atom in dict.fromkeys(size.placed()):
        if not isinstance(_example(atom), Constant):
            return size
        equal = b.scalar(elementwise.equal, BOOL, atom, _example(atom))
        b.emit(control.CHECK, [equal], site=site, guard=True)
        b.state.equal = b.state.equal.assume(atom, _example(atom))
    return constant


def usual(size: int) -> int:
    """In a definition: a size that was counted."""
    return size


@entry(usual)
def _usual(b: Builder, size: Value) -> Value:
    site = b.site("usual extent")
    if isinstance(size, Constant) or site.failures or b.state.checkpoint is None:
        return size
    if not site.extents:
        b.node(objects.NOTE_EXTENT, [size], site=site, most=STATIC_EXTENT)
    elif 1 < (longest := max(site.extents)) <= STATIC_EXTENT:
        if len(site.extents) > 1:
            b.in_range(size, BRIEF_EXTENT + 1, site.name)
            return b.counter(size, 0, BRIEF_EXTENT)
        b.same_extent(size, longest, site.name)
        return Constant(longest)
    return size
