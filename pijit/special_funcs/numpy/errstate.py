"""`with np.errstate(...)`: NumPy's own code, which changes nothing but the error state."""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract
from pijit.ir import graph, types
from pijit.ir.levels import Level
from pijit.ir.values import Constant
from pijit.special_funcs import purity, python
from pijit.special_funcs.table import entry


@entry(np.errstate)
def make(b: Builder, **modes: Abstract) -> Any:
    if not all(purity.is_inert(b, mode) for mode in modes.values()):
        return NotImplemented
    return python.pure(
        b, *python.spell(Constant(np.errstate), [], modes), returns=types.Object(np.errstate)
    )


for _method in np.errstate.__enter__, np.errstate.__exit__:

    @entry(_method)
    def switch(b: Builder, *args: Abstract, method: Any = _method) -> Any:
        template, inputs = python.spell(Constant(method), args, {})
        return python.execute(b, template, inputs, "", Level.STRICT, types.NONE, graph.ERRSTATE)
