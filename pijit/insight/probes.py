"""Finds the first line at which compiled code and CPython hold different values.

The user's functions are compiled again from their source, with a probe after each statement. One
run in CPython records what the probes see, and one compiled run is compared with that.

    total += x[i]      becomes      total += x[i]; probe.note(7, total)
"""

from __future__ import annotations

import ast
import contextlib
import copy
import gc
import linecache
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType, FrameType, FunctionType
from typing import Any

import numpy as np

from pijit.insight.calls import Call, Thorough, outcome_of
from pijit.insight.compare import difference
from pijit.runtime.entry import eagerly
from pijit.special_funcs import origins, table

MAX_RECORDS, MAX_BYTES = 200_000, 256 << 20
_PLACEHOLDER = "\0pijit probe"
_RETURNED = "the value returned"
_UNKNOWN = object()  # stands for a value that could not be copied


@dataclass(frozen=True)
class Divergence:
    file: str
    line: int
    difference: str
    visit: int  # how many times the line had run by then, this one included


@dataclass(frozen=True)
class _Point:
    file: str
    line: int
    names: tuple[str, ...]


class _Probe:
    def __init__(self) -> None:
        self.points: list[_Point] = []
        self.records: list[tuple[int, list[Any]]] = []
        self.bytes = 0
        self.position: int | None = None  # in the records, once they are being compared
        self.found: Divergence | None = None

    def note(self, number: int, *values: Any) -> Any:
        if self.position is not None:
            self._compare(self.position, number, values)
            self.position += 1
        elif len(self.records) < MAX_RECORDS and self.bytes < MAX_BYTES:
            self.records.append((number, [self._copy(value) for value in values]))
        return values[0] if values else None

    def _copy(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            self.bytes += value.nbytes
            return value.copy()
        if isinstance(value, list | dict | set | tuple):
            self.bytes += 512 * len(value)  # Copying these is slow rather than large.
        try:
            return _UNKNOWN if hasattr(value, "__next__") else copy.deepcopy(value)
        except Exception:
            return _UNKNOWN

    def _compare(self, position: int, number: int, values: tuple[Any, ...]) -> None:
        if self.found is not None or position >= len(self.records):
            return
        expected, wanted = self.records[position]
        point, instead = self.points[number], self.points[expected]
        if number != expected:
            self.diverge(position, number, f"it runs where Python runs line {instead.line}")
            return
        for name, got, want in zip(point.names, values, wanted, strict=True):
            got = got.copy() if isinstance(got, np.ndarray) else got  # Layouts are not kept.
            if want is not _UNKNOWN and (found := difference(got, want, name)):
                self.diverge(position, number, found)
                return

    def diverge(self, position: int, number: int, found: str) -> None:
        visit = 1 + sum(earlier == number for earlier, _ in self.records[:position])
        self.found = Divergence(self.points[number].file, self.points[number].line, found, visit)


class _Inserter(ast.NodeTransformer):
    def __init__(self, probe: _Probe, file: str) -> None:
        self.probe, self.file = probe, file
        self.in_function = False

    def call(self, at: ast.stmt, names: list[str], values: list[ast.expr]) -> ast.expr:
        self.probe.points.append(_Point(self.file, at.lineno, tuple(names)))
        note = ast.Attribute(ast.Constant(_PLACEHOLDER), "note", ast.Load())
        number = ast.Constant(len(self.probe.points) - 1)
        return ast.copy_location(ast.Call(note, [number, *values], []), at)

    def visit(self, node: ast.AST) -> Any:
        outer = self.in_function
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            self.in_function = isinstance(node, ast.FunctionDef)
        self.generic_visit(node)
        self.in_function = outer
        if self.in_function and isinstance(node, ast.Return) and node.value is not None:
            node.value = self.call(node, [_RETURNED], [node.value])
        elif self.in_function and isinstance(
            node, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Expr
        ):
            if names := _changed(node):
                values: list[ast.expr] = [ast.Name(name, ast.Load()) for name in names]
                return [node, ast.copy_location(ast.Expr(self.call(node, names, values)), node)]
        return node


def _changed(statement: ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Expr) -> list[str]:
    """The variables that a statement may have changed."""
    if isinstance(statement, ast.Assign):
        pending = list(statement.targets)
    elif not isinstance(statement, ast.Expr):
        pending = [] if statement.value is None else [statement.target]
    elif isinstance(call := statement.value, ast.Call):
        receiver = [call.func.value] if isinstance(call.func, ast.Attribute) else []
        pending = [*receiver, *call.args, *(keyword.value for keyword in call.keywords)]
    else:
        pending = []
    names = []
    for target in pending:
        if isinstance(target, ast.Name):
            names.append(target.id)
        elif isinstance(target, ast.Tuple | ast.List):
            pending += target.elts
        elif isinstance(target, ast.Subscript | ast.Attribute | ast.Starred):
            pending.append(target.value)
    return list(dict.fromkeys(names))


def _probed_codes(file: str, probe: _Probe) -> dict[tuple[str, int], CodeType]:
    found: dict[tuple[str, int], CodeType] = {}

    def connect(code: CodeType) -> CodeType:
        consts = [connect(c) if isinstance(c, CodeType) else c for c in code.co_consts]
        consts = [probe if type(c) is str and c == _PLACEHOLDER else c for c in consts]
        made = found[code.co_qualname, code.co_firstlineno] = code.replace(co_consts=tuple(consts))
        return made

    with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tree = _Inserter(probe, file).visit(ast.parse("".join(linecache.getlines(file))))
        connect(compile(ast.fix_missing_locations(tree), file, "exec", dont_inherit=True))
    return found


def _functions_run(call: Call) -> list[FunctionType]:
    """The user's functions that a call runs, less those that compiled code would not."""
    codes, home = {id(call.function.__code__)}, origins.package_of(call.function.__globals__)
    hidden = {id(getattr(function, "__code__", None)) for function, _ in table.USERS.values()}
    depth = 0  # inside functions that the infer table replaces

    def watch(frame: FrameType, event: str, arg: Any) -> None:
        nonlocal depth
        if id(frame.f_code) in hidden and event in ("call", "return"):
            depth += 1 if event == "call" else -1
        elif event == "call" and depth:
            hidden_too.add(id(frame.f_code))
        elif event == "call" and origins.is_users(frame.f_code, frame.f_globals, home):
            codes.add(id(frame.f_code))

    hidden_too: set[int] = set()
    profiler = sys.getprofile()
    sys.setprofile(watch)
    try:
        with eagerly():
            outcome_of(call, call.function)
    finally:
        sys.setprofile(profiler)
    codes -= hidden_too
    return [f for f in gc.get_objects() if type(f) is FunctionType and id(f.__code__) in codes]


@contextlib.contextmanager
def _with_probes(functions: list[FunctionType], probe: _Probe) -> Iterator[None]:
    originals = [(function, function.__code__) for function in functions]
    files = {code.co_filename for _, code in originals}
    probed = {file: _probed_codes(file, probe) for file in files}
    try:
        for function, code in originals:
            new = probed[code.co_filename].get((code.co_qualname, code.co_firstlineno))
            # A file that was edited after it was imported no longer describes the function.
            is_same = new and (new.co_freevars, new.co_varnames) == (
                code.co_freevars,
                code.co_varnames,
            )
            if new is not None and is_same and code.co_name != "<lambda>":
                function.__code__ = new
        yield
    finally:
        for function, code in originals:
            function.__code__ = code


def first_divergence(call: Call) -> Divergence | None:
    """None if there is no source, or if the difference does not show with probes in place."""
    probe = _Probe()
    with _with_probes(_functions_run(call), probe):
        with eagerly():
            outcome_of(call, call.function)
        compiled = Thorough(call.function)
        for _ in range(3):  # Later runs know more types, and so compile more.
            probe.position = 0
            got = outcome_of(call, compiled.entry)
            if probe.found is None and probe.position < len(probe.records):
                ending = "returned" if got.error is None else f"raised {got.error!r}"
                number = probe.records[probe.position][0]
                probe.diverge(probe.position, number, f"Python finishes it; compiled code {ending}")
            if probe.found is not None:
                break
    return probe.found
