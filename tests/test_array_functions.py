"""NumPy's array functions compile to primitives, and give what NumPy gives."""

import numpy as np
import pytest
from support import assert_native, check, data

WINDOWS = "np.lib.stride_tricks.sliding_window_view"
# Expressions over a matrix `m`, its Fortran-ordered and strided forms `f` and `s`, a vector `v` as
# long as its rows, integers `i` that index `v`, a mask `p` over `v`, and the Python int `k`.
GROUPS = {
    "sums": """
        m.sum(0); np.sum(f, axis=1, keepdims=True); s.sum((0, 1)); i.sum(dtype=np.float32);
        p.sum(); np.sign(m).prod(1); i.prod(); np.add.reduce(f); v.sum(initial=3);
        np.sum([v, v], 0); np.count_nonzero(m, axis=0); np.bitwise_and.reduce(i);
        np.logical_xor.reduce(p)""",
    "extrema": """
        m.max(); f.min(0); s.max(1, keepdims=True); np.ptp(m, axis=1); v[:0].max(initial=2);
        (m > 3).any(0); (f < 30).all(); p.any(); v[p].max(initial=-99)""",
    "positions": """
        m.argmax(); f.argmax(); m.argmin(0); np.argmax(s, axis=1, keepdims=True); p.argmax();
        i.argmin(); np.nonzero(m > 3); np.where(p); np.flatnonzero(f)""",
    "moments": """
        m.mean(0); f.var(1, ddof=1); s.std(); i.mean(); (v + 1j * v).var(); (v + 1j).mean();
        np.average(m, 1, v * v); np.average(v, weights=i); np.linalg.norm(m);
        np.linalg.norm(v, 1); np.linalg.norm(f, axis=0, keepdims=True);
        np.linalg.norm(m, np.inf, 1)""",
    "nan": """
        np.nansum(g); np.nanmean(g, axis=0); np.nanmean(g); np.nanstd(g, 1, keepdims=True);
        np.nanvar(g, axis=1, ddof=1); np.nanmax(g, 0); np.nanmin(g); np.nanargmax(g, 1);
        np.nancumsum(g, 0); g.argmax(1); g.max(0)""",
    "scans": """
        v.cumsum(); m.cumsum(0); f.cumsum(0); np.cumsum(s); p.cumsum(); np.cumprod(v / 9 + 3);
        np.maximum.accumulate(m, axis=1); np.minimum.accumulate(i); m[:, :3].cumsum(1);
        (-0.0 * abs(v)).cumsum(); np.logical_or.accumulate(p)""",
    "gathers": """
        v[i]; m[:, i]; f[:, i]; m[[0, 2, -1]]; m[:, p]; m[m > 0]; m[1, i];
        s[i[:3, None] % 5, i]; np.take(f, i, 1); m.take(i); np.take(m, k, axis=1);
        m[np.arange(len(m)), i[: len(m)]]; np.take_along_axis(m, m.argmax(1, keepdims=True), 1);
        v[i.astype(np.uint8)]; v[-i]""",
    "counting": """
        np.bincount(i); np.bincount(i, v); np.bincount(i, minlength=300);
        np.bincount(i.astype(np.uint8), minlength=256)""",
    "choosing": """
        np.clip(m, -3, 4); m.clip(None, v); f.clip(min=0); np.clip(i, 1.5, None);
        np.clip(v[0], 0, 1); np.select([v > 3, v < -3], [v, 1], -2); np.outer(v, i);
        np.subtract.outer(i, v)""",
    "ranges": """
        np.arange(0.5, 30, 0.7); np.arange(k * 9.0); np.linspace(0, v[1], 31);
        np.linspace(-1, k); np.linspace(0, 1, 20, endpoint=False, retstep=True);
        np.meshgrid(v, i); np.array(range(k)); np.meshgrid(v, i, indexing="ij", sparse=True);
        np.arange(k, 40, 3, dtype=np.int32); m[np.ix_(i[:4] % 9, i)]; np.indices(m.shape);
        np.ogrid[:k, -3:20]; np.mgrid[1 : len(m), 9:0:-k]""",
    "patterns": """
        np.eye(12); np.eye(k * 6, 15, -1, dtype=int); np.identity(3); np.tri(11); np.tril(m);
        np.triu(f, k); np.diag(v); np.diag(v[:3], 1); np.diag(m, -2); m.diagonal();
        np.full((3, 30), v); np.zeros((k, 11), order="F"); np.ones_like(f, shape=(4, 12));
        np.full_like(i, 2.5)""",
    "views": f"""
        m.reshape(-1, 5, 6); s.reshape(len(s), 3, -1); f.reshape(-1); f.ravel(); s.ravel();
        f.flatten(); m[None].squeeze(); np.expand_dims(v, (0, 2)); np.moveaxis(m[None], 0, -1);
        np.flip(m); np.fliplr(f); np.rot90(m); np.broadcast_to(v, (k, 30)); np.atleast_2d(v);
        np.atleast_1d(k); {WINDOWS}(v, 4); {WINDOWS}(m, (3, k)).sum((2, 3));
        np.split(m, 3, axis=1); m.mT; np.array_split(v, 4); np.split(v, [k, 20]);
        np.ascontiguousarray(f); f.copy(order="K")""",
    "joining": """
        np.concatenate([v, i]); np.concatenate((f, f), 1); np.concatenate([m, f], None);
        np.stack([v, v + 1], -1); np.vstack([m, v]); np.hstack([v, 1, [2, 3]]);
        np.dstack([m, f]); np.column_stack([v, i, m.T]); np.append(v, 2);
        np.block([[m, m], [m, -m]]); np.tile(v, (2, k)); np.repeat(m, 3, 0); np.repeat(f, k);
        np.array([v, v * 2])""",
    "shifting": """
        np.roll(v, 1); np.roll(m, -k, 1); np.roll(f, (1, 40), (0, 1)); np.roll(m, 7);
        np.fft.fftshift(m); np.fft.ifftshift(v[1:]); np.roll(v[::-1], 3)[::-1];
        np.roll(v * v, k).sum()""",
    "padding": """
        np.pad(v, 2); np.pad(m, ((1, 0), (k, 3)), constant_values=7); np.pad(f, 1, "edge");
        np.pad(m, k, mode="reflect"); np.pad(v, (3, 9), "wrap"); np.pad(s, 2, "symmetric")""",
    "options": """
        np.argwhere(m > 3); np.take(v, i * 3 - 9, mode="clip");
        np.take(m, i - 9, 0, mode="wrap"); m.sum(1, where=p); np.max(k);
        np.unravel_index(m.argmax(), m.shape); m.ravel("F"); m[1:, 1:].reshape(-1);
        m[:12].reshape(4, 3, 5, 6).transpose(0, 2, 1, 3).reshape(-1, 18);
        np.fft.fftfreq(len(v), 0.1); m[range(3), [0, 1, 2]]; np.asfortranarray(m);
        m.sum(0, out=v)""",
    "calculus": """
        np.diff(v); np.diff(f, 2, axis=0); np.diff(p); np.diff(i, prepend=0); np.gradient(v);
        np.gradient(m, 0.5, 2.0); np.gradient(f, axis=1); np.trapezoid(v); np.trapezoid(m, v)""",
}
ROUNDED = {"moments", "nan"}


