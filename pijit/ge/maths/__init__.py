"""Transcendental functions as LLVM code, for float32 and float64 at any number of lanes.

A lane's result depends on that lane's arguments alone, not on its neighbours or on how many there
are. The divide, overflow and invalid flags are raised exactly when libm raises them. Underflow is
raised whenever it happens, and sometimes when it does not.

Each function is written once per module and type, and never inlined: from two registers' worth of
lanes the call costs almost nothing, and LLVM compiles the body only once.

    code = module.function("sigmoid", "<8 x double>", ["<8 x double>"])
    code.ret(1.0 / (1.0 + maths.call(code, "exp", -code.params[0])))
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from pijit.ge import toolchain
from pijit.ge.llvm import Code, Reg, bits_of, lanes_of, mangle, struct_of
from pijit.ge.maths.error_function import erf, erfc
from pijit.ge.maths.exponential import cosh, exp, exp2, expm1, sinh, tanh
from pijit.ge.maths.floats import Floats
from pijit.ge.maths.inverse_trigonometric import arccos, arcsin, arctan, arctan2
from pijit.ge.maths.logarithm import arccosh, arcsinh, arctanh, log, log1p, log2, log10
from pijit.ge.maths.powers import cbrt, hypot, power
from pijit.ge.maths.trigonometric import cexp, cos, sin, tan

__all__ = ["NAMES", "call", "call_pair"]

_FUNCTIONS: tuple[Callable[..., Reg | list[Reg]], ...] = (
    *(exp, exp2, expm1, sinh, cosh, tanh),
    *(log, log2, log10, log1p, arcsinh, arccosh, arctanh),
    *(sin, cos, tan, cexp, arcsin, arccos, arctan, arctan2),
    *(power, hypot, cbrt, erf, erfc),
)
_RECIPES = {recipe.__name__: recipe for recipe in _FUNCTIONS}

NAMES: frozenset[str] = frozenset(_RECIPES)


def call(code: Code, name: str, *args: Reg) -> Reg:
    """The function that NumPy calls `name`, of arguments that all have one type."""
    (result,) = _results(code, name, args, 1)
    return result


def call_pair(code: Code, name: str, *args: Reg) -> tuple[Reg, Reg]:
    """Like `call`, for a function with two results: the real and imaginary parts of `cexp`."""
    first, second = _results(code, name, args, 2)
    return first, second


def _results(code: Code, name: str, args: Sequence[Reg], count: int) -> list[Reg]:
    kind = args[0].type
    lanes = lanes_of(kind)
    # Several registers at once hide latency. More than these only spill, and compile slowly.
    registers = 2 if name == "power" else 4
    if lanes * bits_of(kind) > registers * 8 * toolchain.vector_bytes():
        low, high = (
            _results(code, name, [code.shuffle(arg, arg, half) for arg in args], count)
            for half in (range(lanes // 2), range(lanes // 2, lanes))
        )
        return [code.shuffle(*halves, range(lanes)) for halves in zip(low, high, strict=True)]
    symbol, result = f"maths.{name}.{mangle(kind)}", struct_of([kind] * count)
    if symbol not in code.module.functions:
        _define(code.module.function(symbol, result, [kind] * len(args), tail="noinline"), name)
    return code.fields(code.call(symbol, result, *args), [kind] * count)


def _define(code: Code, name: str) -> None:
    values = _RECIPES[name](Floats(code, name), *code.params)
    code.ret(code.aggregate(code.result, [values] if isinstance(values, Reg) else values))
