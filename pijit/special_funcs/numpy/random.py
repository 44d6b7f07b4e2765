"""`np.random`: the methods of `Generator`, and the commonest of the legacy functions.

All checks come before the draw, since it is an effect. Parameters that NumPy might refuse, and the
methods that are not here, make a typed call, which leaves the same state.

    rng.normal(mean, 2.0, n)  ->  z = fill rng (standard_normal);  mean + 2.0 * z, which fuses
"""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Sequence
from types import MethodType, ModuleType
from typing import Any

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Decline, make_tuple
from pijit.ir.arrays import ArrayValue
from pijit.ir.symbolic import Sym
from pijit.ir.types import FLOAT, INT, Scalar
from pijit.ir.values import FALSE, NONE, TRUE, Constant, Value, range_of
from pijit.ops import arrays as ops
from pijit.ops import elementwise as rules
from pijit.ops import random
from pijit.special_funcs import numbers, purity, sampling, table
from pijit.special_funcs.numpy import operands, views
from pijit.special_funcs.numpy.searching import search
from pijit.special_funcs.table import Handler, entry, entry_for_type, once_imported

Shape = tuple[Sym, ...] | None  # None for a single number
_FLOAT64, _FLOAT32, _INT64 = np.dtype(np.float64), np.dtype(np.float32), np.dtype(np.int64)
_ZERO, _ONE = Constant(0.0), Constant(1.0)
# NumPy's C code does this arithmetic, and reports no floating-point error.
_ADD, _SUBTRACT, _MULTIPLY = map(rules.silent, (rules.add, rules.subtract, rules.multiply))
_BELOW_ZERO, _ABOVE_ONE = math.nextafter(0.0, -1.0), math.nextafter(1.0, 2.0)
_SUM_TOLERANCE = 1e-9  # well inside NumPy's, however the probabilities are added


@dataclasses.dataclass(frozen=True)
class _Parameter:
    """Values strictly between the limits are certainly valid."""

    name: str
    default: float | None = None
    low: float = 0.0
    high: float = math.inf


def _anywhere(name: str, default: float | None = None) -> _Parameter:
    return _Parameter(name, default, -math.inf)


_LOCATION_AND_SCALE = (_anywhere("loc", 0.0), _Parameter("scale", 1.0))
# Each is the C function `random_<name>` of these parameters.
_EXPORTED: dict[str, tuple[_Parameter, ...]] = {
    "beta": (_Parameter("a"), _Parameter("b")),
    "chisquare": (_Parameter("df"),),
    "f": (_Parameter("dfnum"), _Parameter("dfden")),
    "gamma": (_Parameter("shape"), _Parameter("scale", 1.0)),
    "geometric": (_Parameter("p", high=_ABOVE_ONE),),
    "gumbel": _LOCATION_AND_SCALE,
    "laplace": _LOCATION_AND_SCALE,
    "logistic": _LOCATION_AND_SCALE,
    "lognormal": (_anywhere("mean", 0.0), _Parameter("sigma", 1.0)),
    "pareto": (_Parameter("a"),),
    "poisson": (_Parameter("lam", 1.0, _BELOW_ZERO, 1e18),),
    "power": (_Parameter("a"),),
    "rayleigh": (_Parameter("scale", 1.0),),
    "standard_cauchy": (),
    "standard_gamma": (_Parameter("shape"),),
    "standard_t": (_Parameter("df"),),
    "vonmises": (_anywhere("mu"), _Parameter("kappa")),
    "wald": (_Parameter("mean"), _Parameter("scale")),
    "weibull": (_Parameter("a"),),
    "zipf": (_Parameter("a", low=1.0),),
}
_DISCRETE = ("geometric", "poisson", "zipf")


def _is_legacy(b: Builder, generator: Abstract) -> bool:
    return b.class_of(generator) is np.random.RandomState


def _shape(b: Builder, size: Abstract) -> Shape:
    return None if size == NONE else tuple(views.extents_of(b, size))


