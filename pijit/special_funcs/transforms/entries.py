"""The table's entries for `pijit.functional`, whose functions cannot be imported from here."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from types import MethodType
from typing import Any

from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Decline, make_tuple
from pijit.guards.hints import MISSING
from pijit.ir.arrays import ArrayValue
from pijit.ir.values import FALSE, NONE, Constant, Value
from pijit.special_funcs import functions
from pijit.special_funcs.table import entry, once_imported
from pijit.special_funcs.transforms import custom, trees
from pijit.special_funcs.transforms.modes import MODES
from pijit.special_funcs.transforms.seal import Seal, sealed

_ZERO = Constant(0)


def apply(
    b: Builder, plan: Any, function: Abstract, args: Sequence[Abstract], kwargs: dict[str, Abstract]
) -> Any:
    """Capture a call to `function` under a chain of transforms. Keywords are only passed on."""
    with sealed(b) as s:

        def captured(plan: Any, args: Sequence[Abstract]) -> Abstract:
            if plan is None:
                return _call_privately(s, function, args, kwargs)
            s.renew()
            with b.detailed(plan.name):
                return MODES[plan.name](
                    s, plan, functools.partial(captured, plan.inner), list(args)
                )

        return captured(plan, args)


def _call_privately(
    s: Seal, function: Abstract, args: Sequence[Abstract], kwargs: dict[str, Abstract]
) -> Abstract:
    b = s.b
    s.renew()
    if isinstance(function, Value) and b.class_of(function) is MethodType:
        function, owner = [functions.method_part(b, function, n) for n in ("__func__", "__self__")]
        args = [owner, *args]
    given = make_tuple([function, *args, *kwargs.values()])
    function, *items = trees.private(b, given).items
    named = dict(zip(kwargs, items[len(args) :], strict=True))
    return s.call(function, *items[: len(args)], **named)


def items_of(b: Builder, args: Any) -> Sequence[Abstract]:
    parts = b.parts(args) or trees.read(b, args)
    assert parts is not None
    tree, leaves = trees.flatten(b, parts, outside=False)
    return tree.build(b, leaves).items


def known_plan(b: Builder, value: Abstract) -> Any:
    if isinstance(value, Constant):
        return value.value
    example, site = b.hint_of(value).example, b.site("same transform")
    if example is MISSING or site.failures > 1 or not isinstance(value, Value):
        raise Decline("it is not known which transform is applied")
    b.guard_identity(value, example, site)
    return example


def option(b: Builder, value: Abstract, name: str) -> Any:
    if (parts := b.parts(value)) is not None and parts.kind in (
        kinds.DICT,
        kinds.TUPLE,
        kinds.LIST,
    ):
        items = [option(b, item, name) for item in parts.items]
        is_dict = parts.kind is kinds.DICT
        return (
            dict(zip((key.value for key in parts.static), items, strict=True)) if is_dict else items
        )
    with b.detailed(name):
        return b.constant(value, name)


@once_imported("pijit.functional")
def _register(api: Any) -> None:
    def planned(b: Builder, name: str, **given: Abstract) -> Any:
        try:
            return api.make_plan(name, **{k: option(b, v, k) for k, v in given.items()})
        except (TypeError, ValueError):
            b.exit()

    def transformed(
        b: Builder, plan: Any, function: Abstract, weights: Abstract = NONE
    ) -> Abstract:
        names = ("plan", "function", "weights")
        return b.new(kinds.INSTANCE, (api.Transformed, names), [Constant(plan), function, weights])

    @entry(api.Transformed.__call__)
    def call(b: Builder, owner: Abstract, /, *args: Abstract, **kwargs: Abstract) -> Abstract:
        def read(name: str) -> Abstract:
            with b.detailed(name):
                return b.call(getattr, owner, name)

        plan = known_plan(b, read("plan"))
        args = (read("weights"), *args) if plan.has_weights else args
        return apply(b, plan, read("function"), args, kwargs)

    def gradient(name: str) -> None:
        @entry(getattr(api, name))
        def make(
            b: Builder,
            fn: Abstract,
            grad_position: Abstract = _ZERO,
            weights: Abstract = NONE,
            has_aux: Abstract = FALSE,
            *,
            checkpoint: Abstract = FALSE,
        ) -> Abstract:
            options = {"position": grad_position, "has_aux": has_aux, "checkpoint": checkpoint}
            plan = planned(b, name, has_weights=Constant(weights != NONE), **options)
            return transformed(b, plan, fn, weights)

    def jacobian(name: str) -> None:
        @entry(getattr(api, name))
        def make(b: Builder, fn: Abstract, grad_position: Abstract = _ZERO) -> Abstract:
            return transformed(b, planned(b, name, position=grad_position), fn)

    for name in ("grad", "value_and_grad"):
        gradient(name)
    for name in ("jacfwd", "jacrev", "hessian"):
        jacobian(name)

    @entry(api.vmap)
    def vmap(
        b: Builder, fn: Abstract, in_axes: Abstract = _ZERO, out_axes: Abstract = _ZERO
    ) -> Any:
        return transformed(b, planned(b, "vmap", in_axes=in_axes, out_axes=out_axes), fn)

    @entry(api.jvp)
    def jvp(b: Builder, fn: Abstract, inputs: Abstract, v: Abstract) -> Abstract:
        return apply(b, planned(b, "jvp"), fn, [inputs, v], {})

    @entry(api.vjp)
    def vjp(b: Builder, fn: Abstract, *inputs: Abstract) -> Abstract:
        plan = planned(b, "pullback")
        result, copies = apply(b, planned(b, "vjp"), fn, inputs, {}).items
        static = api.Pullback, ("transformed", "inputs")
        return make_tuple(
            [result, b.new(kinds.INSTANCE, static, [transformed(b, plan, fn), copies])]
        )

    @entry(api.Pullback.__call__)
    def pull_back(b: Builder, owner: Abstract, /, *cotangents: Abstract) -> Abstract:
        with b.detailed("inputs"):
            inputs = b.call(getattr, owner, "inputs")
        return b.tail_call(b.call(getattr, owner, "transformed"), inputs, *cotangents)

    @entry(api.jet)
    def jet(b: Builder, fn: Abstract, primals: Abstract, series: Abstract) -> Abstract:
        tree, leaves = trees.flatten(b, series)
        is_many = b.class_of(primals) in (tuple, list) and tree.children
        first = tree.children[0] if is_many else tree
        if first.kind is None and not (isinstance(leaves[0], ArrayValue) and leaves[0].ndim):
            b.exit()
        order = Constant(len(first.children)) if first.kind else leaves[0].shape[0].plain()
        return apply(b, planned(b, "jet", order=order), fn, [primals, series], {})

    @entry(api.derivative)
    def derivative(b: Builder, fn: Abstract, primals: Abstract, order: Abstract) -> Abstract:
        return apply(b, planned(b, "derivative", order=order), fn, [primals], {})

    entry(api.stop_gradient)(custom.stop_gradient)
    entry(api.custom_vjp.__call__)(custom.call)
