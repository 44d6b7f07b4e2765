"""Products and factorisations, one call each, from thin and stacked to large and square."""

import numpy as np
from harness import Case, main


def case(expression, *shapes, dtype=np.float64):
    """Square matrices are made positive definite, so that every factorisation takes them."""

    def make():
        arrays = [3 * np.random.default_rng(n).standard_normal(s) for n, s in enumerate(shapes)]
        if "linalg" in expression:
            arrays[0] = arrays[0] @ arrays[0].swapaxes(-1, -2) / 100 + np.eye(shapes[0][-1])
        return tuple(array.astype(dtype) for array in arrays)

    names = ", ".join("abc"[: len(shapes)])
    function = eval(f"lambda {names}: {expression}", {"np": np})
    sizes = " ".join("x".join(map(str, shape)) for shape in shapes)
    label = f"{expression.replace('np.', '')}  {sizes} {np.dtype(dtype).str[1:]}"
    return Case(label, function, make, 1e-4 if dtype == np.float32 else 1e-9)


N = 100_000
CASES = [
    case("a @ b", (3, 3), (3, 3)),
    case("a @ b", (20,), (20,)),
    case("a @ b", (2000,), (2000,)),
    case("a @ b", (10 * N,), (10 * N,)),
    case("a @ b", (16, 16), (16, 16)),
    case("a @ b", (64, 96), (96, 64)),
    case("a @ b", (500, 500), (500, 500)),
    case("a @ b", (30, 30), (30,)),
    case("a @ b", (1000, 1000), (1000,)),
    case("a @ b", (N, 3), (3,)),
    case("a @ b", (N, 3), (3, 3)),
    case("a @ b", (N, 4), (4, 4)),
    case("a @ b", (N, 8), (8, 8)),
    case("a @ b", (N, 8), (8, 8), dtype=np.float32),
    case("a @ b", (3, 3), (3, N)),
    case("a.T @ b", (N, 4), (N, 4)),
    case("a.T @ b", (N, 3), (N,)),
    case("a @ b", (N // 10, 4, 4), (N // 10, 4, 4)),
    case("a @ b", (1000, 16, 16), (1000, 16, 16)),
    case("a @ b", (N // 10, 2, 2), (N // 10, 2, 2), dtype=np.complex128),
    case("a @ b", (200, 200), (200, 200), dtype=np.int64),
    case("(((a - c) @ b) ** 2).sum(axis=1)", (N, 4), (4, 4), (4,)),
    case("np.exp(a @ b + c)", (N, 3), (3, 3), (3,)),
    case("np.cross(a, b)", (N, 3), (N, 3)),
    case("np.kron(a, b)", (30, 30), (20, 20)),
    case("np.tensordot(a, b)", (30, 20, 20), (20, 20, 30)),
    case("np.einsum('ij,ij->i', a, b)", (N, 3), (N, 3)),
    case("np.einsum('ij,ij->i', a, b)", (2000, 200), (2000, 200)),
    case("np.einsum('nij,nj->ni', a, b)", (N, 3, 3), (N, 3)),
    case("np.einsum('n,ni,nj->ij', a, b, b)", (N,), (N, 4)),
    case("np.einsum('ni,ij,nj->n', a, b, a)", (N, 4), (4, 4)),
    case("np.einsum('bqd,bkd->bqk', a, b)", (8, 64, 32), (8, 64, 32)),
    case("np.linalg.inv(a)", (3, 3)),
    case("np.linalg.solve(a, b)", (20, 20), (20,)),
    case("np.linalg.solve(a, b)", (300, 300), (300,)),
    case("np.linalg.det(a)", (N // 10, 3, 3)),
    case("np.linalg.inv(a)", (N // 10, 4, 4)),
    case("np.linalg.cholesky(a)", (N // 10, 6, 6)),
    case("np.linalg.inv(a)", (500, 16, 16)),
    case("np.linalg.eigh(a)[0]", (3, 3)),
    case("np.linalg.eigvalsh(a)", (2000, 3, 3)),
]

if __name__ == "__main__":
    main(CASES, __doc__)
