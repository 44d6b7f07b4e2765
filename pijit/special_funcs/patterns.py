"""The instructions of `match`. Each is a call of a function here, so that a subject of several
types is matched once for each. What could run the user's code is declined, and left to CPython.

    case Point(x, 0):       attributes(subject, Point, 2, ())  ->  (subject.x, subject.y) or None
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Decline, make_tuple
from pijit.guards.hints import MISSING
from pijit.ir import types
from pijit.ir.types import BOOL, INT, Object
from pijit.ir.values import NONE, Constant, Value
from pijit.ops import c_api, objects
from pijit.special_funcs.attributes import class_attribute, guard_class, stable_class

SEQUENCE, MAPPING, _MATCHES_ITSELF = 1 << 5, 1 << 6, 1 << 22


def _each_type(b: Builder, subject: Abstract, then: Callable[[Abstract], Abstract]) -> Abstract:
    subject = b.state.resolve(subject)
    with b.attempt():
        era = b.state.era
        if isinstance(subject, Value) and isinstance(subject.type, types.Union):
            result: Abstract = b.each_member(subject, then)
        else:
            result = then(subject)
        if b.state.era is not era:
            raise Decline("matching the pattern runs Python code")
    return result


def has_flag(b: Builder, subject: Abstract, flag: int) -> Abstract:
    def test(value: Abstract) -> Any:
        if b.class_of(value) is not None:
            return Constant(bool(stable_class(b, value).__flags__ & flag))
        flags = b.emit(c_api.TYPE_FLAGS, [b.box(value)], INT)
        return b.call(operator.truth, b.call(operator.and_, flags, flag))

    return _each_type(b, subject, test)


def values_at(b: Builder, subject: Abstract, keys: Abstract) -> Abstract:
    """The values of a mapping for all of the keys, or None."""
    wanted = b.constant(keys, "the keys of the pattern")
    if len(set(wanted)) < len(wanted):
        b.exit()

    def read(table: Abstract) -> Any:
        cls = b.class_of(table)
        if cls is not None and not cls.__flags__ & MAPPING:
            b.exit()  # The test before this one has ruled it out.
        if cls is not dict:
            raise Decline("the subject of the pattern is not known to be a dict")
        with b.joining() as label:
            found = []
            for key in wanted:
                with b.detailed(key):
                    missing = b.negate(b.call(operator.contains, table, key))
                    b.leave_if(missing, lambda: b.arrive(label, NONE))
                    found.append(b.call(operator.getitem, table, key))
            b.arrive(label, make_tuple(found))
        return b.gather(label)

    return _each_type(b, subject, read)


def attributes(
    b: Builder, subject: Abstract, wanted: Abstract, count: int, keywords: Sequence[str]
) -> Abstract:
    """What the positional and keyword patterns are matched against, or None."""
    cls = b.constant(wanted, "the class of the pattern")
    if not isinstance(cls, type):
        b.exit()
    guard_class(b, cls)
    names = [*_positional_names(b, cls, count), *keywords]
    if len(set(names)) < len(names):
        b.exit()

    def read(instance: Abstract) -> Abstract:
        found = []
        for name in names:
            with b.detailed(name):
                found.append(instance if name is None else b.call(getattr, instance, name))
        return make_tuple(found)

    def match(value: Abstract) -> Any:
        is_instance = b.call(isinstance, value, cls)
        if b.class_of(value) is not None or not names:
            return b.branch(is_instance, lambda: read(value), lambda: NONE)
        return b.branch(is_instance, lambda: read(_exactly(b, value, cls)), lambda: NONE)

    return _each_type(b, subject, match)


def _positional_names(b: Builder, cls: type, count: int) -> Sequence[str | None]:
    """None stands for the subject itself."""
    names = class_attribute(cls, "__match_args__")
    if names is MISSING:
        names = (None,) if cls.__flags__ & _MATCHES_ITSELF else ()
    elif count and (type(names) is not tuple or any(type(name) is not str for name in names)):
        b.exit()
    if count and count > len(names):
        b.exit()
    return names[:count] if count else ()  # type: ignore[no-any-return]


def _exactly(b: Builder, value: Abstract, cls: type) -> Abstract:
    """An object of unknown class as one of exactly `cls`, which it is an instance of."""
    boxed = b.box(value)
    b.require(b.emit(c_api.HAS_CLASS, [boxed], BOOL, cls=cls), "class is exact")
    if cls in types.SCALARS and cls is not int:
        return b.unpack(b.emit(objects.ASSUME, [boxed], types.SCALARS[cls]))
    kind = INT if cls is int else Object(cls)
    narrowed: Value = b.emit(objects.UNBOX, [boxed], kind, site=b.site("class is exact"))
    narrowed.hint = boxed.hint
    return narrowed
