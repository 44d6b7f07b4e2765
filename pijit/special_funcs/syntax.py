"""Syntax that has no function of its own: unpacking, `*` and `**`, f-strings and imports."""

from __future__ import annotations

import builtins
import contextlib
import operator
import sys
from types import ModuleType
from typing import Any

from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.state import push_items
from pijit.abstract.values import Abstract, DeadEnd, Decline, Parts, Unsupported
from pijit.guards.hints import Hint
from pijit.ir import types
from pijit.ir.arrays import ArrayValue
from pijit.ir.levels import Level
from pijit.ir.values import Constant, Value
from pijit.special_funcs import containers, iterators, purity, python, scopes
from pijit.special_funcs.table import entry

TEXT = types.Object(str)
_IMPORT = builtins.__import__


def reads_frame(function: Any, count: int) -> bool:
    """Whether this call, with `count` arguments, looks at its caller's variables."""
    if function is eval or function is exec:
        return count < 2
    return function is breakpoint or (not count and any(function is f for f in (locals, vars, dir)))


def _level(b: Builder, *values: Abstract) -> Level:
    return Level.COMPATIBLE if all(purity.is_plain(b, value) for value in values) else Level.LAX


def _text(b: Builder, template: str, values: tuple[Abstract, ...]) -> Abstract:
    reason = "it builds a string"
    if all(purity.is_inert(b, value) for value in values) and b.state.checkpoint is not None:
        return python.pure(b, template, values, None, TEXT, Level.COMPATIBLE, reason)
    # `__format__` may return a subclass of str.
    return python.execute(b, template, values, reason, _level(b, *values), hint=Hint(TEXT))


def concatenate(*pieces: str) -> str:
    return "".join(pieces)


@entry(concatenate)
def _concatenate(b: Builder, *pieces: Abstract) -> Abstract:
    if all(isinstance(piece, Constant) for piece in pieces):
        return Constant(concatenate(*map(b.constant, pieces)))
    names = "".join(f"a{position}, " for position in range(len(pieces)))
    return python.pure(
        b, f"return ''.join(({names}))", pieces, None, TEXT, Level.COMPATIBLE, "it builds a string"
    )


def _formatter(conversion: str | None) -> Any:
    convert = {None: lambda value: value, "s": str, "r": repr, "a": ascii}[conversion]

    def formatter(value: Any, spec: str = "") -> str:
        return format(convert(value), spec)  # type: ignore[operator]

    @entry(formatter, unions=True)
    def capture(b: Builder, *values: Abstract) -> Abstract:
        if (
            all(isinstance(v, Constant) and type(v.value) in (str, int) for v in values)
            and len(values) == 1
        ):
            return Constant(formatter(b.constant(values[0])))
        field = "a0" + (f"!{conversion}" if conversion else "") + (":{a1}" if values[1:] else "")
        return _text(b, f"return f'{{{field}}}'", values)

    return formatter


FORMATTERS = {conversion: _formatter(conversion) for conversion in (None, "s", "r", "a")}


def import_name(b: Builder, name: str, names: Abstract, level: Abstract) -> Abstract:
    """A module that is loaded already is only looked up."""
    importer = scopes.read_global(b, vars(builtins), "__import__", with_builtins=False)
    wanted = b.constant(names) or ()
    packages = [name] if wanted else [name, name.partition(".")[0]]
    modules = [sys.modules.get(each) for each in packages]
    is_plain = importer == Constant(_IMPORT) and level == Constant(0)
    if is_plain and all(map(_is_loaded, modules)) and vars(modules[0]).keys() >= set(wanted):
        with contextlib.suppress(Decline), b.attempt():
            for each in packages:
                with b.detailed(each):
                    module = scopes.read_global(b, sys.modules, each, with_builtins=False)
                if not isinstance(module, Constant):
                    raise Decline("the module keeps changing")
            return module
    result: Abstract = b.call(importer, name, b.frame.globals, None, names, level)
    return result


def _is_loaded(module: Any) -> bool:
    if type(module) is not ModuleType:
        return False
    return not getattr(vars(module).get("__spec__"), "_initializing", False)


def import_from(b: Builder, module: Abstract, name: str) -> Abstract:
    if isinstance(module, Constant) and name in vars(module.value):
        return b.call(getattr, module, name)
    operands = [Constant(getattr), module, Constant(name)]
    return python.pure(
        b, "return a0(a1, a2)", operands, level=Level.LAX, reason="it imports a name"
    )


def require_iterable(b: Builder, value: Abstract) -> None:
    """`*value` has an error message of its own."""
    value = b.state.resolve(value)
    if not iterators.is_native_iterable(b, value) and not hasattr(b.class_of(value), "__iter__"):
        template = "a0 = a0.__class__; a0.__iter__"
        python.pure(
            b, template, [b.box(value)], None, types.NONE, Level.COMPATIBLE, "it unpacks an object"
        )


def spread(b: Builder, value: Abstract) -> list[Abstract] | None:
    """The items of `*value`, if their number is known."""
    value = b.state.resolve(value)
    if (parts := containers.sequence_parts(b, value)) is not None:
        return list(parts.items)
    count = value.type.shape[0] if isinstance(value, ArrayValue) and value.ndim else None
    try:
        with b.attempt():
            if count is not None and count <= iterators.MAX_UNROLLED:
                return unpack(b, value, count)
            if iterators.is_iterator(b, value) and iterators.remaining(b, value)[0] is not None:
                if (parts := b.parts(b.call(list, value))) is not None:
                    return list(parts.items)
            raise Decline("the number of items is not known")
    except Decline:
        return None


