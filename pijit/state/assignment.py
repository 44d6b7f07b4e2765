"""Gives new values to places, all of them or none.

Arrays, generators and lists change in place, so views, aliases and compiled code see the new
values. Every change is logged, and undone if a later one fails.

    initialize(model, {"*.w": lambda shape: rng.normal(0, 0.1, shape), "*.b": 0})
"""

from __future__ import annotations

import contextlib
import fnmatch
import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pijit.state import encoding, places
from pijit.state.listing import describe, find
from pijit.state.places import Place, Step
from pijit.state.search import Search, methods_of, own_attributes, unwrapped, uses_of

SHOWN = 6  # names in one message


class Mismatch(ValueError):
    """The values do not fit the places. Nothing has changed."""


@dataclass
class Entry:
    path: tuple[Step, ...]
    value: Any


class Changes:
    def __init__(self, undo: contextlib.ExitStack) -> None:
        self.undo = undo

    def write(self, place: Place, value: Any) -> None:
        try:
            self._write(place, place.value, value)
        except (TypeError, ValueError, AttributeError) as error:
            raise Mismatch(f"`{place.name}` cannot be set: {error}") from None

    def _write(self, place: Place, old: Any, new: Any) -> None:
        if isinstance(old, np.ndarray):
            if old.flags.writeable or not have_same_bits(old, np.asarray(new)):
                before = np.array(old, order="K")
                np.copyto(old, new)
                self.undo.callback(np.copyto, old, before)
        elif places.is_generator(old):
            self.undo.callback(encoding.set_generator_state, old, encoding.generator_state(old))
            encoding.set_generator_state(old, encoding.generator_state(new))
        elif isinstance(old, dict) or (
            isinstance(old, places.SEQUENCES) and type(old) is not tuple
        ):
            self.undo.callback(_refill, old, old.copy())  # type: ignore[union-attr]
            _refill(old, new)
        elif type(old) is not type(new) or not _is_same_setting(old, new):
            place.put(new)
            self.undo.callback(place.put, old)


def _is_same_setting(old: Any, new: Any) -> bool:
    return not isinstance(new, np.ndarray) and repr(old) == repr(new)


def _refill(container: Any, items: Any) -> None:
    container.clear()
    if isinstance(container, dict):
        for key, item in items.items():  # A `Counter` would add in `update`.
            container[key] = item
    else:
        container.extend(items)


@contextlib.contextmanager
def all_or_nothing() -> Iterator[Changes]:
    with contextlib.ExitStack() as undo:
        yield Changes(undo)
        undo.pop_all()


def have_same_bits(left: Any, right: Any) -> bool:
    if left.dtype.names or left.dtype.char in "gG":  # Their padding is not copied.
        return repr(left.tolist()) == repr(right.tolist())
    return np.array_equal(encoding.bytes_of(left), encoding.bytes_of(right))


def listed(names: list[str]) -> str:
    more = f" and {len(names) - SHOWN} more" if len(names) > SHOWN else ""
    return ", ".join(f"`{name}`" for name in names[:SHOWN]) + more


