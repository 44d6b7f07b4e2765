"""The partial derivatives of the elementwise rules, as formulas that serve every mode.

`X` and `Z` are the first and second operand, and `Y` is the result. A change `dx` of an operand
changes the result by `partial * dx`, or by the real part of that if the result is real. So one
formula also covers the functions that are not holomorphic, such as `imag`. A partial that is a
comparison stands for one or zero.

    "tanh": (1 - Y * Y,)
"""

from __future__ import annotations

import functools
import importlib
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from pijit.ops import elementwise, foreign
from pijit.ops.elementwise import Dtype, Rule


@dataclass(frozen=True)
class Formula:
    """A rule applied to formulas and numbers; or, with no operands, `X`, `Y`, `Z` or `C`."""

    name: str
    operands: tuple[Any, ...] = ()

    def __add__(self, other: Any) -> Formula:
        return of("add", self, other)

    def __radd__(self, other: Any) -> Formula:
        return of("add", other, self)

    def __sub__(self, other: Any) -> Formula:
        return of("subtract", self, other)

    def __rsub__(self, other: Any) -> Formula:
        return of("subtract", other, self)

    def __mul__(self, other: Any) -> Formula:
        return of("multiply", self, other)

    def __rmul__(self, other: Any) -> Formula:
        return of("multiply", other, self)

    def __truediv__(self, other: Any) -> Formula:
        return of("divide", self, other)

    def __rtruediv__(self, other: Any) -> Formula:
        return of("divide", other, self)

    def __neg__(self) -> Formula:
        return of("negative", self)


def of(name: str, *operands: Any) -> Formula:
    return Formula(name, operands)


def _identity(e: Any, t: Dtype, x: Any) -> Any:
    return x


def _scale(e: Any, t: Dtype, x: Any, y: Any) -> Any:
    if t.kind != "c":
        return e.select(e.compare("oeq", x, 0) | e.compare("oeq", y, 0), 0, x * y)
    first, second = (e.compare("oeq", z[0], 0) & e.compare("oeq", z[1], 0) for z in (x, y))
    product = elementwise.multiply.scalar(e, t, x, y)
    return e.select(first | second, 0, product[0]), e.select(first | second, 0, product[1])


# The product of the chain rule. Zero times anything is zero, so that an infinite or undefined
# derivative does no harm where its value is not used, as in the other branch of `np.where`.
scale = Rule("scale", "fc", _scale, cost=2)
stop_gradient = Rule("stop_gradient", "biufc", _identity, cost=0)
detach = Rule("detach", "fc", _identity, cost=0)  # the same, until a custom rule has been applied

X, Z, C, Y = OPERANDS = Formula("x"), Formula("z"), Formula("condition"), Formula("y")
CONJUGATE = Formula("conjugate the change")

_LN2, _LN10, _ERF = math.log(2), math.log(10), 2 / math.sqrt(math.pi)
_RADIUS2 = X * X + Z * Z


def _share(wins: str, first: Formula, second: Formula) -> Formula:
    """Equal operands of a maximum or minimum share the derivative."""
    return of("where", 1, of("where", 0.5, 0, of("equal", first, second)), of(wins, first, second))


def _extremum(wins: str, skips_nan: bool = False) -> tuple[Formula, ...]:
    shares = _share(wins, X, Z), _share(wins, Z, X)
    if not skips_nan:
        return shares
    return of("where", 1, shares[0], of("isnan", Z)), of("where", 1, shares[1], of("isnan", X))


def _over_root(square: Formula) -> Formula:
    return 1 / of("sqrt", square)


