"""Which interpreters this package describes.

Bytecode and object layouts change with every release, so an unknown interpreter is refused
before anything else is looked at:

    check_version()  # ImportError on PyPy, on 3.15, or without the GIL
"""

import sys
import sysconfig

VERSION: tuple[int, int] = sys.version_info[:2]


def check_version() -> None:
    """Raise ImportError on anything but CPython 3.11 to 3.14 with the GIL."""
    name, (major, minor) = sys.implementation.name, sys.version_info[:2]
    if name != "cpython" or not (3, 11) <= (major, minor) <= (3, 14):
        raise ImportError(f"pijit needs CPython 3.11 to 3.14, and this is {name} {major}.{minor}")
    if (major, minor) >= (3, 13) and sysconfig.get_config_var("Py_GIL_DISABLED"):
        raise ImportError("pijit needs CPython with the GIL, and this is a free-threaded build")
