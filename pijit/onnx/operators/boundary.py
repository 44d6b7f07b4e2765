"""What a loaded function needs beside the operators: checks of its inputs, and conversions."""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit.onnx.operators.table import Floats, Ints, Tensor


def checked(name: str, x: Any, cls: Any, shape: tuple[int | None, ...] | None) -> Tensor:
    """An input as the model declares it. A Python number takes the dtype, if it is of its kind."""
    if not isinstance(x, (np.ndarray, np.generic)):
        if not isinstance(x, (int, float)) or cls(x) != x and np.dtype(cls).kind != "f":
            given = x if isinstance(x, (int, float)) else f"a {type(x).__name__}"
            raise TypeError(f"the input `{name}` has to be an array of {cls.__name__}, not {given}")
        x = cls(x)
    if x.dtype.type is not cls:
        raise TypeError(f"the input `{name}` has to be of dtype {cls.__name__}, not {x.dtype}")
    if shape is not None:
        fits = x.ndim == len(shape)
        for axis, extent in enumerate(shape if fits else ()):
            fits &= extent is None or x.shape[axis] == extent
        if not fits:
            raise ValueError(f"the input `{name}` has to have the shape {shape}, not {x.shape}")
    return x[()] if isinstance(x, np.ndarray) and x.ndim == 0 else x


def detached(x: Any) -> Any:
    """An output that shares no memory with an input or a weight."""
    return x.copy() if isinstance(x, np.ndarray) else x


def as_number(x: Tensor) -> Any:
    return x.item()


def as_numbers(x: Tensor) -> Ints | Floats:
    if x.ndim == 0:
        return (x.item(),)
    items: Any = ()
    for position in range(len(x)):
        items += (x[position].item(),)
    return items  # type: ignore[no-any-return]


def stacked(items: list[Tensor], cls: Any, shape: Ints) -> Tensor:
    """What a loop has put out in each pass. `shape` is that of an item, for when there is none."""
    return np.stack(items) if items else np.zeros((0, *shape), cls)


def quotient(x: int, y: int) -> int:
    return x // y if (x < 0) == (y < 0) else -(-x // y)


def each(combine: Any, left: Ints, right: Ints) -> Ints:
    """Arithmetic on vectors of extents, one of which may have a single item."""
    items: Ints = ()
    for position, _ in enumerate(right if len(left) == 1 else left):
        items += (combine(left[position * (len(left) > 1)], right[position * (len(right) > 1)]),)
    return items
