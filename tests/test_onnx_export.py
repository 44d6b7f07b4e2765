"""`pijit.export`: its interface, control flow, state, checks and refusals."""

import dataclasses
import os
import shlex

import numpy as np
import pytest

import pijit
from pijit import nn

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")
from onnx_support import assert_close, kinds, round_trip, run, session  # noqa: E402

from pijit.onnx import ascend  # noqa: E402

ROWS = {"x": [0]}


def normal(*shape, dtype=np.float64):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(dtype)


def names(values):
    return [each.name for each in values]


def refusal(function, *args, **options):
    """The message, and the line that it blames."""
    with pytest.raises(pijit.ExportError) as caught:
        pijit.export(function, *args, **options)
    assert f'File "{__file__}", line {caught.value.lineno}' in str(caught.value)
    return str(caught.value).splitlines()[0], str(caught.value).splitlines()[-1].strip()


class Dense:
    def __init__(self, inputs, outputs):
        self.weight, self.gain = normal(outputs, inputs, dtype=np.float32), 2

    def __call__(self, x):
        return np.tanh(nn.dense(x, self.weight)) * self.gain


class Network:
    def __init__(self):
        self.kernel, self.stride = normal(4, 1, 3, 3, dtype=np.float32), 1
        self.layers = [Dense(64, 12), *(Dense(12, 12) for _ in range(18)), Dense(12, 3)]

    def __call__(self, x):
        x = nn.avg_pool2d(nn.relu(nn.conv2d(x, self.kernel, None, self.stride, 1)), 2)
        x = x.reshape(len(x), -1)
        for layer in self.layers:
            x = layer(x) / 8
        return x


def images(count):
    return (normal(count, 1, 8, 8, dtype=np.float32),)


def test_a_network_is_a_plain_model_for_any_batch(tmp_path):
    network, path = Network(), tmp_path / "network.onnx"
    model = round_trip(network, images(5), images(1), images(40), path=path, dynamic_axes=ROWS)
    assert onnx.load(path) == model and model.opset_import[0].version == 17
    assert (names(model.graph.input), names(model.graph.output)) == (["x"], ["output"])
    assert model.graph.output[0].type.tensor_type.shape.dim[0].dim_param == "x_0"
    weights = {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer}
    np.testing.assert_array_equal(weights["layers.19.weight"], network.layers[19].weight)
    assert kinds(model)[:4] == ["Conv", "Relu", "AveragePool", "Reshape"]
    assert {*kinds(model)[4:]} == {"Transpose", "MatMul", "Tanh", "Mul", "Div"}


@pytest.mark.parametrize("opset", [11, 13, 18, 21])
def test_other_opsets(opset):
    def function(x, j):
        y = nn.softmax(x, 0) + x.max(0) + x.sum(1, keepdims=True)
        return y[:, None][x[:, 0] >= 0], j & 6

    calls = [(normal(n, 3, dtype=np.float32), np.arange(3)) for n in (4, 12)]
    assert (
        round_trip(function, *calls, opset=opset, dynamic_axes=ROWS).opset_import[0].version
        == opset
    )


def test_structures_give_their_names():
    @dataclasses.dataclass
    class Pair:
        left: np.ndarray
        right: float

    def function(params, pair, mode, *more, scale=3):
        total = params["w"][1] * pair.right + more[0] if mode == "sum" else None
        return {"total": total * scale, "both": Pair(pair.left, params["w"][0])}

    args = {"w": [normal(2), normal(3)]}, Pair(normal(4), 0.5), "sum", np.float32(2)
    model = round_trip(pijit.jit(function), args)
    assert names(model.graph.input) == [
        "params.w.0",
        "params.w.1",
        "pair.left",
        "pair.right",
        "more.0",
    ]
    assert names(model.graph.output) == ["total", "both.left", "both.right"]


def test_what_depends_on_an_extent_is_not_frozen():
    def function(x):
        return (x * 2 if len(x) > 1 else -x), x[:3], x[1:] - x[:-1], len(x) // 2

    round_trip(function, *((normal(n, 2),) for n in (6, 1, 0, 2, 30)), dynamic_axes=ROWS)


