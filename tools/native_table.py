"""Writes docs/native.md: the Python callables that have an entry in the infer table.

python tools/native_table.py            # rewrite the page
python tools/native_table.py --check    # fail if it is out of date
"""

from __future__ import annotations

import collections
import importlib
from typing import Any

from pages import write_or_check

from pijit.special_funcs import table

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


if __name__ == "__main__":
    write_or_check("native.md", page)
