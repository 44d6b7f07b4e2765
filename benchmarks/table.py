"""Times every NumPy entry of the infer table alone, at three sizes, against eager.

A function on its own has nothing to fuse with, so this is pijit's worst case.

    python benchmarks/table.py -k "[10000]" --peers ""
"""

import functools
import sys
import warnings
from pathlib import Path

from harness import Case, main

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

import numpy_calls  # noqa: E402

SIZES = (10, 10**4, 10**7)


@functools.lru_cache(maxsize=4)
def _operand(size, name):
    return numpy_calls.everyday(size)[name]()


def _operands(size, names):
    """Copying is cheaper than drawing ten million numbers again."""
    makers = numpy_calls.everyday(size)
    return tuple(_operand(size, x).copy() if x in "abkjvwuimp" else makers[x]() for x in names)


def cases():
    for size in SIZES:
        for name in numpy_calls.table_names():
            for call in numpy_calls.calls_of(name)[:1]:
                function, names = numpy_calls.function_of(call)
                make = functools.partial(_operands, size, names)
                yield Case(f"{call} [{size}]", function, make, rtol=1e-7)


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        main(list(cases()), __doc__.splitlines()[0])
