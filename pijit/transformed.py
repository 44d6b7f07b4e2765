"""Runs a transformed function from Python.

Its compiled code cannot hand over to CPython half way. When a check fails, it returns `AGAIN`
instead, having changed no array. If the failure taught the compiler something, the call is made
again with new code. Otherwise the plain function runs on copies, to raise the user's own error.
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import threading
import warnings
from collections.abc import Callable, Sequence
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, DeadEnd, Decline, Unsupported
from pijit.dispatch import Dispatcher
from pijit.fallback.levels import quote
from pijit.functional import Plan, TransformError
from pijit.ir.graph import Graph, Place
from pijit.ir.levels import Level
from pijit.ops import control
from pijit.special_funcs.table import entry
from pijit.special_funcs.transforms import entries
from pijit.special_funcs.transforms.seal import Refusal, refusal
from pijit.variants import Exit, Variant

AGAIN = object()
MAX_ATTEMPTS = 100


def _apply(plan: Plan, function: Any, names: tuple[str, ...], args: tuple[Any, ...]) -> Any:
    """`args` ends with the values of the keywords in `names`. Only compiled code can do this."""
    return AGAIN


def transformed(plan: Plan, function: Any, names: tuple[str, ...], args: tuple[Any, ...]) -> Any:
    return _apply(plan, function, names, args)


@entry(_apply)
def _capture(b: Builder, plan: Abstract, function: Abstract, names: Abstract, args: Any) -> Any:
    try:
        with b.attempt():
            note_home(b, function)
            keys = b.constant(names, "the keywords")
            items = entries.items_of(b, args)
            count = len(items) - len(keys)
            kwargs = dict(zip(keys, items[count:], strict=True))
            return entries.apply(b, entries.known_plan(b, plan), function, items[:count], kwargs)
    except (Decline, Unsupported) as error:
        b.node(control.EXIT, [], site=refusal(None, str(error)))
        raise DeadEnd from None


def note_home(b: Builder, function: Abstract) -> None:
    """The user's own package is inlined even where it is installed."""
    module = getattr(_innermost(b.hint_of(function).example), "__module__", None)
    if (home := str(module).partition(".")[0]) not in ("numpy", "scipy"):
        b.session.memory["home"] = home


def _innermost(function: Any) -> Any:
    while True:
        if isinstance(function, MethodType):
            function = function.__func__
        elif isinstance(function, functools.partial):
            function = function.func
        elif not isinstance(function, FunctionType) and hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        else:
            return function


def _identity(function: Any, depth: int = 2) -> tuple[Any, ...]:
    """The code of a function, and that of the functions in its closure."""
    function = _innermost(function)
    if isinstance(function, np.ufunc) or type(function) in (type(len), type(np.sum)):
        return (function,)
    if not isinstance(function, FunctionType):
        return (type(function),)
    held = []
    for cell in function.__closure__ or () if depth else ():
        with contextlib.suppress(ValueError):  # The cell is empty.
            held += (
                [_identity(cell.cell_contents, depth - 1)] if callable(cell.cell_contents) else []
            )
    return function.__code__, *held


def runner_for(plan: Plan, function: Any) -> Runner:
    """Functions with the same code share their variants, so `grad(f)(x)` compiles only once."""
    return _runner(plan, _identity(function))


@functools.lru_cache(maxsize=512)
def _runner(plan: Plan, identity: tuple[Any, ...]) -> Runner:
    name = getattr(identity[0], "co_qualname", None) or identity[0].__name__
    return Runner(plan, f"{plan.name}({name})")


