"""What the engine fuses, and that the result is NumPy's however it is cut up."""

import re
import tracemalloc

import numpy as np
import pytest
from support import BIG, assert_same, check, data, graph_text

import pijit
from pijit.ge import launch, threads, toolchain


def plan(function, *args):
    """The allocations and kernels of a graph, in order."""
    found = re.findall(r"= (allocate)|kernel<([^,\n]*)(?:, .*)?> ", graph_text(function, *args))
    return [allocation or kernel for allocation, kernel in found]


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(launch, "GRAIN", 1 << 12)
    monkeypatch.setattr(launch, "TILE_BYTES", 1 << 11)


def test_a_masked_sum_builds_no_temporary():
    def positive_energy(x, y):
        return (x * y)[x > 0].sum()

    assert plan(positive_energy, data(99), data(99)) == ["multiply greater reduce_add"]


def test_costly_work_under_a_sparse_mask_is_skipped_but_right():
    def refine(x, pending):
        x[pending] = np.sqrt(x[pending]) / 2 + np.tanh(x[pending])
        return x * 2, np.log(x[pending]).sum()

    pending = np.arange(1001) % 97 == 0
    check(refine, (np.where(pending, 4.0, -1.0), pending), (data(1001), ~pending), rtol=1e-14)


def test_the_rows_of_a_softmax_stay_in_scratch():
    def softmax(x):
        e = np.exp(x - x.max(1, keepdims=True))
        return e / e.sum(1, keepdims=True)

    expected = ["allocate", "reduce_maximum; subtract exp reduce_add; divide"]
    assert plan(softmax, data((40, 50))) == expected
    check(softmax, (data((400, 13)),), (data((300, 5)),), (data((20, 1003)),), rtol=1e-14)


def test_rolls_and_pads_fuse_into_their_reader():
    def laplacian(u):
        return np.roll(u, 1, 0) + np.roll(u, -1, 1) - np.pad(u, 1, "edge")[2:, :-2]

    assert plan(laplacian, data((40, 50))) == ["allocate", "gather gather add gather subtract"]
    check(laplacian, (data((40, 50)),), (data((300, 401)),), (data((2, 3)),))


def test_stacked_pieces_and_zeros_need_no_memory():
    def brightest(x, y):
        total = np.zeros_like(x)
        total += np.stack([x + y, x - y]).max(0)
        return total.sum()

    assert "allocate" not in plan(brightest, data(99), data(99))
    check(brightest, (data(BIG), data(BIG)[::-1]))


def test_stores_to_different_arguments_fuse_behind_a_guard():
    def kick_and_drift(x, v):
        for _ in range(20):
            v -= x * 0.5
            x += v

    assert plan(kick_and_drift, data(99), data(99)) == ["multiply subtract assign add assign"]
    assert "apart" in graph_text(kick_and_drift, data(99), data(99))

    def overlapping():
        memory = data(100)
        return memory[1:], memory[:-1]

    check(kick_and_drift, (data(99), data(99) + 1), overlapping, lambda: (data(99),) * 2)


def test_dependent_stencils_make_one_sweep(small_chunks):
    def wave(e, h):
        h += e[1:] - e[:-1]
        e[1:-1] += h[1:] - h[:-1]
        e[2:-2] = e[4:] - e[:-4]
        return e[3:].sum()

    sweep = plan(wave, data((50, 30)), data((49, 30)))[1]
    assert sweep.count(">") == 3
    sizes = [(n, m) for n in (12, 37, 500) for m in (10, 33)]
    check(wave, *((data((n, m)), data((n - 1, m))) for n, m in sizes), (data(BIG), data(BIG - 1)))


def test_a_shift_in_place_needs_no_copy():
    def upwind(u):
        u[1:] -= u[1:] - u[:-1]
        u[:-2] = u[2:]

    assert "allocate" not in plan(upwind, data(99))
    check(upwind, (data(BIG),), (data((30, 3)),), (data((30, 41)).T,), (data(99)[::-1],))


