"""Captures `stop_gradient`, and calls to `custom_vjp` functions."""

from __future__ import annotations

from types import CodeType
from typing import Any

import numpy as np

from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Decline, make_tuple
from pijit.ir import types
from pijit.ir.arrays import ArrayValue
from pijit.ir.values import NONE, Constant, Value
from pijit.ops import derivatives
from pijit.ops import transforms as ops
from pijit.ops.elementwise import SCALAR, Rule
from pijit.special_funcs.numpy import operands
from pijit.special_funcs.table import entry
from pijit.special_funcs.transforms import sections, trees
from pijit.special_funcs.transforms.seal import Seal, is_differentiating, sealed
from pijit.special_funcs.transforms.sections import is_inexact

_CAPTURING = "the forward rules being captured"


def _through(b: Builder, rule: Rule, value: Any) -> Any:
    if isinstance(value, ArrayValue):
        order = operands.kept_order(value)
        return operands.apply_rule(b, rule, value.dtype, [value], order, value.shape)
    return b.scalar(rule, value.type, value)


def constant(x: Any) -> Any:
    """`stop_gradient` of an array, for definitions."""
    return np.copy(x)


@entry(constant)
def stop_gradient(b: Builder, value: Abstract) -> Abstract:
    tree, leaves = trees.flatten(b, value)

    def stop(leaf: Any) -> Abstract:
        if isinstance(leaf, Value) and isinstance(leaf.type, types.Union):
            return b.each_member(leaf, lambda member: stop_gradient(b, member))
        if isinstance(leaf, ArrayValue) or (is_inexact(leaf) and not isinstance(leaf, Constant)):
            return _through(b, derivatives.stop_gradient, leaf)
        if b.class_of(leaf) is None:
            raise Decline("the type of the value is not known")
        return leaf

    return tree.build(b, [stop(leaf) for leaf in leaves])


def call(b: Builder, owner: Abstract, /, *args: Abstract, **kwargs: Abstract) -> Abstract:
    function, forward = _attribute(b, owner, "function"), _attribute(b, owner, "forward")
    capturing = b.session.memory.setdefault(_CAPTURING, [])
    key = getattr(b.hint_of(function).example, "__code__", None) or getattr(
        b.parts(function), "static", function
    )
    # A forward rule usually calls the function itself.
    if not is_differentiating(b) or forward == NONE or key in capturing:
        return b.tail_call(function, *args, **kwargs)
    backward = _attribute(b, owner, "backward")
    if kwargs and not isinstance(key, CodeType):
        raise Decline("the positions of the keywords of a custom_vjp function are not known")
    names = key.co_varnames[: key.co_argcount] if isinstance(key, CodeType) else ()
    named = {name: kwargs[name] for name in names[len(args) :] if name in kwargs}
    positions = [*range(len(args)), *map(names.index, named)]
    with sealed(b) as s:
        tree, leaves = trees.flatten(b, make_tuple([*args, *named.values()]))
        leaves = [sections.plain(s, leaf) for leaf in leaves]
        floats = [leaf for leaf in leaves if is_inexact(leaf)]
        detached = [_detached(b, leaf) for leaf in floats]
        remaining = iter(detached)
        given = tree.build(b, [next(remaining) if is_inexact(leaf) else leaf for leaf in leaves])
        capturing.append(key)
        try:
            keywords = kwargs | dict(zip(named, given.items[len(args) :], strict=True))
            pair = b.parts(s.call(forward, *given.items[: len(args)], **keywords), kinds.TUPLE)
            if pair is None or len(pair.items) != 2:
                s.fail(
                    TypeError, "the forward rule of custom_vjp has to return (output, residuals)"
                )
            out, results = trees.flatten(b, pair.items[0])
            results = [sections.plain(s, result) for result in results]
            if any(b.class_of(result) is None for result in results):
                s.fail(TypeError, "the output of a custom_vjp function has to be numbers or arrays")
            inputs = tree, leaves, positions, max(len(args), len(names))
            _capture_pullback(s, backward, pair.items[1], (out, results), inputs)
        finally:
            capturing.pop()
        outputs = [result for result in results if is_inexact(result)]
        node = b.node(ops.CUSTOM, [*floats, *detached, *outputs], *map(sections.like, outputs))
        remaining = iter(node.results)
        return out.build(b, [next(remaining) if is_inexact(each) else each for each in results])


def _attribute(b: Builder, owner: Abstract, name: str) -> Abstract:
    with b.detailed(name):
        return b.call(getattr, owner, name)


def _detached(b: Builder, value: Any) -> Any:
    """Each call needs a node of its own, which no pass may share with another call."""
    if isinstance(value, ArrayValue):
        return _through(b, derivatives.detach, value)
    rule = derivatives.detach
    return b.node(SCALAR, [value], value.type, rule=rule, call=object()).result


def _capture_pullback(
    s: Seal, backward: Abstract, saved: Abstract, output: Any, inputs: Any
) -> None:
    b, (out, results), (tree, leaves, positions, count) = s.b, output, inputs
    with b.joining() as label:
        with b.when(b.node(ops.UNREACHED, [], types.BOOL).result):
            models = [sections.like(result) for result in results if is_inexact(result)]
            adjoints = iter(b.node(ops.PULLBACK_BEGIN, [], *models).results)
            given = out.build(b, [next(adjoints) if is_inexact(each) else NONE for each in results])
            found = s.call(backward, saved, given)
            parts = b.parts(found, kinds.TUPLE) or b.parts(found, kinds.LIST)
            items = parts.items if parts else [found]
            # Those of the last arguments may be left out, if the call leaves them out.
            if not max(positions, default=-1) < len(items) <= count:
                reason = f"the backward rule of custom_vjp has to return {count} values"
                s.fail(TypeError, f"{reason}, one for each argument")
            remaining, gradients = iter(leaves), []
            for child, position in zip(tree.children, positions, strict=True):
                own = [next(remaining) for _ in range(child.size)]
                gradients += _gradients(s, child, own, items[position])
            b.node(ops.PULLBACK_END, gradients)
            b.arrive(label)
        b.arrive(label)
    b.gather(label)
    s.renew()


def _gradients(s: Seal, tree: trees.Tree, leaves: list[Any], given: Abstract) -> list[Value]:
    """What the backward rule has returned for the floats of one argument. None stands for zero."""
    found: Any = [NONE] * len(leaves)
    if given != NONE and any(map(is_inexact, leaves)):
        s.renew()
        if (found := tree.arrange(*trees.flatten(s.b, given))) is None:
            s.fail(TypeError, "a gradient from custom_vjp must have the structure of its argument")
    return [
        sections.zeros_like(s, leaf)
        if each == NONE
        else sections.matching(s, each, leaf, "a gradient")
        for leaf, each in zip(leaves, found, strict=True)
        if is_inexact(leaf)
    ]
