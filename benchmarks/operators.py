"""Times the ops of `pijit.nn` under `jit`, against the same functions run eagerly and PyTorch.

Each figure is how many times faster `jit` is, from the best times of one run. PyTorch has a column
if it is installed and has the op. With `--gradients`, the gradient of each is timed instead.
"""

from __future__ import annotations

import argparse
import copy
import importlib.util
import math
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from harness import agree

import pijit
from pijit import nn

torch: Any = importlib.import_module("torch") if importlib.util.find_spec("torch") else None
F: Any = torch and torch.nn.functional
SAMPLE_SECONDS = 0.004
PAUSE_SECONDS = 0.02  # for the last contender's threads to stop spinning
rng = np.random.default_rng(0)


@dataclass
class Op:
    name: str
    args: tuple[Any, ...]
    ours: Callable[..., Any]
    theirs: Callable[..., Any] | None = None
    has_gradient: bool = True


def normal(*shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def alike(name: str, *args: Any, label: str = "") -> Op:
    """An op that PyTorch has under the same name."""
    return Op(label or name, args, getattr(nn, name), getattr(F, name, None))


def layers(n: int, image: tuple[int, ...]) -> Iterator[Op]:
    x, images, row, channels = normal(n, n), normal(*image), normal(n), normal(image[1])
    for name in ("relu", "relu6", "elu", "gelu", "sigmoid", "tanh"):
        yield alike(name, x)
    yield Op(
        "gelu, tanh", (x,), lambda x: nn.gelu(x, "tanh"), lambda x: F.gelu(x, approximate="tanh")
    )
    yield alike("prelu", images, channels)
    yield Op("softmax", (x,), nn.softmax, lambda x: F.softmax(x, -1))
    yield Op("log_softmax", (x,), nn.log_softmax, lambda x: F.log_softmax(x, -1))
    yield alike("linear", x, normal(n // 4, n), normal(n // 4))
    yield Op("bias_add", (images, channels), nn.bias_add, lambda x, b: x + b[:, None, None])
    yield alike("layer_norm", x, (n,), row, row + 1)
    yield Op("l2_normalize", (x,), nn.l2_normalize, F and F.normalize)
    state = channels * 0, channels * 0 + 1, channels, channels + 1
    yield alike("batch_norm", images, *state, True, label="batch_norm, training")
    yield alike("batch_norm", images, *state)
    yield Op("dropout", (x, rng), lambda x, r: nn.dropout(x, rng=r), lambda x, _: F.dropout(x))
    yield alike("conv2d", images, normal(image[1], image[1], 3, 3), channels)
    yield Op(
        "depthwise_conv2d",
        (images, normal(image[1], 1, 3, 3)),
        nn.depthwise_conv2d,
        lambda x, w: F.conv2d(x, w, groups=len(w)),
    )
    yield Op("image_patches", (images, 3), nn.image_patches, F and F.unfold)
    yield alike("max_pool2d", images, 2)
    yield alike("avg_pool2d", images, 2)
    yield Op(
        "space_to_depth",
        (images, 2),
        lambda x, n: nn.space_to_depth(x, n, "CRD"),
        F and F.pixel_unshuffle,
    )
    yield Op(
        "depth_to_space",
        (images, 2),
        lambda x, n: nn.depth_to_space(x, n, "CRD"),
        F and F.pixel_shuffle,
    )
    yield Op("space_to_batch", (images, 2), nn.space_to_batch)
    yield Op("batch_to_space", (images, 2), nn.batch_to_space)
    yield alike("interpolate", images, None, 2.0, label="resize, nearest")
    yield alike("interpolate", images, None, 2.0, "bilinear", label="resize, bilinear")


def losses(n: int) -> Iterator[Op]:
    x, shares = normal(n, n), nn.sigmoid(normal(n, n))
    yield alike("cross_entropy", x, rng.integers(0, n, n))
    yield alike("binary_cross_entropy_with_logits", x, shares)
    yield alike("binary_cross_entropy", nn.sigmoid(x), shares)
    yield alike("smooth_l1_loss", x, shares)
    yield alike("mse_loss", x, shares)
    yield Op("l2_loss", (x,), nn.l2_loss, lambda x: (x * x).sum() / 2)
    steps, batch, length = max(n // 8, 20), max(n // 32, 4), max(n // 40, 5)
    lengths = np.full(batch, steps), np.full(batch, length)
    targets = rng.integers(1, 30, (batch, length))
    yield alike("ctc_loss", nn.log_softmax(normal(steps, batch, 30)), targets, *lengths)


def optimisers(n: int) -> Iterator[Op]:
    def stepper(name: str, **options: Any) -> Any:
        made = {}

        def step(param: Any, grad: Any, *state: Any) -> None:
            if not made:
                param.grad, made[name] = grad, getattr(torch.optim, name)([param], 0.01, **options)
            made[name].step()

        return step

    def op(name: str, count: int, theirs: Any = None, *more: Any) -> Op:
        state = [np.zeros((n, n), np.float32) for _ in range(count)]
        args = normal(n, n), normal(n, n), *state, *more, 0.01
        return Op(name, args, getattr(nn, name), theirs, has_gradient=False)

    yield op("sgd", 0, stepper("SGD", fused=True))
    yield op("momentum", 1, stepper("SGD", momentum=0.9, fused=True))
    yield op("adam", 2, stepper("Adam", fused=True), np.zeros(1, int))
    yield op("rmsprop", 1, stepper("RMSprop"))
    yield op("adagrad", 1, stepper("Adagrad", fused=True))
    yield op("proximal_adagrad", 1)
    yield op("ftrl", 2)
    yield op("lars", 1)
    args = normal(n, n), normal(n // 4, n), rng.integers(0, n, n // 4), np.ones((n, n), np.float32)
    yield Op("sparse_adagrad", args, nn.sparse_adagrad, has_gradient=False)


def others(n: int, image: tuple[int, ...]) -> Iterator[Op]:
    x, ids, places = normal(n, n), rng.integers(0, n, n), rng.integers(0, n, (n * n // 8, 2))
    yield Op("one_hot", (ids, n), nn.one_hot, lambda i, n: F.one_hot(i, n).float(), False)
    yield Op("topk", (x, 5), lambda x, k: nn.topk(x, k)[0], lambda x, k: x.topk(k)[0])
    yield Op(
        "argmax_with_value", (x,), lambda x: nn.argmax_with_value(x, 1)[1], lambda x: x.max(1)[0]
    )
    yield Op(
        "unsorted_segment_sum",
        (x, ids, n),
        nn.unsorted_segment_sum,
        lambda x, i, n: torch.zeros_like(x).index_add_(0, i, x),
    )
    yield Op("unsorted_segment_min", (x, ids % 8, 8), nn.unsorted_segment_min, _segment_min)
    yield Op("gather_nd", (x, places), nn.gather_nd, lambda x, i: x[i[:, 0], i[:, 1]])
    yield Op(
        "scatter_nd",
        (normal(len(places)), places, (n, n)),
        lambda values, i, shape: nn.scatter_nd(i, values, shape),
        lambda values, i, shape: torch.zeros(shape).index_put_(tuple(i.T), values, True),
    )
    yield Op(
        "fake_quantize",
        (x, 1 / 32),
        nn.fake_quantize,
        lambda x, s: torch.fake_quantize_per_tensor_affine(x, s, 0, -128, 127),
    )
    yield Op("quantize", (x, 1 / 32), nn.quantize, has_gradient=False)
    corners = rng.uniform(0, image[2] / 2, (n, 2)).astype(np.float32)
    boxes = np.hstack((corners, corners + 1 + rng.permutation(corners)))
    yield Op("box_iou", (boxes, boxes + 1), nn.box_iou)
    yield Op("nms", (boxes, normal(n)), nn.nms, has_gradient=False)
    yield Op("bounding_box_decode", (boxes, normal(n, 4)), nn.bounding_box_decode)
    rois = np.hstack((np.zeros((n // 8, 1), np.float32), boxes[: n // 8]))
    yield Op("roi_align", (normal(*image), rois, 7, 1.0, 2), nn.roi_align)
    yield Op(
        "truncated_normal",
        ((n, n), rng),
        lambda s, r: nn.truncated_normal(s, rng=r),
        has_gradient=False,
    )


def _segment_min(x: Any, ids: Any, count: int) -> Any:
    start = torch.full((count, len(x)), torch.finfo(x.dtype).max)
    return start.scatter_reduce(0, ids[:, None].expand_as(x), x, "amin")


def contenders(op: Op, gradients: bool) -> dict[str, tuple[Callable[..., Any], tuple[Any, ...]]]:
    args = op.args
    tensors = torch and [torch.tensor(a) if isinstance(a, np.ndarray) else a for a in args]
    if not gradients:
        found = {"jit": (pijit.jit(op.ours), args), "eager": (op.ours, copy.deepcopy(args))}
        return found | ({"torch": (op.theirs, tensors)} if torch and op.theirs else {})
    ours, theirs = op.ours, op.theirs
    weights = normal(*np.shape(ours(*copy.deepcopy(args))))[()]
    found = {"jit": (pijit.grad(lambda w, *args: (ours(*args) * w).sum(), 1), (weights, *args))}
    if torch and theirs:
        given, _ = torch.tensor(weights), tensors[0].requires_grad_()
        found["torch"] = (
            lambda *args: torch.autograd.grad(theirs(*args), args[0], given)[0],
            tensors,
        )
    return found


def measure(op: Op, gradients: bool, rounds: int) -> dict[str, float]:
    """The best time of each contender, once their results have been compared."""
    runs = contenders(op, gradients)
    results = {name: function(*args) for name, (function, args) in runs.items()}
    # The draws differ, and so does the gradient of CTC, which PyTorch takes through a softmax.
    if op.name == "dropout" or (gradients and op.name == "ctc_loss"):
        results.pop("torch", None)
    for name, result in results.items():
        if result is not None and not agree(results["jit"], result, 1e-3):
            raise AssertionError(f"{name} and jit disagree on {op.name}")
    best = dict.fromkeys(runs, math.inf)
    for _ in range(rounds):
        for name, (function, args) in runs.items():
            time.sleep(PAUSE_SECONDS)
            for _ in range(3):
                repeats = max(1, int(SAMPLE_SECONDS / best[name]))
                began = time.perf_counter()
                for _ in range(repeats):
                    function(*args)
                best[name] = min(best[name], (time.perf_counter() - began) / repeats)
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only ops with one of these, by commas, in the name")
    parser.add_argument("--gradients", action="store_true")
    parser.add_argument(
        "--sizes", nargs="+", choices=("small", "large"), default=["small", "large"]
    )
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    for size in options.sizes:
        n, image = (32, (4, 4, 12, 12)) if size == "small" else (1024, (16, 32, 40, 40))
        print(f"{size:34}{'jit, µs':>10}{'eager':>9}{'torch':>9}")
        gains: dict[str, list[float]] = {"eager": [], "torch": []}
        for op in (*layers(n, image), *losses(n), *optimisers(n), *others(n, image)):
            is_chosen = any(part in op.name for part in options.k.split(","))
            if not is_chosen or (options.gradients and not op.has_gradient):
                continue
            best = measure(op, options.gradients, options.rounds)
            for name in gains.keys() & best.keys():
                gains[name].append(best[name] / best["jit"])
            cells = (f"{gains[name][-1]:8.2f}x" if name in best else f"{'-':>9}" for name in gains)
            print(f"{op.name:34}{best['jit'] * 1e6:10.1f}{''.join(cells)}", flush=True)
        means = (
            f"{statistics.geometric_mean(g):8.2f}x" if g else f"{'-':>9}" for g in gains.values()
        )
        print(f"{'geomean':44}{''.join(means)}\n")


if __name__ == "__main__":
    main()
