"""Each transform, as it is captured: from the function and the arguments to the result.

Only `push` and `pull` differentiate. Jacobians stack them, and Taylor mode nests `push`.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pijit.abstract import values as kinds
from pijit.abstract.values import Abstract, make_tuple
from pijit.ir.arrays import ArrayValue
from pijit.ir.symbolic import Index, Sym
from pijit.ir.values import NONE, Constant, Value
from pijit.ops import transforms as ops
from pijit.special_funcs.transforms import rows, sections, trees
from pijit.special_funcs.transforms.seal import Captured, Seal, differentiating
from pijit.special_funcs.transforms.sections import is_inexact, is_numeric
from pijit.special_funcs.transforms.trees import Tree

Mode = Callable[[Seal, Any, Captured, list[Abstract]], Abstract]
MODES: dict[str, Mode] = {}
_MAPPED = "it takes plain arrays of bool, integers, float32, float64 or their complex types"


def mode(*names: str) -> Callable[[Mode], Mode]:
    def register(function: Mode) -> Mode:
        MODES.update(dict.fromkeys(names, function))
        return function

    return register


class Inputs:
    """The arguments of a call, of which those at some positions are taken apart into leaves."""

    def __init__(self, s: Seal, args: Sequence[Abstract], positions: Sequence[int]) -> None:
        self.s, self.args = s, list(args)
        for position in positions:
            if not -len(args) <= position < len(args):
                reason = (
                    f"grad_position is {position}, but there are {len(args)} positional arguments"
                )
                s.fail(TypeError, reason)
        self.positions = [position % len(args) for position in positions]
        if len({*self.positions}) < len(positions):
            s.fail(ValueError, "grad_position names an argument twice")
        self.tree, leaves = flat(s, make_tuple([args[n] for n in self.positions]))
        self.leaves = leaves
        owners = (
            n
            for n, t in zip(self.positions, self.tree.children, strict=True)
            for _ in range(t.size)
        )
        for leaf, position in zip(leaves, owners, strict=True):
            kind = s.b.type_of(leaf)
            if not is_inexact(leaf) and leaf != NONE and kind.cls is not str:
                advice = "; convert integers to floats first" * is_numeric(leaf)
                if kind.cls is np.ndarray and not is_numeric(leaf):
                    advice = "; an array has to hold float32, float64 or their complex types"
                elif not is_numeric(leaf):
                    advice = (
                        "; put them in a tuple, list, dict or dataclass, or name them as weights"
                    )
                reason = f"argument {position} holds {kind}, but only floats can be differentiated"
                s.fail(TypeError, reason + advice)
        self.floats = [n for n, leaf in enumerate(leaves) if is_inexact(leaf)]

    def begin(
        self, chosen: Sequence[int], tangents: Sequence[Value] = (), extra: Sequence[Value] = ()
    ) -> tuple[sections.Section, list[Abstract]]:
        """Open a section that watches some leaves. Returns it, and the arguments to use in it."""
        b, rest = self.s.b, [n for n in range(len(self.leaves)) if n not in chosen]
        others = [arg for n, arg in enumerate(self.args) if n not in self.positions]
        watched = [*(self.leaves[n] for n in chosen), *extra]
        section = sections.begin(
            self.s, watched, [*(self.leaves[n] for n in rest), *others], tangents, bool(extra)
        )
        leaves = dict(zip(chosen, section.watched, strict=False))
        leaves |= zip(rest, section.others, strict=False)
        built = self.tree.build(b, [leaves[n] for n in range(len(leaves))])
        given = dict(zip(self.positions, built.items, strict=True))
        remaining = iter(section.others[len(rest) :])
        args = [given[n] if n in given else next(remaining) for n in range(len(self.args))]
        return section, args

    def shaped(self, values: Sequence[Abstract], is_single: bool) -> Abstract:
        """One value for each float, in the structure of the chosen arguments."""
        found = dict(zip(self.floats, values, strict=True))
        built = self.tree.build(self.s.b, [found.get(n, NONE) for n in range(len(self.leaves))])
        return built.items[0] if is_single else built


def flat(s: Seal, value: Abstract) -> tuple[Tree, list[Any]]:
    s.renew()
    tree, leaves = trees.flatten(s.b, value)
    return tree, [sections.plain(s, leaf) for leaf in leaves]


def _results(s: Seal, value: Abstract) -> tuple[Tree, list[Any]]:
    """The leaves of a result. One that could hide a float is an error, not a zero."""
    tree, leaves = flat(s, value)
    for leaf in leaves:
        kind = s.b.type_of(leaf)
        if not is_numeric(leaf) and leaf != NONE and kind.cls is not str:
            _unknown(s, leaf)
    return tree, leaves


def _unknown(s: Seal, result: Abstract) -> None:
    source: Any = getattr(result, "node", None)
    reason = getattr(source, "attrs", {}).get("reason") if s.b.class_of(result) is None else None
    if reason is not None:
        s.fail(None, f"the result comes from Python code: {reason}", source.place)
    s.fail(TypeError, f"a result of type {s.b.type_of(result)} cannot be differentiated")


def _positions(given: Any) -> list[int]:
    return [] if given is None else [given] if isinstance(given, int) else list(given)


def _arranged(s: Seal, tree: Tree, value: Abstract, what: str) -> list[Any]:
    found = tree.arrange(*flat(s, value))
    if found is None:
        s.fail(TypeError, f"{what} must have the structure of the values that they belong to")
    return found


def _as_arguments(s: Seal, value: Abstract) -> list[Abstract]:
    """The items of a tuple or list; or anything else as the only argument."""
    if s.b.class_of(value) not in (tuple, list):
        return [value]
    tree, leaves = trees.flatten(s.b, value)
    return tree.split(s.b, leaves)


# The two directions


def push(
    s: Seal,
    call: Captured,
    inputs: Inputs,
    chosen: Sequence[int],
    tangents: Sequence[Value],
    counts: bool = True,
) -> tuple[Tree, list[Any], list[Any]]:
    """The structure of the result, its leaves, and their tangents."""
    section, args = inputs.begin(chosen, tangents)
    section.counts = counts
    with differentiating(s.b):
        tree, leaves = _results(s, call(args))
    floats = [leaf for leaf in leaves if is_inexact(leaf)]
    found = iter(section.end(ops.FORWARD, floats, floats))
    changes = [next(found) if is_inexact(leaf) else sections.zeros_like(s, leaf) for leaf in leaves]
    return tree, leaves, changes


def pull(
    s: Seal,
    call: Captured,
    inputs: Inputs,
    seed: Callable[[Abstract], list[tuple[Value, Value]]],
    options: Any,
    weights: Sequence[Value] = (),
) -> tuple[Abstract, list[Any]]:
    """The result, and the adjoint of each float. `seed` pairs outputs with their adjoints."""
    section, args = inputs.begin(inputs.floats, extra=weights)
    section.counts = options.name in ("grad", "value_and_grad")
    with differentiating(s.b):
        result = call(args)
    if weights:
        section.find_weights(weights)
    pairs = seed(result)
    ends = [*(output for output, _ in pairs), *(adjoint for _, adjoint in pairs)]
    return result, section.end(ops.REVERSE, ends, section.watched, checkpoint=options.checkpoint)


def isolated(s: Seal, call: Captured, args: Sequence[Abstract]) -> Abstract:
    section = sections.begin(s, [], args)
    result = call(section.others)
    section.end(ops.ISOLATE, [], [])
    return result


# Reverse mode


@mode("grad", "value_and_grad")
def gradient(s: Seal, options: Any, call: Captured, args: list[Abstract]) -> Abstract:
    b, weight_tree, weights = s.b, Tree(), list[Any]()
    if options.has_weights:
        weight_tree, weights = trees.flatten(b, args[0])
        args = args[1:]
        if not all(isinstance(each, ArrayValue) and is_inexact(each) for each in weights):
            s.fail(TypeError, "weights have to be arrays of floats")
    inputs = Inputs(s, args, _positions(options.position))

    def seed(result: Abstract) -> list[tuple[Value, Value]]:
        parts = b.parts(result, kinds.TUPLE) or b.parts(result, kinds.LIST)
        if options.has_aux and (parts is None or len(parts.items) < 2):
            s.fail(TypeError, "with has_aux=True the function has to return (output, aux)")
        given = parts.items[0] if parts and options.has_aux else result
        output = sections.plain(s, b.state.resolve(given))
        if b.class_of(output) is None:
            _unknown(s, output)
        if isinstance(output, ArrayValue) or not is_inexact(output) or output.type.kind == "c":
            advice = "; use has_aux=True for further results" if b.parts(output) else ""
            advice += "; use jacrev or vjp, or sum it" * isinstance(output, ArrayValue)
            kind = b.type_of(output)
            s.fail(
                TypeError, f"grad needs a function that returns a real scalar, not {kind}{advice}"
            )
        return [(output, Constant(output.type.cls(1)))]

    result, found = pull(s, call, inputs, seed, options, weights)
    count = len(inputs.floats)
    gradients = inputs.shaped(found[:count], isinstance(options.position, int))
    if options.has_weights:
        of_weights = weight_tree.build(b, found[count:])
        gradients = of_weights if options.position is None else make_tuple([gradients, of_weights])
    if options.name == "value_and_grad":
        return make_tuple([result, gradients])
    if not options.has_aux:
        return gradients
    parts = b.parts(result)
    aux = parts.items[1:] if parts else ()
    return make_tuple([gradients, aux[0] if len(aux) == 1 else make_tuple(aux)])


@mode("vjp")
def value_and_inputs(s: Seal, options: Any, call: Captured, args: list[Abstract]) -> Abstract:
    """The result, and copies of the arguments from which the pullback will start again."""
    inputs = Inputs(s, args, range(len(args)))
    copies = [s.call(np.copy, v) if isinstance(v, ArrayValue) else v for v in inputs.leaves]
    section, private = inputs.begin([])
    result = call(private)
    section.end(ops.ISOLATE, [], [])
    return make_tuple([result, inputs.tree.build(s.b, copies)])


@mode("pullback")
def pullback(s: Seal, options: Any, call: Captured, args: list[Abstract]) -> Abstract:
    primals, given = _as_arguments(s, args[0]), args[1:]
    inputs = Inputs(s, primals, range(len(primals)))

    def seed(result: Abstract) -> list[tuple[Value, Value]]:
        tree, leaves = _results(s, result)
        adjoints = _arranged(
            s, tree, given[0] if len(given) == 1 else make_tuple(given), "cotangents"
        )
        pairs = [pair for pair in zip(leaves, adjoints, strict=True) if is_inexact(pair[0])]
        return [(leaf, sections.matching(s, each, leaf, "a cotangent")) for leaf, each in pairs]

    return inputs.shaped(pull(s, call, inputs, seed, options)[1], False)


# Forward mode


@mode("jvp")
def value_and_tangent(s: Seal, options: Any, call: Captured, args: list[Abstract]) -> Abstract:
    primals, given = (_as_arguments(s, each) for each in args)
    inputs = Inputs(s, primals, range(len(primals)))
    found = _arranged(s, inputs.tree, make_tuple(given), "tangents")
    tangents = [
        sections.matching(s, found[n], inputs.leaves[n], "a tangent") for n in inputs.floats
    ]
    tree, leaves, changes = push(s, call, inputs, inputs.floats, tangents)
    return make_tuple([tree.build(s.b, leaves), tree.build(s.b, changes)])


def _taylor(
    s: Seal, call: Captured, inputs: Inputs, series: list[list[Value]]
) -> tuple[Tree, list[list[Any]]]:
    """The result's leaves and their derivatives of each order, along a path of the inputs."""
    b, found = s.b, list[Tree]()

    def derivatives(args: Sequence[Any]) -> Any:
        """From the inputs' derivatives up to some order, those of the result."""
        *lower, _ = levels = [list(level.items) for level in args]
        if not lower:
            values = dict(zip(inputs.floats, levels[0], strict=True))
            leaves = [values.get(n, leaf) for n, leaf in enumerate(inputs.leaves)]
            tree, results = _results(s, call(inputs.tree.build(b, leaves).items))
            found[:] = [tree]
            return make_tuple([make_tuple(results)])
        watched = Inputs(s, args[:-1], range(len(lower)))
        tangents = list(itertools.chain(*levels[1:]))
        tree, leaves, changes = push(s, derivatives, watched, watched.floats, tangents)
        last = changes[len(changes) - tree.children[-1].size :]
        return make_tuple([*tree.build(b, leaves).items, make_tuple(last)])

    first = [inputs.leaves[n] for n in inputs.floats]
    levels = derivatives([make_tuple(level) for level in (first, *series)])
    return found[0], [list(level.items) for level in levels.items]


