"""Runs a script as `python script.py` would, with its hot functions and loops compiled.

The frame hook sees functions only, so each loop at the script's top level is made into one. A
variable that nothing else can see meanwhile lives in that function, and is written back after it.

    for i in range(n):           def <module>(.globals):
        total += i                   total = .globals["total"]
                                     try:      for i in range(n): total += i
                                     finally:  .globals["total"] = total; .globals["i"] = i
"""

from __future__ import annotations

import ast
import builtins
import functools
import importlib.machinery
import importlib.util
import os
import symtable
import sys
import warnings
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType, SimpleNamespace, TracebackType
from typing import Any

_GLOBALS, _PLACEHOLDER = ".globals", "\0pijit loop "
# With one of these a script may reach its variables in ways that its text does not show.
_INDIRECT = frozenset(
    "globals locals vars dir eval exec breakpoint __main__ modules _getframe currentframe "
    "query evaluate set_trace interact embed".split()
)
_NOT_IN_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.AnnAssign, ast.Global)
_NESTING = (ast.If, ast.With, ast.Try)


def run(path: str, arguments: list[str], name: str = "__main__") -> ModuleType:
    """Whatever the script raises is left to the interpreter, which reports it as it always does."""
    file = os.path.abspath(path)
    loader = importlib.machinery.SourceFileLoader(name, file)
    module = ModuleType(name)
    vars(module).update(__file__=file, __loader__=loader, __cached__=None, __builtins__=builtins)
    module.__annotations__ = {}
    sys.argv[:] = [path, *arguments]
    sys.path.insert(0, os.path.dirname(os.path.realpath(file)))
    sys.modules[name] = module
    exec(_compile(loader.get_data(file), file, vars(module)), vars(module))
    return module