def unpack(b: Builder, value: Abstract, count: int, is_instruction: bool = False) -> list[Abstract]:
    value = b.state.resolve(value)
    if isinstance(value, Value) and isinstance(value.type, types.Union):
        return list(
            b.each_member(value, lambda member: kinds.make_tuple(unpack(b, member, count))).items
        )
    if b.class_of(value) in (type(None), int, float, bool):
        b.exit()
    if is_instruction and iterators.is_iterator(b, value):
        with contextlib.suppress(Decline, Unsupported), b.attempt():
            return _take_without_effects(b, value, count)
        with contextlib.suppress(Decline, Unsupported), b.attempt():
            taken = b.call_delivering(push_items(count), _taken, value, count)
            if (parts := b.parts(taken, kinds.TUPLE)) is None:
                raise Decline("the items are not known one by one")
            return list(parts.items)
    if iterators.is_native_iterable(b, value):
        try:
            with b.attempt():
                if (
                    iterators.is_iterator(b, value)
                    or b.class_of(value) not in (list, tuple)
                    and not isinstance(value, ArrayValue)
                ):
                    return iterators.take_all(b, iterators.private(b, value), count)
                b.same_extent(b.call(len, value), count, "raise")
                items = []
                for position in range(count):
                    with b.detailed(position):
                        items.append(b.call(operator.getitem, value, position))
                return items
        except (Decline, Unsupported):
            pass
    return _unpack_in_python(b, value, [f"x{position}" for position in range(count)])


def _take_without_effects(b: Builder, iterator: Abstract, count: int) -> list[Abstract]:
    era = b.state.era
    with contextlib.suppress(DeadEnd):
        items = iterators.take_all(b, iterators.private(b, iterator), count)
        if b.state.era is era:
            return items
    raise Decline("its steps have effects")


def _taken(iterator: Any, count: int) -> tuple[Any, ...]:
    """For an iterator whose steps have effects, between which CPython may have to take over."""
    items = []
    for item in iterator:
        items.append(item)
        if len(items) > count:
            break
    return _exactly(items, count)


def _exactly(items: list[Any], count: int) -> tuple[Any, ...]:
    if len(items) > count:
        raise ValueError(f"too many values to unpack (expected {count})")
    if len(items) < count:
        raise ValueError(f"not enough values to unpack (expected {count}, got {len(items)})")
    return tuple(items)


entry(_exactly)(lambda b, items, count: kinds.make_tuple(unpack(b, items, b.constant(count))))


def unpack_star(b: Builder, value: Abstract, before: int, after: int) -> list[Abstract]:
    parts = containers.sequence_parts(b, b.state.resolve(value))
    if parts is not None and len(parts.items) >= before + after:
        end = len(parts.items) - after
        return [
            *parts.items[:before],
            b.new(kinds.LIST, None, parts.items[before:end]),
            *parts.items[end:],
        ]
    if isinstance(value := b.state.resolve(value), Value) and isinstance(value.type, types.Union):
        joined = b.each_member(
            value, lambda member: kinds.make_tuple(unpack_star(b, member, before, after))
        )
        return list(joined.items)
    if b.class_of(value) in (list, tuple, str):
        with contextlib.suppress(Decline, Unsupported), b.attempt():
            return _split(b, value, before, after)
    names = [f"{'*' * (position == before)}x{position}" for position in range(before + 1 + after)]
    return _unpack_in_python(b, value, names)


def _split(b: Builder, items: Abstract, before: int, after: int) -> list[Abstract]:
    b.check(b.at_least(b.call(len, items), before + after), "raise")
    found: list[Abstract] = []
    for index in (*range(before), *range(-after, 0), slice(before, -after or None)):
        with b.detailed(len(found)):
            found.append(b.call(operator.getitem, items, index))
    rest = found.pop()
    found.insert(before, rest if b.class_of(items) is list else b.call(list, rest))
    return found


def _unpack_in_python(b: Builder, value: Abstract, targets: list[str]) -> list[Abstract]:
    names = "".join(f"{target.lstrip('*')}, " for target in targets)
    template = f"[{', '.join(targets)}] = a0; return ({names})"
    kind = types.Tuple((types.OBJECT,) * len(targets))
    reason = f"it unpacks a {b.type_of(value)}"
    parts: Parts = python.execute(b, template, [value], reason, _level(b, value), kind)
    return [b.defer(item, None, position) for position, item in enumerate(parts.items)]


def merge_dict(b: Builder, target: Abstract, source: Abstract, unique: bool) -> None:
    """`{**source}`, or `f(**source)` if the keys must be `unique`."""
    source = b.state.resolve(source)
    held, items = b.parts(b.state.resolve(target), kinds.DICT), containers.static_items(b, source)
    if held is not None and items is not None:
        if unique and not items.keys().isdisjoint(held.static):
            b.exit()
        for key, item in items.items():
            b.call(operator.setitem, target, key, item)
        return
    if not unique and b.class_of(source) is dict:
        b.call(dict.update, target, source)
        return
    operands = [b.box(target), b.box(source), Constant(dict)]
    # Anything that might raise, or run the user's code, is left to CPython.
    test = "1 / (a1.__class__ is a2)" + ("; 1 / a0.keys().isdisjoint(a1)" if unique else "")
    reason = "it merges dicts whose keys are not known"
    python.pure(b, test, operands, None, types.NONE, Level.COMPATIBLE, reason)
    python.execute(b, "a0.update(a1)", operands[:2], reason, Level.COMPATIBLE, types.NONE)