@mode("jet")
def jet(s: Seal, options: Any, call: Captured, args: list[Abstract]) -> Abstract:
    primals = _as_arguments(s, args[0])
    given = _as_arguments(s, args[1]) if s.b.class_of(args[0]) in (tuple, list) else args[1:]
    if len(given) != len(primals):
        s.fail(TypeError, "jet needs one series for each primal")
    inputs, series = Inputs(s, primals, range(len(primals))), []
    if any(child.kind is not None for child in inputs.tree.children):
        s.fail(TypeError, "the primals of jet have to be numbers or arrays")
    for leaf, each in zip(inputs.leaves, given, strict=True):
        if isinstance(each, ArrayValue) and each.ndim:
            s.same_extent(each.shape[0], options.order, "the series differ in length")
            terms: Any = [rows.row(s, each, 0, n) for n in range(options.order)]
        elif len(terms := _as_arguments(s, each)) != options.order:
            s.fail(ValueError, "the series differ in length")
        series.append([sections.matching(s, term, leaf, "a term of a series") for term in terms])
    tree, (values, *orders) = _taylor(s, call, inputs, [*map(list, zip(*series, strict=True))])
    stacked = [s.call(np.array, make_tuple(terms)) for terms in zip(*orders, strict=True)]
    return make_tuple([tree.build(s.b, values), tree.build(s.b, stacked)])


