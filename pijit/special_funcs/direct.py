"""Calls of Python's own C functions whose result has a known type, made without a stub.

direct.call(b, str.find, [text, needle], INT)
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract
from pijit.guards.hints import Hint
from pijit.ir import graph
from pijit.ir.levels import Level
from pijit.ir.types import OBJECT, Object, Type
from pijit.ops import c_api, objects

BUILDS_TEXT: dict[str, Any] = {"level": Level.COMPATIBLE, "reason": "it builds a string"}


def call(
    b: Builder,
    function: Any,
    args: Sequence[Abstract],
    result: Type,
    reads: graph.Effects = graph.NOTHING,
    **attrs: Any,
) -> Any:
    """The function must change nothing, run no Python code, and return exactly a `result`."""
    boxed = [b.box(arg) for arg in args]
    kind = result if isinstance(result, Object) else OBJECT
    node = b.node(c_api.DIRECT_CALL, boxed, kind, function=function, site=b.site("raise"), **attrs)
    node.reads = reads
    if isinstance(result, Object):
        node.result.hint = Hint(result)
        return node.result
    return b.unpack(b.emit(objects.ASSUME, [node.result], result), node.result)
