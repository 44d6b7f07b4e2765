"""The state of an export: what each value of the captured graph stands for, and the checks.

A check whose condition is known is decided here. One that depends on the inputs either makes
capture do without the assumption, or stays in the model, where its failure is an error:

    check ok    ->    Gather([0], Cast(Not(ok))),  whose result the first output depends on
"""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeVar

from pijit.guards.feedback import Site
from pijit.ir import types
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node, Op, Place
from pijit.ir.symbolic import Derived, Sym
from pijit.ir.values import Constant, Value
from pijit.onnx import extents, freezing, shaping, views
from pijit.onnx.errors import export_error, users_places
from pijit.onnx.tensors import INT64, Builder, Shape, Tensor
from pijit.onnx.values import Boxed, Known
from pijit.onnx.views import Cell, IsLost, Lost, Memory, View
from pijit.special_funcs.transforms.seal import Refusal

Adapter = Callable[..., Any]
A = TypeVar("A", bound=Adapter)
ADAPTERS: dict[Op, Adapter] = {}

# These only decide whether NumPy warns, or whether compiled code is current.
_HARMLESS = frozenset(
    {"types are known", "floating-point errors only warn", "underflow is ignored"}
    | {"result is finite", "does not warn", "stack has room", "scipy is silent", "border is thin"}
)
# Without one of these assumptions, capture has a native form for every case.
_OPTIONAL = frozenset(
    {"index is not negative", "indices are not negative", "bound is not negative"}
    | {"slice is inside", "divisor is positive", "range is inside", "table is long", "counts up"}
    | {"is not negative", "nothing is caught", "is filled", freezing.FROZEN}
)
_ERRORS = frozenset({"raise", "has enough elements"})
_ABOUT_COPIES = frozenset({"reshaping copies", "is not contiguous"})
_MAX_FAILURES = 12


def adapter(*ops: Op) -> Callable[[A], A]:
    """An adapter gets the evaluation, the node and its operands, and gives the node's result."""

    def register(function: A) -> A:
        ADAPTERS.update(dict.fromkeys(ops, function))
        return function

    return register


class Again(Exception):
    """Something has been learnt, and the export starts over."""


class Fails(Exception):
    """The present path never ends well. Without a `site`, it is never taken."""

    def __init__(self, site: str | None = None, place: Place | None = None) -> None:
        self.site, self.place = site, place


@dataclass
class Lessons:
    """What earlier attempts have learnt."""

    is_graph_stale: bool = False
    unrolled: set[Node] = field(default_factory=set)
    variables: dict[int, Known] = field(default_factory=dict)  # arrays that are written, by id
    rebound: dict[tuple[int, Any], tuple[Any, Known]] = field(default_factory=dict)


