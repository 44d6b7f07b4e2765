"""Values as tensors and back. Decoding only ever builds the types that are listed here.

An array is a tensor: of its own dtype if safetensors has that, and else of its bytes. Any other
value is JSON in a tensor of bytes, with tags where JSON has no form of its own.

    (1, np.float32(2))   ->   {"tuple": [1, {"scalar": ["<f4", "00000040"]}]}
"""

from __future__ import annotations

import collections
import importlib
import json
import random
from typing import Any

import numpy as np
from numpy.lib import format as npy

from pijit.state import places

Tensor = np.ndarray[Any, Any]
_NATIVE = {np.dtype(code) for code in "?bBhHiIlLefd"}
_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


def encode(value: Any) -> tuple[Tensor, dict[str, Any]]:
    """A contiguous tensor, and what else `decode` needs."""
    if not isinstance(value, np.ndarray):
        return np.frombuffer(json.dumps(to_json(value)).encode(), np.uint8), {"encoding": "json"}
    if value.dtype.hasobject or value.dtype.kind == "T" or hasattr(value, "_mask"):
        raise TypeError(f"a {type(value).__name__} of dtype {value.dtype} has no stored form")
    tensor = np.asarray(value, order="C")
    notes = {"encoding": "tensor", "dtype": _dtype_to_json(tensor.dtype), "shape": tensor.shape}
    if tensor.dtype in _NATIVE or tensor.dtype.name == "bfloat16":
        return tensor, notes
    return bytes_of(tensor), notes | {"encoding": "bytes"}


def decode(tensor: Tensor, notes: dict[str, Any]) -> Any:
    if notes["encoding"] == "json":
        return from_json(json.loads(tensor.tobytes()))
    dtype, shape = _dtype_from_json(notes["dtype"]), tuple(notes["shape"])
    if notes["encoding"] == "bytes":
        return tensor.view(dtype).reshape(shape)
    if (notes["encoding"], tensor.dtype, tensor.shape) != ("tensor", dtype, shape):
        raise ValueError(f"it is {tensor.dtype}{list(tensor.shape)}, not {dtype}{list(shape)}")
    return tensor


def bytes_of(array: Tensor) -> Tensor:
    return np.asarray(array, order="C").reshape(-1).view(np.uint8)


def _dtype_to_json(dtype: np.dtype[Any]) -> Any:
    if dtype.type.__module__ == "ml_dtypes":
        return {"ml_dtypes": dtype.name}
    return to_json(npy.dtype_to_descr(dtype))


def _dtype_from_json(stored: Any) -> np.dtype[Any]:
    if isinstance(stored, dict) and "ml_dtypes" in stored:
        dtype = np.dtype(getattr(importlib.import_module("ml_dtypes"), stored["ml_dtypes"]))
    else:
        dtype = npy.descr_to_dtype(from_json(stored))
    if dtype.hasobject:
        raise ValueError("it holds Python objects")
    return dtype


def to_json(value: Any) -> Any:
    cls = type(value)
    if value is None or cls in (bool, int, float, str):
        return value
    if cls is dict and not value:
        return {}
    if cls is complex:
        return {"complex": [value.real, value.imag]}
    if isinstance(value, np.generic):
        return {"scalar": [_dtype_to_json(value.dtype), value.tobytes().hex()]}
    if cls in places.SEQUENCES:
        items = list(map(to_json, value))
        return items if cls is list else {cls.__name__: items}
    if isinstance(value, random.Random):
        return {"Random": to_json(generator_state(value))}
    state = generator_state(value)
    if state["bit_generator"] not in _BIT_GENERATORS:
        raise TypeError(f"the bit generator {state['bit_generator']} has no stored form")
    return {generator_class(value).__name__: json.loads(json.dumps(state, default=_listed))}


def _listed(array: Tensor) -> Any:
    return array.tolist()


def from_json(stored: Any) -> Any:
    if not isinstance(stored, dict) or not stored:
        return list(map(from_json, stored)) if isinstance(stored, list) else stored
    ((tag, body),) = stored.items()
    if tag == "complex":
        return complex(*body)
    if tag == "scalar":
        return np.frombuffer(bytes.fromhex(body[1]), _dtype_from_json(body[0]))[0]
    if tag in ("tuple", "deque"):
        return (tuple if tag == "tuple" else collections.deque)(map(from_json, body))
    made: Any
    if tag == "Random":
        made, body = random.Random(0), from_json(body)
    elif tag in ("Generator", "RandomState", "BitGenerator") and (
        body["bit_generator"] in _BIT_GENERATORS
    ):
        made = getattr(np.random, body["bit_generator"])(0)
        made = made if tag == "BitGenerator" else getattr(np.random, tag)(made)
    else:
        raise ValueError(f"it has the unknown tag {tag!r}")
    set_generator_state(made, body)
    return made


def generator_class(generator: Any) -> type:
    classes = (random.Random, np.random.Generator, np.random.RandomState, np.random.BitGenerator)
    return next(cls for cls in classes if isinstance(generator, cls))


def generator_state(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return getattr(generator, "bit_generator", generator).state


def set_generator_state(generator: Any, state: Any) -> None:
    if isinstance(generator, random.Random):
        generator.setstate(state)
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        getattr(generator, "bit_generator", generator).state = state
