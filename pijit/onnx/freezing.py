"""Captures a call for export, with all that is not an argument taken as it is now.

`jit` reads a weight's shape, a layer's stride and the length of a list when the code runs. A model
is a snapshot, so here those are constants, and loops over layers unroll. Each is still checked: if
the function changes one, the check's site fails, and the next capture reads it as `jit` would.

    self.stride    ->    s = get_attr self, 'stride';  check s == 2;  ...the constant 2...
"""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

import numpy as np

from pijit.abstract import values as kinds
from pijit.abstract.state import Frame
from pijit.abstract.values import Abstract, Decline, Parts, lift, make_tuple
from pijit.capture import Start, capture
from pijit.capture.interpreter import Interpreter
from pijit.guards.feedback import Feedback, Site
from pijit.guards.hints import MISSING, Hint, is_plain_tuple, type_of
from pijit.ir import arrays, types
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import MEMORY, Graph, Op
from pijit.ir.values import NONE, Constant, Value
from pijit.onnx.operators.stand_ins import STAND_INS
from pijit.ops import control, elementwise, objects
from pijit.rewrite.checks import regions
from pijit.rewrite.dead_code import remove_dead_code
from pijit.rewrite.pipeline import BEFORE_TRANSFORMS, has_transforms
from pijit.special_funcs import iterators, table
from pijit.special_funcs.numpy.views import in_order
from pijit.special_funcs.table import entry
from pijit.special_funcs.transforms import trees
from pijit.special_funcs.transforms.seal import _counted, differentiating, is_sealed, sealed
from pijit.transformed import _innermost

INPUT = Op("input", kept=True)  # attrs: name
OUTPUT = Op("output", reads=MEMORY, kept=True)  # attrs: names; results, how many are not arguments
FROZEN = "is as it was"
MAX_ITEMS = 512  # of a container from outside that is taken apart
# Functions that ONNX has an operator for. Each gets the builder, the call's result and arguments.
SHORTCUTS: dict[Any, Callable[..., Abstract]] = {}
_READERS = (
    *(len, iter, enumerate, zip, reversed, list, tuple, sum, dict.items, dict.keys, dict.values),
    *(np.stack, np.concatenate, np.vstack, np.hstack, np.array, np.asarray),
)
# `jit` leaves these to NumPy, and the definitions that transforms use serve here too.
_DEFINED = (
    *(np.cov, np.corrcoef, np.vander, np.logspace, np.geomspace, np.unwrap, np.ediff1d, np.insert),
    *(np.delete, np.compress, np.put, np.fill_diagonal, np.fft.fftfreq, np.linalg.multi_dot),
)


@dataclass
class Input:
    name: str
    example: Any
    dynamic: dict[int, str] = field(default_factory=dict)  # the name of each axis that may vary


@dataclass
class Request:
    function: Any
    arguments: dict[str, Any]
    inputs: dict[str, Input]
    names: dict[int, str]  # of the arrays from outside, by id, as checkpoints have them
    containers: dict[int, set[str]] = field(default_factory=dict)  # the arguments' names, by id
    changed: set[int] = field(default_factory=set)  # lists and dicts from outside, by id
    feedback: Feedback = field(default_factory=Feedback)


def children(value: Any) -> dict[Any, Any] | None:
    """The parts of an argument that is only a way to group others."""
    if type(value) is dict:
        return value
    if dataclasses.is_dataclass(value) and hasattr(value, "__dict__") and not callable(value):
        return None if isinstance(value, type) else vars(value)
    if type(value) is list or is_plain_tuple(type(value)):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    return None