class Evaluation:
    def __init__(self, m: Builder, request: freezing.Request, lessons: Lessons) -> None:
        self.m, self.request, self.lessons = m, request, lessons
        self.values: dict[Value, Any] = {}
        self.memory = Memory()
        self.checks = Cell(m.constant(0, INT64))  # zero, by way of every check so far
        self.inputs: dict[str, Any] = {}
        self.outside: dict[int, View] = {}
        self.slots: dict[tuple[int, Any], Cell] = {}  # the attributes and items that are rebound
        self.finite_loops: set[Node] = set()  # those that might be unrolled
        self.names = set(request.inputs)  # those that inputs and variables have taken
        self.containers_read: set[int] = set()  # the ids of objects from outside
        self.generalised: set[Site] = set()
        self.copies_if: Tensor | None = None  # when NumPy makes the next copy too
        self.guessed_strides = False

    # Values

    def get(self, value: Value) -> Any:
        if isinstance(value, Constant):
            if isinstance(value.type, types.Scalar):
                return self.m.constant(value.value, value.type.dtype)
            return Known(value.value)
        if isinstance(value, Sym | Derived) or value.parent is not None:
            return extents.scalar(self.m, self.index(value))
        return self.values[value]

    def use(self, value: Value) -> Any:
        if isinstance(found := self.get(value), Lost):
            raise IsLost(found)
        return found

    def index(self, value: Value) -> Sym:
        return Sym.of(value).substitute(self._atom)

    def _atom(self, atom: Any) -> Sym:
        if atom.parent is None:
            return extents.polynomial(self.use(atom))
        array = self.use(atom.parent)
        for its, mine in zip(atom.parent.shape, array.shape, strict=True):
            if its.plain() is atom:
                return mine  # type: ignore[no-any-return]
        self.guessed_strides = True  # Only the choice between a view and a copy asks for one.
        return Sym.of(0)

    def shape(self, array: Value) -> Shape:
        return tuple(map(self.index, array.shape)) if isinstance(array, ArrayValue) else ()

    def read(self, value: Any) -> Tensor:
        """A number, or the compact elements of an array."""
        return views.read(self.memory, value) if isinstance(value, View) else value

    def read_full(self, value: Any) -> Tensor:
        return views.read_full(self.memory, value) if isinstance(value, View) else value

    def result(self, model: Value, content: Tensor) -> Any:
        """A number or a new array, as `model` is."""
        if isinstance(model, ArrayValue):
            return views.new_array(content, self.shape(model))
        return shaping.reshape(content, ())

    def write(self, target: View, value: Tensor) -> None:
        buffer = target.buffer
        for cell in (buffer, *buffer.aliases):
            known = getattr(cell, "outside", None)
            if known is not None and id(known.value) not in self.lessons.variables:
                self.lessons.variables[id(known.value)] = known
                raise Again
        for condition in buffer.apart_if:
            if condition.is_always(False) or not self.m.sees(condition):
                self.m.refuse("it stores into an array that may be a view or a copy of another")
            self.insist(condition, "reshaping copies", self.m.place)
        views.write(self.memory, target, value)

    def known(self, value: Any) -> Any:
        """The Python object that a value is, if that is certain."""
        if isinstance(value, Boxed):
            found = self.known(value.value)
            is_python = isinstance(value.kind, types.Scalar) and value.kind.python
            return found.item() if is_python else found
        if isinstance(value, Known):
            return value.value
        if isinstance(value, tuple):
            return tuple(map(self.known, value))
        if isinstance(value, Tensor) and value.value is not None:
            return value.value[()]
        reason = "it picks a Python object, or a key, by something that depends on the inputs"
        tensor = value if isinstance(value, Tensor) else None
        raise IsLost(Lost(reason, self.m.place, self.loop_behind(tensor)))

    def loop_behind(self, tensor: Tensor | None) -> Node | None:
        """A loop from whose passes a tensor comes."""
        pending, seen = [tensor], set()
        while pending:
            if (each := pending.pop()) is None or each in seen:
                continue
            seen.add(each)
            if each.node is None and each.scope.loop is not None:
                return each.scope.loop  # type: ignore[no-any-return]
            if each.node is not None and "body" in each.node.attributes:
                return each.node.attributes["body"].loop  # type: ignore[no-any-return]
            pending += each.node.inputs if each.node else []
        return None

    # Checks

    def generalise(self, site: Site) -> None:
        if site not in self.generalised:
            if site.failures >= _MAX_FAILURES:
                self.m.refuse(f"only Python could go on from here (the check `{site.name}` fails)")
            self.generalised.add(site)
            site.failures += 1
            self.lessons.is_graph_stale = True

    def fail(self, site: Site) -> NoReturn:
        """A check does not hold wherever this path is taken."""
        if isinstance(site, Refusal) and (site.error is None or self.m.scope is self.m.main):
            raise export_error(site.reason, site.place or self.m.place)
        if site.name in ("raise", "unsupported") or site.name == "recursion ends" and site.failures:
            raise Fails(site.name, self.m.place)
        self.generalise(site)
        raise Again

    def require(self, condition: Tensor, site: Site) -> None:
        if site.name in _ABOUT_COPIES and (self.guessed_strides or not condition.is_always(True)):
            holds = self.m.constant(False) if self.guessed_strides else condition
            self.copies_if = holds if self.copies_if is None else self.copies_if & holds
        elif site.name in _HARMLESS or condition.is_always(True):
            pass
        elif condition.is_always(False):
            self.fail(site)
        elif site.name in _OPTIONAL and not site.failures or site in self.generalised:
            self.generalise(site)
        elif site.name not in _ERRORS and self.m.scope is self.m.main and self._misfits(condition):
            self.fail(site)
        else:
            self.insist(condition, site.name, self.m.place)

    def _misfits(self, condition: Tensor) -> bool:
        """Whether a condition on extents fails even for the example."""

        def example(atom: Value) -> Value:
            tensor, axis = self.m.atoms[atom]
            given = self.request.inputs.get(tensor.name)
            return atom if given is None or axis is None else Sym.of(given.example.shape[axis])

        return any((fact.substitute(example).number or 0) < 0 for fact in condition.facts or ())

    def insist(self, condition: Tensor, name: str, place: Place | None) -> None:
        """Make the model fail unless a condition holds."""
        if name in _ERRORS and extents.holds_unless_empty(condition):
            return
        m = self.m
        zero = shaping.take(m.constant([0], INT64), 0, m.cast(~condition, INT64))
        if zero.node is not None and not zero.node.name:
            what = "the function raises" if name == "raise" else f"the check `{name}` fails"
            for each in users_places(place)[-1:]:
                what += f" at {os.path.basename(each.code.co_filename)}, line {each.line}"
            zero.node.name = what
        self.memory[self.checks] = self.memory[self.checks] + zero
