"""Every test verifies each graph, fails on an internal error, and has a cache of its own."""

import os
import tempfile

_cache = tempfile.TemporaryDirectory(prefix="pijit-tests-")
os.environ["PIJIT_DEBUG"] = "1"
os.environ.setdefault("PIJIT_CACHE_DIR", _cache.name)
for _name in ("PIJIT_SYNTAX_LEVEL", "PIJIT_DISABLE"):
    os.environ.pop(_name, None)
