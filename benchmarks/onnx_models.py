"""Times `pijit.export`, and what `pijit.load` gives against onnxruntime on the same model.

Each runs on its default threads. They take turns, and a ratio compares their best times.
"""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime
from harness import _duration, _seconds

import pijit
from pijit import nn

RANDOM = np.random.default_rng(0)
Model = tuple[Callable[[Any], Any], tuple[int, ...]]  # a function, and the shape of one row


def weight(*shape: int) -> Any:
    return (RANDOM.normal(size=shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)


def perceptron() -> Model:
    sizes = [784, 256, 128, 10]
    layers = [(weight(new, old), weight(new)) for old, new in zip(sizes, sizes[1:], strict=False)]

    def model(x: Any) -> Any:
        for matrix, bias in layers[:-1]:
            x = nn.relu(nn.dense(x, matrix, bias))
        return nn.softmax(nn.dense(x, *layers[-1]))

    return model, (784,)


def convolutional() -> Model:
    stages = [(weight(16, 3, 3, 3), weight(16)), (weight(32, 16, 3, 3), weight(32))]
    head = weight(10, 32 * 8 * 8)

    def model(x: Any) -> Any:
        for kernel, bias in stages:
            x = nn.max_pool2d(nn.relu(nn.conv2d(x, kernel, bias, padding=1)), 2)
        return nn.dense(x.reshape(len(x), -1), head)

    return model, (3, 32, 32)


def transformer() -> Model:
    mixing, merging, widening, narrowing = (
        weight(*shape) for shape in ((384, 128), (128, 128), (512, 128), (128, 512))
    )

    def model(x: Any) -> Any:
        heads = nn.dense(nn.layer_norm(x, 128), mixing).reshape(len(x), 64, 3, 4, 32)
        queries, keys, values = heads.transpose(2, 0, 3, 1, 4)
        mixed = nn.softmax(queries @ keys.mT * 32**-0.5) @ values
        x = x + nn.dense(mixed.transpose(0, 2, 1, 3).reshape(x.shape), merging)
        return x + nn.dense(nn.gelu(nn.dense(nn.layer_norm(x, 128), widening)), narrowing)

    return model, (64, 128)


def recurrence() -> Model:
    feedback = weight(64, 64)

    def model(x: Any) -> Any:
        state = np.zeros((len(x), 64), np.float32)
        for step in range(100):
            state = np.tanh(x[:, step] + state @ feedback)
        return state

    return model, (100, 64)


def best_times(functions: list[Callable[[Any], Any]], x: Any, rounds: int) -> list[float]:
    repeats = max(1, int(0.02 / _seconds(functions[0], (x,), 1)))
    samples = [[_seconds(each, (x,), repeats) for each in functions] for _ in range(rounds)]
    return [min(column) for column in zip(*samples, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only models with this in their name")
    parser.add_argument("--rounds", type=int, default=7)
    options, ratios = parser.parse_args(), []
    settings = onnxruntime.SessionOptions()
    settings.add_session_config_entry("session.force_spinning_stop", "1")  # It is pijit's turn.
    print("| Model | Batch | Export | First call | onnxruntime | pijit.load | Speed-up |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for make in perceptron, convolutional, transformer, recurrence:
        if options.k not in make.__name__:
            continue
        function, row = make()
        example, began = weight(2, *row), time.perf_counter()
        model = pijit.export(function, example, dynamic_axes={"x": [0]})
        exporting = time.perf_counter() - began
        session = onnxruntime.InferenceSession(model.SerializeToString(), settings)
        for batch in 1, 64:
            x, began = RANDOM.normal(size=(batch, *row)).astype(np.float32), time.perf_counter()
            loaded = pijit.load(model)
            result, first = loaded(x), time.perf_counter() - began

            def peer(x: Any, session: Any = session) -> Any:
                return session.run(None, {"x": x})[0]

            for found in result, peer(x):
                np.testing.assert_allclose(found, function(x), rtol=1e-3, atol=1e-3)
            theirs, ours = best_times([peer, loaded], x, options.rounds)
            ratios.append(theirs / ours)
            times = " | ".join(map(_duration, (exporting, first, theirs, ours)))
            print(f"| {make.__name__} | {batch} | {times} | {ratios[-1]:.2f}x |", flush=True)
    print(f"Geometric mean: {statistics.geometric_mean(ratios):.2f}x")


if __name__ == "__main__":
    main()
