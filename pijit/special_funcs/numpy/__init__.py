"""NumPy in the infer table. What has no entry here is still a typed call to NumPy itself."""

from pijit.special_funcs.numpy import (  # noqa: F401
    creation,
    definitions,
    errstate,
    indexing,
    reductions,
    ufuncs,
    views,
)
