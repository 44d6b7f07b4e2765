"""The version that this package describes. `pijit.builds` keeps unknown ones away from it."""

import sys

VERSION: tuple[int, int] = sys.version_info[:2]