def test_python_that_leaves_no_trace():
    table = [1.5, 2.5, 4.0]

    def doubled(y, times):
        return y if times == 0 else doubled(2 * y + 1, times - 1)

    def function(x, i):
        try:
            picked = table[i]
        except IndexError:
            picked = -1.0
        with np.errstate(all="ignore"):
            return picked, np.log(doubled(x, 3)), np.cov(np.stack([x, x * x])), np.delete(x, 1)

    round_trip(function, *((normal(4), i) for i in (1, -1, 7)))


def test_branches_become_if():
    def function(x):
        if x.sum() > 0:
            return np.exp(x)
        if x.max() < 0:
            x[0] = 5
        return x * 2

    x = np.abs(normal(12))
    assert "If" in kinds(round_trip(function, (x,), (-x,), (x - 1.5,), level="STRICT"))


def test_loops_become_loop():
    def heat(u, steps):
        old, new = u.copy(), u.copy()
        for _ in range(steps):
            new[1:-1] = old[1:-1] + 0.1 * (old[2:] - 2 * old[1:-1] + old[:-2])
            old, new = new, old
        return old

    def collatz(n):
        steps = 0
        while n != 1:
            n, steps = n // 2 if n % 2 == 0 else 3 * n + 1, steps + 1
        return steps

    def search(x):
        totals = np.zeros(len(x))
        for i in range(len(x)):
            for j in range(x.shape[1] - 1, -1, -2):
                if x[i, j] < -1:
                    continue
                if x[i, j] > 2.5:
                    return totals, i
                totals[i] += x[i, j] * j
        return totals, -1

    u = normal(12)
    assert kinds(round_trip(heat, (u, 3), (u, 0), (u, 50), level="STRICT")).count("Loop") == 1
    assert "Loop" in kinds(round_trip(collatz, (27,), (1,), (6,), level="STRICT"))
    round_trip(search, (normal(12, 13),), (normal(3, 13) * 3,), (normal(0, 13),), dynamic_axes=ROWS)


def test_a_store_reaches_whichever_array_it_is():
    weights = [normal(3), normal(3) + 1]

    def swapped(u, steps):
        new = np.zeros_like(u)
        for _ in range(steps):
            new[1:] = u[:-1] + 1
            u, new = new, u
        return u

    def chosen(x, y, position):
        z = x if x[0] > 0 else y
        z += weights[position]
        x *= 2
        return z - y

    round_trip(swapped, *((normal(5), steps) for steps in (3, 0, 1, 4)))
    round_trip(chosen, (np.ones(3), normal(3), 0), (-np.ones(3), normal(3), 1))


def test_equal_views_are_not_one_object():
    def same(x):
        first, second = x[0], x[0]
        for _ in range(20):
            second = x[0] if first is second else second
        return second

    assert "whether two arrays are one" in refusal(same, normal(2, 2))[0]


def test_a_list_that_grows_on_one_path():
    def total(x):
        terms = [x[0]]
        if x[1] > 0:
            terms.append(x[1])
        return sum(terms)

    round_trip(total, (np.ones(2),), (-np.ones(2),))


def test_a_list_of_unknown_length_is_a_sequence():
    def states(x):
        h, found, total = np.zeros(3), [], 0
        for row in x:
            h = np.tanh(h + row)
            found.append(h)
            total += h
        return np.stack(found), total

    model = round_trip(states, (normal(12, 3),), (normal(1, 3),), dynamic_axes=ROWS, level="STRICT")
    assert "SequenceInsert" in kinds(model)


def test_gradients_of_loops_and_other_transforms():
    def energy(x, n):
        for _ in range(n):
            x = np.sin(x)
            x[1:] += x[:-1]
        return (x * x).sum()

    x = normal(12)
    model = round_trip(pijit.grad(energy), (x, 3), (x, 0), (x, 9))
    assert names(model.graph.input) == ["x", "n"]
    round_trip(pijit.vmap(pijit.hessian(lambda v: np.sin(v).prod())), (normal(5, 3),))


