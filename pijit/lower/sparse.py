"""The adapter for the product of a CSR matrix and a dense operand.

Each row is added up in SciPy's order, without fusing, so the result is SciPy's to the bit. Like
SciPy's loop, it trusts the indices of the matrix.

    result[i, :] = sum(data[k] * dense[indices[k], :] for k in range(indptr[i], indptr[i + 1]))
"""

from __future__ import annotations

from pijit.ge import scalars, toolchain
from pijit.ge.llvm import Code, Reg, vector
from pijit.ir.graph import Node
from pijit.lower.chunks import in_chunks
from pijit.lower.writer import Writer, adapter
from pijit.ops import rows as ops


@adapter(ops.SPARSE_PRODUCT)
def product(w: Writer, node: Node) -> None:
    result, _, data, indices, _ = node.inputs
    element, size = scalars.element(result.dtype), result.dtype.itemsize
    lanes = toolchain.vector_bytes() // size

    def body(code: Code, values: list[Reg], start: Reg, stop: Reg) -> None:
        target, dense, weights, columns, bounds, width = values
        width = width if result.ndim == 2 else code.word(1)

        def index(table: Reg, at: Reg) -> Reg:
            found = code.load(scalars.element(indices.dtype), table, at * indices.dtype.itemsize)
            return code.resize(found, "i64", signed=True)

        def add_up(row: Reg, column: Reg, count: int) -> None:
            total = code.variable(code.const(vector(element, count), 0))
            with code.loop(index(bounds, row), index(bounds, row + 1)) as at:
                weight = code.splat(code.load(element, weights, at * size), count)
                term = code.load(total.type, dense, (index(columns, at) * width + column) * size)
                total.set(total.get() + weight * term)
            code.store(total.get(), target, (row * width + column) * size)

        with code.loop(start, stop) as row:
            done = code.word(0)
            for count in (4 * lanes, lanes, 1) if result.ndim == 2 else (1,):
                with code.loop(done, width & -count, count) as column:
                    add_up(row, column, count)
                done = width & -count

    rows = w.one(result.shape[0])
    width = w.one(result.shape[1]) if result.ndim == 2 else w.code.word(1)
    work = (w.one(data.shape[0]) + rows) * ((width >> 2) + 1)
    in_chunks(w, [*map(w.data, node.inputs), width], rows, work, body)
