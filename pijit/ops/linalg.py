"""Matrix products and factorisations, each over a stack of matrices in the last two axes.

Operands have the result's dtype and the same leading (batch) extents, and may have any strides.
A vector is passed as a view with one row or column. Every result is a new, dense array.

    c: f64[s, m, n] = matmul a: f64[s, m, k], b: f64[s, k, n]
    x: f64[n, r] = linalg<solve> a: f64[n, n], b: f64[n, r]
"""

from __future__ import annotations

from pijit.ir.graph import MEMORY, Op

# Floating-point errors are reported as for `MAP`: by `warns`, or by an exit if it has a snapshot.
# The engine may regroup one (see `ge.products`). The operands then only give their addresses, and
# an extent and a stride follow for each axis. attrs: axes, how many each of the nine indices has.
MATMUL = Op("matmul", reads=MEMORY)
# A regrouped product that is added to its last input. attrs: overlaps, if that repeats elements.
ADD_PRODUCT = Op("add_product", reads=MEMORY, writes=MEMORY, kept=True)

# attrs: routine. Operands are float64 or complex128. Without batch axes, a result that has one
# number for each matrix is a scalar. A node that has a snapshot exits where NumPy would raise
# `LinAlgError` or warn; one that has none gives NaN instead. `p` is the lesser of `m` and `n`.
#
#   solve     a[n, n], b[n, r]  ->  x[n, r]
#   inv       a[n, n]           ->  [n, n]
#   cholesky  a[n, n]           ->  the lower factor, read from the lower triangle alone
#   det       a[n, n]           ->  one number
#   slogdet   a[n, n]           ->  two results: the sign, and the (real) logarithm
#   eigvalsh  a[n, n]           ->  w[n], real, read from the lower triangle alone
#   eigh      a[n, n]           ->  w[n], v[n, n]
#   qr        a[m, n]           ->  q[m, p], [m, n] with r in its upper triangle, and [p] of scratch
#   svd       a[m, n]           ->  s[p], real
#   svd_s     a[m, n]           ->  u[m, p], s[p], vh[p, n]
#   svd_f     a[m, n]           ->  u[m, m], s[p], vh[n, n]
LINALG = Op("linalg", reads=MEMORY)