def _draw(
    b: Builder,
    generator: Any,
    name: str,
    parameters: Sequence[Value],
    shape: Shape,
    kind: Scalar = FLOAT,
) -> Any:
    """One number of this kind, or an array of its dtype."""
    if name.startswith("random_") and random.c_function(name) is None:
        raise Decline(f"NumPy does not export `{name}`")
    b.rely_on("generator is free")
    attrs = {"distribution": name, "site": b.site("generator is free")}
    if shape is None:
        node = b.node(random.DRAW, [generator, *parameters], kind, **attrs)
        result = node.result
    else:
        result = b.call(np.empty, make_tuple([extent.plain() for extent in shape]), kind.dtype)
        if result.node is None or result.node.op is not ops.ALLOCATE:
            raise Decline("the size is not valid")
        node = b.node(random.FILL, [generator, result, *parameters], **attrs)
    b.wrote(node)
    return result


def _real(b: Builder, given: Abstract) -> Value:
    value = operands.operand(b, given)
    if value is None or operands.dtype_of(value).kind == "c":
        raise Decline("a parameter is not real")
    if isinstance(value, ArrayValue):
        return operands.cast(b, value, _FLOAT64)
    return numbers.convert(b, value, FLOAT)


def _require_between(b: Builder, value: Value, low: float, high: float) -> None:
    valid = b.call(operator.and_, b.call(operator.gt, value, low), b.call(operator.lt, value, high))
    if isinstance(valid, ArrayValue):
        valid = b.call(np.all, valid)
    if valid == FALSE:
        raise Decline("a parameter is at or beyond its limit")
    b.require(b.call(operator.truth, valid), "parameters are valid")


def _number(b: Builder, given: Abstract, parameter: _Parameter) -> Value:
    value = _real(b, given)
    if isinstance(value, ArrayValue):
        raise Decline("a parameter is an array")
    _require_between(b, value, parameter.low, parameter.high)
    return value


def _exported(name: str, parameters: Sequence[_Parameter]) -> Handler:
    names = [*(parameter.name for parameter in parameters), "size"]
    defaults = {p.name: Constant(p.default) for p in parameters if p.default is not None}

    def method(b: Builder, generator: Abstract, /, *args: Abstract, **kwargs: Abstract) -> Any:
        positional = dict(zip(names, args, strict=False))
        given: dict[str, Abstract] = {"size": NONE, **defaults, **positional, **kwargs}
        if len(args) > len(names) or set(given) != set(names) or positional.keys() & kwargs:
            return NotImplemented
        values = [_number(b, given[parameter.name], parameter) for parameter in parameters]
        kind = INT if name in _DISCRETE else FLOAT
        return _draw(b, generator, f"random_{name}", values, _shape(b, given["size"]), kind)

    return method


def _standard(name: str, single: str) -> Handler:
    """`single` is the C function that serves float32."""

    def method(b: Builder, generator: Abstract, /, size: Abstract = NONE, **options: Any) -> Any:
        if set(options) - {"dtype"} or (options and _is_legacy(b, generator)):
            return NotImplemented
        dtype = operands.dtype_argument(b, options.get("dtype", NONE), _FLOAT64)
        if dtype == _FLOAT64:
            return _draw(b, generator, _recipe(b, generator, name), [], _shape(b, size))
        if dtype != _FLOAT32 or size == NONE:
            return NotImplemented
        return _draw(b, generator, single, [], _shape(b, size), Scalar(dtype))

    return method


def _recipe(b: Builder, generator: Abstract, name: str) -> str:
    if name != "random" and not random.rounds_each_step():
        raise Decline("this build of NumPy rounds its distributions differently")
    differs = _is_legacy(b, generator) and name not in ("random", "uniform")
    return f"legacy_{name}" if differs else name


def _shifted(
    b: Builder, generator: Abstract, name: str, shift: Value, scale: Value, size: Abstract
) -> Any:
    """`shift + scale * z`, where `z` is the standard form of the distribution."""
    shape = _shape(b, size)
    if not isinstance(shift, ArrayValue) and not isinstance(scale, ArrayValue):
        return _draw(b, generator, _recipe(b, generator, name), [shift, scale], shape)
    shape = operands.broadcast_shape(b, [shift, scale]) if shape is None else shape
    shift, scale = (operands.broadcast_to(b, value, shape) for value in (shift, scale))
    _recipe(b, generator, name)
    standard = "random" if name == "uniform" else _recipe(b, generator, "standard_normal")
    drawn = _draw(b, generator, standard, [], shape)
    order = range(len(shape))
    scaled = operands.apply_rule(b, _MULTIPLY, _FLOAT64, [scale, drawn], order, shape)
    return operands.apply_rule(b, _ADD, _FLOAT64, [shift, scaled], order, shape)