class Counter:
    def __init__(self):
        self.total, self.calls, self.last = np.zeros(3), 0, np.ones(3)

    def add(self, x):
        self.total[1:] += x[1:]
        self.calls += 1
        self.last = self.last * x
        return self.total * self.calls


def test_variables_are_inputs_with_defaults_and_outputs():
    counter, x = Counter(), normal(3)
    model = pijit.export(counter.add, x)
    assert counter.calls == 0 and not counter.total.any()
    runtime, state = session(model), {}
    for _ in range(3):
        outputs = dict(
            zip(names(model.graph.output), runtime.run(None, {"x": x} | state), strict=True)
        )
        assert_close(outputs.pop("output"), counter.add(x))
        state = {name.removesuffix(".after"): value for name, value in outputs.items()}
        assert sorted(state) == ["calls", "last", "total"]
        for name, value in state.items():
            assert_close(value, getattr(counter, name))


def test_a_loop_sees_what_it_stores_in_a_list_from_outside():
    items = [normal(2), normal(2), normal(2)]

    def chained(x):
        total = 0.0
        for position, item in enumerate(items):
            items[min(position + 1, 2)] = item * x
            total += item.sum()
        return total

    assert_close(run(pijit.export(chained, 2.0), 2.0)["output"], chained(2.0))


def test_changes_to_arguments_are_outputs():
    def update(params, x):
        params["w"] = params["w"] * 2
        x[0] += 1

    model = round_trip(update, ({"w": normal(3), "b": normal(2)}, normal(4)))
    assert names(model.graph.output) == ["params.w.after", "x.after"]


def test_a_failed_check_fails_the_model():
    def function(x, i, n):
        if x[0] > 100:
            raise ValueError(f"{x[0]} is too large")
        return x[i] + 10 // n, n * n * n

    x = normal(5)
    model = round_trip(function, (x, 1, 3), (x, -5, -3))
    first = function.__code__.co_firstlineno
    for args, line in ((x + 200, 1, 3), 1), ((x, 1, 0), 3), ((x, 1, 2**30), 3):
        with pytest.raises(Exception, match=f"test_onnx_export.py, line {first + line}"):
            run(model, *args)
    for args in (x, 5, 3), (x, -6, 3):
        with pytest.raises(Exception, match="out of data bounds"):
            run(model, *args)
        with pytest.raises(IndexError):
            pijit.load(model).__wrapped__(*args)


def test_an_input_that_has_to_be_constant_is_checked():
    model = round_trip(lambda x, axis: x.sum(axis), (normal(3, 3), 1))
    with pytest.raises(Exception, match="the check `value` fails"):
        run(model, normal(3, 3), 0)


def test_refusals_name_their_line():
    rng, history = np.random.default_rng(0), []

    def prints(x):
        if x.sum() > 1e9:
            print(x)
        return x

    def draws(x):
        return x + rng.normal(size=3)

    def records(x):
        history.append(x)
        return x

    def mixes(x, y):
        z = x[1:] if x[0] > 0 else y[1:]
        z += 1
        return x + y

    def splits(x):
        return x.reshape(2, 3)

    def shifts(x, y):
        x += 1
        return y

    def rebinds(first, second):
        first[0] = first[0] + 1
        return second[0]

    x = normal(3)
    assert "also reaches in another way" in refusal(rebinds, *[[x]] * 2)[0]
    assert refusal(prints, x)[1] == "print(x)" and "run as Python" in refusal(prints, x)[0]
    assert refusal(draws, x)[1] == "return x + rng.normal(size=3)"
    assert refusal(records, x)[1] == "history.append(x)" and not history
    assert refusal(mixes, x, x + 1)[1] == "return x + y"
    assert "axis 0 of `x` is dynamic" in refusal(splits, normal(6), dynamic_axes=ROWS)[0]
    assert "raises an exception" in refusal(splits, x)[0]
    assert "shares memory with `y`" in refusal(shifts, x, x[1:])[0]
    assert "complex" in refusal(lambda x: np.abs(np.fft.fft(x)), x)[0]


