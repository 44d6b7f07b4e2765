"""The functions of `scipy.special` that are no ufuncs, written so that each row stays in cache.

Like SciPy's, they raise no floating-point flag for an infinite operand where SciPy hides it.

    logsumexp(x)  ->  log1p(sum(exp(x - peak) where x < peak) + ties - 1) + peak
"""

from __future__ import annotations

from types import ModuleType
from typing import Any

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract
from pijit.ir.arrays import ArrayValue
from pijit.ir.values import FALSE, NONE, TRUE
from pijit.special_funcs.numpy.pointwise import choose, is_of_kind
from pijit.special_funcs.table import definition, once_imported


def _is_real_array(b: Builder, x: Abstract, /, axis: Abstract = NONE) -> bool:
    return isinstance(x, ArrayValue) and is_of_kind(x, "f")


def _is_unweighted(
    b: Builder, a: Abstract, /, axis: Abstract = NONE, *, keepdims: Abstract = FALSE
) -> bool:
    return _is_real_array(b, a) and keepdims in (TRUE, FALSE)


def logsumexp(a: Any, /, axis: Any = None, *, keepdims: bool = False) -> Any:
    peak = a.max(axis, keepdims=axis is not None or keepdims)
    is_peak = a == peak
    is_counted = np.isfinite(peak) & ~is_peak
    terms = np.exp(choose(is_counted, a, 0) - choose(is_counted, peak, 0))
    # The largest term is left out of the sum, where it would swallow the digits of the others.
    rest = choose(is_counted, terms, 0).sum(axis, keepdims=keepdims)
    ties = is_peak.astype(a.dtype).sum(axis, keepdims=keepdims)
    top = peak if keepdims or axis is None else peak.max(axis)  # over axes of one element
    return np.log1p(rest + np.maximum(ties - 1, 0)) + top


def softmax(x: Any, /, axis: Any = None) -> Any:
    terms = np.exp(x - x.max(axis, keepdims=axis is not None))
    return terms / terms.sum(axis, keepdims=axis is not None)


def log_softmax(x: Any, /, axis: Any = None) -> Any:
    peak = x.max(axis, keepdims=axis is not None)
    shifted = x - choose(np.isfinite(peak), peak, 0)
    total = np.exp(shifted).sum(axis, keepdims=axis is not None)
    return shifted - choose(total == 0, -np.inf, np.log(choose(total == 0, 1, total)))


@once_imported("scipy.special")
def _register(module: ModuleType) -> None:
    definition(module.logsumexp, when=_is_unweighted)(logsumexp)
    definition(module.softmax, when=_is_real_array)(softmax)
    definition(module.log_softmax, when=_is_real_array)(log_softmax)
