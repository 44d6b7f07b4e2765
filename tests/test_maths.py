"""Vector maths against mpmath for accuracy, and against NumPy for special values and flags."""

from __future__ import annotations

import ctypes
import ctypes.util
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any
from unittest import mock

import mpmath
import numpy as np
import pytest
import scipy.special

from pijit.ge import llvm, maths, toolchain

Array = np.ndarray
BINARY = {"arctan2", "power", "hypot", "cexp"}
REAL = sorted(maths.NAMES - {"cexp"})
LANES = 8

every_width = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@functools.cache
def compiled(name: str, dtype: Any, lanes: int = LANES, fused: bool = True) -> Callable[..., Array]:
    """`name` as a function of arrays. `cexp` takes two parts and gives complex numbers."""
    element = "float" if dtype is np.float32 else "double"
    kind, arity = llvm.vector(element, lanes), 1 + (name in BINARY)
    module = llvm.Module()
    code = module.function("run", "void", ["i64", "ptr", "ptr"], export=True)
    count, *rows = code.params
    with (
        mock.patch.object(toolchain, "has_fma", return_value=fused and toolchain.has_fma()),
        code.loop(0, count, lanes) as index,
    ):
        slots = [code.offset(row, index, element) for row in rows]
        args = [code.load(kind, slot) for slot in slots[:arity]]
        if name == "cexp":
            for part, slot in zip(maths.call_pair(code, name, *args), slots, strict=True):
                code.store(part, slot)
        else:
            code.store(maths.call(code, name, *args), slots[0])
    code.ret()
    library = toolchain.link(module, ["run"])
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)

    def run(*args: Any) -> Array:
        size = np.size(args[0])
        padded = np.full((2, size + -size % lanes), 1.0 if name == "arccosh" else 0.5, dtype)
        padded[:arity, :size] = np.reshape(args, (arity, size))
        signature(library["run"])(padded.shape[1], padded[0].ctypes.data, padded[1].ctypes.data)
        return as_complex(*padded[:, :size]) if name == "cexp" else padded[0, :size]

    return run


def as_complex(real: Array, imaginary: Array) -> Array:
    return np.stack([real, imaginary], -1).view(np.result_type(real, 1j))[..., 0]


def eager(name: str, *args: Array) -> Array:
    if name == "cexp":
        return np.exp(as_complex(*args))
    return getattr(scipy.special if name.startswith("erf") else np, name)(*args)


def libm_flags(name: str, dtype: Any, point: Array) -> set[str]:
    single = dtype is np.float32
    symbol = {"power": "pow"}.get(name, name.replace("arc", "a")) + "f" * single
    function = ctypes.CDLL(ctypes.util.find_library("m"))[symbol]
    return flags_of(
        function, *map(ctypes.c_float if single else ctypes.c_double, point[:, 0].tolist())
    )


def flags_of(function: Callable[..., Any], *args: Any) -> set[str]:
    """The flags that a call raises, as NumPy reports them after a loop over objects."""
    raised: set[str] = set()
    with np.errstate(all="call", call=lambda kind, _: raised.add(kind)):
        np.frompyfunc(lambda _: function(*args), 1, 1)(0)
    return raised


def samples(name: str, dtype: Any, count: int) -> list[Array]:
    """Arguments of every magnitude, and densely where the function or its method changes."""
    random, info = np.random.default_rng(0), np.finfo(dtype)
    top, bottom = math.log(info.max), math.log(info.smallest_subnormal)

    def spread(low: float, high: float) -> Array:
        return np.exp(random.uniform(low, high, count)) * random.choice([-1, 1], count)

    def mixed() -> Array:
        uniform = [random.uniform(-reach, reach, count) for reach in (1, 3, 30, -bottom)]
        near_zeros = np.rint(spread(0, 14)) * np.pi / 2
        parts = [*uniform, spread(bottom, top), spread(-20, 30), 1 + spread(-36, 0), near_zeros]
        return np.concatenate(parts).astype(dtype)

    x = mixed()
    if name == "power":
        # Results of every magnitude magnify the error of the logarithm the most.
        logs = np.log(np.abs(x, dtype=float) + info.smallest_subnormal)
        y = random.uniform(bottom, top, x.size) / np.where(logs == 0, 1, logs)
        return [x, np.where(x < 0, np.rint(y), y).astype(dtype)]
    if name == "cexp":
        return [x, random.permutation(mixed())]
    return [x, mixed()] if name in BINARY else [x]


