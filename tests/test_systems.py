"""Routines are judged by running their own source as Python."""

import itertools
import sys

import pytest

from pijit.ge import llvm, systems, toolchain
from pijit.ge.systems import (
    address,
    atomic_add,
    atomic_load,
    buffer,
    call,
    compare_and_swap,
    external,
    load,
    load8,
    load32,
    routine,
    static,
    store,
    store8,
    store32,
)

SCALE = 7
COUNTER = static(16)
SECOND = COUNTER + 8
MARKER = object()

atoi = external("int atoi(ptr)")
from_format = external("ptr PyUnicode_FromFormat(ptr, ...)")
set_string = external("void PyErr_SetString(ptr, ptr)")
new_reference = external("ptr Py_NewRef(ptr)")


@routine
def arithmetic(a: int, b: int) -> int:
    total = (a + b) * SCALE - (a & b) + (a | ~b) + (-a ^ b) + (a << 3) + (b >> 1)
    if b:
        total += a // b * 1000 + a % b * 100
    return total + min(a, b) * 3 + max(a, b)


@routine
def logic(a: int, b: int) -> int:
    a, b = b, a
    return (a and b) + 10 * (a or b) + 100 * (not a) + (1000 if -2 < a <= b != 3 else 0)


@routine
def loops(a: int, b: int) -> int:
    total = 0
    for i in range(a, b):
        if i == 1:
            continue
        for j in range(b, a, -2):
            total += i * j
            if total > 50:
                break
    while b > 0:
        b -= 2
        if b == 3:
            return -total
    for i in range(a):
        total += i
    return total


@routine
def factorial(n: int) -> int:
    return n * call(address(factorial), n - 1) if n else 1


@routine
def widths() -> int:
    memory = buffer(8)
    store(memory, 0)
    store32(memory, -2)
    store8(memory + 4, 0x1FF)
    return (load32(memory) == -2) + 2 * (load8(memory) == 254) + 4 * (load(memory) >> 32 == 255)


@routine
def count() -> int:
    old = atomic_add(COUNTER + 8, 5)
    if compare_and_swap(SECOND, old, 0) or not compare_and_swap(SECOND, old + 5, old + 1):
        return -1
    return atomic_load(SECOND)


@routine
def describe(value: int) -> int:
    return from_format(b"%R %ld", value, atoi(b"-12"))


@routine
def marker() -> int:
    return new_reference(address(MARKER))


@routine
def fail() -> int:
    set_string(address(KeyError), b"lost")
    return 0


@pytest.mark.parametrize("native", [arithmetic, logic, loops], ids=repr)
def test_a_routine_computes_what_its_source_does(native):
    for a, b in itertools.product(range(-4, 8), repeat=2):
        assert native(a, b) == native.function(a, b)


def test_indirect_calls_and_wrapping():
    assert factorial(5) == 120
    assert factorial(21) == 51090942171709440000 - 3 * 2**64


def test_memory_widths():
    assert widths() == 7


def test_static_storage_lasts_between_calls():
    assert [count(), count()] == [1, 2]


def test_c_functions_get_their_widths_and_objects():
    assert describe.object([1.5]) == "[1.5] -12"


def test_a_returned_reference_is_taken_over():
    assert marker.object() is MARKER
    before = sys.getrefcount(MARKER)
    marker.object()
    assert sys.getrefcount(MARKER) == before


@pytest.mark.parametrize("caller", [fail, fail.object])
def test_exceptions_propagate(caller):
    with pytest.raises(KeyError, match="lost"):
        caller()


def test_generated_code_calls_a_routine():
    module = llvm.Module()
    code = module.function("main", "i64", [], export=True)
    code.ret(code.routine(factorial, 4))
    library = toolchain.link(module, ["main"])

    @routine
    def run(function: int) -> int:
        return call(function)

    assert run(library["main"]) == 24


def test_addresses_stay_out_of_the_text(monkeypatch):
    texts, link = [], toolchain.link
    monkeypatch.setattr(toolchain, "link", lambda m, *a: texts.append(m.text()) or link(m, *a))

    @routine
    def where() -> int:
        return SECOND

    assert where() == SECOND
    assert str(int(SECOND)) not in texts[0] and str(int(COUNTER)) not in texts[0]


def test_what_is_outside_the_subset_is_refused_by_line(monkeypatch):
    monkeypatch.setattr(systems, "_pending", {})

    @routine
    def divide(a: int) -> int:
        return a / 2

    with pytest.raises(SyntaxError, match="`a / 2` is not in the subset") as caught:
        divide(1)
    assert caught.value.lineno == divide.function.__code__.co_firstlineno + 2
