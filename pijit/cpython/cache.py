"""Remember something about a code object for exactly as long as that object lives.

Code objects compare by value and ignore their file name, so a `WeakKeyDictionary` would confuse
two of them, and hashing one walks all of its bytecode. The key here is identity. A remembered
value must not refer to its code object, or neither would ever be freed.

    @per_code
    def size(code):
        return len(code.co_code)
"""

import functools
import weakref
from collections.abc import Callable
from types import CodeType
from typing import TypeVar

T = TypeVar("T")


def per_code(compute: Callable[[CodeType], T]) -> Callable[[CodeType], T]:
    entries: dict[int, tuple[T, weakref.ref[CodeType]]] = {}

    @functools.wraps(compute)
    def cached(code: CodeType) -> T:
        key = id(code)
        entry = entries.get(key)
        if entry is None:
            entry = compute(code), weakref.ref(code, lambda _: entries.pop(key, None))
            entries[key] = entry
        return entry[0]

    return cached