def normal(
    b: Builder,
    generator: Abstract,
    /,
    loc: Abstract = _ZERO,
    scale: Abstract = _ONE,
    size: Abstract = NONE,
) -> Any:
    shift, spread = _real(b, loc), _real(b, scale)
    _require_between(b, spread, 0.0, math.inf)
    return _shifted(b, generator, "normal", shift, spread, size)


def uniform(
    b: Builder,
    generator: Abstract,
    /,
    low: Abstract = _ZERO,
    high: Abstract = _ONE,
    size: Abstract = NONE,
) -> Any:
    start, stop = _real(b, low), _real(b, high)
    if isinstance(start, ArrayValue) or isinstance(stop, ArrayValue):
        span: Value = operands.apply_rule(b, _SUBTRACT, _FLOAT64, [stop, start])
    else:
        span = b.call(operator.sub, stop, start)
    _require_between(b, span, 0.0, math.inf)
    return _shifted(b, generator, "uniform", start, span, size)


def exponential(
    b: Builder, generator: Abstract, /, scale: Abstract = _ONE, size: Abstract = NONE
) -> Any:
    spread = _number(b, scale, _Parameter("scale"))
    return _draw(b, generator, _recipe(b, generator, "exponential"), [spread], _shape(b, size))


def binomial(
    b: Builder, generator: Abstract, /, n: Abstract, p: Abstract, size: Abstract = NONE
) -> Any:
    trials = numbers.as_index(b, n)
    chance = _number(b, p, _Parameter("p", None, _BELOW_ZERO, _ABOVE_ONE))
    b.require(b.at_least(trials, 0), "parameters are valid")
    return _draw(b, generator, "random_binomial", [chance, trials], _shape(b, size), INT)


def _bounded(
    b: Builder, generator: Abstract, low: Value, last: Value, size: Abstract, kind: Scalar
) -> Any:
    lowest, highest = range_of(kind)
    b.require(b.at_least(last, low), "parameters are valid")
    for bound in low, last:
        b.require(numbers.within(b, bound, lowest, highest), "parameters are valid")
    bits = Scalar(np.dtype(f"u{kind.dtype.itemsize}"))
    span = b.scalar(rules.subtract, INT, last, low)  # It may wrap, and is unsigned.
    parameters = [numbers.convert(b, value, bits) for value in (low, span)]
    name = f"random_bounded_{bits.dtype}_fill"
    is_masked = Constant(_is_legacy(b, generator))
    return _draw(b, generator, name, [*parameters, is_masked], _shape(b, size), kind)


def integers(
    b: Builder,
    generator: Abstract,
    /,
    low: Abstract,
    high: Abstract = NONE,
    size: Abstract = NONE,
    dtype: Abstract | None = None,
    endpoint: Abstract = FALSE,
) -> Any:
    default = int if _is_legacy(b, generator) else np.int64
    wanted = default if dtype is None else b.constant(dtype, "the dtype")
    if wanted is None or (found := operands.native_dtype(wanted)).kind not in "iu":
        return NotImplemented
    bounds = (Constant(0), low) if high == NONE else (low, high)
    first, last = (numbers.as_index(b, bound) for bound in bounds)
    if not b.constant(endpoint, "endpoint"):
        last = numbers.subtract(b, last, Constant(1))
    return _bounded(b, generator, first, last, size, INT if wanted is int else Scalar(found))


def randint(
    b: Builder,
    generator: Abstract,
    /,
    low: Abstract,
    high: Abstract = NONE,
    size: Abstract = NONE,
    dtype: Abstract | None = None,
) -> Any:
    return integers(b, generator, low, high, size, dtype)


@functools.cache
def _chosen_class(cls: type, is_weighted: bool) -> type:
    return type(cls(np.random.PCG64(0)).choice(2, p=[0.5, 0.5] if is_weighted else None))


def _weights(b: Builder, p: Abstract, count: Value) -> ArrayValue:
    weights = operands.operand(b, p)
    if not isinstance(weights, ArrayValue) or weights.ndim != 1 or weights.dtype != _FLOAT64:
        raise Decline("the probabilities are not a vector of float64")
    b.same_extent(weights.shape[0], count, "raise")
    _require_between(b, weights, _BELOW_ZERO, 2.0)
    _require_between(b, _real(b, b.call(np.sum, weights)), 1 - _SUM_TOLERANCE, 1 + _SUM_TOLERANCE)
    return weights


