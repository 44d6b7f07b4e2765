"""Whose code a function is. The user's is compiled; a library's is large, and gains little.

is_users(json.dumps.__code__, vars(json))  # False, until "json" is in INLINED_MODULES
"""

from __future__ import annotations

import functools
import os
import sysconfig
from types import CodeType
from typing import Any

INLINED_MODULES: set[str] = set()  # installed modules and packages that count as the user's
# By id, since code objects compare by value. True: always inlined. False: never.
RULINGS: dict[int, tuple[CodeType, bool]] = {}


def package_of(scope: dict[str, Any]) -> str:
    return str(scope.get("__name__")).partition(".")[0]


def is_nn(scope: dict[str, Any]) -> bool:
    """`pijit.nn` is inlined like the user's code. Its globals and defaults need no guards."""
    return str(scope.get("__name__")).startswith("pijit.nn.")


def is_forbidden(code: CodeType) -> bool:
    return id(code) in RULINGS and not RULINGS[id(code)][1]


def is_users(code: CodeType, scope: dict[str, Any], home: str | None = None) -> bool:
    """`home` is the package of the decorated function, which is the user's wherever it lies."""
    if id(code) in RULINGS:
        return RULINGS[id(code)][1]
    package, module = package_of(scope), f"{scope.get('__name__')}."
    if is_nn(scope):
        return True
    if package == "pijit":
        return module == "pijit.api." and "target" in code.co_freevars  # It forwards a call.
    # NumPy's own functions have entries or are typed calls, even for a caller that is part of it.
    is_home = package == home and (home != "numpy" or ".tests." in module)
    if is_home or any(module.startswith(f"{name}.") for name in INLINED_MODULES):
        return True
    file = code.co_filename
    return not (file.startswith(_installed()) or "site-packages" in file or "dist-packages" in file)


@functools.cache
def _installed() -> tuple[str, ...]:
    paths = sysconfig.get_paths()
    folders = (paths[key] for key in ("stdlib", "platstdlib", "purelib", "platlib"))
    return ("<frozen ", *(os.path.join(folder, "") for folder in folders))
