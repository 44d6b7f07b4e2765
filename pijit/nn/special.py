"""The error function, which NumPy lacks. It is the engine's formula, which compiled code uses.

erf(a) = -expm1(-a - a P(a))
"""

from __future__ import annotations

import numpy as np

from pijit.nn.arguments import Array


def erf(x: Array) -> Array:
    from pijit.ge.maths.coefficients import COEFFICIENTS  # Its package loads LLVM.

    is_double = x.dtype.itemsize >= 8
    a = np.minimum(np.abs(x), 6.0 if is_double else 4.0, dtype=float if is_double else np.float32)
    polynomial = np.zeros_like(a)
    for coefficient in reversed(COEFFICIENTS["double" if is_double else "float"]["erf"]):
        polynomial *= a
        polynomial += coefficient
    return np.copysign(np.expm1(-a - a * polynomial).astype(x.dtype, copy=False), x)