@mode("derivative")
def derivative(s: Seal, options: Any, call: Captured, args: list[Abstract]) -> Abstract:
    b, values = s.b, list[Abstract]()

    def one_like(model: Any) -> Any:
        is_array = isinstance(model, ArrayValue)
        return s.call(np.ones_like, model) if is_array else Constant(model.type.cls(1))

    def of_order(order: int, given: Sequence[Abstract]) -> Abstract:
        if not order:
            tree, leaves = _results(s, call(given))
            values[:] = [tree.build(b, leaves)]
            return tree.build(b, leaves)
        inputs = Inputs(s, given, range(len(given)))
        ones = [one_like(inputs.leaves[n]) for n in inputs.floats]
        lower = functools.partial(of_order, order - 1)
        tree, _, changes = push(s, lower, inputs, inputs.floats, ones)
        return tree.build(b, changes)

    highest = of_order(options.order, _as_arguments(s, args[0]))
    return make_tuple([values[0], highest])


# Jacobians


@mode("jacfwd")
def forward_jacobian(s: Seal, options: Any, call: Captured, args: list[Abstract]) -> Abstract:
    inputs = Inputs(s, args, _positions(options.position))
    tree, blocks = Tree(), []

    def column(chosen: int, index: Index) -> Abstract:
        tangent = rows.unit(s, inputs.leaves[chosen], index)
        tree, _, changes = push(s, call, inputs, [chosen], [tangent], counts=False)
        return tree.build(s.b, changes)

    for chosen in inputs.floats:
        leaf = inputs.leaves[chosen]
        if not isinstance(leaf, ArrayValue):
            tree, found = flat(s, column(chosen, 0))
        else:
            tree, found = rows.stack(s, leaf.size, functools.partial(column, chosen))
            for n, each in enumerate(found):
                if each != NONE:
                    shape = each.shape[1:] + leaf.shape
                    found[n] = rows.reshaped(s, rows.moved(s, each, each.ndim - 1), shape)
        blocks.append(found)
    if not blocks:
        s.fail(TypeError, "there is no float to differentiate with respect to")
    is_single = isinstance(options.position, int)
    return tree.build(s.b, [inputs.shaped(row, is_single) for row in zip(*blocks, strict=True)])


