"""What a resumed frame looks like from outside: tracebacks, lifetimes, locals and budgets."""

import gc
import sys
import traceback
import weakref
from types import CellType

import pytest

from pijit.cpython import (
    NULL,
    Suspended,
    decode,
    is_resume_code,
    prepare_resume,
    resume,
    unwrap_iterator,
)


class Thing:
    pass


def find(function, op):
    return next(instr.index for instr in decode(function.__code__).instrs if instr.op == op)


def go(function, index, variables, stack=(), **options):
    return resume(function.__code__, function.__globals__, index, variables, [*stack], **options)


def divide(a, b):
    quotient = a / b
    return quotient


def place(error):
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return frame.filename, frame.name, frame.lineno, frame.colno, frame.end_colno


def test_errors_point_at_the_original_source():
    with pytest.raises(ZeroDivisionError) as plain:
        divide(1, 0)
    with pytest.raises(ZeroDivisionError) as resumed:
        go(divide, find(divide, "binary"), {}, [1, 0])
    with pytest.raises(KeyError) as thrown:
        go(divide, find(divide, "binary"), {}, throw=KeyError())
    assert place(resumed.value) == place(thrown.value) == place(plain.value)


@pytest.mark.parametrize("kind", [ValueError, StopIteration, GeneratorExit])
def test_a_throw_adds_one_entry_and_keeps_the_context(kind):
    def deeper():
        raise kind("original")

    with pytest.raises(kind) as first:
        deeper()
    error = first.value.with_traceback(first.tb.tb_next)
    function, values = prepare_resume(divide.__code__, globals(), 0, {}, [], throw=error)
    try:
        raise OSError("being handled")
    except OSError:
        with pytest.raises(kind) as second:
            function(values)
    assert second.value is error and error.__context__ is None
    assert [entry.name for entry in traceback.extract_tb(second.tb)][1:] == ["divide", "deeper"]


def test_a_thrown_exception_is_freed_without_the_collector():
    class Failure(Exception):
        pass

    errors = [Failure()]
    reference = weakref.ref(errors[0])
    try:
        resume(divide.__code__, globals(), 0, {}, [], errors.pop())
    except Failure:
        pass
    assert reference() is None


@pytest.mark.parametrize("on_stack", [False, True])
def test_the_frame_is_the_only_owner(on_stack):
    def drop(reference, make):
        thing = make()
        del thing
        return reference()

    stack = [Thing()]
    variables = {"reference": weakref.ref(stack[0])}
    index = find(drop, "store_local" if on_stack else "delete_local")
    if not on_stack:
        variables["thing"] = stack.pop()
    assert resume(drop.__code__, globals(), index, variables, stack) is None
    assert not variables and not stack


def test_locals_shows_the_bound_variables_and_nothing_else():
    free = 1

    def show(first, *rest, unbound, **options):
        (lambda: (first, free))  # noqa: B018
        return dict(locals()), sys._getframe().f_code

    seen, code = go(show, 0, {"first": CellType(5), "rest": (), "free": CellType(6)})
    assert seen == {"first": 5, "rest": (), "free": 6}
    assert code.co_qualname == show.__qualname__
    assert is_resume_code(code) and not is_resume_code(show.__code__)


def test_a_missing_variable_is_unbound():
    with pytest.raises(UnboundLocalError, match="'b'"):
        go(divide, 0, {"a": 1})


def test_a_generator_waits_for_its_first_next():
    def count(log):
        log.append((yield 1))
        yield 2

    log = []
    generator = go(count, 0, {"log": log})
    assert generator.__qualname__ == count.__qualname__ and not generator.gi_suspended
    assert (next(generator), generator.send("sent"), log) == (1, 2, ["sent"])
    with pytest.raises(RuntimeError, match="raised StopIteration"):
        next(go(count, 0, {}, throw=StopIteration()))


def test_a_budget_counts_header_passes_and_runs_no_handlers():
    def total(log):
        try:
            for i in range(100):
                log.append(i)
        finally:
            log.append("finally")

    log = []
    state = go(total, 0, {"log": log}, budget=3)
    assert isinstance(state, Suspended) and state.variables == {"log": [0, 1, 2], "i": 2}
    sequence, position = unwrap_iterator(*state.stack)
    assert sequence[position:] == range(3, 100)
    go(total, state.index, state.variables, state.stack, budget=0)
    assert log == [0, 1, 2, 3]
    assert go(total, 0, {"log": []}, budget=0).variables == {"log": []}


@pytest.mark.parametrize(
    "index, variables, stack, message",
    [(0, {}, [NULL], "needs 0 slots"), (0, {"c": 1}, [], "no such variables")],
)
def test_a_frame_of_the_wrong_shape_is_refused(index, variables, stack, message):
    with pytest.raises(ValueError, match=message):
        go(divide, index, variables, stack)


def test_the_caches_do_not_keep_code_alive():
    function = eval("lambda n: [i for i in range(n)]")
    go(function, 0, {"n": 3}, budget=100)
    code, program = weakref.ref(function.__code__), weakref.ref(decode(function.__code__))
    del function
    gc.collect()
    assert code() is None and program() is None


@pytest.mark.parametrize("items", [[5, 6], (5, 6), range(9, 5, -2), range(1 << 70, (1 << 70) + 2)])
def test_an_unwrapped_iterator_shows_what_remains(items):
    iterator = iter(items)
    for taken in range(4):
        sequence, position = unwrap_iterator(iterator)
        assert list(sequence[position:]) == list(items[taken:])
        next(iterator, None)
    assert unwrap_iterator(iter({1})) is None