def _cumulative(weights: Any) -> Any:
    """One by one, since another rounding would now and then pick another item."""
    sums, total = np.empty(len(weights)), 0.0
    for index in range(len(weights)):
        total += float(weights[index])
        sums[index] = total
    return sums / total


def _distinct(
    b: Builder, generator: Abstract, items: Abstract | None, count: Value, size: Value
) -> Any:
    if _is_legacy(b, generator) or not sampling.is_numpys_method():
        return NotImplemented
    for most, least in (size, 1), (count, size), (sampling.MAX_CHOSEN, size):
        if (holds := b.at_least(most, least)) == FALSE:
            return NotImplemented
        b.require(holds, "few are chosen")
    if isinstance(items, ArrayValue):
        return b.tail_call(sampling.items, generator, items, size)
    return b.tail_call(sampling.positions, generator, count, size)


def choice(
    b: Builder,
    generator: Abstract,
    /,
    a: Abstract,
    size: Abstract = NONE,
    replace: Abstract = TRUE,
    p: Abstract = NONE,
) -> Any:
    items, shape = None if numbers.is_integer(a) else operands.operand(b, a), _shape(b, size)
    if replace not in (TRUE, FALSE) or shape == ():
        return NotImplemented
    if isinstance(items, ArrayValue) and items.ndim == 1:
        count = items.shape[0].plain()
    else:
        count = numbers.as_index(b, a)
    if replace == FALSE:
        if p != NONE or shape is None or len(shape) > 1:
            return NotImplemented
        return _distinct(b, generator, items, count, shape[0].plain())
    if p == NONE:
        last = numbers.subtract(b, count, Constant(1))
        index = _bounded(b, generator, Constant(0), last, size, INT)
    elif shape is None:
        index = _draw(b, generator, "weighted", [_weights(b, p, count)], None, INT)
    else:
        edges = b.call(_cumulative, _weights(b, p, count))
        index = search(b, _draw(b, generator, "random", [], shape), [edges], "right", _INT64)
    if isinstance(items, ArrayValue) and shape:
        return operands.new_array(
            b, ops.GATHER, [items, index], items.dtype, index.shape, axes=(None,)
        )
    if isinstance(items, ArrayValue):
        return b.emit(ops.LOAD, [items, index], Scalar(items.dtype))
    if shape or _chosen_class(b.class_of(generator), p != NONE) is int:
        return index
    return numbers.convert(b, index, Scalar(_INT64))


def _of_extents(method: Handler) -> Handler:
    return lambda b, generator, /, *shape: method(
        b, generator, make_tuple(shape) if shape else NONE
    )


def _register(cls: type, methods: dict[str, Handler]) -> None:
    for name, method in methods.items():

        @entry(vars(cls)[name])
        def checked(
            b: Builder, generator: Abstract, /, *args: Any, _method: Handler = method, **kwargs: Any
        ) -> Any:
            if b.class_of(generator) is not cls or random.layout_of(cls) is None:
                return NotImplemented
            return table.apply(b, [_method], (generator, *args), kwargs)


@once_imported("numpy.random")
def _register_generators(module: ModuleType) -> None:
    unit = _standard("random", "random_standard_uniform_f")
    gauss = _standard("standard_normal", "random_standard_normal_f")
    shared: dict[str, Handler] = {"random": unit, "standard_normal": gauss, "choice": choice}
    shared |= {"normal": normal, "uniform": uniform, "exponential": exponential}
    modern = {name: _exported(name, parameters) for name, parameters in _EXPORTED.items()}
    modern["standard_exponential"] = _standard(
        "standard_exponential", "random_standard_exponential_f"
    )
    _register(module.Generator, shared | modern | {"integers": integers, "binomial": binomial})
    legacy = {"rand": _of_extents(unit), "randn": _of_extents(gauss)}
    _register(module.RandomState, shared | legacy | {"random_sample": unit, "randint": randint})


@entry_for_type(MethodType)
def bound_method(b: Builder, method: MethodType, /, *args: Abstract, **kwargs: Abstract) -> Any:
    """The legacy functions are methods of one hidden generator."""
    if not purity.is_random(method):
        return NotImplemented
    return b.tail_call(method.__func__, Constant(method.__self__), *args, **kwargs)