@mode("jacrev")
def reverse_jacobian(s: Seal, options: Any, call: Captured, args: list[Abstract]) -> Abstract:
    inputs = Inputs(s, args, _positions(options.position))
    section, private = inputs.begin([])
    section.counts = False
    tree, outputs = _results(s, call(private))
    section.end(ops.ISOLATE, [], [])

    def gradients(chosen: int, index: Index) -> Any:
        def seed(result: Abstract) -> list[tuple[Value, Value]]:
            output = _results(s, result)[1][chosen]
            return [(output, rows.unit(s, output, index))] if is_inexact(output) else []

        return make_tuple(pull(s, call, inputs, seed, options)[1])

    blocks = []
    for chosen, output in enumerate(outputs):
        if is_inexact(output) and output.type.dtype.kind == "c":
            s.fail(TypeError, "jacrev needs real results; use jacfwd")
        if isinstance(output, ArrayValue):
            found = rows.stack(s, output.size, functools.partial(gradients, chosen))[1]
            found = [rows.reshaped(s, each, output.shape + each.shape[1:]) for each in found]
        else:
            found = gradients(chosen, 0).items
        blocks.append(inputs.shaped(found, isinstance(options.position, int)))
    return tree.build(s.b, blocks)


# Batches


def _axes(s: Seal, given: Any, tree: Tree, name: str) -> list[int | None]:
    """An axis for each leaf, from one for each of some subtrees."""
    if given is None or isinstance(given, int):
        return [given] * tree.size
    axes = dict(given) if isinstance(given, frozenset) else dict(enumerate(given))
    keys = tree.keys if isinstance(given, frozenset) else range(len(tree.children))
    if tree.kind is None or {*keys} != {*axes}:
        s.fail(ValueError, f"{name} does not have the structure of the values that it describes")
    pairs = zip(keys, tree.children, strict=True)
    return [axis for key, child in pairs for axis in _axes(s, axes[key], child, name)]


