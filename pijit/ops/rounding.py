"""Rounds a float32 to the nearest float16 or bfloat16, and keeps it in a float32.

A change is rounded like the value that it belongs to, so derivatives overflow and vanish as they
do on hardware that computes in these formats. Only bits are compared, so no flag is raised.

    round_float16(0.1)  ->  0.0999755859375
"""

from __future__ import annotations

from typing import Any

from pijit.ops.derivatives import PARTIALS, Formula
from pijit.ops.elementwise import Dtype, rule

ITSELF = Formula("apply the rule to the change")
_MAGNITUDE, _INFINITY = 0x7FFFFFFF, 0x7F800000
_LEAST_NORMAL, _GREATEST, _TOO_LARGE = 0x38800000, 0x477FE000, 0x47800000  # 2**-14, 65504, 2**16


@rule("f", cost=6)
def round_float16(e: Any, t: Dtype, x: Any) -> Any:
    """Adding 2**13 times the power of two below `x` pushes out the 13 bits that float16 lacks."""
    size = e.intrinsic("fabs", x)
    power = e.cast("bitcast", size, "i32") & _INFINITY
    power = e.intrinsic("umin", e.intrinsic("umax", power, _LEAST_NORMAL), _TOO_LARGE)
    shift = e.cast("bitcast", power + (13 << 23), "float")
    bits = e.cast("bitcast", size + shift - shift, "i32") & _MAGNITUDE
    bits = e.select(e.compare("sgt", bits, _GREATEST), e.intrinsic("umax", bits, _INFINITY), bits)
    return e.intrinsic("copysign", e.cast("bitcast", bits, "float"), x)


@rule("f", cost=4)
def round_bfloat16(e: Any, t: Dtype, x: Any) -> Any:
    bits = e.cast("bitcast", x, "i32")
    nearest = (bits + 0x7FFF + (bits >> 16 & 1)) & -0x10000
    is_nan = e.compare("sgt", bits & _MAGNITUDE, _INFINITY)
    return e.cast("bitcast", e.select(is_nan, bits, nearest), "float")


ROUNDINGS = {"float16": round_float16, "bfloat16": round_bfloat16}
PARTIALS.update({each.name: (ITSELF,) for each in ROUNDINGS.values()})
