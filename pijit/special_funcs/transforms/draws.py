"""Derivatives of normal and uniform draws by their parameters. The stream stays NumPy's.

rng.normal(loc, scale)   ->   loc + scale * rng.standard_normal()
"""

from __future__ import annotations

from types import ModuleType
from typing import Any

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract
from pijit.ir.values import NONE, Constant
from pijit.special_funcs.table import once_imported
from pijit.special_funcs.transforms.definitions import differentiable
from pijit.special_funcs.transforms.seal import is_differentiating
from pijit.special_funcs.transforms.sections import is_inexact, is_numeric


def _stretched(draw: Any, start: Any, width: Any, size: Any) -> Any:
    if size is None and not isinstance(start, np.ndarray) and not isinstance(width, np.ndarray):
        if width < 0:
            raise ValueError
        return float(start) + float(width) * draw()
    width = width * np.ones(1)
    units = draw((start + width).shape if size is None else size)
    result = start + width * units
    if (width < 0).any() or result.shape != units.shape:
        raise ValueError
    return result


def normal(rng: Any, /, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return _stretched(rng.standard_normal, loc, scale, size)


def uniform(rng: Any, /, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    width = np.float64(1) * high - low
    if not np.isfinite(np.sum(width)):
        raise OverflowError
    return _stretched(rng.random, low, width, size)


def _may_vary(b: Builder, rng: Abstract, /, *args: Abstract, **kwargs: Abstract) -> bool:
    size = b.parts(args[2] if len(args) > 2 else kwargs.get("size", NONE))
    if size is not None and not size.items:
        return False
    given = [*args[:2], *(value for name, value in kwargs.items() if name != "size")]
    are_plain = all(is_numeric(each) and getattr(each, "ndim", 1) for each in given)
    varies = any(is_inexact(each) and not isinstance(each, Constant) for each in given)
    return is_differentiating(b) and are_plain and varies


@once_imported("numpy.random")
def _register(module: ModuleType) -> None:
    differentiable(module.Generator.normal, when=_may_vary, first=True)(normal)
    differentiable(module.Generator.uniform, when=_may_vary, first=True)(uniform)