def arguments():
    m = data((13, 30))
    g = np.where(m % 7 == 0, np.nan, m)
    i = np.arange(30) * 7 % 23
    return m, np.asfortranarray(m), data((13, 60))[:, ::2], g, m[1] + 1, i, m[2] > 0, 2


def function_of(lines):
    scope = {"np": np, "__name__": __name__}
    exec("def function(m, f, s, g, v, i, p, k):\n    " + "\n    ".join(lines), scope)
    return scope["function"]


@pytest.mark.parametrize("group", GROUPS)
def test_functions_are_native_and_right(group):
    function = function_of([f"return ({GROUPS[group].replace(';', ',')},)"])
    assert_native(function, *arguments())
    check(function, arguments, rtol=1e-12 if group in ROUNDED else 0)


def test_every_kind_of_store_is_native_and_right():
    function = function_of(
        [
            "v[i] = m[0]",
            "v[i] += 1",
            "m[i % 13, i] = k",
            "f[:, i] = m",
            "s[[0, 5, 0]] = m[:3]",
            "g[:, p] = m[:, : p.sum()]",
            "v[p] = np.arange(p.sum())",
            "np.add.at(v, i, m[3])",
            "np.subtract.at(m, (i % 13, i), 0.5)",
            "np.maximum.at(f, i[:13] % 4, s)",
            "np.put_along_axis(s, m.argmin(1, keepdims=True), 99, 1)",
            "np.fill_diagonal(f, -1)",
            "np.copyto(g, m, where=m > 5)",
            "np.clip(m, -9, 9, out=m)",
            "np.maximum.accumulate(m, axis=0, out=m)",
            "i[i % 7] = i[::-1] + 1",
        ]
    )
    assert_native(function, *arguments())
    check(function, arguments)


