"""Writes a file so that a failure or a kill at any moment leaves the old one whole.

with replacing("model.onnx") as partial:
    Path(partial).write_bytes(data)
"""

from __future__ import annotations

import contextlib
import errno
import os
import secrets
import stat
from collections.abc import Iterator


@contextlib.contextmanager
def replacing(given: str | os.PathLike[str]) -> Iterator[str]:
    """The path of a new file, which takes the place and the mode of the old one at the end."""
    path = os.path.realpath(given)
    if os.path.isdir(path) or not os.path.basename(given):
        raise IsADirectoryError(errno.EISDIR, "The path has to name a file", os.fspath(given))
    if os.path.exists(path) and not os.path.isfile(path):
        raise OSError(f"{path} is not a regular file, and saving would replace it")
    folder, name = os.path.split(path)
    partial = os.path.join(folder, f".{name[:50]}.{secrets.token_hex(4)}.partial")
    try:
        with open(partial, "xb"):
            mode = stat.S_IMODE(os.stat(path if os.path.exists(path) else partial).st_mode)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, path) from None
    try:
        yield partial
        _flush(partial)
        os.chmod(partial, mode)
        os.replace(partial, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(partial)
    with contextlib.suppress(OSError):  # Not every file system can do this for a folder.
        _flush(folder)


def _flush(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
