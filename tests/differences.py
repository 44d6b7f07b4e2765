"""The oracles of the transforms: finite differences of the plain function, and a loop."""

import copy

import numpy as np

import pijit

STEP = 1e-5


def floats(shape=(), seed=0, low=0.2, high=0.9):
    values = np.random.default_rng(seed).uniform(low, high, shape)
    return values if shape else float(values)


def is_float(value):
    is_array = isinstance(value, np.ndarray)
    return value.dtype.kind in "fc" if is_array else isinstance(value, float | complex)


def directions(args, seed):
    """A direction for each float argument, by position."""
    rng = np.random.default_rng(seed)

    def draw(value):
        real = rng.uniform(-1, 1, np.shape(value))
        found = real + 1j * rng.uniform(-1, 1, real.shape) if np.iscomplexobj(value) else real
        return found if isinstance(value, np.ndarray) else found.item()

    return {n: draw(arg) for n, arg in enumerate(args) if is_float(arg)}


def difference(function, args, direction):
    def at(step):
        moved = [arg + step * direction[n] if n in direction else arg for n, arg in enumerate(args)]
        return function(*copy.deepcopy(moved))

    with np.errstate(all="ignore"):
        ahead, behind = at(STEP), at(-STEP)
    if isinstance(ahead, tuple):
        return tuple((a - b) / (2 * STEP) for a, b in zip(ahead, behind, strict=True))
    return (ahead - behind) / (2 * STEP)


def assert_close(got, want, rtol=1e-6):
    scale = np.abs(want).max(initial=0)
    assert scale > 0 or np.size(want) == 0, "the comparison would prove nothing"
    np.testing.assert_allclose(got, want, rtol=rtol, atol=rtol * scale)


def inner(gradients, direction):
    return sum(np.vdot(g, v).real for g, v in zip(gradients, direction.values(), strict=True))


def _with_floats(function, args, positions):
    """The function of its float arguments alone. Up to two others are supported."""
    rest = tuple(arg for n, arg in enumerate(args) if n not in positions)
    assert positions == tuple(range(len(positions))), "floats have to come first"
    return lambda *given: function(*given, *rest)


def check_gradient(function, *args, **options):
    """Reverse mode on a function that returns a scalar. The arguments must stay as they are."""
    direction, before = directions(args, 1), copy.deepcopy(args)
    value, gradients = pijit.value_and_grad(function, tuple(direction), **options)(*args)
    for position in direction:
        np.testing.assert_equal(args[position], before[position])
    with np.errstate(all="ignore"):
        assert_close(value, function(*before), 1e-10)
    assert_close(inner(gradients, direction), difference(function, args, direction))
    return gradients


def check_orders(function, *args, modes="f fr rr"):
    """Reverse mode, forward mode, and second derivatives by forward or reverse over reverse."""
    check_gradient(function, *args)
    direction = directions(args, 2)
    positions, vector = tuple(direction), tuple(direction.values())
    plain, given = _with_floats(function, args, positions), args[: len(positions)]
    if "f" in modes.split():
        assert_close(pijit.jvp(plain, given, vector)[1], difference(function, args, direction))
    gradient = pijit.grad(plain, positions)
    if {"fr", "rr"} & {*modes.split()}:
        other = directions(args, 3)
        wanted = inner(difference(gradient, given, direction), other)
    if "fr" in modes.split():
        assert_close(inner(pijit.jvp(gradient, given, vector)[1], other), wanted)
    if "rr" in modes.split():
        assert_close(inner(pijit.vjp(gradient, *given)[1](vector), other), wanted)


def check_batch(function, *args, rows=11):
    """`vmap` over all float arguments, against a loop."""
    steps = [directions(args, seed) for seed in range(rows)]
    axes = tuple(0 if n in steps[0] else None for n in range(len(args)))
    batch = [
        arg if axis is None else np.array([arg + 0.05 * step[n] for step in steps])
        for n, (arg, axis) in enumerate(zip(args, axes, strict=True))
    ]
    got = pijit.vmap(function, axes)(*batch)
    calls = [
        [a if axis is None else a[k] for a, axis in zip(batch, axes, strict=True)]
        for k in range(rows)
    ]
    with np.errstate(all="ignore"):
        assert_close(got, np.array([function(*copy.deepcopy(call)) for call in calls]), 1e-10)
