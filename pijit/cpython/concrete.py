"""CPython's own instructions as a plain list, read from and written to code objects.

Inline caches and EXTENDED_ARG prefixes exist only in the bytes. In the list, jumps and handlers
name positions instead of offsets, so instructions can be inserted without recomputing anything:

    reals = read(code)
    same_behaviour = write(code, reals, labels=range(len(reals)))
"""

import dis
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import Any, NamedTuple

from bytecode import UNSET, ConcreteBytecode, ConcreteInstr
from bytecode.concrete import ExceptionTableEntry
from bytecode.instr import InstrLocation

_ENDS_PATH = frozenset(
    "RETURN_VALUE RETURN_CONST RAISE_VARARGS RERAISE "
    "JUMP_FORWARD JUMP_BACKWARD JUMP_BACKWARD_NO_INTERRUPT".split()
)
_JUMPS = frozenset(dis.opname[op] for op in dis.hasjrel)


class Handler(NamedTuple):
    """Where an exception goes, and how much of the stack survives it."""

    target: int
    depth: int
    push_lasti: bool


@dataclass(slots=True)
class Real:
    """One instruction of this version of CPython."""

    name: str
    arg: Any = UNSET
    location: InstrLocation | None = None
    target: int | None = None
    handler: Handler | None = None

    @property
    def falls_through(self) -> bool:
        return self.name not in _ENDS_PATH


def read(code: CodeType) -> list[Real]:
    concrete = ConcreteBytecode.from_code(code, extended_arg=True)
    words: list[Any] = list(concrete)
    reals: list[Real] = []
    positions: dict[int, int] = {}
    offset = start = prefix = 0
    while offset < len(words):
        word = words[offset]
        name, arg = word.name, word.arg
        offset += 1
        if name == "EXTENDED_ARG":
            prefix = (prefix | arg) << 8
            continue
        if prefix:
            arg |= prefix
        offset += _cache_words(name)
        target = None
        if name in _JUMPS:
            target = offset - arg if "BACKWARD" in name else offset + arg
        positions[start] = len(reals)
        reals.append(Real(name, arg, word.location, target))
        start, prefix = offset, 0

    positions[offset] = len(reals)
    for real in reals:
        if real.target is not None:
            real.target = positions[real.target]
    for entry in concrete.exception_table:
        handler = Handler(positions[entry.target], entry.stack_depth, entry.push_lasti)
        for real in reals[positions[entry.start_offset] : positions[entry.stop_offset + 1]]:
            real.handler = handler
    return reals


def stack_depths(reals: Sequence[Real], start: int) -> dict[int, int]:
    """The depth before each instruction that can be reached from an empty stack at `start`."""
    depths: dict[int, int] = {}
    pending = [(start, 0)]
    while pending:
        position, depth = pending.pop()
        if position in depths:
            continue
        depths[position] = depth
        real = reals[position]
        op, arg = dis.opmap[real.name], None if real.arg is UNSET else real.arg
        if real.handler is not None:
            pending.append((real.handler.target, real.handler.depth + real.handler.push_lasti + 1))
        if real.target is not None:
            pending.append((real.target, depth + dis.stack_effect(op, arg, jump=True)))
        if real.falls_through:
            pending.append((position + 1, depth + dis.stack_effect(op, arg, jump=False)))
    return depths


def write(
    template: CodeType,
    reals: Sequence[Real],
    labels: Mapping[int, int] | Sequence[int],
    **changes: Any,
) -> CodeType:
    """`template` with another body. Targets are looked up in `labels` to find their position."""
    args, offsets = _lay_out(reals, labels)
    words: list[ConcreteInstr] = []
    table: list[ExceptionTableEntry] = []
    cache, previous = ConcreteInstr("CACHE", 0), None
    for position, real in enumerate(reals):
        start, stop = offsets[position], offsets[position + 1]
        caches = _cache_words(real.name)
        prefixes = stop - start - caches - 1
        location = _encodable(real.location)
        words.append(
            ConcreteInstr(real.name, args[position], location=location, extended_args=prefixes)
        )
        words += [cache] * caches
        if real.handler is not None:
            if real.handler != previous:
                label, depth, push_lasti = real.handler
                target = offsets[labels[label]]
                table.append(ExceptionTableEntry(start, start, target, depth, push_lasti))
            table[-1].stop_offset = stop - 1
        previous = real.handler

    concrete = ConcreteBytecode(words, exception_table=table)
    concrete.first_lineno = template.co_firstlineno
    concrete.flags = type(concrete.flags)(template.co_flags & 1)  # CO_OPTIMIZED: not a module
    body = concrete.to_code(stacksize=0, compute_exception_stack_depths=False)
    return template.replace(
        co_code=body.co_code,
        co_linetable=body.co_linetable,
        co_exceptiontable=body.co_exceptiontable,
        **changes,
    )


def _lay_out(
    reals: Sequence[Real], labels: Mapping[int, int] | Sequence[int]
) -> tuple[list[Any], list[int]]:
    """Arguments and offsets. A longer jump needs a longer prefix, so repeat until none grows."""
    args = [real.arg if real.target is None else 0 for real in reals]
    while True:
        offsets = [0]
        for real, arg in zip(reals, args, strict=True):
            prefixes = 0 if arg is UNSET or arg < 256 else (arg.bit_length() - 1) // 8
            offsets.append(offsets[-1] + prefixes + 1 + _cache_words(real.name))
        settled = True
        for position, real in enumerate(reals):
            if real.target is not None:
                distance = abs(offsets[labels[real.target]] - offsets[position + 1])
                settled &= distance == args[position]
                args[position] = distance
        if settled:
            return args, offsets


@functools.cache
def _cache_words(name: str) -> int:
    entries = dis._inline_cache_entries  # type: ignore[attr-defined]
    return entries.get(name, 0) if isinstance(entries, dict) else entries[dis.opmap[name]]


def _encodable(location: InstrLocation | None) -> InstrLocation | None:
    """`bytecode` writes a column from 128 to 255 in one byte, which shifts all later lines."""
    if location is None or location.lineno != location.end_lineno:
        return location
    if 128 <= (location.end_col_offset or 0) < 256:
        return InstrLocation(location.lineno, location.lineno, None, None)
    return location
