"""`python -m pijit`."""

import sys

from pijit.insight.cli import main

if __name__ == "__main__":
    sys.exit(main())