@pytest.mark.parametrize(
    "line",
    [
        "v[i + 8]",
        "v[i - 31] = 0",
        "np.add.at(v, i * k, 1)",
        "v[np.arange(31)]",
        "v[p] = m[0] * 2",
        "np.bincount(i - 1)",
        "m[:0].argmax(0)",
        "np.concatenate([m, m.T])",
        "np.split(v, 4)",
        "np.average(v, weights=v * 0)",
        "return np.nanmean(g * np.nan, 0), np.nanmax(g * np.nan)",
        "return v[: k - 2].mean()",
        f"{WINDOWS}(v, 29 + k)",
    ],
)
def test_errors_and_warnings_are_numpys(line):
    check(function_of([line]), arguments)


def test_nonzero_at_every_length_and_density():
    def positions(mask):
        return mask.nonzero()

    rng = np.random.default_rng(0)
    masks = [rng.random(n) < share for n in (10, 16, 23, 1001) for share in (0, 0.02, 0.5, 1)]
    check(positions, *((mask,) for mask in masks), (data(99, np.uint8).view(bool),))


def test_lists_that_grow_become_arrays():
    def collect(m, count):
        totals, rows = [], []
        for n in range(count):
            totals.append(m[n].sum())
            rows.append(m[n] * 2)
        return np.array(totals), np.mean(totals), np.array(rows), np.stack(rows, 1), np.hstack(rows)

    assert_native(collect, data((13, 30)), 12)
    check(collect, (data((13, 30)), 12), (data((13, 30)), 1), (data((13, 30)), 0))


def test_lists_from_outside_index_and_convert():
    def use(v, order, table):
        return v[order], np.array(table), np.asarray(order, np.float32)

    short = data(30), [3, 1, -2], [[1, 2.5], [0.5, 4.0]]
    assert_native(use, *short)
    check(use, short, (data(30), list(range(20)), [[n, n] for n in range(12)]), level="LAX")
    check(use, (data(30), [1] * 11 + [True], [0.5] * 11 + [2j]), (data(30), [], []), level="LAX")


def test_a_memory_error_reaches_the_handler():
    def pairs(x):
        try:
            return x[:, None, None] + x[:, None] + x
        except MemoryError:
            return "too large"

    check(pairs, (data(20),), (data(200_000),))


def test_a_mask_of_several_axes_picks_and_stores_in_numpys_order():
    def exchange(f, mask):
        picked = f[:, mask]
        f[:, mask] = picked[::-1]
        return picked

    calls = [(data((3, *shape)), data(shape) > 5) for shape in ((11, 13), (4, 12, 10), (12, 0))]
    check(exchange, *calls, (data((3, 11, 13)), data((13, 11)).T > 5))