class Freezer(Interpreter):
    is_reading = False  # whether a container is being taken apart

    def __init__(self, *args: Any, request: Any = None) -> None:
        super().__init__(*args)
        self.request: Request = request  # Only the main function has it.

    def _frozen(self, site: Site) -> Site | None:
        frozen = self.session.feedback.site((FROZEN, site), FROZEN)
        return None if frozen.failures or self.state.checkpoint is None else frozen

    def _unbox(self, site: Site, value: Value, hint: Hint) -> Abstract:
        kind = type_of(hint.example)
        if not isinstance(kind, types.Array) or (frozen := self._frozen(site)) is None:
            return super()._unbox(site, value, hint)
        result = arrays.fresh(dataclasses.replace(kind, shape=hint.example.shape))
        result = self.emit(objects.UNBOX, [value], result, site=frozen, guard=True, limits=None)
        result.hint = hint
        return result

    def pin_definitions(self, value: Abstract, site: Site) -> Abstract:
        value = super().pin_definitions(value, site)
        example = getattr(getattr(value, "hint", None), "example", MISSING)
        if isinstance(value, Constant) or not isinstance(value, Value) or example is MISSING:
            return value
        if (frozen := self._frozen(site)) is None or type_of(example) != value.type:
            return value
        if type(example) is str:
            self.guard_identity(value, example, frozen)
        elif isinstance(value.type, types.Scalar) and example == example:
            is_same = self.scalar(elementwise.equal, types.BOOL, value, Constant(example))
            self.emit(control.CHECK, [is_same], site=frozen, guard=True)
        else:
            return value
        return Constant(example)

    def taken_apart(self, value: Abstract) -> Abstract:
        """A virtual copy of a list or dict from outside, for code that only reads it."""
        value = self.state.resolve(value)
        example: Any = getattr(getattr(value, "hint", None), "example", None)
        if not isinstance(value, Value) or value.type != types.Object(type(example)):
            return value
        if type(example) not in (list, tuple, dict) or len(example) > MAX_ITEMS:
            return value
        if id(example) in self.session.memory["changed containers"]:
            return value
        if self.state.checkpoint is None or self.is_reading or self.failed("same structure"):
            return value
        self.is_reading = True
        try:
            parts = trees.read(self, value)
        finally:
            self.is_reading = False
        assert parts is not None
        return (
            parts if parts.kind is kinds.TUPLE else self.new(parts.kind, parts.static, parts.items)
        )

    def dispatch(
        self, callee: Abstract, args: Sequence[Abstract], kwargs: dict[str, Abstract]
    ) -> Any:
        function = callee.value if isinstance(callee, Constant) else None
        callee = next((Constant(its) for key, its in STAND_INS if key is function), callee)
        if any(function is reader for reader in _READERS):
            args = [self._apart(position, arg) for position, arg in enumerate(args)]
        elif function is operator.getitem and self.class_of(args[0]) is list:
            args = [self._apart(0, args[0]) if isinstance(args[1], Constant) else args[0], args[1]]
        elif (function is np.ndarray.reshape or function is np.reshape) and args:
            args = [self._reshapable(callee, args, kwargs), *args[1:]]
        elif any(function is each for each in _DEFINED):
            with _counted(self, sealed), differentiating(self):
                return super().dispatch(callee, args, kwargs)
        result = super().dispatch(callee, args, kwargs)
        shortcut = next((found for key, found in SHORTCUTS.items() if key is function), None)
        # A transform needs the plain form.
        return (
            result if not shortcut or is_sealed(self) else shortcut(self, result, *args, **kwargs)
        )

    def _reshapable(self, callee: Abstract, args: Sequence[Abstract], kwargs: Any) -> Abstract:
        """Where only the strides tell a view from a copy, a copy that nothing may write."""
        array, mark = self.state.resolve(args[0]), self.mark()
        if not isinstance(array, ArrayValue) or array.type.is_contiguous:
            return array
        try:
            table.apply(self, table.lookup(callee), [array, *args[1:]], kwargs)
        except Decline:
            self.roll_back(mark)
            copy: Any = in_order(self, array)
            copy.node.attrs["may_be_view"] = True
            return copy
        self.roll_back(mark)
        return array

    def _apart(self, position: int, value: Abstract) -> Abstract:
        with self.detailed(position):
            return self.taken_apart(value)

    def _get_iter(self, _: None) -> None:
        self.frame.stack[-1] = self.taken_apart(self.frame.stack[-1])
        super()._get_iter(_)

    def _stands_alone(self, loop: Any) -> bool:
        if self.frame.program.instrs[loop.header.start].op == "for_iter":
            count, are_held = iterators.remaining(self, self.frame.stack[-1])
            if are_held and count is not None and count <= MAX_ITEMS:
                return True
        return super()._stands_alone(loop)

    def call_frame(self, frame: Frame) -> Abstract:
        """Only recursion makes a function of the graph, whose extents would not be constants."""
        if any(frame.code is code for code in (*self.active, *(f.code for f in self.state.frames))):
            return super().call_frame(frame)
        return self._inline(frame)


def _call() -> None:
    function, args = _enter()
    _leave(function(*args), args)


def _enter() -> Any:
    """The function and its arguments. Only capture calls this."""


