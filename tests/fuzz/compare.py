"""Runs one program decorated and undecorated, over calls whose types and shapes change."""

import contextlib
import ctypes
import itertools
import random
import warnings
from unittest import mock

import numpy as np
from support import assert_same, data

import pijit
from fuzz.programs import PRELUDE
from pijit.dispatch import Dispatcher
from pijit.ge import threads
from pijit.ge.llvm import Reg
from pijit.lower.writer import Writer

CALLS = 4
FORCED_EXITS = 40


def arguments(seed, scope):
    pick = random.Random(seed).choice
    size, dtype = pick([3, 3, 4, 12, 13, 70]), pick([np.float64, np.float64, np.int64, np.float32])
    vector, matrix = data(size, dtype), data((size, size), dtype)
    other = pick(
        [vector, vector[::-1], matrix[1], *[data(2 * size, dtype)[::2]] * 2, *[-vector] * 4]
    )
    return (
        pick([0, 1, 2, 3, 5, -4, 2**40, True]),
        pick([1.5, 1.5, -2.0, 0.0, np.float64(3), 2]),
        vector,
        other,
        pick([matrix, matrix, matrix.T]),
        pick([[1, 2, 3, 4], [5, -1, 0], [2, 2, 7, 1, 0]]),
        pick([{0: 1, 1: 4, 2: 2}, {}, {1: 3}]),
        scope["Box"](pick([1, 4])),
    )


def load(source):
    scope = {"__name__": "fuzzed"}
    exec(compile(PRELUDE + source, "<fuzzed>", "exec"), scope)
    return scope


def observe(function, scope, seed):
    args = arguments(seed, scope)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = function(*args)
        except pijit.CompileError:
            raise
        except Exception as error:
            if not _is_users(error):
                raise
            result = type(error).__name__, str(error)
    kinds = (np.ndarray, list, dict, scope["Box"])
    objects = [each for each in (*args, *result) if isinstance(each, kinds)]
    sharing = [
        (a is b, isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and np.shares_memory(a, b))
        for a, b in itertools.combinations(objects, 2)
    ]
    plain = [vars(each) if isinstance(each, scope["Box"]) else each for each in (*args, *result)]
    warned = sorted({str(each.message).split(" encountered")[0] for each in caught})
    return plain, sharing, warned, list(scope["LOG"]), scope["G"], dict(scope["TABLE"])


def _is_users(error):
    trace = error.__traceback__.tb_next
    return trace is not None and trace.tb_frame.f_code.co_filename == "<fuzzed>"


def compare(source, seed):
    """Raises at the first difference."""
    pick = random.Random(seed).choice
    plain, decorated = load(source), load(source)
    compiled = pijit.jit(decorated["run"])
    threads.set_count(pick([1, 2, 3]))
    first = seed * CALLS
    for call in (first, *range(first, first + CALLS - 1)):
        assert_same(observe(compiled, decorated, call), observe(plain["run"], plain, call))


def is_native(source, seed):
    """Whether STRICT accepts the program. If it does, the result has to be the same too."""
    plain, decorated = load(source), load(source)
    try:
        got = observe(pijit.jit(decorated["run"], jit_syntax_level="STRICT"), decorated, seed)
    except pijit.CompileError:
        assert (decorated["LOG"], decorated["G"]) == (plain["LOG"], plain["G"])
        return False
    assert_same(got, observe(plain["run"], plain, seed))
    return True


@contextlib.contextmanager
def _failing_checks():
    """Code compiled inside has a countdown, and the check at which it reaches zero fails."""
    countdown, check = ctypes.c_int64(0), Writer.check

    def forced(writer, condition, node, *rest):
        code = writer.code
        if not (node.snapshot.is_entry and node.attrs.get("guard")) and not node.writes:
            cell = Reg(code, "ptr", code.module.symbol(ctypes.addressof(countdown), countdown))
            left = code.load("i64", cell) - 1
            code.store(left, cell)
            condition &= code.compare("ne", left, 0)
        check(writer, condition, node, *rest)

    with mock.patch.object(Writer, "check", forced), mock.patch.object(Dispatcher, "blame"):
        yield countdown


def compare_exits(source, seed):
    """Exit at every check in turn: CPython must always be able to carry on."""
    plain, decorated = load(source), load(source)
    with _failing_checks() as countdown:
        compiled = pijit.jit(decorated["run"])
        for turn in range(FORCED_EXITS):
            countdown.value = turn + turn * turn // 8
            assert_same(observe(compiled, decorated, seed), observe(plain["run"], plain, seed))
            if turn and countdown.value > 0:
                return
