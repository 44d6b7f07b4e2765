"""Transcendental functions as LLVM code, for float32 and float64 at any number of lanes.

A lane's result depends on that lane's arguments alone, not on its neighbours or on how many there
are. The divide, overflow and invalid flags are raised exactly when libm raises them. Underflow is
raised whenever it happens, and sometimes when it does not.

    code = module.function("sigmoid", "<8 x double>", ["<8 x double>"])
    code.ret(1.0 / (1.0 + maths.call(code, "exp", -code.params[0])))
"""

from __future__ import annotations

from collections.abc import Callable

from pijit.ge.llvm import Code, Module, Reg, mangle
from pijit.ge.maths.error_function import erf, erfc
from pijit.ge.maths.exponential import cosh, exp, exp2, expm1, sinh, tanh
from pijit.ge.maths.floats import Floats
from pijit.ge.maths.inverse_trigonometric import arccos, arcsin, arctan, arctan2
from pijit.ge.maths.logarithm import arccosh, arcsinh, arctanh, log, log1p, log2, log10
from pijit.ge.maths.powers import cbrt, hypot, power
from pijit.ge.maths.trigonometric import cexp, cos, sin, tan

__all__ = ["NAMES", "call", "call_pair"]

_SINGLES: tuple[Callable[..., Reg], ...] = (
    *(exp, exp2, expm1, sinh, cosh, tanh),
    *(log, log2, log10, log1p, arcsinh, arccosh, arctanh),
    *(sin, cos, tan, arcsin, arccos, arctan, arctan2),
    *(power, hypot, cbrt, erf, erfc),
)
_RECIPES = {recipe.__name__: recipe for recipe in _SINGLES}
_PAIR_RECIPES = {"cexp": cexp}

NAMES: frozenset[str] = frozenset([*_RECIPES, *_PAIR_RECIPES])


def call(code: Code, name: str, *args: Reg) -> Reg:
    """The function that NumPy calls `name`, of arguments that all have one type."""
    kind = args[0].type
    symbol = _symbol(name, kind)
    if symbol not in code.module.functions:
        body = _start(code.module, name, kind, args)
        body.ret(_RECIPES[name](Floats(body, name), *body.params))
    return code.call(symbol, kind, *args)


def call_pair(code: Code, name: str, *args: Reg) -> tuple[Reg, Reg]:
    """Like `call`, for a function with two results: the real and imaginary parts of `cexp`."""
    kind = args[0].type
    symbol, both = _symbol(name, kind), f"{{{kind}, {kind}}}"
    if symbol not in code.module.functions:
        body = _start(code.module, name, both, args)
        pair = Reg(body, both, "poison")
        for position, part in enumerate(_PAIR_RECIPES[name](Floats(body, name), *body.params)):
            pair = body.emit(both, f"insertvalue {pair}, {part}, {position}")
        body.ret(pair)
    pair = code.call(symbol, both, *args)
    return code.emit(kind, f"extractvalue {pair}, 0"), code.emit(kind, f"extractvalue {pair}, 1")


def _symbol(name: str, kind: str) -> str:
    return f"maths.{name}.{mangle(kind)}"


def _start(module: Module, name: str, result: str, args: tuple[Reg, ...]) -> Code:
    kinds = [arg.type for arg in args]
    return module.function(_symbol(name, kinds[0]), result, kinds, tail="noinline")