def _leave(result: Any, args: Any) -> None:
    """Marks the result, and the arguments as the call has left them."""


@entry(_enter)
def _read_inputs(b: Freezer) -> Abstract:
    request, extents = b.request, dict[str, Any]()
    b.session.memory["changed containers"] = request.changed
    home = str(getattr(_innermost(request.function), "__module__", None)).partition(".")[0]
    if home not in ("numpy", "scipy"):
        b.session.memory["home"] = home

    def read(name: str, value: Any) -> Abstract:
        if (parts := children(value)) is None:
            with b.detailed(name):
                given = request.inputs.get(name)
                return _fixed(b, value) if given is None else _input(b, given, extents)
        if not isinstance(value, tuple):
            request.containers.setdefault(id(value), set()).add(name)
        items = [read(f"{name}.{key}", item) for key, item in parts.items()]
        if isinstance(value, tuple):
            return make_tuple(items, type(value))
        if type(value) is dict:
            return b.new(kinds.DICT, tuple(map(Constant, value)), items)
        if type(value) is list:
            return b.new(kinds.LIST, None, items)
        return b.new(kinds.INSTANCE, (type(value), tuple(parts)), items)

    args = [read(name, value) for name, value in request.arguments.items()]
    return make_tuple([_fixed(b, request.function), make_tuple(args)])


def _fixed(b: Freezer, value: Any) -> Abstract:
    if value is None or isinstance(value, str | FunctionType | slice | type(...)):
        return lift(value)
    return b.refine(Constant(value), b.session.hint_for(value))


def _input(b: Freezer, given: Input, extents: dict[str, Any]) -> Value:
    example = given.example
    if isinstance(example, np.ndarray):
        shape = tuple(None if n in given.dynamic else size for n, size in enumerate(example.shape))
        steps = tuple(types.ZERO if extent == 1 else types.DENSE for extent in shape)
        kind = types.Array(np.dtype(example.dtype.type), shape, tuple(range(len(shape))), steps)
        own: Any = arrays.fresh(kind)
        for axis, name in given.dynamic.items():
            own.shape[axis].plain().limits = 0, 2**31 - 1
            extents.setdefault(name, own.shape[axis])
        own.shape = tuple(extents.get(given.dynamic.get(n, ""), x) for n, x in enumerate(own.shape))
        own.strides = tuple(arrays.dense_strides(own.shape, kind.order))
    else:
        own = Value(type_of(example))
        own.hint = Hint.of(example)  # for where only a constant will do
    return b.node(INPUT, [], own, name=given.name).result  # type: ignore[no-any-return]


@entry(_leave, unions=True)
def _write_outputs(b: Freezer, result: Abstract, args: Parts) -> Abstract:
    def named(name: str, value: Abstract, depth: int = 0) -> Iterator[tuple[str, Value]]:
        parts = b.parts(b.state.resolve(value))
        groups = (kinds.TUPLE, kinds.LIST, kinds.DICT, kinds.INSTANCE)
        if parts is None or parts.kind not in groups or depth > 32:
            yield name, b.pack(value)
            return
        keys = trees.Tree(parts.kind, parts.static, (trees.Tree(),) * len(parts.items)).keys
        for key, item in zip(getattr(parts.static, "_fields", keys), parts.items, strict=True):
            yield from named(f"{name}.{key}", item, depth + 1)

    results = list(named("", result))
    pairs = zip(b.request.arguments, args.items, strict=True)
    found = results + [each for name, value in pairs for each in named(name, value)]
    names = tuple(name for name, _ in found)
    b.node(OUTPUT, [value for _, value in found], names=names).attrs["results"] = len(results)
    return NONE


def captured(request: Request) -> Graph:
    """The graph of the call, with its transforms applied and no other pass."""
    request.feedback.site("small sizes are constant", "value").failures = 1
    interpreter: Any = functools.partial(Freezer, request=request)
    start = Start(_call.__code__, globals(), (), path=(id(_call),), interpreter=interpreter)
    graph = capture(start, (), request.feedback)
    if has_transforms(graph):
        for _, run in BEFORE_TRANSFORMS:
            run(graph)
    for region in regions(graph):
        region.nodes = [node for node in region.nodes if node.op not in _BOOKKEEPING]
        for node in region.nodes:
            node.snapshot = None
            node.attrs.pop("warns", None)
    remove_dead_code(graph)
    return graph


_BOOKKEEPING = (control.KEEP, control.ANCHOR, control.POLL)
