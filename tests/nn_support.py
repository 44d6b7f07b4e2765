"""Compares an op of `pijit.nn` with a reference: eagerly, compiled, differentiated and batched."""

import copy
import warnings

import numpy as np
import pytest
from support import assert_native

import pijit

torch = pytest.importorskip("torch")
TOLERANCE = {"rtol": 2e-4, "atol": 2e-5}


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def whole(high, *shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(0, high, shape)


def strict(function):
    return pijit.jit(function, jit_syntax_level="STRICT")


def _tuple(result):
    return result if isinstance(result, tuple) else (result,)


def assert_close(got, want):
    """The same dtypes and shapes, and nearly the same values."""
    for n, (mine, its) in enumerate(zip(_tuple(got), _tuple(want), strict=True)):
        its = its.detach().numpy() if isinstance(its, torch.Tensor) else np.asarray(its)
        np.testing.assert_allclose(mine, its, **TOLERANCE, strict=True, err_msg=f"result {n}")


def compare(ours, theirs, *args, wrt=(0,), batches=True, native=True):
    """`ours` takes arrays and `theirs` tensors. Both return one result, or a tuple of them."""
    tensors = [torch.tensor(arg, requires_grad=n in wrt) for n, arg in enumerate(args)]
    want = _tuple(theirs(*tensors))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_close(ours(*copy.deepcopy(args)), want)
    assert_close(strict(ours)(*copy.deepcopy(args)), want)
    if native:
        assert_native(ours, *args)
    if wrt:
        _compare_gradients(ours, want, args, tensors, wrt)
    if batches:
        _compare_batch(ours, args)


def _compare_gradients(ours, want, args, tensors, wrt):
    chosen = tuple(n for n, result in enumerate(want) if result.requires_grad)
    weights = tuple(normal(*want[n].shape, seed=n + 1) for n in chosen)
    total = sum((want[n] * torch.tensor(w)).sum() for n, w in zip(chosen, weights, strict=True))

    def weighted(weights, *args):
        results = _tuple(ours(*args))
        return sum([(results[chosen[n]] * weights[n]).sum() for n in range(len(weights))])

    found = pijit.grad(weighted, tuple(n + 1 for n in wrt))(weights, *args)
    assert_close(found, torch.autograd.grad(total, [tensors[n] for n in wrt]))


def _compare_batch(ours, args):
    rows = [args[0], args[0][::-1], np.roll(args[0], 1, 0)]
    each = [_tuple(ours(row.copy(), *copy.deepcopy(args[1:]))) for row in rows]
    batched = pijit.vmap(ours, (0,) + (None,) * (len(args) - 1))(np.stack(rows), *args[1:])
    assert_close(batched, tuple(np.stack(results) for results in zip(*each, strict=True)))
