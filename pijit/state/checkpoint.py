"""Checkpoints: the values of places, in a safetensors file. docs/state.md defines the format.

A file is written under another name and then renamed, so the old one stays whole until the new one
is. A file is read and checked to its last byte before any place changes.

    save_checkpoint(step, "run.safetensors")
    load_checkpoint("run.safetensors", step)
"""

from __future__ import annotations

import importlib
import json
import os
import warnings
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from pijit.files import replacing
from pijit.state import encoding, places
from pijit.state.assignment import Entry, Mismatch, assign, listed
from pijit.state.encoding import Tensor
from pijit.state.listing import find
from pijit.state.places import Place
from pijit.state.search import Search

VERSION = 1
_VERSION, _ENTRIES, _CHECKSUM = "pijit.version", "pijit.entries", "pijit.crc32"
Path = str | os.PathLike[str]


class CheckpointError(ValueError):
    """A checkpoint is damaged, or does not fit what it is loaded into. Nothing has changed."""


def save_checkpoint(target: Any, path: Path) -> None:
    """Write the state of a function, an object, a container or a `State` to a file."""
    if isinstance(target, str | os.PathLike) or not isinstance(path, str | os.PathLike):
        raise TypeError("save_checkpoint() takes what is to be saved, and then the path")
    tensors: dict[str, Tensor] = {}
    first_names: dict[int, str] = {}
    entries: list[dict[str, Any]] = []
    found = find(target)
    if not found.places:
        raise ValueError(f"there are no arrays, numbers or generators to save in {target!r}")
    if lost := _left_out(found):
        warnings.warn(
            f"the checkpoint leaves out {listed(lost)}, which it cannot hold", stacklevel=2
        )
    for place in sorted(found.places + _labels(found), key=lambda place: place.order):
        steps = [[kind, encoding.to_json(key)] for kind, key in place.path]
        entry: dict[str, Any] = {"name": place.name, "path": steps}
        if id(place.value) in first_names:
            entries.append(entry | {"same": first_names[id(place.value)]})
            continue
        if isinstance(place.value, np.ndarray) or places.is_generator(place.value):
            first_names[id(place.value)] = place.name
        try:
            if place.name == "__metadata__":
                raise TypeError("safetensors keeps that name for itself")
            tensors[place.name], notes = encoding.encode(place.value)
        except TypeError as error:
            raise TypeError(f"`{place.name}` cannot be saved: {error}") from None
        entries.append(entry | notes | {"crc32": _checksum(tensors[place.name])})
    text = json.dumps(entries, separators=(",", ":"))
    metadata = {_VERSION: str(VERSION), _ENTRIES: text, _CHECKSUM: str(zlib.crc32(text.encode()))}
    with replacing(path) as partial:
        try:
            safetensors.numpy.save_file(tensors, partial, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(f"{os.fspath(path)} could not be written: {error}") from None


def _above(held: Iterable[Place]) -> set[str]:
    """The names of all that leads to these places."""
    names = set()
    for place in held:
        while place.parent is not None and place.parent.name not in names:
            place = place.parent
            names.add(place.name)
    return names


def _left_out(found: Search) -> list[str]:
    """The data that the caller has listed and that is not kept, such as a set or a data frame."""
    with_state = _above(found.places)
    with_arrays = _above(each for each in found.places if isinstance(each.value, np.ndarray))
    return [
        place.name or type(place.value).__name__
        for place in found.listed
        if not callable(place.value)
        and place.name
        not in (with_arrays if hasattr(type(place.value), "__array__") else with_state)
    ]


def _labels(found: Search) -> list[Place]:
    """Those without which a list or tuple of state, such as a history, cannot be made again."""
    with_state = _above(found.places)

    def is_needed(place: Place) -> bool:
        while place.parent is not None and places.is_plain(place.path[-1:]):
            place = place.parent
            if isinstance(place.value, places.SEQUENCES) and place.name in with_state:
                return True
        return place.parent is None

    return list(filter(is_needed, found.labels))


def _checksum(tensor: Tensor) -> int:
    return zlib.crc32(encoding.bytes_of(tensor).data)


def load_checkpoint(path: Path, into: Any = None, *, strict: bool = True) -> dict[str, Any]:
    """Read a checkpoint, and return its values by name. With `into`, set them there, in place.

    Without `strict`, names that only one side has are passed over.
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError("load_checkpoint() takes the path, and then what is to be set")
    entries = _read(os.fspath(path))
    if into is not None:
        try:
            assign(find(into), entries, strict)
        except Mismatch as error:
            raise CheckpointError(f"{os.fspath(path)} does not fit: {error}") from None
    return {name: entry.value for name, entry in entries.items()}


def _read(path: str) -> dict[str, Entry]:
    open(path, "rb").close()  # For the usual errors about a missing file or a folder.
    try:
        with safetensors.safe_open(path, "np") as file:
            metadata, names = file.metadata() or {}, list(file.keys())
            if any(file.get_slice(name).get_dtype() == "BF16" for name in names):
                importlib.import_module("ml_dtypes")  # It teaches NumPy that dtype.
            tensors = {name: file.get_tensor(name) for name in names}
    except (safetensors.SafetensorError, AttributeError, TypeError, ValueError) as error:
        raise CheckpointError(f"{path} is cut short, or is no safetensors file: {error}") from None
    if not {_VERSION, _ENTRIES, _CHECKSUM} & metadata.keys():
        return {name: Entry(((places.DICT, name),), array) for name, array in tensors.items()}
    version, text = metadata.get(_VERSION, ""), metadata.get(_ENTRIES, "")
    if version.isdecimal() and int(version) > VERSION:
        raise CheckpointError(
            f"{path} has format version {version}, and this pijit reads up to {VERSION}"
        )
    if version != str(VERSION) or metadata.get(_CHECKSUM) != str(zlib.crc32(text.encode())):
        raise CheckpointError(f"{path} is damaged: its list of entries fails its checksum")
    entries: dict[str, Entry] = {}
    name = "its list of entries"
    try:
        for stored in json.loads(text):
            name = f"`{stored['name']}`"
            entries[stored["name"]] = _entry(stored, tensors, entries)
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise CheckpointError(f"{path} is damaged: {name} cannot be read ({error})") from None
    return entries


def _entry(stored: dict[str, Any], tensors: dict[str, Tensor], earlier: dict[str, Entry]) -> Entry:
    path = tuple((kind, encoding.from_json(key)) for kind, key in stored["path"])
    if "same" in stored:
        return Entry(path, earlier[stored["same"]].value)
    if stored["name"] not in tensors:
        raise ValueError("its tensor is missing")
    if _checksum(tensor := tensors[stored["name"]]) != stored["crc32"]:
        raise ValueError("it fails its checksum")
    return Entry(path, encoding.decode(tensor, stored))