# One entry for each operand. A zero is a true derivative; a missing one is an error.
PARTIALS: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("positive", "cast", "real"), (1,)),
    **dict.fromkeys(("floor", "ceil", "trunc", "rint", "stop_gradient", "detach"), (0,)),
    **dict.fromkeys(("multiply", "multiply_fused", "scale"), (Z, X)),
    **dict.fromkeys(("deg2rad", "radians"), (math.pi / 180,)),
    **dict.fromkeys(("rad2deg", "degrees"), (180 / math.pi,)),
    **dict.fromkeys(("absolute", "fabs"), (of("sign", X),)),
    "sign": (0,),
    "imag": (-1j,),
    "make_complex": (1, 1j),
    "conjugate": (CONJUGATE,),
    "where": (C, of("invert", C), 0),
    "add": (1, 1),
    "subtract": (1, -1),
    "negative": (-1,),
    "divide": (1 / Z, -(Y * (1 / Z))),
    "square": (2 * X,),
    "reciprocal": (-(Y * Y),),
    "sqrt": (0.5 / Y,),
    "cbrt": (1 / (3 * Y * Y),),
    "power": (of("scale", Z, of("power", X, Z - 1)), of("scale", Y, of("log", X))),
    "copysign": (of("sign", X) * of("copysign", 1, Z), 0),
    "floor_divide": (0, 0),
    "remainder": (1, -of("floor_divide", X, Z)),
    "fmod": (1, of("rint", (Y - X) / Z)),
    "divmod_0": (0, 0),
    "divmod_1": (1, -of("floor_divide", X, Z)),
    "modf_0": (1,),
    "modf_1": (0,),
    "frexp_0": (Y / X,),
    "ldexp": (of("exp2", Z), 0),
    "nextafter": (1, 0),
    "fused": (Z, X, 1),
    "heaviside": (0, of("equal", X, 0)),
    "maximum": _extremum("greater"),
    "minimum": _extremum("less"),
    "fmax": _extremum("greater", skips_nan=True),
    "fmin": _extremum("less", skips_nan=True),
    "exp": (Y,),
    "exp2": (_LN2 * Y,),
    "expm1": (of("exp", X),),
    "log": (1 / X,),
    "log2": (1 / _LN2 / X,),
    "log10": (1 / _LN10 / X,),
    "log1p": (1 / (1 + X),),
    "logaddexp": (of("exp", X - Y), of("exp", Z - Y)),
    "logaddexp2": (of("exp2", X - Y), of("exp2", Z - Y)),
    "sin": (of("cos", X),),
    "cos": (-of("sin", X),),
    "tan": (1 + Y * Y,),
    "arcsin": (_over_root((1 - X) * (1 + X)),),
    "arccos": (-_over_root((1 - X) * (1 + X)),),
    "arctan": (1 / (1 + X * X),),
    "arctan2": (Z / _RADIUS2, -X / _RADIUS2),
    "hypot": (of("scale", X, 1 / Y), of("scale", Z, 1 / Y)),
    "sinh": (of("cosh", X),),
    "cosh": (of("sinh", X),),
    "tanh": (1 - Y * Y,),
    "arcsinh": (_over_root(1 + X * X),),
    "arccosh": (_over_root(X - 1) * _over_root(X + 1),),
    "arctanh": (1 / ((1 - X) * (1 + X)),),
    "erf": (_ERF * of("exp", -(X * X)),),
    "erfc": (-_ERF * of("exp", -(X * X)),),
    "ndtr": (of("exp", -0.5 * X * X) / math.sqrt(2 * math.pi),),
    "ndtri": (math.sqrt(2 * math.pi) * of("exp", 0.5 * Y * Y),),
    "log_ndtr": (of("exp", -0.5 * X * X - Y) / math.sqrt(2 * math.pi),),
    "erfinv": (of("exp", Y * Y) / _ERF,),
    "expit": (Y * (1 - Y),),
    "log_expit": (1 / (1 + of("exp", X)),),
    "logit": (1 / (X * (1 - X)),),
    "xlogy": (of("log", Z), of("scale", X, 1 / Z)),
    "xlog1py": (of("log1p", Z), of("scale", X, 1 / (1 + Z))),
    **dict.fromkeys(("gammaln", "lgamma", "loggamma"), (of("psi", X),)),
    "gamma": (Y * of("psi", X),),
    "psi": (of("_zeta", 2, X),),
    "_zeta": (None, -(X * of("_zeta", X + 1, Z))),
    "betaln": (of("psi", X) - of("psi", X + Z), of("psi", Z) - of("psi", X + Z)),
    "beta": (Y * (of("psi", X) - of("psi", X + Z)), Y * (of("psi", Z) - of("psi", X + Z))),
    "erfcx": (2 * X * Y - _ERF,),
    "j0": (-of("j1", X),),
    "j1": (0.5 * (of("j0", X) - of("jv", 2, X)),),
    "jv": (None, 0.5 * (of("jv", X - 1, Z) - of("jv", X + 1, Z))),
    "i0": (of("i1", X),),
    "i1": (0.5 * (of("i0", X) + of("iv", 2, X)),),
    "iv": (None, 0.5 * (of("iv", X - 1, Z) + of("iv", X + 1, Z))),
    "rel_entr": (1 + of("log", X / Z), -of("scale", X, 1 / Z)),
    "kl_div": (of("log", X / Z), 1 - of("scale", X, 1 / Z)),
    "huber": (of("maximum", of("absolute", Z) - X, 0), of("maximum", -X, of("minimum", X, Z))),
    "entr": (-1 - of("log", X),),
}
PARTIALS["float_power"] = PARTIALS["power"]

# Rules whose value and derivative are finite wherever their operands are, overflow aside.
TAME = frozenset(
    "positive cast real imag conjugate make_complex add subtract negative multiply multiply_fused "
    "square maximum minimum absolute fabs exp expm1 sin cos tanh arctan erf expit".split()
)
# Of the others, those whose derivative is finite wherever their value is.
SINGULAR_TOGETHER = frozenset("divide reciprocal log log2 log10 log1p scale".split())
# Rules by which a program may put aside an infinity or a NaN.
SELECTING = frozenset("where fmax fmin isnan isinf isfinite".split())

# Where a complex operand makes a difference. None: there is no formula for it.
_COMPLEX: dict[str, tuple[Any, ...] | None] = {
    "absolute": (of("scale", of("conjugate", X), 1 / Y),),
    **dict.fromkeys(("sign", "maximum", "minimum", "fmax", "fmin")),
}


def partial(rule: Rule, dtype: Dtype, position: int) -> Any:
    """The formula or number for one operand of a rule that works in `dtype`, or None."""
    found = PARTIALS.get(rule.name)
    if dtype.kind == "c":
        found = _COMPLEX.get(rule.name, found)
    if found is None:
        return None
    return found[position] if position < len(found) else 0  # the mask of a masked operation


@functools.cache
def library_rule(name: str, dtype: Dtype, count: int) -> Rule | None:
    """For a formula that names a function without inline code: NumPy's or SciPy's own loop."""
    try:
        is_numpys = isinstance(getattr(np, name, None), np.ufunc)
        owner = np if is_numpys else importlib.import_module("scipy.special._ufuncs")
    except ImportError:
        return None
    ufunc = getattr(owner, name, None)
    loop = ufunc and foreign.loop_for(ufunc, (dtype,) * (count + 1))
    if not loop:
        return None
    return Rule(
        name, dtype.kind, lambda e, t, *xs: e.foreign(loop, *xs)[0], 0, foreign.COST, ufunc=ufunc
    )
