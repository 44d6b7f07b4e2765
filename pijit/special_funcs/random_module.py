"""The `random` module, on the generator's own state, so the stream is the same.

Only the two methods that are written in C have entries. The others are Python, and are inlined
from the library itself, whatever they do in this version.
"""

from __future__ import annotations

import operator
import random
from types import FunctionType
from typing import Any

from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Parts
from pijit.ir import graph
from pijit.ir.types import INT
from pijit.ir.values import Constant, Value
from pijit.ops import c_api
from pijit.special_funcs import attributes, numbers, origins, wide
from pijit.special_funcs.table import entry

_INLINED = (
    "_randbelow_with_getrandbits randrange randint choice shuffle uniform triangular gauss "
    "normalvariate lognormvariate expovariate paretovariate weibullvariate"
)
_IN_C = {name: getattr(random.Random, name) for name in ("random", "getrandbits")}

for _name in _INLINED.split():
    if isinstance(_method := getattr(random.Random, _name, None), FunctionType):
        origins.RULINGS.setdefault(id(_method.__code__), (_method.__code__, True))


@entry(getattr)
def method_in_c(b: Builder, generator: Abstract, name: Abstract) -> Any:
    if b.class_of(generator) is not random.Random or not isinstance(name, Constant):
        return NotImplemented
    found = attributes.class_attribute(random.Random, name.value)
    if found is not _IN_C.get(name.value):
        return NotImplemented
    b.rely_on("is not shadowed")
    reads = graph.NAMESPACES | {("attr", name.value)}
    inputs = [attributes.guard_class(b, random.Random, b.box(generator)), name]
    b.emit(c_api.LACKS_ATTRIBUTE, inputs, None, reads, site=b.site("is not shadowed"), guard=True)
    return Parts(kinds.METHOD, None, (Constant(found), generator))


def _word(b: Builder, generator: Abstract, bits: Any = 32) -> Any:
    """The top bits of the next 32."""
    word = Value(INT)
    word.limits = 0, 2**32 - 1
    b.wrote(b.node(c_api.RANDOM_WORD, [b.box(generator)], word))
    return b.call(operator.rshift, word, b.call(operator.sub, 32, bits))


@entry(_IN_C["random"])
def draw_float(b: Builder, generator: Abstract, /) -> Any:
    if b.class_of(generator) is not random.Random:
        return NotImplemented
    high = b.call(operator.mul, _word(b, generator, 27), 2**26)
    return b.call(operator.mul, b.call(operator.add, high, _word(b, generator, 26)), 2.0**-53)


@entry(_IN_C["getrandbits"])
def draw_bits(b: Builder, generator: Abstract, count: Abstract, /) -> Any:
    if b.class_of(generator) is not random.Random or b.type_of(count) != INT:
        return NotImplemented
    assert isinstance(count, Value)
    most = 64 if isinstance(count, Constant) else 63
    b.require(numbers.within(b, count, 1, most), "needs one or two words")

    def two_words() -> Any:
        bits = b.call(operator.sub, b.counter(count, 33, most), 32)
        low, high = _word(b, generator), _word(b, generator, bits)
        high = b.call(operator.and_, high, 2 ** (most - 32) - 1)  # This only states its limit.
        return wide.arithmetic(b, "or_", low, wide.arithmetic(b, "lshift", high, Constant(32)))

    return b.branch(
        b.at_least(32, count), lambda: _word(b, generator, b.counter(count, 1, 32)), two_words
    )