def hide_own_frames() -> None:
    """Have the traceback of the exception that is ending the process start in the script."""
    original = sys.excepthook

    def report(cls: type[BaseException], error: BaseException, _: TracebackType | None) -> None:
        entries, entry = [], error.__traceback__
        while entry is not None:
            entries.append(entry)
            entry = entry.tb_next
        is_ours = [_package(entry) == "pijit" for entry in entries]
        first = is_ours.index(True) if any(is_ours) else 0
        kept = [entry for entry in entries[first:] if _package(entry) != "pijit"]
        if len(kept) > 1 and _GLOBALS in kept[1].tb_frame.f_code.co_varnames:
            del kept[0]  # The loop's function stands for the module.
        rebuilt = None
        for entry in reversed(kept):
            rebuilt = TracebackType(rebuilt, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
        original(cls, error.with_traceback(rebuilt), rebuilt)

    sys.excepthook = report


def _package(entry: TracebackType) -> str:
    return str(entry.tb_frame.f_globals.get("__name__")).partition(".")[0]


class _Loop(SimpleNamespace):
    """A constant of the module's code, whose `run()` runs one loop."""

    __hash__ = object.__hash__  # type: ignore[assignment]


def _compile(source: bytes, file: str, scope: dict[str, Any]) -> CodeType:
    try:
        text = importlib.util.decode_source(source)
    except (SyntaxError, UnicodeDecodeError) as error:
        raise SyntaxError(f"{file} has to be in UTF-8, or declare its encoding: {error}") from None
    plain = compile(source, file, "exec", dont_inherit=True)  # It raises the script's own errors.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They have just been given.
        tree = ast.parse(source, file)
        if any(map(_is_indirect, ast.walk(tree))):
            return plain
        shared = set(_seen_by_functions(symtable.symtable(text, file, "exec")))
        # Until it is assigned, such a name means the builtin.
        shared |= set(dir(builtins)) - _assigned_first(tree)
        loops: dict[str, _Loop] = {}
        for body, position in list(_top_level_loops(tree.body)):
            loop = body[position]
            function = FunctionType(_function_for(loop, shared, file), scope)
            loops[key := f"{_PLACEHOLDER}{len(loops)}"] = _Loop(
                run=functools.partial(function, scope)
            )
            call = ast.Call(ast.Attribute(ast.Constant(key), "run", ast.Load()), [], [])
            body[position] = _at_start_of(loop, ast.Expr(call))
        if not loops:
            return plain
        code = compile(ast.fix_missing_locations(tree), file, "exec", dont_inherit=True)
    consts = [loops.get(const, const) if type(const) is str else const for const in code.co_consts]
    return code.replace(co_consts=tuple(consts))


def _at_start_of(loop: ast.stmt, node: Any) -> Any:
    node.lineno = node.end_lineno = loop.lineno
    node.col_offset = node.end_col_offset = loop.col_offset
    return node


def _is_indirect(node: ast.AST) -> bool:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.alias(name=name):
            return name in _INDIRECT
        case ast.ImportFrom(module=module):
            return module == "__main__"
        case ast.Constant(value=str(text)):
            return "__main__" in text and text != "__main__"  # as in a string for `timeit`
    return False


def _seen_by_functions(table: symtable.SymbolTable, inside: bool = False) -> Iterator[str]:
    if inside:
        yield from (symbol.get_name() for symbol in table.get_symbols() if symbol.is_global())
    for child in table.get_children():
        is_immediate = child.get_name() in ("listcomp", "setcomp", "dictcomp")
        yield from _seen_by_functions(child, inside or not is_immediate)


def _assigned_first(tree: ast.Module) -> set[str]:
    """The names that are certainly assigned before any loop runs."""
    found = set()
    for statement in tree.body:
        if any(map(_is_loop, _top_level([statement]))):
            break
        if isinstance(statement, ast.Assign):
            found |= {target.id for target in statement.targets if isinstance(target, ast.Name)}
    return found


def _top_level(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in body:
        yield statement
        for inner in _bodies(statement):
            yield from _top_level(inner)


def _bodies(statement: ast.stmt) -> list[list[ast.stmt]]:
    if not isinstance(statement, _NESTING):
        return []
    return [statement.body, getattr(statement, "orelse", [])]


def _top_level_loops(body: list[ast.stmt]) -> Iterator[tuple[list[ast.stmt], int]]:
    for position, statement in enumerate(body):
        if _is_loop(statement) and not any(map(_needs_the_module, ast.walk(statement))):
            yield body, position
        for inner in _bodies(statement):
            yield from _top_level_loops(inner)


def _is_loop(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Assign | ast.AugAssign | ast.Expr):
        return any(isinstance(node, ast.comprehension) for node in ast.walk(statement))
    return isinstance(statement, ast.For | ast.While)


def _needs_the_module(node: ast.AST) -> bool:
    is_star = isinstance(node, ast.alias) and node.name == "*"
    return is_star or isinstance(node, _NOT_IN_FUNCTIONS) or type(node).__name__ == "TypeAlias"


def _function_for(loop: ast.stmt, shared: set[str], file: str) -> CodeType:
    stored, otherwise = set(), set()  # names that are assigned; bound or unbound in another way
    comprehensions = (node for node in ast.walk(loop) if isinstance(node, ast.comprehension))
    private = {name for each in comprehensions for name in ast.walk(each.target)}
    for node in ast.walk(loop):
        match node:
            case ast.Name(id=name, ctx=ast.Store()) if node not in private:
                stored.add(name)
            case ast.Name(id=name, ctx=ast.Del()):
                otherwise.add(name)
            case ast.alias(name=name, asname=alias):
                otherwise.add(alias or name.partition(".")[0])
            case (
                ast.ExceptHandler(name=str(name))
                | ast.MatchAs(name=str(name))
                | ast.MatchStar(name=str(name))
                | ast.MatchMapping(rest=str(name))
            ):
                otherwise.add(name)
    local = sorted(stored - otherwise - shared)
    outer = sorted((stored | otherwise).difference(local))
    rows = ["def function(GLOBALS_OF_THE_SCRIPT):"]
    rows += [f" global {', '.join(outer)}"] if outer else []
    for name in local:
        rows.append(
            f" if {name!r} in GLOBALS_OF_THE_SCRIPT: {name} = GLOBALS_OF_THE_SCRIPT[{name!r}]"
        )
    rows += [" try: pass", " finally:"]
    # An effect comes first, or an exit for an unbound variable would have CPython redo the loop.
    rows.append("  GLOBALS_OF_THE_SCRIPT['__builtins__'] = GLOBALS_OF_THE_SCRIPT['__builtins__']")
    for name in local:
        rows += [f"  try: GLOBALS_OF_THE_SCRIPT[{name!r}] = {name}", "  except NameError: pass"]
    tree = ast.parse("\n".join(rows))
    for node in ast.walk(tree):
        _at_start_of(loop, node)
        if isinstance(node, ast.Name) and node.id == "GLOBALS_OF_THE_SCRIPT":
            node.id = _GLOBALS
    definition: Any = tree.body[0]
    definition.args.args[0].arg = _GLOBALS
    definition.body[-1].body = [loop]
    module = compile(tree, file, "exec", dont_inherit=True)
    code = next(const for const in module.co_consts if isinstance(const, CodeType))
    return _as_if_at_top_level(code).replace(co_name="<module>", co_qualname="<module>")


def _as_if_at_top_level(code: CodeType) -> CodeType:
    consts = (_as_if_at_top_level(c) if isinstance(c, CodeType) else c for c in code.co_consts)
    name = code.co_qualname.removeprefix("function.<locals>.")
    return code.replace(co_consts=tuple(consts), co_qualname=name)
