"""Questions about NumPy's and SciPy's error states, and about what an array may hold."""

from __future__ import annotations

from pijit.ir.graph import DEFINITIONS, ERRSTATE, Op

# attrs: flags. Whether `np.errstate` ignores all of these floating-point errors.
IGNORES = Op("ignores", reads=ERRSTATE, repeatable=True)
# inputs: whether all went well, and the errors that it would be otherwise. Whether NumPy has
# nothing new to say: it ignores them, or has warned from here and would not be heard again.
MUTED = Op("muted", reads=ERRSTATE)
# attrs: question, a Python function of nothing that only reads another library's error state.
ASK = Op("ask", reads=ERRSTATE, repeatable=True)
# inputs: an `ndarray` or a `void`, as an object. Whether its elements are free of Python objects.
HOLDS_NO_OBJECTS = Op("holds_no_objects", reads=DEFINITIONS, repeatable=True)
# inputs: a vector of records as an object, and a name. The array of that field; it exits unless
# that has the result's type.
FIELD = Op("field", reads=DEFINITIONS, exits=True, kept=True, repeatable=True)