class Runner(Dispatcher):
    is_required = True

    def __init__(self, plan: Plan, name: str) -> None:
        self.plan, self.failed = plan, threading.local()
        code = transformed.__code__.replace(co_name=name, co_qualname=name)
        super().__init__(FunctionType(code, globals()), Level.LAX, None)

    def reset(self) -> None:
        self.has_history = False  # whether the feedback may stem from an earlier call
        super().reset()

    def is_worthwhile(self, graph: Graph) -> bool:
        return True

    def calls_to_wait(self, variant: Variant) -> int:
        return 0

    def report_fault(self, start: Any, error: Exception) -> None:
        raise TransformError(f"pijit has an internal error ({error!r})") from error

    def blame(self, variant: Variant, taken: Exit, raised: bool) -> None:
        self.failed.exit = taken
        variant.exit_count = 0  # CPython is never the faster way.
        super().blame(variant, taken, raised)

    def run(self, function: Any, names: tuple[str, ...], args: tuple[Any, ...]) -> Any:
        result = self.entry(self.plan, function, names, args)
        try:
            return self._recover(function, names, args) if result is AGAIN else result
        finally:
            self.has_history = True

    def _recover(self, *call: Any) -> Any:
        before = self.compiles
        result, taken = self._retry(call)
        if result is AGAIN and self.has_history and self._may_blame_history(taken):
            self.reset()
            result, taken = self._retry(call)
        if result is AGAIN:
            site = taken and taken.site
            if isinstance(site, Refusal) and site.error is not None:
                raise site.error(site.reason + _shapes(call[-1]) * (site.error is ValueError))
            try:
                self._run_plainly(*call)
            except BaseException:
                self._forget_failures(before)
                raise
        if result is AGAIN and self.has_history:
            self.reset()  # What other calls have taught may be all that stands in the way.
            result, taken = self._retry(call)
        if result is AGAIN:
            error = self._refusal(taken)
            self._forget_failures(before)
            raise error
        return result

    def _may_blame_history(self, taken: Exit | None) -> bool:
        """Whether a type that was refused may be a union with the types of earlier calls."""
        is_of_type = getattr(taken and taken.site, "error", None) is TypeError
        return is_of_type and any(site.failures for site in self.feedback.sites.values())

    def _forget_failures(self, compiles: int) -> None:
        """A wrong call must not make later ones assume less."""
        if self.compiles != compiles and any(s.failures for s in self.feedback.sites.values()):
            self.reset()

    def _retry(self, call: tuple[Any, ...]) -> tuple[Any, Exit | None]:
        """Make the call again for as long as its failures lead to new code."""
        for _ in range(MAX_ATTEMPTS):
            taken = vars(self.failed).pop("exit", None)
            if taken and any(taken in v.exits and not v.is_spent for v in self.variants):
                return AGAIN, taken
            compiles = self.compiles
            if (result := self.entry(self.plan, *call)) is not AGAIN:
                return result, None
            if compiles == self.compiles and not vars(self.failed):
                break
        return AGAIN, None

    def _refusal(self, taken: Exit | None) -> Exception:
        site = taken and taken.site
        if isinstance(site, Refusal):
            return (
                site.error(site.reason)
                if site.error
                else _error(self.plan, site.reason, site.place)
            )
        if site and site.name == "raise" and not self.unsupported:  # The plain function does not.
            reason = "a custom_vjp rule raises here, or the derivative does not cover these values"
        else:
            reason = self.unsupported or "only CPython could go on from here"
            reason += f" (the check `{site.name}` fails)" if site else ""
        return _error(self.plan, reason, taken.place if taken else None)

    def _run_plainly(self, function: Any, names: tuple[str, ...], args: tuple[Any, ...]) -> None:
        count = len(args) - len(names)
        kwargs = dict(zip(names, args[count:], strict=True))

        def call(plan: Plan | None, given: Sequence[Any]) -> None:
            if plan is None:
                function(*_copied(given), **_copied(kwargs))
            else:
                for each in _plain_calls(plan, given):
                    call(plan.inner, each)

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            call(self.plan, args[:count])


def _copied(value: Any) -> Any:
    try:
        return copy.deepcopy(value)
    except (TypeError, copy.Error):
        if isinstance(value, dict):
            return {key: _copied(item) for key, item in value.items()}
        return [*map(_copied, value)] if isinstance(value, tuple | list) else value


def _plain_calls(plan: Plan, args: Sequence[Any]) -> list[Sequence[Any]]:
    """The arguments with which a transform calls its function."""
    if plan.name in ("jvp", "pullback", "jet", "derivative"):
        return [args[0] if type(args[0]) in (tuple, list) else args[:1]]
    if plan.name != "vmap":
        return [args[plan.has_weights :]]
    lengths: list[int] = []
    _sliced(tuple(args), plan.in_axes, lambda array, axis: lengths.append(array.shape[axis]))
    picks = (functools.partial(_row, index) for index in range(min(lengths, default=0)))
    return [_sliced(tuple(args), plan.in_axes, pick) for pick in picks]


def _row(index: int, array: Any, axis: int) -> Any:
    return np.take(array, index, axis)


def _sliced(value: Any, axes: Any, pick: Callable[[Any, int], Any]) -> Any:
    if axes is None or value is None:
        return value
    if isinstance(value, np.ndarray):
        return pick(value, axes)
    is_sequence = isinstance(value, tuple | list)
    items: Any = dict(enumerate(value)) if is_sequence else _named_parts(value)
    if isinstance(axes, int):
        own = dict.fromkeys(items, axes)
    else:
        own = dict(axes) if isinstance(axes, frozenset) else dict(zip(items, axes, strict=True))
    sliced: dict[Any, Any] = {key: _sliced(item, own[key], pick) for key, item in items.items()}
    if is_sequence:
        return (
            [*sliced.values()]
            if type(value) is list
            else tuple.__new__(type(value), sliced.values())
        )
    if type(value) is dict:
        return sliced
    value = copy.copy(value)
    for name, item in sliced.items():
        object.__setattr__(value, name, item)
    return value


def _named_parts(value: Any) -> dict[Any, Any]:
    if type(value) is dict:
        return value
    if hasattr(value, "__dict__"):
        return vars(value)
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def _shapes(args: Sequence[Any]) -> str:
    def describe(value: Any) -> str:
        if isinstance(value, tuple | list):
            return f"[{', '.join(map(describe, value))}]"
        return str(getattr(value, "shape", type(value).__name__))

    return f"; the arguments are {', '.join(map(describe, args))}"


def _error(plan: Plan, reason: str, place: Place | None) -> TransformError:
    lines, error = [f"{plan.name} cannot transform this function: {reason}"], TransformError()
    for each in place.users_chain() if place else ():
        error.filename, error.lineno = each.code.co_filename, each.line
        lines += quote(each, f"in {each.code.co_qualname}")
    if "custom_vjp" not in reason:
        lines.append(
            "Code that has to run as Python can be given a derivative with pijit.custom_vjp."
        )
    error.args = ("\n".join(lines),)
    return error