def specials(name: str, dtype: Any) -> list[Array]:
    info = np.finfo(dtype)
    sizes: list[Any] = [
        0,
        info.smallest_subnormal,
        info.tiny,
        0.5,
        1,
        2,
        3,
        1e4 + 1,
        1e30,
        info.max,
    ]
    if name not in BINARY:
        edges = np.array([1, info.maxexp, math.log(info.max), math.log(info.max) + 0.693], dtype)
        sizes += [*np.nextafter(edges, dtype(0)), *edges, *np.nextafter(edges, info.max)]
    values = [sign * size for size in [*sizes, np.inf, np.nan] for sign in (1, -1)]
    return list(np.array([*itertools.product(values, repeat=1 + (name in BINARY))], dtype).T)


def exact(name: str, *args: float) -> Any:
    x = mpmath.mpf(args[0])
    if name == "cexp":
        return mpmath.exp(x) * mpmath.expj(args[1])
    if name in ("exp2", "log2", "cbrt"):
        function = {"exp2": lambda: 2**x, "log2": lambda: mpmath.log(x, 2)}.get(name)
        return function() if function else mpmath.sign(x) * mpmath.cbrt(abs(x))
    if name == "erfc":
        args = (min(max(args[0], -100), 100),)
    return getattr(mpmath, name.replace("arc", "a"))(*args)


def ulps(found: float, wanted: Any, dtype: Any) -> float:
    info = np.finfo(dtype)
    exponent = max(mpmath.frexp(wanted)[1] - 1, info.minexp) if wanted else info.minexp
    return float(mpmath.ldexp(abs(found - wanted), info.nmant - exponent))


BOUNDS = dict.fromkeys(maths.NAMES, 2.0) | {
    **dict.fromkeys(["exp", "log", "power", "cbrt"], 1.0),
    **dict.fromkeys(["sinh", "tanh", "arccosh", "arcsin"], 2.5),
    **dict.fromkeys(["tan", "erfc", "cexp"], 3.5),
}


@every_width
@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("name", sorted(maths.NAMES))
def test_accuracy_over_the_whole_range(name: str, fused: bool, dtype: Any) -> None:
    args = samples(name, dtype, 60)
    with np.errstate(all="ignore"):
        finite = np.isfinite(eager(name, *args))
    args = [arg[finite] for arg in args]
    results = compiled(name, dtype, LANES, fused)(*args)
    bound = BOUNDS[name] + (0 if fused and toolchain.has_fma() else 0.75)
    with mpmath.workprec(100):
        for found, *point in zip(results.tolist(), *(arg.tolist() for arg in args), strict=True):
            wanted = exact(name, *point)
            assert ulps(found.real, wanted.real, dtype) <= bound, point
            assert ulps(found.imag, wanted.imag, dtype) <= bound, point


@every_width
@pytest.mark.parametrize("name", sorted(maths.NAMES))
def test_special_values_are_numpys(name: str, dtype: Any) -> None:
    args = specials(name, dtype)
    with np.errstate(all="ignore"):
        wanted = eager(name, *args).view(dtype)
    found = compiled(name, dtype)(*args).view(dtype)
    info = np.finfo(dtype)
    np.testing.assert_allclose(found, wanted, rtol=5 * info.eps, atol=info.smallest_subnormal)
    numbers = ~np.isnan(wanted)
    np.testing.assert_array_equal(np.signbit(found[numbers]), np.signbit(wanted[numbers]))


@every_width
@pytest.mark.parametrize("lanes", [1, LANES])
@pytest.mark.parametrize("name", sorted(maths.NAMES))
def test_flags_are_numpys_or_libms(name: str, lanes: int, dtype: Any) -> None:
    function, tiny = compiled(name, dtype, lanes), np.finfo(dtype).tiny
    # Each point is given twice, because NumPy takes a single exponent of 0.5 for a square root.
    for point in (
        np.hstack([specials(name, dtype), samples(name, dtype, 8)]).T[..., None].repeat(2, 2)
    ):
        found, wanted = flags_of(function, *point), flags_of(eager, name, *point)
        if (found ^ wanted) - {"underflow"} and name != "cexp":
            # Which loop NumPy runs depends on the processor, and not all of them follow C.
            wanted = libm_flags(name, dtype, point)
        assert found - {"underflow"} == wanted - {"underflow"}, point
        if "underflow" in wanted and abs(function(*point)[0]) < tiny:
            assert "underflow" in found, point


