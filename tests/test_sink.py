"""A sink does what a loop over the batches would, inside one compiled function."""

import functools
import itertools
import sys

import numpy as np
import pytest
from support import assert_same, data

import pijit
from pijit.state.checkpoint import load_checkpoint, save_checkpoint
from pijit.state.sink import data_sink


class Model:
    def __init__(self):
        self.w, self.rng = np.zeros(12), np.random.default_rng(0)

    def step(self, x, y):
        self.w += x.sum(axis=0) * y + self.rng.integers(10)
        return self.w.sum()

    __call__ = step


def batches():
    return [(data((rows, 12)) + rows, rows) for rows in (20, 20, 20, 13)]


class Loader:
    """It reuses its buffer and draws from the model's generator, so it must not run ahead."""

    def __init__(self, model):
        self.rng, self.buffer = model.rng, np.zeros((20, 12))

    def __iter__(self):
        for _ in range(3):
            self.buffer[:] = self.rng.integers(9)
            yield [self.buffer, 2]


def python_steps(run):
    """How often CPython runs `Model.step`."""
    calls = []
    sys.setprofile(lambda f, event, _: calls.append((event, f.f_code) == ("call", CODE)))
    try:
        run()
    finally:
        sys.setprofile(None)
    return sum(calls)


CODE = Model.step.__code__


@pytest.mark.parametrize("source", [lambda model: batches(), Loader])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: pijit.jit(model.step, jit_syntax_level="STRICT"),
        lambda model: functools.partial(Model.step, model),
        lambda model: model,
    ],
)
def test_it_matches_a_loop_over_the_epochs_and_runs_no_step_in_python(source, wrap):
    model, twin = Model(), Model()
    sink, dataset = data_sink(wrap(model), source(model), 5), source(twin)
    endless = itertools.chain.from_iterable(itertools.repeat(dataset))
    for _ in range(3):
        assert_same(sink(), [twin.step(*batch) for batch in itertools.islice(endless, 5)][-1])
    assert len(sink._loop._on_miss.__self__.history.compiles) <= 2  # One for each length of batch.
    assert sink.steps == 15 and python_steps(sink) == 0 and python_steps(lambda: twin(model.w, 1))


def test_an_iterator_ends_and_single_batches_are_one_argument():
    sink = data_sink(lambda batch: batch["x"] * 2, ({"x": n} for n in range(5)), 3)
    assert [sink(), sink(), sink.steps] == [4, 8, 5]
    for ended in sink, data_sink(abs, []), data_sink(abs, {}):
        with pytest.raises(StopIteration, match="no more batches"):
            ended()
    assert data_sink(np.sum, data((3, 4)), 5)() == data((3, 4))[1].sum()


@pytest.mark.parametrize("source", [list, iter])
def test_an_error_costs_its_batch_and_no_other(source):
    seen = []

    def step(x):
        seen.append(12 // x)

    sink = data_sink(step, source([1, 2, 0, 3, 4.0, 2**70]), 3)
    with pytest.raises(ZeroDivisionError):
        sink()
    sink()
    assert_same(seen, [12, 6, 4, 3.0, 0])


def test_levels_hold_for_the_step_and_not_for_the_data_set():
    with pijit.context(jit_syntax_level="STRICT"):
        assert data_sink(lambda n: n + 1, range(9), 4)() == 4
        with pytest.raises(pijit.CompileError, match="print"):
            data_sink(lambda n: print(n), range(9), 4)()
    for bad, error in [(0, ValueError), (1.5, TypeError)]:
        with pytest.raises(error, match="sink_size"):
            data_sink(abs, [1], bad)
    with pytest.raises(TypeError, match="not iterable"):
        data_sink(abs, 1)


def test_a_checkpoint_of_a_sink_holds_its_step_and_its_position(tmp_path):
    first, second = (data_sink(Model().step, batches(), 3) for _ in range(2))
    first()
    save_checkpoint(first, tmp_path / "sink")
    assert list(load_checkpoint(tmp_path / "sink", second)) == ["steps", "w", "rng"]
    assert second() == first()


@pytest.mark.parametrize("dataset", [[[n] for n in range(5)], np.arange(5)])
def test_any_list_or_array_resumes_at_its_position(dataset, tmp_path):
    first, second = (data_sink(lambda n: n, dataset, 3) for _ in range(2))
    first()
    save_checkpoint(first, tmp_path / "sink")
    load_checkpoint(tmp_path / "sink", second)
    assert [second(), second()] == [first(), first()] == [0, 3]
