"""Records values from inside a step. A log is a dict, with a list of records for each name.

A record is a copy that no gradient follows, so these may be called anywhere in a loss.

    log = {}
    scalar_summary(log, "loss", np.float32(0.5))    # {"loss": [0.5]}
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit.functional import stop_gradient
from pijit.nn.arguments import Array, check_rank, floats, whole

Log = dict[str, list[Any]]


def _record(op: str, log: Log, name: str, record: Any) -> None:
    if not isinstance(log, dict) or not isinstance(name, str):
        raise TypeError(f"{op} takes a dict, a name and a value")
    if name in log:
        log[name].append(record)
    else:
        log[name] = [record]


def scalar_summary(log: Log, name: str, value: Array) -> None:
    """Record one number, as a float."""
    value = floats("scalar_summary", value)
    if value.size != 1:
        raise ValueError(f"scalar_summary: the value must be one number, not of {value.shape}")
    _record("scalar_summary", log, name, float(stop_gradient(value.sum())))


def tensor_summary(log: Log, name: str, x: Array) -> None:
    """Record an array."""
    _record("tensor_summary", log, name, stop_gradient(np.asarray(x)))


def histogram_summary(log: Log, name: str, x: Array, bins: int = 30) -> None:
    """Record `(counts, edges)` of the finite elements."""
    op = "histogram_summary"
    values = stop_gradient(floats(op, x)).astype(np.float64).ravel()
    _record(op, log, name, np.histogram(values[np.isfinite(values)], whole(op, "bins", bins)))


def image_summary(log: Log, name: str, images: Array) -> None:
    """Record NCHW images with values from 0 to 1, as NHWC bytes, which image libraries take."""
    op = "image_summary"
    check_rank(op, "the images", images, 4)
    if images.shape[1] != 1 and images.shape[1] != 3 and images.shape[1] != 4:
        raise ValueError(f"{op}: images must have 1, 3 or 4 channels, not shape {images.shape}")
    if images.dtype != np.uint8:
        shares = np.clip(np.nan_to_num(stop_gradient(floats(op, images))), 0, 1)
        images = np.rint(shares * 255).astype(np.uint8)
    _record(op, log, name, images.transpose(0, 2, 3, 1).copy())
