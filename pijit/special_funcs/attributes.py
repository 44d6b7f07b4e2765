"""Reading and writing attributes, by Python's own rules of lookup.

What a class provides is decided at capture, behind one check that the class has not changed. What
an instance holds is read when the code runs.
"""

from __future__ import annotations

import collections
import enum
import inspect
import random
import sys
from types import (
    ClassMethodDescriptorType,
    FunctionType,
    MemberDescriptorType,
    MethodDescriptorType,
    ModuleType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from pijit.abstract import natives
from pijit.abstract import values as kinds
from pijit.abstract.builder import JITTED, Builder
from pijit.abstract.values import Abstract, Decline, Kind, Parts, Ref, lift
from pijit.guards.hints import DEFINITIONS, MISSING
from pijit.ir import graph
from pijit.ir.families import Form
from pijit.ir.levels import Level
from pijit.ir.types import BOOL, OBJECT, Object, Union
from pijit.ir.values import NONE, Constant, Value
from pijit.ops import objects
from pijit.special_funcs import python, scopes, table
from pijit.special_funcs.table import entry

_IMMUTABLE_TYPE = 1 << 8
_PLAIN_LOOKUP = (
    *(object, tuple, list, dict, set, frozenset, str, bytes, bytearray, int, float, complex, range),
    *(BaseException, SimpleNamespace, collections.deque, collections.defaultdict),
    random.Random.__base__,
)
_LAZY_MODULES = ("fft", "linalg", "polynomial", "random", "strings", "char", "rec")
_PIJIT = sys.modules["pijit"]
FROM_KEYS = dict.fromkeys  # Each read makes a new object, so this one stands for all.
_TUPLE_FIELD = type(inspect.Attribute.name)  # what a named tuple's fields are


def _stand_in(name: str) -> FunctionType:
    def method(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(owner, name)(*args, **kwargs)

    # Under this name it is not inlined, and leaves no frame in a traceback.
    scope = {"__name__": "pijit.named_tuples"}
    return FunctionType(method.__code__, scope, name, None, method.__closure__)


# Each named tuple has its own copies of these. They share their code, which leads to one entry.
_EXAMPLE = collections.namedtuple("_EXAMPLE", "field")
NAMED_TUPLE_METHODS = {name: _stand_in(name) for name in ("_replace", "_asdict", "_make")}
_BY_CODE = {getattr(_EXAMPLE, name).__code__: f for name, f in NAMED_TUPLE_METHODS.items()}


def _method(function: Any, owner: Abstract) -> Parts:
    if type(function) is FunctionType and function.__globals__ is vars(collections):
        function = _BY_CODE.get(function.__code__, function)
    return Parts(kinds.METHOD, None, (Constant(function), owner))


class _Super(Kind):
    """Items: the class after which lookup starts, and the instance."""

    python_class = super

    def build(self, static: None, *items: Any) -> Any:
        return super(*items)


SUPER = _Super()


def class_attribute(cls: type, name: str, after: type | None = None) -> Any:
    bases = cls.__mro__[cls.__mro__.index(after) + 1 :] if after else cls.__mro__
    return next((vars(base)[name] for base in bases if name in vars(base)), MISSING)


def is_mutable(cls: type) -> bool:
    return not cls.__flags__ & _IMMUTABLE_TYPE


def guard_class(b: Builder, cls: type, instance: Value | None = None) -> Any:
    """Check that a class and its bases are as they were, and that `instance` still has it."""
    if not is_mutable(cls):
        return instance
    site = b.site("same class")
    if site.failures > 1 or site.misses > 3:
        raise Decline(f"the class `{cls.__name__}` keeps changing")
    inputs, result = ([], None) if instance is None else ([instance], instance.type)
    checked = b.emit(
        objects.SAME_CLASS, inputs, result, cls=cls, site=site, guard=not site.failures
    )
    if checked is not None:
        checked.hint = b.hint_of(instance)  # type: ignore[arg-type]
    return checked


def stable_class(b: Builder, value: Abstract) -> type:
    """The class of `value`, which capture may then look into."""
    cls = b.class_of(value)
    if cls is None:
        raise Decline("the class of the object is not known")
    guard_class(b, cls, _real(b, value))
    return cls


def _real(b: Builder, value: Abstract) -> Value | None:
    value = b.state.resolve(value)
    return value if isinstance(value, Value) and not natives.family_of(value) else None


def _is_method(found: Any) -> bool:
    plain = isinstance(found, FunctionType | MethodDescriptorType | WrapperDescriptorType | JITTED)
    return plain or type(found).__name__ == "cython_function_or_method"


def _has_plain_lookup(cls: type) -> bool:
    found = class_attribute(cls, "__getattribute__")
    return getattr(found, "__objclass__", None) in _PLAIN_LOOKUP


def _bind(b: Builder, found: Any, owner: Abstract, cls: type) -> Abstract:
    """What an attribute of the class is, when read through an instance."""
    if _is_method(found):
        return _method(found, owner)
    if type(found) is property and found.fget is not None:
        return b.tail_call(found.fget, owner)
    if type(found) is _TUPLE_FIELD and (parts := b.parts(owner, kinds.TUPLE)) is not None:
        return parts.items[int(found.__reduce__()[1][0])]
    if handlers := table.lookup(Constant(found)):
        if inspect.isdatadescriptor(found):
            return table.apply(b, handlers, [owner], {})
    return _through_class(b, found, cls)


def _through_class(b: Builder, found: Any, cls: type) -> Abstract:
    if type(found) is staticmethod:
        return Constant(found.__func__)
    if type(found) is classmethod and _is_method(found.__func__):
        return _method(found.__func__, Constant(cls))
    if class_attribute(type(found), "__get__") is not MISSING:
        raise Decline(f"the attribute is computed by a `{type(found).__name__}`")
    if type(found) is np.ndarray:
        return b.refine(Constant(found), b.session.hint_for(found))
    return lift(found)


@entry(getattr)
def get_attribute(b: Builder, owner: Abstract, name_value: Abstract) -> Any:
    name = b.constant(name_value, "the name of an attribute")
    if type(name) is not str:
        return NotImplemented
    if isinstance(owner, Constant):
        if owner.value is np and name in _LAZY_MODULES:
            getattr(np, name)  # NumPy imports these on first use, which changes nothing else.
        if owner.value is _PIJIT and name in dir(_PIJIT):
            getattr(_PIJIT, name)  # So does pijit.
        if owner.value is dict and name == "fromkeys":
            return Constant(FROM_KEYS)
        if type(owner.value) is ModuleType and name in vars(owner.value):
            return scopes.read_global(b, vars(owner.value), name, with_builtins=False)
        if isinstance(owner.value, type):
            return _of_class(b, owner.value, name)
        if isinstance(owner.value, np.dtype) and name in (
            "kind",
            "itemsize",
            "type",
            "name",
            "char",
        ):
            return lift(getattr(owner.value, name))
    if (parts := b.parts(owner, SUPER)) is not None:
        after, instance = parts.items
        cls = stable_class(b, instance)
        if (
            after.value not in cls.__mro__
            or (found := class_attribute(cls, name, after.value)) is MISSING
        ):
            return NotImplemented
        return _bind(b, found, instance, cls)
    cls = stable_class(b, owner)
    if name == "__class__" and class_attribute(cls, name) is vars(object)[name]:
        return Constant(cls)
    if not _has_plain_lookup(cls) and cls.__module__ != "numpy":
        raise Decline(f"`{cls.__name__}` has its own way to look up attributes")
    found = class_attribute(cls, name)
    if has_attribute(b, owner, cls, name) is False:
        b.exit()
    is_slot = type(found) is MemberDescriptorType and is_mutable(found.__objclass__)
    if (
        found is not MISSING
        and not is_slot
        and (inspect.isdatadescriptor(found) or not cls.__dictoffset__)
    ):
        return _bind(b, found, owner, cls)
    if (parts := b.parts(owner)) is not None:
        if parts.kind is kinds.INSTANCE and name in parts.static[1]:
            return parts.items[parts.static[1].index(name)]
        if parts.kind is not kinds.INSTANCE or found is MISSING or is_slot:
            return NotImplemented
        return _bind(b, found, owner, cls)
    assert isinstance(owner, Value)
    if (family := natives.family_of(owner)) is not None:
        if name in natives.attribute_names(b, family):
            return natives.load(b, owner, ("attr", name))
        return NotImplemented if found is MISSING or is_slot else _bind(b, found, owner, cls)
    if _is_method(found) and type(found) is not FunctionType and not isinstance(found, JITTED):
        if isinstance(owner, Constant) or cls is collections.Counter:
            return _bind(b, found, owner, cls)
        return NotImplemented
    return _of_instance(b, owner, cls, name, MISSING if is_slot else found)


def has_attribute(b: Builder, owner: Abstract, cls: type, name: str) -> bool | None:
    """Whether reading the attribute succeeds, if capture can tell without running any code."""
    if not _has_plain_lookup(cls) or class_attribute(cls, "__getattr__") is not MISSING:
        return None
    found, parts = class_attribute(cls, name), b.parts(owner, kinds.INSTANCE)
    family = natives.family_of(owner)
    if found is not MISSING and (type(found) is not MemberDescriptorType or not is_mutable(cls)):
        is_computed = (
            not _is_method(found) and class_attribute(type(found), "__get__") is not MISSING
        )
        return None if is_computed else True
    if parts is not None:
        return name in parts.static[1]
    if family is not None and family.form is Form.RECORD and is_mutable(cls):
        return name in natives.attribute_names(b, family)
    return False if found is MISSING and not cls.__dictoffset__ else None


def _test_attribute(b: Builder, owner: Abstract, name_value: Abstract) -> Value | None:
    name = b.constant(name_value, "the name of an attribute")
    if b.class_of(owner) is None or type(name) is not str:
        return None
    cls = stable_class(b, owner)
    if (known := has_attribute(b, owner, cls, name)) is not None:
        return Constant(known)
    found = class_attribute(cls, name)
    is_own = found is MISSING or type(found) is MemberDescriptorType
    is_plain = _has_plain_lookup(cls) and class_attribute(cls, "__getattr__") is MISSING
    if not (is_own and is_plain and isinstance(owner, Value)):
        return None
    inputs = [guard_class(b, cls, owner), Constant(name)]
    return b.emit(objects.HAS_ATTR, inputs, BOOL, _effects(name))


@entry(hasattr)
def test_attribute(b: Builder, owner: Abstract, name: Abstract) -> Any:
    return _test_attribute(b, owner, name) or NotImplemented


@entry(getattr)
def get_or_default(b: Builder, owner: Abstract, name: Abstract, default: Abstract) -> Any:
    if (is_there := _test_attribute(b, owner, name)) is None:
        return NotImplemented
    return b.branch(is_there, lambda: b.call(getattr, owner, name), lambda: default)


def _of_instance(b: Builder, owner: Value, cls: type, name: str, found: Any) -> Any:
    binds = _is_method(found) or type(found) in (classmethod, staticmethod)
    if found is MISSING and class_attribute(cls, "__getattr__") is not MISSING:
        if b.hint_of(owner).part(("attr", name)).type is None:
            return NotImplemented
    if (
        not binds
        and found is not MISSING
        and class_attribute(type(found), "__get__") is not MISSING
    ):
        return NotImplemented
    if not cls.__dictoffset__ and class_attribute(cls, name) is MISSING:
        return NotImplemented
    b.rely_on("has attribute")
    site, hint = b.site("has attribute"), b.hint_of(owner).part(("attr", name))
    inputs = [guard_class(b, cls, owner), Constant(name)]
    if binds and hint.type is None:
        # The instance could shadow the method at any time.
        function = Constant(getattr(found, "__func__", found))
        b.emit(
            objects.NOT_SHADOWED, [*inputs, function], None, _effects(name), site=site, guard=True
        )
        return _bind(b, found, owner, cls)
    if hint.consult() is None and found is not MISSING:
        hint = b.session.hint_for(found)
    elif hint.type is None and not b.failed("is filled") and not b.site("type").seen.type:
        if b.hint_of(owner).examples and b.state.checkpoint is not None:
            # No instance has had it so far. Another round may come here knowing what is stored.
            b.exit("is filled")
    return b.refine(b.emit(objects.GET_ATTR, inputs, OBJECT, _effects(name), site=site), hint)


def _effects(name: str) -> frozenset[Any]:
    """What reading the attribute depends on."""
    return graph.NAMESPACES | {("attr", name)}


def _of_class(b: Builder, cls: type, name: str) -> Any:
    meta = type(cls)
    if class_attribute(meta, "__getattribute__") is not type.__getattribute__:
        return NotImplemented
    found = class_attribute(cls, name)
    if meta is enum.EnumType and name in cls.__members__:  # type: ignore[attr-defined]
        guard_class(b, cls)
        return Constant(getattr(cls, name))
    if found is MISSING or inspect.isdatadescriptor(class_attribute(meta, name)):
        return NotImplemented
    guard_class(b, cls)
    if _is_method(found):
        return Constant(found)
    return (
        NotImplemented
        if type(found) is ClassMethodDescriptorType
        else _through_class(b, found, cls)
    )


@entry(setattr, unions=True)
def set_attribute(b: Builder, owner: Abstract, name: Abstract, value: Abstract) -> Any:
    if isinstance(owner, Value) and isinstance(owner.type, Union):
        return b.each_member(owner, lambda member: b.tail_call(setattr, member, name, value))
    if owner == NONE:
        b.exit()
    cls = stable_class(b, owner)
    setter = class_attribute(cls, "__setattr__")
    if type(setter) is FunctionType:
        return b.tail_call(setter, owner, name, value)
    if getattr(setter, "__objclass__", None) not in (object, SimpleNamespace) or issubclass(
        cls, DEFINITIONS
    ):
        return NotImplemented
    return plain_set_attribute(b, owner, name, value)


@entry(object.__setattr__, unions=True)
def plain_set_attribute(b: Builder, owner: Abstract, name_value: Abstract, value: Abstract) -> Any:
    name, cls = b.constant(name_value, "the name of an attribute"), stable_class(b, owner)
    found = class_attribute(cls, name)
    if type(found) is property and found.fset is not None:
        return b.tail_call(found.fset, owner, value)
    is_slot = type(found) is MemberDescriptorType and is_mutable(found.__objclass__)
    if not is_slot and (
        inspect.isdatadescriptor(found) or not cls.__dictoffset__ or issubclass(cls, DEFINITIONS)
    ):
        return NotImplemented
    if (parts := b.parts(owner, kinds.INSTANCE)) is not None:
        assert isinstance(owner, Ref)
        held = dict(zip(parts.static[1], parts.items, strict=True)) | {name: value}
        b.state.update(owner, Parts(kinds.INSTANCE, (cls, tuple(held)), tuple(held.values())))
        return NONE
    if not isinstance(owner, Value):
        return NotImplemented
    if (family := natives.family_of(owner)) is not None:
        if name in natives.attribute_names(b, family):
            natives.store(b, owner, ("attr", name), value)
            return NONE
        owner = b.box(owner)
    b.rely_on("has attribute")
    inputs = [guard_class(b, cls, owner), Constant(name), b.box_late(value)]
    b.wrote(
        b.node(objects.SET_ATTR, inputs, site=b.site("has attribute")),
        graph.ITEMS | {("attr", name)},
    )
    b.expect(b.hint_of(owner), value, ("attr", name))
    # The next read needs no node. A number that was stored unboxed is boxed only if that is used.
    stored = inputs[2]
    boxed = stored if isinstance(stored.type, Object) else b.emit(objects.BOX, [stored], OBJECT)
    b.state.reads[objects.GET_ATTR, *inputs[:2], OBJECT] = boxed, _effects(name)
    b.state.reads["refined", boxed] = value, _effects(name)
    return NONE


@entry(super)
def make_super(b: Builder, *args: Abstract) -> Any:
    if not args:
        frame = b.frame
        if "__class__" not in frame.program.freevars or not frame.code.co_argcount:
            b.exit()
        first = frame.code.co_varnames[0]
        instance = frame.variables[first]
        instance = scopes.read_cell(b, instance) if first in frame.program.cells else instance
        with b.detailed("__class__"):
            args = scopes.read_cell(b, frame.variables["__class__"]), instance
        return b.tail_call(super, *args)
    if len(args) != 2 or not isinstance(args[0], Constant) or not isinstance(args[0].value, type):
        return NotImplemented
    cls = b.class_of(args[1])
    is_instance = cls is not None and args[0].value in cls.__mro__
    return Parts(SUPER, None, args) if is_instance else NotImplemented


def special_method(b: Builder, owner: Abstract, name: str) -> Abstract:
    """A method that is looked up on the class alone."""
    owner = b.state.resolve(owner)
    if b.class_of(owner) is not None and _is_method(
        found := class_attribute(stable_class(b, owner), name)
    ):
        return Parts(kinds.METHOD, None, (Constant(found), owner))
    reason = "the class of the context manager is not known"
    with b.detailed(name):
        return python.pure(
            b,
            "return a0(a1, a2)",
            [Constant(_look_up_special), b.box(owner), Constant(name)],
            returns=OBJECT,
            level=Level.LAX,
            reason=reason,
        )


def _look_up_special(owner: Any, name: str) -> Any:
    found = class_attribute(type(owner), name)
    if found is MISSING:
        raise AttributeError(name)
    binder = class_attribute(type(found), "__get__")
    return found if binder is MISSING else binder(found, owner, type(owner))