@mode("vmap")
def batched(s: Seal, options: Any, call: Captured, args: list[Abstract]) -> Abstract:
    b, given = s.b, options.in_axes
    given = given if isinstance(given, tuple) else (given,) * len(args)
    if len(given) != len(args):
        s.fail(
            ValueError, f"in_axes has {len(given)} entries, for {len(args)} positional arguments"
        )
    children, leaves = list[Tree](), list[Any]()
    for position, (arg, axis) in enumerate(zip(args, given, strict=True)):
        with b.detailed(position):
            child, found = (Tree(), [arg]) if axis is None else trees.flatten(b, arg)
        children.append(child)
        leaves += found
    tree = Tree(kinds.TUPLE, tuple, tuple(children))
    axes, count = _axes(s, given, tree, "in_axes"), None
    for n, (leaf, axis) in enumerate(zip(leaves, axes, strict=True)):
        if axis is None or leaf == NONE:
            axes[n] = None
        elif not isinstance(leaf, ArrayValue) and issubclass(
            b.class_of(leaf) or object, np.ndarray
        ):
            s.fail(TypeError, f"vmap cannot map this {b.type_of(leaf)}: {_MAPPED}")
        elif not isinstance(leaf, ArrayValue) or not -leaf.ndim <= axis < leaf.ndim:
            s.fail(
                ValueError, f"vmap is to map axis {axis} of {b.type_of(leaf)}, which has none such"
            )
        else:
            axes[n], count = axis % leaf.ndim, leaf.shape[axis] if count is None else count
            s.same_extent(count, leaf.shape[axis], "the mapped axes of vmap differ in length")
    if count is None:
        s.fail(ValueError, "vmap needs at least one array with an axis to map")

    def body(index: Index) -> Abstract:
        pairs = zip(leaves, axes, strict=True)
        own = [leaf if axis is None else rows.row(s, leaf, axis, index) for leaf, axis in pairs]
        return isolated(s, call, tree.build(b, own).items)

    out, results = rows.stack(s, count, body)
    for n, axis in enumerate(_axes(s, options.out_axes, out, "out_axes")):
        if (result := results[n]) == NONE:
            continue
        if axis is None:
            results[n] = _common_row(s, result)
        elif -result.ndim <= axis < result.ndim:
            results[n] = rows.moved(s, result, axis % result.ndim)
        else:
            s.fail(ValueError, f"out_axes is {axis}, for a result of {result.ndim} axes")
    return out.build(b, results)


def _common_row(s: Seal, stacked: ArrayValue) -> Value:
    reason = "out_axes is None for a result that differs between rows"
    s.same_extent(stacked.shape[0].minimum(1), 1, "out_axes is None, but there are no rows")
    first = rows.row(s, stacked, 0, 0)
    differs = s.call(
        np.bitwise_and, s.call(np.not_equal, stacked, first), s.call(np.equal, first, first)
    )
    s.same_extent(Sym.of(s.call(int, s.call(np.count_nonzero, differs))), 0, reason)
    return s.call(np.copy, first) if isinstance(first, ArrayValue) else first
