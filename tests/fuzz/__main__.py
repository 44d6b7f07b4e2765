"""Compares generated programs with eager, and shrinks each one that differs, crashes or hangs."""

import argparse
import ast
import copy
import functools
import multiprocessing
import os
import sys
import tempfile
import traceback

os.environ["PIJIT_DEBUG"] = "1"
_cache = tempfile.TemporaryDirectory()
os.environ["PIJIT_CACHE_DIR"] = _cache.name

from fuzz import compare  # noqa: E402
from fuzz.programs import generate  # noqa: E402

TIMEOUT = 120
NATIVE, AGREES = "native", "agrees"


def _verdict(source, seed, exits):
    try:
        if exits:
            compare.compare_exits(source, seed)
            return AGREES
        native = compare.is_native(source, seed)
        compare.compare(source, seed)
        return NATIVE if native else AGREES
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        where = (
            "a difference" if "pijit" not in frame.filename else f"{frame.filename}:{frame.lineno}"
        )
        return f"{type(error).__name__} at {where}\n{str(error)[:600]}"


def judge(source, seed, exits):
    """In a process of its own, so that a crash is a verdict too."""
    ours, theirs = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: theirs.send(_verdict(source, seed, exits))
    )
    child.start()
    theirs.close()
    try:
        return ours.recv() if ours.poll(TIMEOUT) else "a hang"
    except EOFError:
        return "a crash"
    finally:
        child.kill()
        child.join()


def _simpler(tree):
    """Edits that remove a statement, or put a part of a node in its place."""
    for number, node in enumerate(ast.walk(tree)):
        for field, value in ast.iter_fields(node):
            for position, child in enumerate(value if isinstance(value, list) else [value]):
                at = position if isinstance(value, list) else None
                if isinstance(child, ast.stmt) and not isinstance(child, ast.Global | ast.Pass):
                    yield number, field, at, [] if len(value) > 1 else [ast.Pass()]
                    if hasattr(child, "body") and not isinstance(child, ast.FunctionDef):
                        yield number, field, at, child.body
                elif isinstance(child, ast.BinOp | ast.Call | ast.IfExp | ast.BoolOp | ast.UnaryOp):
                    parts = [p for p in ast.iter_child_nodes(child) if isinstance(p, ast.expr)]
                    yield from (
                        (number, field, at, [part]) for part in parts[isinstance(child, ast.Call) :]
                    )


def shrink(source, still_fails):
    tree, skipped = ast.parse(source), 0
    while skipped < len(edits := list(_simpler(tree))):
        number, field, at, replacement = edits[skipped]
        trial = copy.deepcopy(tree)
        node = list(ast.walk(trial))[number]
        if at is None:
            setattr(node, field, replacement[0])
        else:
            getattr(node, field)[at : at + 1] = replacement
        if still_fails(ast.unparse(trial)):
            tree = trial
        else:
            skipped += 1
    return ast.unparse(tree)


def _fails_alike(verdict, seed, exits, source):
    return judge(source, seed, exits).startswith(verdict.partition("\n")[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--exits", action="store_true", help="force an exit at each check in turn")
    parser.add_argument("--no-shrink", action="store_true")
    options = parser.parse_args()
    compare.compare(generate(0), 0)  # loads the runtime once, for all children
    verdicts = []
    for seed in range(options.first, options.first + options.count):
        source = generate(seed)
        verdicts.append(verdict := judge(source, seed, options.exits))
        if verdict in (NATIVE, AGREES):
            continue
        print(f"== seed {seed}: {verdict}", flush=True)
        if not options.no_shrink:
            small = shrink(source, functools.partial(_fails_alike, verdict, seed, options.exits))
            print(small, judge(small, seed, options.exits), sep="\n", flush=True)
    native, agreed = verdicts.count(NATIVE), verdicts.count(NATIVE) + verdicts.count(AGREES)
    print(f"{agreed} of {len(verdicts)} agree; {native} were accepted under STRICT")
    return int(agreed < len(verdicts))


sys.exit(main())
