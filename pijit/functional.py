"""The public transforms: functions that take a function, and return a derivative or a batch of it.

Outside `jit` each compiles by itself on its first call. Inside, it is an entry of the infer table,
and becomes part of the caller's graph.

    gradient = grad(lambda x: (x * x).sum())
    gradient(np.ones(3))    # array([2., 2., 2.])
"""

from __future__ import annotations

import copy
import dataclasses
import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from types import MethodType
from typing import Any

import numpy as np

from pijit import builds

Function = Callable[..., Any]
Position = int | tuple[int, ...] | list[int]
CHECKPOINT_PASSES = 256
LOWER_PRECISIONS = ("float16", "bfloat16", "float32")
MAX_ORDER = 10  # The graph grows by over a half with each order.


@dataclass(frozen=True)
class Plan:
    """One transform with its options, around the `inner` ones. Equal plans are one object."""

    name: str
    position: Any = 0
    has_aux: bool = False
    has_weights: bool = False
    checkpoint: int = 0
    in_axes: Any = 0
    out_axes: Any = 0
    order: int = 0
    dtype: str = ""
    inner: Plan | None = None

    def __str__(self) -> str:
        return self.name if self.inner is None else f"{self.name} of {self.inner}"


@functools.cache
def _shared(plan: Plan) -> Plan:
    return plan


def _around(plan: Plan, inner: Plan) -> Plan:
    below = inner if plan.inner is None else _around(plan.inner, inner)
    return _shared(dataclasses.replace(plan, inner=below))


def _whole(value: Any, name: str) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} takes integers, not {value!r}")
    return operator.index(value)


def _frozen_axes(axes: Any, name: str) -> Any:
    if isinstance(axes, dict):
        return frozenset((key, _frozen_axes(each, name)) for key, each in axes.items())
    if isinstance(axes, tuple | list):
        return tuple(_frozen_axes(each, name) for each in axes)
    return None if axes is None else _whole(axes, name)


def make_plan(name: str, **options: Any) -> Plan:
    """Check the options, and put them in the form that capture expects."""
    position = options.get("position", 0)
    if isinstance(position, tuple | list):
        options["position"] = tuple(_whole(each, "grad_position") for each in position)
    elif position is not None:
        options["position"] = _whole(position, "grad_position")
    elif not options.get("has_weights"):
        raise ValueError("grad_position may only be None if weights are given")
    for key in options.keys() & {"in_axes", "out_axes"}:
        options[key] = _frozen_axes(options[key], key)
    passes = options.get("checkpoint", False)
    passes = (
        CHECKPOINT_PASSES * passes if isinstance(passes, bool) else _whole(passes, "checkpoint")
    )
    if passes < 0:
        raise ValueError(f"checkpoint is a number of passes, not {passes}")
    if "order" in options and not 1 <= _whole(options["order"], "order") <= MAX_ORDER:
        raise ValueError(f"the order has to be from 1 to {MAX_ORDER}, not {options['order']}")
    options |= {"checkpoint": passes, "has_aux": bool(options.get("has_aux"))}
    if name == "hessian":
        return _around(Plan("jacfwd", **options), Plan("jacrev", **options))
    return _shared(Plan(name, **options))


class _Decorator:
    """In a class it is a method, if the function that it decorates would be one."""

    function: Function

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        binds = instance is not None and hasattr(type(self.function), "__get__")
        if not binds or isinstance(self.function, functools.partial):
            return self
        return MethodType(self, instance)  # type: ignore[arg-type]


class Transformed(_Decorator):
    """A function under one or more transforms."""

    plan: Plan

    def __init__(self, plan: Plan, function: Function, weights: Any = None) -> None:
        if not callable(function):
            raise TypeError(f"{plan.name}() takes a function, not {function!r}")
        functools.update_wrapper(self, function, updated=())
        if isinstance(function, Transformed) and not function.plan.has_weights:
            plan, function = _around(plan, function.plan), function.function
        self.plan, self.function, self.weights = plan, function, weights

    @functools.cached_property
    def _runner(self) -> Any:
        if reason := builds.trouble():
            raise TransformError(f"{self.plan} needs the compiler, which cannot run here: {reason}")
        from pijit.transformed import runner_for  # LLVM is loaded only once it is needed.

        return runner_for(self.plan, self.function)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self.weights is not None:
            args = (self.weights, *args)
        if kwargs:
            return self._runner.run(self.function, tuple(kwargs), (*args, *kwargs.values()))
        return self._runner.run(self.function, (), args)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self.plan, self.function, self.weights)

    def __repr__(self) -> str:
        return f"<{self.plan} of {self.function!r}>"


def _restored(plan: Plan, function: Function, weights: Any) -> Transformed:
    from pijit.reviving import first_like

    return Transformed(_shared(plan), first_like(function) or function, weights)


class Pullback:
    """Takes cotangents of the outputs, and returns a tuple with one for each input."""

    def __init__(self, transformed: Transformed, inputs: tuple[Any, ...]) -> None:
        self.transformed, self.inputs = transformed, inputs

    def __call__(self, *cotangents: Any) -> Any:
        return self.transformed(self.inputs, *cotangents)


def _gradient(name: str, fn: Function, weights: Any, **options: Any) -> Transformed:
    return Transformed(make_plan(name, has_weights=weights is not None, **options), fn, weights)