@every_width
@pytest.mark.parametrize("name", sorted(maths.NAMES))
def test_a_lane_depends_on_nothing_but_its_arguments(name: str, dtype: Any) -> None:
    args = np.hstack([samples(name, dtype, 200), specials(name, dtype)])
    args = np.random.default_rng(0).permutation(args, axis=1)
    alone = compiled(name, dtype, 1)(*args).view(dtype)
    for lanes in (LANES, 2, 32) if name in ("log", "power", "cexp") else (LANES,):
        together = compiled(name, dtype, lanes)(*args).view(dtype)
        np.testing.assert_array_equal(together, alone)


@every_width
def test_results_that_are_floats_are_exact(dtype: Any) -> None:
    info = np.finfo(dtype)
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    twos, whole = np.ldexp(1.0, exponents), np.arange(-200.0, 200.0)
    tens = range(11 if dtype is np.float32 else 23)
    pairs = [(b, e) for b in range(-99, 100) for e in range(53) if abs(b**e) < 2**info.nmant]
    cases: list[tuple[str, Any, Any]] = [
        ("exp", [0], 1),
        ("log", [1], 0),
        ("cos", [1e-9], 1),
        ("cosh", [0], 1),
        ("tanh", [[19.5, 1e9]], 1),
        ("erf", [[6, 1e9]], 1),
        ("erfc", [[0, -7]], [1, 2]),
        ("arctan", [1], np.pi / 4),
        ("arcsin", [1], np.pi / 2),
        ("arccos", [[-1, 0, 1]], [np.pi, np.pi / 2, 0]),
        ("arctan2", [[1, 0, 1], [0, -1, -1]], [np.pi / 2, np.pi, np.pi * 0.75]),
        ("exp2", [exponents], twos),
        ("log2", [twos], exponents),
        ("log10", [[float(10**k) for k in tens]], tens),
        ("power", [np.full(twos.size, 2), exponents], twos),
        ("power", np.transpose(pairs), [b**e for b, e in pairs]),
        ("power", [whole**2, np.full(whole.size, 0.5)], abs(whole)),
        ("hypot", [whole * 3, whole * 4], abs(whole) * 5),
        ("cbrt", [whole**3], whole),
    ]
    for name, args, wanted in cases:
        np.testing.assert_array_equal(compiled(name, dtype)(*args), np.array(wanted, dtype), name)


@every_width
@pytest.mark.parametrize("name", ["exp", "exp2", "erfc"])
def test_every_subnormal_result_raises_underflow(name: str, dtype: Any) -> None:
    function, grid = compiled(name, dtype), np.arange(-1100, 30, 0.01, dtype=float) + 0.005
    results = function(grid)
    for x in grid[(results > 0) & (results < np.finfo(dtype).tiny)][-40:]:
        assert "underflow" in flags_of(function, x), x


@every_width
def test_common_data_stays_away_from_libm(dtype: Any) -> None:
    common = {name: [[np.nan]] * (1 + (name in BINARY)) for name in maths.NAMES}
    common |= {name: [[np.nan, 0, -1e5]] for name in ("sin", "cos", "tan", "tanh", "erf", "log")}
    common |= {
        "power": [[0, 0, 0, -2, np.nan, 2], [0, 3, -1, 3, 2, np.nan]],
        "hypot": [[0, np.nan], [0, 1]],
        "arctan2": [[0, np.nan], [0, 1]],
        "cexp": [[0, -np.inf, np.nan], [1e5, 0, np.nan]],
    }

    def marked(code: llvm.Code, name: str, mask: llvm.Reg, results: int) -> list[llvm.Reg]:
        return [code.const(code.params[0].type, 12345.0)] * results

    with mock.patch.object(maths.libm, "call_lanes", marked):
        assert compiled.__wrapped__("sin", dtype, 1)(1e30) == 12345
        for name, args in common.items():
            assert 12345 not in compiled.__wrapped__(name, dtype, 1)(*args).view(dtype), name
