"""Captures a sharded call as the plain function on whole arrays, between two markers.

The arguments only get a note of how to split them, and a `Block` becomes the whole array that it is
part of. So derivatives, exits and everything else in capture need know nothing of ranks.

    enter;  x = assemble block;  keep<(2, 1)> w;  ...the function...;  b = take_block y;  leave
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, DeadEnd, Decline, Unsupported, make_tuple
from pijit.guards.feedback import Site
from pijit.guards.hints import MISSING, Hint
from pijit.ir import arrays, types
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node, Region
from pijit.ir.symbolic import Sym
from pijit.ir.values import NONE, Constant, Value
from pijit.ops import arrays as array_ops
from pijit.ops import collectives as ops
from pijit.ops import control, elementwise
from pijit.special_funcs import python
from pijit.special_funcs.collectives import DEPTH, is_sharded, place
from pijit.special_funcs.numpy import operands
from pijit.special_funcs.table import entry, once_imported
from pijit.special_funcs.transforms import entries, trees
from pijit.special_funcs.transforms.seal import is_sealed, refusal

Counts = tuple[int, ...]
_CONTAINERS = (kinds.TUPLE, kinds.LIST, kinds.DICT)


def _call(finish: Any, plan: Any, blocks: Any, function: Any, args: Any, kwargs: Any) -> Any:
    """It is a frame, so that CPython can finish the call after an exit."""
    return finish(plan, blocks, function(*args, **kwargs))


def _api() -> Any:
    return sys.modules["pijit.sharded"]


def _items_of(b: Builder, value: Abstract) -> Any:
    value = b.state.resolve(value)
    cls = b.class_of(value)
    if cls is None or not (cls in (list, dict) or issubclass(cls, tuple)):
        return None
    parts = b.parts(value) or (trees.read(b, value) if isinstance(value, Value) else None)
    if parts is None or parts.kind not in _CONTAINERS:
        raise Decline(f"the items of a {cls.__name__} are not known")
    tree = trees.Tree(parts.kind, parts.static, (trees.Tree(),) * len(parts.items))
    return dict(zip(tree.keys, parts.items, strict=True)), lambda items: tree.build(b, items)


def _own_shape(b: Builder, shape: Sequence[Sym], counts: Counts) -> list[Sym]:
    """That of this rank's block."""
    places = (place(b, count, int(np.prod(counts[n + 1 :]))) for n, count in enumerate(counts))
    parts = zip(shape, counts, places, strict=True)
    return [(extent + (count - 1) - at) // count for extent, count, at in parts]


def _check_leaf(b: Builder, value: Abstract, counts: Counts, what: str) -> None:
    if b.class_of(value) is None or (counts and _is_other_array(b, value)):
        raise Decline(f"{what} is not of a type that is compiled")
    _api().check_leaf(isinstance(value, ArrayValue), getattr(value, "shape", ()), counts, what)


def _is_other_array(b: Builder, value: Abstract) -> bool:
    return not isinstance(value, ArrayValue) and issubclass(b.class_of(value) or object, np.ndarray)


class _Arguments:
    """Reads and checks the arguments. Their nodes wait until the call has been entered."""

    def __init__(self, b: Builder) -> None:
        self.b = b
        self.notes: list[tuple[ArrayValue, Counts]] = []
        self.assembled: list[tuple[ArrayValue, ArrayValue, Counts]] = []
        self.blocks: dict[Abstract, ArrayValue] = {}
        self.copies: dict[ArrayValue, ArrayValue] = {}
        self._read_only: dict[Value, Site] = {}
        self.stand_ins: dict[Any, Site] = {}
        self._extents: dict[Any, Sym] = {}

    def visit(self, value: Abstract, counts: Counts, what: str) -> Abstract:
        b = self.b
        with b.detailed(what):
            if b.class_of(value) is _api().Block:
                if value not in self.blocks:
                    self.blocks[value] = self._whole(value, counts)
                return self.blocks[value]
            if b.class_of(value) is np.memmap:
                value = _plain_array(b, value)
                if not is_sealed(b) and getattr(b.type_of(value), "writeable", True):
                    raise Decline("a file that may be written is first cut into blocks")
            _check_leaf(b, value, counts, what)
            if isinstance(value, ArrayValue):
                self.notes.append((value, counts))
                example = getattr(value.hint, "example", MISSING)
                self._match(value.shape, getattr(example, "shape", None), counts)
                if site := self._copy_site(value):
                    copy = arrays.dense(value.dtype, value.shape, operands.kept_order(value))
                    self.stand_ins[self.copies.setdefault(value, copy)] = site
                    return self.copies[value]
            return value

    def _copy_site(self, array: ArrayValue) -> Site | None:
        """If an earlier round has asked to copy a read-only array, the assumption behind that."""
        if array.type.writeable or (site := self.b.site("read-only is not written")).failures:
            return None
        self._read_only[array] = site
        return site if site in self.b.session.memory else None

    def ask_for_copies(self, nodes: list[Node]) -> None:
        """In `u = step(u)`, a read-only first `u` gives a union of types, which cannot be split."""
        inside, memory = list(Region(nodes=nodes).walk()), self.b.session.memory
        for node in (node for node in inside if node.op in (control.JUMP, control.LOOP)):
            for given, phi in zip(
                node.inputs, node.attrs.get("target", node).defined(), strict=True
            ):
                key = self._read_only.get(given)
                if key is not None and key not in memory and isinstance(phi.type, types.Union):
                    memory[key] = self.b.session.dirty = True

    def _match(self, shape: Sequence[Sym], example: Any, counts: Counts) -> None:
        """Split axes of one length are expected to keep having one, so that their cuts agree."""
        b = self.b
        for axis, count in enumerate(counts if example and len(example) == len(counts) else ()):
            site = b.site("split axes match", axis)
            if count > 1 and not site.failures and not site.misses:
                first = b.state.equal.canonical(
                    self._extents.setdefault(example[axis], shape[axis])
                )
                if first != (second := b.state.equal.canonical(shape[axis])):
                    b.emit(control.SAME_EXTENT, [first, second], site=site, guard=True)
                    b.state.equal = b.state.equal.assume(first, second)

    def _whole(self, block: Abstract, counts: Counts) -> ArrayValue:
        b = self.b

        def read(name: str) -> Any:
            with b.detailed(name):
                return b.settle(b.call(getattr, block, name))

        array, extents, strategy = read("array"), b.parts(read("shape")), b.parts(read("strategy"))
        if not isinstance(array, ArrayValue) or extents is None or strategy is None:
            raise Decline("the block does not hold an array of a type that is compiled")
        if not array.ndim == len(extents.items) == len(strategy.items) == len(counts):
            raise ValueError("the block has other axes")
        for given, count in zip(strategy.items, counts, strict=True):
            b.check(b.call(operator.eq, given, count), "raise")
        shape = [
            array.shape[axis] if count == 1 else self._extent(extents.items[axis], axis, array.ndim)
            for axis, count in enumerate(counts)
        ]
        for axis, wanted in enumerate(_own_shape(b, shape, counts)):
            wanted = Sym.of(extents.items[axis]) if counts[axis] == 1 else wanted
            b.check(b.call(operator.eq, array.shape[axis], wanted), "raise")
        if max(counts, default=1) == 1:
            return array
        if is_sharded(b):
            raise Decline("a block is made inside another sharded function")
        self._match(shape, getattr(b.hint_of(block).example, "shape", None), counts)
        order = range(array.ndim)
        strides = arrays.dense_strides(shape, order)
        whole = arrays.strided(array.dtype, shape, strides, order, array.type.writeable)
        if site := self._copy_site(whole):
            self.stand_ins[whole := arrays.dense(array.dtype, shape)] = site
        self.assembled.append((array, whole, counts))
        return whole

    def _extent(self, extent: Any, axis: int, ndim: int) -> Sym:
        """As for any array, an axis of no element or one has its own code."""
        b = self.b
        with b.detailed(axis):
            example: Any = getattr(extent.hint, "example", MISSING)
            if example is not MISSING and example < 2:
                return Sym.of(b.constant(extent, "an extent"))
            least = 0 if example is MISSING or b.failed("is long") else 2
            b.check(b.at_least(extent, least), "is long", guard=bool(least))
            b.check(b.at_least(arrays.max_extent(ndim), extent), "raise")
            return Sym.of(b.counter(extent, least, arrays.max_extent(ndim)))


def _plain_array(b: Builder, mapped: Any) -> Abstract:
    """A memory-mapped array as an `ndarray` of the same memory."""
    example = b.hint_of(mapped).example
    hint = None if example is MISSING else Hint.of(np.asarray(example))
    return python.pure(b, "return a0(a1)", [Constant(np.asarray), mapped], hint)


def apply(
    b: Builder, plan: Any, function: Abstract, args: Sequence[Abstract], kwargs: dict[str, Abstract]
) -> Abstract:
    arguments = _Arguments(b)
    try:
        given = plan.arguments(make_tuple(args), arguments.visit, lambda v: _items_of(b, v))
    except ValueError:
        b.exit()
    # Its checks are about the call and not about an assumption, so nothing is learnt from them.
    region, start = b.region, len(b.region.nodes)
    enter = b.node(ops.ENTER, [], site=refusal(None, "an array that it changes overlaps another"))
    enter.snapshot = b.snapshot()
    for block, whole, counts in arguments.assembled:
        writes_back = block.type.writeable and not is_sealed(b)
        b.node(ops.ASSEMBLE, [block], whole, strategy=counts, writes_back=writes_back)
    for array, counts in arguments.notes:
        b.node(control.KEEP, [array], strategy=counts)
    for array, copy in arguments.copies.items():
        b.node(array_ops.MAP, [array], copy, rule=elementwise.positive)
    for array, site in arguments.stand_ins.items():
        array.node.attrs["stands_in"] = site
    blocks = make_tuple([make_tuple(pair) for pair in arguments.blocks.items()])
    named = b.new(kinds.DICT, tuple(map(Constant, kwargs)), kwargs.values())
    memory = b.session.memory
    memory[DEPTH] = memory.get(DEPTH, 0) + 1
    try:
        result = b.tail_call(_call, _api().finish, Constant(plan), blocks, function, given, named)
    finally:
        memory[DEPTH] -= 1
    arguments.ask_for_copies(region.nodes[start:])
    b.wrote(b.node(ops.LEAVE, []))  # A later exit must not repeat the call on one rank.
    return result


def apply_packed(
    b: Builder, plan: Abstract, function: Abstract, names: Abstract, args: Abstract
) -> Abstract:
    """A call from Python, which has no way on but this."""
    try:
        with b.attempt():
            keys, items = b.constant(names, "the keywords"), entries.items_of(b, args)
            count = len(items) - len(keys)
            kwargs = dict(zip(keys, items[count:], strict=True))
            return apply(b, entries.known_plan(b, plan), function, items[:count], kwargs)
    except (Decline, Unsupported) as error:
        b.node(control.EXIT, [], site=refusal(None, str(error)))
        raise DeadEnd from None


@once_imported("pijit.sharded")
def _register(api: Any) -> None:
    @entry(api.shard)
    def shard(
        b: Builder, fn: Abstract, in_strategy: Abstract, out_strategy: Abstract = NONE
    ) -> Any:
        inputs = entries.option(b, in_strategy, "in_strategy")
        try:
            plan = api.make_plan(inputs, entries.option(b, out_strategy, "out_strategy"))
        except (TypeError, ValueError):
            b.exit()
        return b.new(kinds.INSTANCE, (api.Sharded, ("plan", "function")), [Constant(plan), fn])

    @entry(api.Sharded.__call__)
    def call(b: Builder, owner: Abstract, /, *args: Abstract, **kwargs: Abstract) -> Abstract:
        def read(name: str) -> Abstract:
            with b.detailed(name):
                return b.call(getattr, owner, name)

        return apply(b, entries.known_plan(b, read("plan")), read("function"), args, kwargs)

    @entry(api.finish)
    def finish(b: Builder, plan: Constant, blocks: Abstract, result: Abstract) -> Abstract:
        if not is_sharded(b):
            return NotImplemented  # CPython has taken over, and comes back in a loop.

        def split(whole: Any, counts: Counts, what: str) -> Abstract:
            _check_leaf(b, whole, counts, what)
            if not counts:
                return whole
            block = arrays.dense(whole.dtype, _own_shape(b, whole.shape, counts))
            b.node(ops.TAKE_BLOCK, [whole], block, strategy=counts)
            shape = make_tuple([extent.plain() for extent in whole.shape])
            fields = [block, shape, make_tuple([*map(Constant, counts)])]
            return b.new(kinds.INSTANCE, (api.Block, ("array", "shape", "strategy")), fields)

        try:
            return plan.value.results(result, split, lambda value: _items_of(b, value))
        except ValueError:
            b.exit()
