"""Matrix products of real floats in any layout, on the engine's own threads.

Each index of an operand is a list of *axes*, with an extent and a stride each, so a matrix may be
any regrouping of a view: the sliding windows of a batch of images are one, with no copy made.
`blocks` cuts a product into pieces that stay in cache, and `registers` multiplies those. Both are
compiled once, and serve every product of every function.

    patches[(channel, i, j), (image, row, column)]  is  x[image, channel, row + i, column + j]
"""

from __future__ import annotations

from pijit.ge import toolchain
from pijit.ops.elementwise import Dtype


def supports(dtype: Dtype) -> bool:
    """The code counts on masked loads and on fused multiply-add."""
    return dtype.char in "fd" and toolchain.vector_bytes() >= 32 and toolchain.has_fma()
