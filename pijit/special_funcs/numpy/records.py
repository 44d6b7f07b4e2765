"""A field of a vector of records, as the strided array that it is.

The field is found by name when the code runs, so any dtype that has such a field will do.

    points["x"]  ->  field points, "x": f64[?] strided
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract
from pijit.guards import hints
from pijit.ir import arrays
from pijit.ir.types import ANY, Array, Object
from pijit.ir.values import Constant, Value
from pijit.ops import numerics
from pijit.special_funcs.table import entry


@entry(operator.getitem)
def field(b: Builder, records: Abstract, name: Abstract) -> Any:
    if not isinstance(records, Value) or records.type != Object(np.ndarray):
        return NotImplemented
    examples = b.hint_of(records).examples
    if not (isinstance(name, Constant) and type(name.value) is str and examples):
        return NotImplemented
    example, site = examples[0], b.site("has field")
    if type(example) is not np.ndarray or name.value not in (example.dtype.names or ()):
        return NotImplemented
    kind = hints.type_of(example[name.value])
    is_vector = isinstance(kind, Array) and example.ndim == len(kind.shape) == 1
    if site.failures or not is_vector or len(example) < 2 or not example.flags.writeable:
        return NotImplemented
    array = arrays.fresh(Array(example[name.value].dtype, (None,), (0,), (ANY,)), least=2)
    column = b.emit(numerics.FIELD, [records, b.box(name)], array, site=site, guard=True)
    # Equal `field` nodes merge, but each indexing makes its own object, as a view does.
    return b.tail_call(operator.getitem, column, Ellipsis)


@entry(operator.setitem)
def set_field(b: Builder, records: Abstract, name: Abstract, value: Abstract) -> Any:
    if (array := field(b, records, name)) is NotImplemented:
        return NotImplemented
    return b.tail_call(operator.setitem, array, Ellipsis, value)
