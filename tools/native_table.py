"""Writes docs/native.md: the Python callables that have an entry in the infer table.

python tools/native_table.py            # rewrite the page
python tools/native_table.py --check    # fail if it is out of date
"""

from __future__ import annotations

import argparse
import collections
import importlib
import pathlib
import sys
from typing import Any

from pijit.special_funcs import table

PAGE = pathlib.Path(__file__).resolve().parent.parent / "docs" / "native.md"
MODULES = (
    "builtins math cmath operator itertools functools collections heapq bisect random "
    "dataclasses contextlib copy typing statistics time"
).split()
INTRODUCTION = """\
# Native Python

These functions and methods have an entry in the [infer table](infer-table.md), so a call to one can
become machine code. An entry covers the usual argument types, and any other call falls back to
Python: `pijit.explain` tells which happened on a given line. Operators are listed under `operator`.
The user's own functions and classes need no entry, as they are inlined.

`python tools/native_table.py` writes this page from the table itself.
"""


def native_names() -> dict[str, list[str]]:
    """By module or class, the public names that lead to a callable in the table."""
    modules = [importlib.import_module(name) for name in MODULES]  # first: some entries wait
    known = {id(function) for function in table.known_functions()}
    # A method of a class, such as `dict.fromkeys`, is a new object each time that it is read.
    bound = {
        (id(function.__self__), function.__name__)
        for function in table.known_functions()
        if isinstance(getattr(function, "__self__", None), type)
    }
    found: dict[str, list[str]] = collections.defaultdict(list)
    for module in modules:
        for name, value in _public(module):
            home = getattr(value, "__module__", None) or ""
            if id(value) in known and home.lstrip("_") == module.__name__:  # not just imported
                found[module.__name__].append(name)
    for module in modules:
        for name, cls in _public(module):
            if isinstance(cls, type) and cls.__module__.lstrip("_") == module.__name__:
                owner = f"{module.__name__}.{name}".removeprefix("builtins.")
                for method, value in _public(cls):
                    if id(value) in known or (id(cls), method) in bound:
                        found[owner].append(method)
    return found


def _public(owner: Any) -> list[tuple[str, Any]]:
    return sorted((name, value) for name, value in vars(owner).items() if name[0] != "_")


def page() -> str:
    names = native_names()
    sections = [INTRODUCTION]
    for title, heading in (("Functions and classes", "Module"), ("Methods", "Class")):
        rows = [
            f"| `{owner}` | {', '.join(f'`{name}`' for name in listed)} |"
            for owner, listed in names.items()
            if (owner in MODULES) == (heading == "Module")
        ]
        sections.append(
            "\n".join([f"## {title}\n", f"| {heading} | Names |", "| --- | --- |", *rows, ""])
        )
    return "\n".join(sections)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--check", action="store_true", help="change nothing")
    if not parser.parse_args().check:
        PAGE.write_text(page(), encoding="utf-8")
    elif PAGE.read_text(encoding="utf-8") != page():
        print(f"{PAGE} is out of date: run python tools/native_table.py", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