def grad(
    fn: Function,
    grad_position: Position | None = 0,
    weights: Any = None,
    has_aux: bool = False,
    *,
    checkpoint: bool | int = False,
) -> Transformed:
    """The gradient of a function that returns a real scalar, by reverse mode.

    `grad_position` names one argument or several. `weights` are arrays that `fn` reads from
    globals, closures or attributes. With `has_aux`, `fn` returns `(output, aux)`, and the result is
    `(gradient, aux)`. With `checkpoint`, a long loop saves its state only every so many passes.
    """
    options = {"position": grad_position, "has_aux": has_aux, "checkpoint": checkpoint}
    return _gradient("grad", fn, weights, **options)


def value_and_grad(
    fn: Function,
    grad_position: Position | None = 0,
    weights: Any = None,
    has_aux: bool = False,
    *,
    checkpoint: bool | int = False,
) -> Transformed:
    """Like `grad`, but the result is `(what fn returns, gradient)`."""
    options = {"position": grad_position, "has_aux": has_aux, "checkpoint": checkpoint}
    return _gradient("value_and_grad", fn, weights, **options)


def jvp(fn: Function, inputs: Any, v: Any) -> tuple[Any, Any]:
    """`fn(*inputs)`, and its derivative in the direction `v`, by forward mode."""
    return Transformed(make_plan("jvp"), fn)(inputs, v)


def vjp(fn: Function, *inputs: Any) -> tuple[Any, Pullback]:
    """`fn(*inputs)`, and a function from cotangents of that to cotangents of the inputs."""
    result, copies = Transformed(make_plan("vjp"), fn)(*inputs)
    return result, Pullback(Transformed(make_plan("pullback"), fn), copies)


def jacfwd(fn: Function, grad_position: Position = 0) -> Transformed:
    """The Jacobian, a column at a time. Its axes are those of the output, then of the input."""
    return Transformed(make_plan("jacfwd", position=grad_position), fn)


def jacrev(fn: Function, grad_position: Position = 0) -> Transformed:
    """The Jacobian, a row at a time. Its axes are those of the output, then of the input."""
    return Transformed(make_plan("jacrev", position=grad_position), fn)


def hessian(fn: Function, grad_position: Position = 0) -> Transformed:
    """The second derivatives, by forward mode over reverse mode."""
    return Transformed(make_plan("hessian", position=grad_position), fn)


def vmap(fn: Function, in_axes: Any = 0, out_axes: Any = 0) -> Transformed:
    """`fn` on each slice of its arguments along `in_axes`, with the results stacked.

    An axis is an integer, None for a value that all calls share, or a tuple or dict of them.
    """
    return Transformed(make_plan("vmap", in_axes=in_axes, out_axes=out_axes), fn)


def jet(fn: Function, primals: Any, series: Any) -> tuple[Any, Any]:
    """`fn(*primals)` and its derivatives along a path, given the path's, first order first."""
    first = series[0] if isinstance(primals, tuple | list) and len(series) else series
    if not isinstance(first, tuple | list) and not np.ndim(first):
        raise TypeError(f"a series of jet holds a derivative for each order, but is {first!r}")
    return Transformed(make_plan("jet", order=len(first)), fn)(primals, series)


def derivative(fn: Function, primals: Any, order: int) -> tuple[Any, Any]:
    """`fn(*primals)` and its derivative of one order, as all inputs grow at the same rate."""
    return Transformed(make_plan("derivative", order=order), fn)(primals)


def mixed_precision(
    fn: Function, dtype: Any = "float16", *, with_status: bool = False
) -> Transformed:
    """`fn` with its matrix products and convolutions in float16, bfloat16 or float32.

    All else keeps its precision, and every value its dtype. With `with_status`, the result is
    `(what fn returns, whether a product was infinite or NaN)`.
    """
    name = dtype if isinstance(dtype, str) else getattr(dtype, "__name__", str(dtype))
    if name not in LOWER_PRECISIONS:
        raise ValueError(f"dtype must be one of {', '.join(LOWER_PRECISIONS)}, not {dtype!r}")
    return Transformed(make_plan("mixed_precision", dtype=name, has_aux=with_status), fn)


def stop_gradient(value: Any) -> Any:
    """A copy of a number, an array or a structure of them, which counts as a constant."""
    if isinstance(value, np.ndarray):
        return value.copy(order="K")
    if type(value) is dict:
        return {key: stop_gradient(item) for key, item in value.items()}
    if type(value) is list:
        return list(map(stop_gradient, value))
    if type(value) is tuple or hasattr(value, "_fields"):
        return tuple.__new__(type(value), map(stop_gradient, value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        made = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(made, field.name, stop_gradient(getattr(value, field.name)))
        return made
    return value


class custom_vjp(_Decorator):
    """Decorates a function whose derivative is given by `defvjp`. Its code may be any Python."""

    def __init__(self, function: Function) -> None:
        if not callable(function):
            raise TypeError(f"custom_vjp() takes a function, not {function!r}")
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.forward: Function | None = None
        self.backward: Function | None = None

    def defvjp(self, forward: Function, backward: Function) -> None:
        """`forward(*args)` returns `(output, residuals)`, and `backward(residuals, cotangent)` a
        tuple with the cotangent of each argument, or None."""
        if not (callable(forward) and callable(backward)):
            raise TypeError("defvjp() takes two functions")
        self.forward, self.backward = forward, backward

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


class TransformError(TypeError):
    """Some line of a function cannot be differentiated or batched."""

    filename: str | None = None
    lineno: int | None = None
