"""A quick slice of the fuzzer."""

import pytest
from fuzz import compare
from fuzz.programs import generate

from pijit.ge import threads


@pytest.fixture(autouse=True)
def same_threads():
    before = threads.count()
    yield
    threads.set_count(before)


@pytest.mark.parametrize("seed", [*range(12), 103])
def test_a_generated_program_agrees_with_eager(seed):
    compare.compare(generate(seed), seed)


@pytest.mark.parametrize("seed", range(12, 20))
def test_cpython_can_carry_on_from_every_check(seed):
    compare.compare_exits(generate(seed), seed)
