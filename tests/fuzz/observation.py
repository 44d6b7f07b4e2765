"""All that can be seen of one call, as plain data that compares with `==`.

Mutable objects are numbered as they are met, so the data shows which of them are one object, and
which arrays share memory.
"""

import collections
import sys
import traceback
import warnings

import numpy as np

import pijit

FILE = "<fuzzed>"
TOLERANCE = 1e-4


class Difference(Exception):
    pass


class _Close:
    def __init__(self, values):
        self.values = values

    def __eq__(self, other):
        scale = np.abs(other.values[np.isfinite(other.values)]).max(initial=1)
        return self.values.shape == other.values.shape and np.allclose(
            self.values, other.values, TOLERANCE, TOLERANCE * scale, equal_nan=True
        )

    def __repr__(self):
        return repr(self.values)


class _Exact(_Close):
    """To the bit, except that all NaNs are one."""

    def __eq__(self, other):
        return self.bits() == other.bits()

    def bits(self):
        if self.values.dtype.kind not in "fc":
            return self.values.tolist() if self.values.dtype.hasobject else self.values.tobytes()
        parts = np.array([self.values.real, self.values.imag])
        return np.where(np.isnan(parts), np.nan, parts).tobytes()

    def __repr__(self):
        return repr(self.values.tolist())


class _Describer:
    def __init__(self):
        self.numbers, self.owners, self.kept = {}, {}, []

    def describe(self, value, compare=_Exact):
        kind = type(value).__name__
        if isinstance(value, np.generic):
            return kind, compare(np.array(value))
        if value is None or isinstance(value, int | str | bytes):
            return kind, value
        if isinstance(value, float | complex | type):
            return kind, repr(value)
        if isinstance(value, tuple | frozenset):
            return kind, *map(self.describe, value)
        if kind == "Rounded":
            return self.describe(value.value, _Close)
        if isinstance(value, np.random.Generator):
            return kind, repr(value.bit_generator.state)
        if callable(value):
            return "a function"
        if kind == "Key":  # It is immutable, like a tuple.
            return kind, self.describe(value.row), self.describe(value.column)
        if id(value) in self.numbers:
            return "the same as object", self.numbers[id(value)]
        self.numbers[id(value)] = len(self.numbers)
        self.kept.append(value)
        if isinstance(value, np.ndarray):
            return value.dtype.name, value.shape, self.place(value), compare(value.copy())
        if isinstance(value, list | set | collections.deque):
            return kind, *map(self.describe, value)
        if isinstance(value, BaseException):
            causes = value.__cause__, value.__context__, value.__suppress_context__
            lines = [
                (frame.f_code.co_name, line)
                for frame, line in traceback.walk_tb(value.__traceback__)
                if frame.f_code.co_filename == FILE
            ]
            if kind == "UnboundLocalError" and sys.version_info < (3, 12):
                del lines[-1:]  # Once CPython has fused two loads, it gives the line of the first.
            return kind, str(value), lines, self.describe(causes)
        return kind, *map(
            self.describe, (value if isinstance(value, dict) else vars(value)).items()
        )

    def place(self, array):
        """Its strides, and where it lies from the first array that was seen on the same memory."""
        if not array.size:
            return array.flags.writeable
        owner = array
        while getattr(owner, "base", None) is not None:
            owner = owner.base
        start = array.__array_interface__["data"][0]
        number, first = self.owners.setdefault(id(owner), (len(self.owners), start))
        strides = [s for s, n in zip(array.strides, array.shape, strict=True) if n > 1]
        return array.flags.writeable, strides, f"memory {number}", start - first


def attempt(function, args):
    """The result or the error of a call, and how often each kind of warning came."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = function(*args)
        except pijit.CompileError:
            raise
        except Exception as error:
            if not any(
                f.f_code.co_filename == FILE for f, _ in traceback.walk_tb(error.__traceback__)
            ):
                raise
            result = error
    try:
        return result, collections.Counter(str(w.message).split(" encountered")[0] for w in caught)
    finally:
        del result  # An error's traceback leads to this frame.


def describe(scope, args, result, warned):
    """An error keeps its frames alive, and pijit's have no variables, so deaths are left out."""
    log = scope["LOG"]
    if isinstance(result, BaseException):
        log = [entry for entry in log if not (type(entry) is str and entry == "dies")]
    parts = {"arguments": args, "result": result, "state": (log, scope["G"], scope["TABLE"])}
    describer = _Describer()
    return {name: describer.describe(part) for name, part in parts.items()} | {"warnings": warned}


def require_same(got, wanted, may_repeat=False):
    for part in "result", "arguments", "state":
        if got[part] != wanted[part]:
            raise Difference(f"other {part}\n{_first_difference(got[part], wanted[part])}")
    # The warnings of one kernel may merge, so there may be fewer of a kind.
    repeats = got["warnings"] - wanted["warnings"]
    if got["warnings"].keys() != wanted["warnings"].keys() or (repeats and not may_repeat):
        raise Difference(f"other warnings\n{got['warnings']} instead of {wanted['warnings']}")


def _first_difference(got, wanted, path=()):
    if type(got) is type(wanted) is tuple and len(got) == len(wanted) and got[:1] == wanted[:1]:
        for position, (mine, its) in enumerate(zip(got, wanted, strict=True)):
            if type(mine) is not type(its) or mine != its:
                return _first_difference(mine, its, (*path, position - 1))
    return f"at {list(path)}: {got!r:.500}\ninstead of {wanted!r:.500}"