def test_wrong_options_are_named():
    x = normal(3)
    for options, message in (
        ({"dynamic_axes": {"y": [0]}}, r"names 'y', but the inputs are \['x'\]"),
        ({"dynamic_axes": {"x": [1]}}, "has no axis 1"),
        ({"opset": 5}, "opset must be from 11"),
        ({"target": "npu"}, "target must be"),
    ):
        with pytest.raises(ValueError, match=message):
            pijit.export(lambda x: x + 1, x, **options)
    with pytest.raises(TypeError, match="the input `x`.*float16"):
        pijit.export(lambda x: x + 1, x.astype(np.float16))


def test_no_input_or_output_is_lost_to_another_of_its_name():
    def update(x):
        x += 1
        return {"x.after": x * 2}

    x = normal(3)
    assert "called `output.1`" in refusal(lambda x: {1: x + 1, "1": x + 2}, x)[0]
    assert "called `x.after`" in refusal(update, x)[0]
    with pytest.raises(pijit.ExportError, match="two inputs would both be called `d.1`"):
        pijit.export(lambda d: d[1] - d["1"], {1: x, "1": 2 * x})


def test_a_failed_export_leaves_the_file_whole(tmp_path, monkeypatch):
    path = tmp_path / "model.onnx"
    path.write_bytes(b"old")
    with pytest.raises(pijit.ExportError):
        pijit.export(lambda x: print(x), normal(3), path=path)

    def full(descriptor):
        raise OSError("no space left")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="no space"):
        pijit.export(lambda x: x + 1, normal(3), path=path)
    assert path.read_bytes() == b"old" and os.listdir(tmp_path) == ["model.onnx"]


def test_the_target_ge(tmp_path, capsys):
    def repeated(x):
        for _ in range(40):
            x = np.sin(x) if x.max() > 0.5 else x
        return x

    def endless(x):
        while x.sum() > 1:
            x = x / 2
        return x

    path = tmp_path / "it's; a $model.onnx"
    model = round_trip(Network(), images(2), path=path, target="ge", dynamic_axes=ROWS)
    words = shlex.split(capsys.readouterr().out)
    assert words[:3] == ["atc", "--framework=5", f"--model={path}"]
    assert {"--input_shape=x:-1,1,8,8", "--precision_mode_v2=origin"} <= {*words}
    unrolled = round_trip(repeated, (normal(4),), path=path, target="ge")
    assert {*kinds(model), *kinds(unrolled)} <= ascend.OPERATORS and "If" in kinds(unrolled)
    message, line = refusal(endless, normal(4), path=path, target="ge")
    assert "ATC documents no `Loop`" in message and line in ("while x.sum() > 1:", "x = x / 2")


def test_a_list_of_unknown_length_is_sliced_and_joined():
    def backtrack(x):
        path = [int(x[0].argmax())]
        for row in x:
            path.append(int(row.argmin()) + path[-1])
        return np.array(path[::-1]), np.array([7] + path[1::2] + path[5:])

    round_trip(backtrack, (normal(11, 3),), (normal(2, 3),), dynamic_axes={"x": [0]})


def test_partitions_and_membership():
    def best(x):
        top = np.sort(np.argpartition(-x, 2)[:, :2])
        others = np.isin(x.argpartition(0, axis=0)[0], (0, 2), invert=True)
        return np.partition(x, 1, axis=1)[:, 1], top, np.isin(top, [1, 2]), others

    round_trip(best, (normal(4, 5),), (normal(7, 5),), dynamic_axes={"x": [0]})


@pytest.mark.parametrize(
    ("more", "options", "message"),
    [
        (["model.onnx"], {}, "a file is given as `path=`"),
        ([], {"dynamic_axes": [0]}, "dynamic_axes is like"),
        ([], {"dynamic_axes": {"x": "batch"}}, "dynamic_axes is like"),
        ([], {"path": 1}, "path is the name of a file"),
    ],
)
def test_a_mistake_in_the_call_is_named(more, options, message):
    with pytest.raises(TypeError, match=message):
        pijit.export(lambda x: x + 1, normal(3), *more, **options)
