"""Object files on disk, so that a second process does not compile what a first one did.

What is read from here is executed. So only a directory that belongs to this user alone is used,
and an entry carries a checksum that covers its key. Any trouble is a miss, never an error.

    name = key(text, "O2")
    write(name, image)
    assert read(name) in (image, None)
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import sys
from collections.abc import Iterator

LIMIT_BYTES = 256 << 20

_CHECKSUM_BYTES = hashlib.sha256().digest_size
# The directory may be one that the user keeps other files in, and those are never deleted.
_OURS = r"[0-9a-f]{64}\.(o|[0-9a-f]{16}\.tmp)"


def key(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


def directory() -> str:
    """`PIJIT_CACHE_DIR`, or else `pijit` in the user's cache directory."""
    if chosen := os.environ.get("PIJIT_CACHE_DIR"):
        return os.path.abspath(os.path.expanduser(chosen))
    default = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(default), "pijit")


def read(name: str) -> bytes | None:
    """The image stored under this key, if it is there and intact."""
    with contextlib.suppress(OSError), _opened() as folder:
        with open(os.open(f"{name}.o", os.O_RDONLY, dir_fd=folder), "rb") as file:
            _require_private(file.fileno())
            checksum, image = file.read(_CHECKSUM_BYTES), file.read()
            if checksum == _checksum(name, image):
                with contextlib.suppress(OSError):  # A read-only cache still serves.
                    os.utime(file.fileno())
                return image
    return None


def write(name: str, image: bytes) -> None:
    """Store an image. Readers see all of it or none of it."""
    draft = f"{name}.{os.urandom(8).hex()}.tmp"
    with contextlib.suppress(OSError), _opened() as folder:
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
        try:
            with open(descriptor, "wb") as file:
                file.write(_checksum(name, image) + image)
            os.replace(draft, f"{name}.o", src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            os.unlink(draft, dir_fd=folder)
            raise
        # Listing the directory is slow, so do it once per 64th of the limit written. Drawing
        # the lot from the key needs no count, which short-lived processes could not keep.
        if int(name, 16) % LIMIT_BYTES < 64 * len(image):
            _trim(folder)


def usage() -> tuple[int, int]:
    """The number of entries that can be used, and their bytes."""
    if os.path.isdir(directory()):
        with contextlib.suppress(OSError), _opened() as folder:
            sizes = [size for _, size, _ in _entries(folder)]
            return len(sizes), sum(sizes)
    return 0, 0


def clear() -> int:
    """Delete every entry and nothing else. Returns how many there were."""
    if not os.path.exists(directory()):
        return 0
    with _opened() as folder:
        entries = _entries(folder)
        for _, _, name in entries:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(name, dir_fd=folder)
    return len(entries)


def _checksum(name: str, image: bytes) -> bytes:
    return hashlib.sha256(name.encode() + image).digest()


def _require_private(descriptor: int) -> None:
    status = os.fstat(descriptor)
    if status.st_uid != os.geteuid() or status.st_mode & 0o022:
        raise PermissionError("others can write to the cache")


@contextlib.contextmanager
def _opened() -> Iterator[int]:
    """The directory as a descriptor, so that it cannot be swapped after it was checked."""
    path = directory()
    if not os.path.isabs(path):
        raise FileNotFoundError("the user has no home directory")
    os.makedirs(path, 0o700, exist_ok=True)
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        _require_private(folder)
        yield folder
    finally:
        os.close(folder)


def _entries(folder: int) -> list[tuple[int, int, str]]:
    """The time of last use, the size and the name of each."""
    found = []
    for name in os.listdir(folder):
        if re.fullmatch(_OURS, name):
            with contextlib.suppress(FileNotFoundError):
                status = os.stat(name, dir_fd=folder)
                found.append((status.st_mtime_ns, status.st_size, name))
    return found


def _trim(folder: int) -> None:
    """Keep the most recently used entries, leaving room for the writes until the next trim."""
    total = 0
    for _, size, name in sorted(_entries(folder), reverse=True):
        total += size
        if total > LIMIT_BYTES * 3 // 4:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(name, dir_fd=folder)
