"""Writes a stretch of code as a function of its own, once for all the places that call it.

The values of the graph that it uses become its parameters.

    call(w, plan, write, [left])    ->    call @outlined3(left, x.data, x.shape[0])
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from typing import NamedTuple

from pijit.ge.llvm import Code, Module, Reg, struct_of
from pijit.ir.values import Value
from pijit.lower.writer import Parts, Writer


class _Outlined(NamedTuple):
    name: str
    used: list[Value]
    kinds: list[str]  # of its results


_written: weakref.WeakKeyDictionary[Module, dict[int, _Outlined]] = weakref.WeakKeyDictionary()


class _Parameters(dict[Value, Parts]):
    def __init__(self, outside: Writer, code: Code) -> None:
        self.outside, self.code = outside, code

    def __missing__(self, value: Value) -> Parts:
        params = self.code.params
        kinds = enumerate((part.type for part in self.outside.env[value]), len(params))
        self[value] = [Reg(self.code, kind, f"%p{number}") for number, kind in kinds]
        params += self[value]
        return self[value]


def call(w: Writer, key: Hashable, write: Callable[[Writer, Parts], Parts], given: Parts) -> Parts:
    """The results of `write(w, given)`, which may only read the values of the graph."""
    known = _written.setdefault(w.unit.module, {})
    if id(key) not in known:
        known[id(key)] = _define(w, write, given)
    name, used, kinds = known[id(key)]
    arguments = given + [part for value in used for part in w.env[value]]
    return w.code.fields(w.code.call(name, struct_of(kinds), *arguments), kinds)


def _define(outside: Writer, write: Callable[[Writer, Parts], Parts], given: Parts) -> _Outlined:
    module = outside.unit.module
    code = module.function(f"outlined{len(module.functions)}", "void", [p.type for p in given])
    w = Writer(outside.unit, code, outside.function)
    w.env = _Parameters(outside, code)
    results = write(w, code.params[:])
    kinds = [part.type for part in results]
    packed = code.aggregate(struct_of(kinds), results)
    code.ret(packed)
    listed = ", ".join(map(str, code.params))
    code.head[0] = f"define internal {packed.type} @{code.name}({listed}) nounwind noinline {{"
    return _Outlined(code.name, list(w.env), kinds)
