"""Densities and distribution functions of `scipy.stats`, as their formulas.

SciPy spends tens of microseconds on each call in sorting out bad parameters and points outside the
support. A definition requires that there are none, and otherwise leaves the call to SciPy.

    norm.logpdf(x, loc, scale)   ->   z = (x - loc) / scale;  -z * z / 2 - log(sqrt(2 pi) * scale)
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract
from pijit.ir import types
from pijit.ir.arrays import ArrayValue
from pijit.ir.values import Constant, Value
from pijit.special_funcs.numpy import views
from pijit.special_funcs.numpy.definitions import require
from pijit.special_funcs.table import entry, once_imported

special: Any = None  # `scipy.special`, once the user has imported it
Formula = Callable[..., Any]
_LOG_ROOT_TAU = 0.5 * math.log(math.tau)


def _anywhere(z: Any) -> Any:
    return True


def _positive(z: Any) -> Any:
    return (z > 0) & (z < np.inf)


def _fraction(z: Any) -> Any:
    return (z > 0) & (z < 1)


def _student(z: Any, df: Any) -> Any:
    height = np.log(special.poch(0.5 * df, 0.5)) - 0.5 * (np.log(df) + math.log(math.pi))
    return height - (df + 1) / 2 * np.log1p(z * z / df)


def _gamma(z: Any, a: Any) -> Any:
    return (a - 1.0) * np.log(z) - z - special.gammaln(a)


def _beta(z: Any, a: Any, b: Any) -> Any:
    return (b - 1.0) * np.log1p(-z) + (a - 1.0) * np.log(z) - special.betaln(a, b)


def _lognormal(z: Any, s: Any) -> Any:
    return -(np.log(z) ** 2) / (2 * s**2) - np.log(s * z * math.sqrt(math.tau))


def _chi_squared(z: Any, df: Any) -> Any:
    return _gamma(z / 2.0, df / 2.0) - math.log(2)


def _poisson(k: Any, mu: Any) -> Any:
    require(np.all((k >= 0) & (k < np.inf) & (np.floor(k) == k)) and np.all(_positive(mu)))
    return k * np.log(mu) - special.gammaln(k + 1.0) - mu


def _binomial(k: Any, n: Any, p: Any) -> Any:
    is_whole = (np.floor(k) == k) & (np.floor(n) == n) & (n < np.inf)
    require(np.all(is_whole & (k >= 0) & (k <= n)) and np.all(_fraction(p)))
    ways = special.gammaln(n + 1.0) - (special.gammaln(k + 1.0) + special.gammaln(n - k + 1.0))
    return ways + k * np.log(p) + (n - k) * np.log1p(-p)


# For each family, where its standard form is evaluated, and the logarithm of its density there.
_DENSITIES: dict[str, tuple[Formula, Formula]] = {
    "norm": (_anywhere, lambda z: -(z**2) / 2.0 - _LOG_ROOT_TAU),
    "t": (_anywhere, _student),
    "expon": (_positive, lambda z: -z),
    "gamma": (_positive, _gamma),
    "chi2": (_positive, _chi_squared),
    "lognorm": (_positive, _lognormal),
    "beta": (_fraction, _beta),
}
_TAILS: dict[tuple[str, str], Formula] = {
    ("norm", "cdf"): lambda z: special.ndtr(z),
    ("norm", "sf"): lambda z: special.ndtr(-z),
    ("norm", "logcdf"): lambda z: special.log_ndtr(z),
    ("norm", "logsf"): lambda z: special.log_ndtr(-z),
    ("t", "cdf"): lambda z, df: special.stdtr(df, z),
    ("t", "sf"): lambda z, df: special.stdtr(df, -z),
    ("gamma", "cdf"): lambda z, a: special.gammainc(a, z),
    ("chi2", "cdf"): lambda z, df: special.chdtr(df, z),
    ("chi2", "sf"): lambda z, df: special.chdtrc(df, z),
}


def _standardised(inside: Formula, x: Any, *parameters: Any) -> Any:
    """The parameters are those of the shape, then the location and the scale."""
    for parameter in (*parameters[:-2], parameters[-1]):
        require(np.all(_positive(parameter)))
    z = np.divide(np.subtract(x, parameters[-2]), parameters[-1])
    require(np.all(inside(z)))
    return z


def _tail(inside: Formula, formula: Formula, x: Any, *parameters: Any) -> Any:
    return formula(_standardised(inside, x, *parameters), *parameters[:-2])


def _log_density(inside: Formula, formula: Formula, x: Any, *parameters: Any) -> Any:
    return _tail(inside, formula, x, *parameters) - np.log(parameters[-1])


def _density(inside: Formula, formula: Formula, x: Any, *parameters: Any) -> Any:
    return np.exp(_tail(inside, formula, x, *parameters)) / parameters[-1]


def _normal_quantile(q: Any, loc: Any, scale: Any) -> Any:
    require(np.all(_fraction(q)) and np.all(_positive(scale)) and np.all(np.isfinite(loc)))
    return special.ndtri(q) * scale + loc


def _is_double(value: Abstract) -> bool:
    """SciPy would begin in a narrower dtype, and widen on the way."""
    is_number = isinstance(value, Value) and isinstance(value.type, types.Scalar)
    has_axes = isinstance(value, ArrayValue) and value.ndim > 0
    return (is_number or has_axes) and value.type.dtype in (np.float64, np.int64)  # type: ignore[union-attr]


def _define(family: Any, method: str, python: Formula, *fixed: Formula) -> None:
    is_discrete = hasattr(family, "pmf")
    first = "k" if is_discrete else "q" if method == "ppf" else "x"
    names = [first, *(family.shapes or "").replace(",", " ").split()]
    defaults = {} if is_discrete else {"loc": Constant(0), "scale": Constant(1)}
    either = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature(
        [inspect.Parameter(name, either) for name in names]
        + [inspect.Parameter(name, either, default=value) for name, value in defaults.items()]
    )

    @entry(getattr(type(family), method))
    def evaluate(b: Builder, owner: Abstract, /, *args: Abstract, **kwargs: Abstract) -> Any:
        if not isinstance(owner, Value) or b.hint_of(owner).example is not family:
            return NotImplemented
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError:
            return NotImplemented
        bound.apply_defaults()
        if not all(map(_is_double, bound.args)) or b.failed("same family"):
            return NotImplemented
        b.guard_identity(owner, family, b.site("same family"))
        result = b.call(python, *fixed, *bound.args)
        is_array = isinstance(result, ArrayValue)
        return views.in_order(b, result, range(result.ndim)) if is_array else result


@once_imported("scipy.stats")
def _register(module: ModuleType) -> None:
    global special
    import scipy.special as special

    for name, (inside, formula) in _DENSITIES.items():
        _define(getattr(module, name), "logpdf", _log_density, inside, formula)
        _define(getattr(module, name), "pdf", _density, inside, formula)
    for (name, method), formula in _TAILS.items():
        _define(getattr(module, name), method, _tail, _DENSITIES[name][0], formula)
    _define(module.norm, "ppf", _normal_quantile)
    _define(module.poisson, "logpmf", _poisson)
    _define(module.poisson, "pmf", lambda k, mu: np.exp(_poisson(k, mu)))
    _define(module.binom, "logpmf", _binomial)