def test_the_checks_of_several_gathers_share_a_pass():
    def interpolate(table, i):
        return table[i] + table[i + 1] * table[i]

    checks, _, gathers = plan(interpolate, data(50), np.arange(40))
    assert checks.count("reduce_bitwise_or") == 2 and gathers.count("gather") == 3
    check(interpolate, *((data(50), np.arange(40) + n) for n in (0, -9, 10, -60)))


def test_a_range_as_an_index_needs_no_pass():
    def neighbours(x):
        return x[np.minimum(np.arange(len(x)) + 1, len(x) - 1)] - x

    assert plan(neighbours, data(50)) == ["allocate", "gather subtract"]
    check(neighbours, (data(50),), (data(BIG),))


def test_errors_that_raise_leave_fusion_alone_and_come_before_any_store():
    def update(x, y):
        x += np.sqrt(y * 2 - 1) / y

    with np.errstate(all="raise"):
        fused = ["allocate", "multiply subtract sqrt divide add", "assign"]
        assert plan(update, data(99), data(99)) == fused
        check(update, (data(99), data(99) ** 2 + 1), (data(99), data(99)))


def test_short_kernels_warn_without_reading_flags_first():
    def rows(m, x):
        total = 0.0
        for i in range(len(m)):
            unrelated = float(i) * 1e308 * 10  # Python raises the flag, and says nothing.
            m[i] += x * m[i]
            total += float((m[i] * x).sum()) + (unrelated > 0)
        return total

    def with_one(value, factor=1.0):
        m = np.ones((12, 21))
        m[7, 18] = value
        return m, np.full(21, factor)

    cases = (
        with_one(2.0),
        with_one(np.nan),
        with_one(1e308),
        with_one(np.inf, -1.0),
        with_one(1, 1e154),
    )
    check(rows, *cases)


def test_the_tests_of_a_short_kernel_raise_no_flag_themselves():
    def inverses(m):
        for i in range(len(m)):
            m[i] = 9 / m[i]

    check(inverses, *((data((12, n)),) for n in (21, 5)))


def test_a_sum_that_overflows_between_chunks_warns():
    def total(x):
        return x.sum()

    check(total, (np.full(400_000, 1e303),), (np.full(5000, 1e35, np.float32),))


def test_results_do_not_depend_on_the_number_of_threads(small_chunks):
    @pijit.jit
    def sums(x):
        return x.sum(), x.sum(0), np.exp(x[1:] - x[:-1]).cumsum(1)

    x = np.random.default_rng(0).standard_normal((500, 301))
    results, before = [], threads.count()
    try:
        for count in 1, 2:
            threads.set_count(count)
            results.append(sums(x))
    finally:
        threads.set_count(before)
    assert_same(*results)


def test_equal_kernels_share_their_code(monkeypatch):
    kernels, link = [], toolchain.link

    def counting(module, *args, **kwargs):
        kernels.extend(name for name in module.functions if name.startswith("kernel"))
        return link(module, *args, **kwargs)

    monkeypatch.setattr(toolchain, "link", counting)
    pijit.jit(lambda x, y: ((x * x).sum(), (y * y).sum()))(data(99), data(98))
    assert len(kernels) == 1


def test_a_reduction_over_few_rows_needs_no_more_memory_than_its_result():
    column_sums, x = pijit.jit(lambda x: (x * x).sum(0)), data((20, BIG))
    column_sums(x)
    tracemalloc.start()
    try:
        column_sums(x)
        assert tracemalloc.get_traced_memory()[1] < 1.1 * x[0].nbytes
    finally:
        tracemalloc.stop()


def test_a_scan_along_an_empty_axis_reads_nothing():
    check(lambda x: (np.cumsum(x, 1), np.cumsum(x.T, 0)), (np.ones((9, 0)),), (np.ones((30, 0)),))