def _kind(value: Any) -> Any:
    """Values of one kind may replace each other."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape
    if places.is_generator(value):
        state = encoding.generator_state(value)
        return encoding.generator_class(value), isinstance(state, dict) and state["bit_generator"]
    return "number" if places.is_number(value) else type(value)


def _describe(value: Any) -> str:
    if places.is_generator(value) and (bits := _kind(value)[1]):
        return f"{describe(value)}({bits})"
    return describe(value)


def _fits(old: Any, new: Any) -> bool:
    is_free = places.is_blank(old) and not isinstance(old, (dict, *places.SEQUENCES))
    return is_free or _kind(old) == _kind(new) or (new is None and not _is_in_place(old))


def _is_in_place(value: Any) -> bool:
    return not (places.is_number(value) or isinstance(value, str | tuple))


def assign(
    found: Search,
    entries: Mapping[str, Entry],
    strict: bool = True,
    confirm: Callable[[], None] = lambda: None,  # runs last; if it raises, all is undone
) -> None:
    """Put each value in the place of its name. With `strict`, the names must be the same."""
    matched = [place for place in found.places if place.name in entries]
    names = {place.name for place in matched}
    rest = {name: entry for name, entry in entries.items() if name not in names}
    fills, unexpected = _fills(found, rest)
    names |= {place.name for place in fills}
    missing = [p.name for p in found.places if p.name not in names and p.value is not None]
    unexpected = [name for name in unexpected if _needs_a_place(entries[name])]
    faults = [
        f"`{place.name}` is {_describe(entries[place.name].value)} in the file "
        f"but {_describe(place.value)} here"
        for place in matched
        if not _fits(place.value, entries[place.name].value)
    ][:SHOWN]
    if missing and strict:
        faults.append(f"the file lacks {listed(missing)}")
    if unexpected and strict:
        faults.append(f"there is no place here for {listed(unexpected)}")
    if not faults and entries and not names and (found.places or not strict):
        faults.append(f"none of its names is here: {listed(list(entries))}")
    if faults:
        raise Mismatch("; ".join(faults))
    arrays = [place for place in matched if isinstance(place.value, np.ndarray)]
    loaded = {id(entries[place.name].value): place.value for place in arrays}
    with all_or_nothing() as changes:
        for place in matched:
            changes.write(place, entries[place.name].value)
        for place, below in fills.items():
            changes.write(place, _build(below, loaded, place.value))
        for place in arrays:
            if not have_same_bits(place.value, entries[place.name].value):
                others = [p.name for p in arrays if np.may_share_memory(p.value, place.value)]
                raise Mismatch(f"{listed(others)} share memory here, but differ in the file")
        confirm()


def _needs_a_place(entry: Entry) -> bool:
    return not places.is_label(entry.value) or (
        type(entry.value) is str and places.is_plain(entry.path)
    )


def _fills(found: Search, entries: dict[str, Entry]) -> tuple[dict[Place, list[Entry]], list[str]]:
    """The entries for each place that a first step would have filled, and the names of the rest."""
    blanks = {place.name: place for place in found.blanks}
    instances = {place.name: place for place in found.instances}
    fills: dict[Place, list[Entry]] = {}
    unexpected = []
    for name, entry in entries.items():
        for depth in reversed(range(len(entry.path) + 1)):
            above, below = entry.path[:depth], entry.path[depth:]
            prefix = places.name_of(above)
            if prefix not in blanks and above and above[-1][0] == places.ATTRIBUTE:
                if (owner := instances.get(places.name_of(above[:-1]))) is not None:
                    if _is_set_later(unwrapped(owner.value), above[-1][1]):
                        holder, key = unwrapped(owner.value), above[-1][1]
                        blanks[prefix] = Place(places.ABSENT, holder, key, above, owner, prefix)
            if prefix in blanks and _can_hold(blanks[prefix].value, below):
                fills.setdefault(blanks[prefix], []).append(Entry(below, entry.value))
                break
        else:
            unexpected.append(name)
    return fills, unexpected


def _is_set_later(instance: Any, name: str) -> bool:
    cls: Any = type(instance)
    return name not in own_attributes(instance) and name in _assigned_later(cls)


@functools.lru_cache(maxsize=64)
def _assigned_later(cls: Any) -> set[str]:
    methods = (m for name, found in methods_of(cls).items() if name != "__init__" for m in found)
    codes = (getattr(unwrapped(method), "__code__", None) for method in methods)
    return {name for code in codes if code is not None for name in uses_of(code).assigned}


def _can_hold(blank: Any, path: tuple[Step, ...]) -> bool:
    """Only dicts, lists and tuples are made for a file. A container that exists is filled."""
    kinds = [kind for kind, _ in path]
    if isinstance(blank, (dict, *places.SEQUENCES)):
        own = places.DICT if isinstance(blank, dict) else places.LIST
        if not kinds or kinds.pop(0) not in (own, places.ITEM):
            return False
        if own == places.LIST and type(path[0][1]) is not int:
            return False
    return all(kind in (places.DICT, places.LIST, places.TUPLE) for kind in kinds)


def _build(entries: list[Entry], loaded: dict[int, Any], into: Any = None) -> Any:
    if not entries[0].path:
        return loaded.get(id(entries[0].value), entries[0].value)
    groups: dict[Any, list[Entry]] = {}
    for entry in entries:
        groups.setdefault(entry.path[0][1], []).append(Entry(entry.path[1:], entry.value))
    items = {key: _build(group, loaded) for key, group in groups.items()}
    kind = entries[0].path[0][0]
    if kind == places.DICT or isinstance(into, dict):
        return items
    ordered = [items.get(position) for position in range(max(items) + 1)]
    return tuple(ordered) if kind == places.TUPLE else ordered


def initialize(target: Any, rules: Mapping[str, Any]) -> list[str]:
    """Set the state of a function, an object or a container, in place. Returns the names set.

    Each key of `rules` is a pattern such as `"*.bias"`, and the first that matches a name counts.
    Its value is a number, an array, or a function from a shape to the values.
    """
    if not isinstance(rules, Mapping) or not all(isinstance(key, str) for key in rules):
        raise TypeError(f"the rules are a dict such as {{'*.bias': 0}}, not {rules!r}")
    chosen, unused = [], dict.fromkeys(rules)
    found = find(target).places
    for place in found:
        if isinstance(place.value, np.ndarray) or places.is_number(place.value):
            matches = [pattern for pattern in rules if _matches(place.name, pattern)]
            chosen += [(place, rules[pattern]) for pattern in matches[:1]]
            unused = {pattern: None for pattern in unused if pattern not in matches}
    if unused:
        names = listed([place.name for place in found]) or "none"
        raise ValueError(f"nothing is called {listed(list(unused))}; the names are {names}")
    done = set()
    with all_or_nothing() as changes:
        for place, rule in chosen:
            if not isinstance(place.value, np.ndarray):
                changes.write(place, _like(place, rule(()) if callable(rule) else rule))
            elif id(place.value) not in done:
                done.add(id(place.value))
                changes.write(place, rule(place.value.shape) if callable(rule) else rule)
    return [place.name for place, _ in chosen]


def _like(place: Place, value: Any) -> Any:
    """`value` in the type of the number in `place`, unless that would cut off a part of it."""
    number, array = place.value, np.asarray(value)
    if array.size != 1 or not places.is_number(array.item()):
        raise Mismatch(f"`{place.name}` is a number, and cannot be set to {describe(value)}")
    given = array.reshape(())[()]
    fits = np.can_cast(given.dtype, np.asarray(number).dtype, "same_kind")
    return type(number)(given) if fits else array.item()


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatch.fnmatchcase(name, pattern)
