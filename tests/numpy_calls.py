"""Calls of NumPy's functions, for the tests, the benchmark and the docs that cover the whole table.

A call is a line of Python over operands with fixed names. Most functions need no listing: they get
those of a few generic calls that NumPy accepts, and a variant for each well-known keyword.

    calls_of("np.cumsum")  ->  ["np.cumsum(a)", "np.cumsum(a, axis=ax)", ...]
"""

import functools
import importlib
import inspect
import math
import re
import warnings

import numpy as np

from pijit.special_funcs import purity, table

try:
    import scipy.special as special
except ImportError:
    special = None

OPERANDS = {
    "a": "an array",
    "b": "another of its shape",
    "k": "a mask of its shape",
    "j": "integers of its shape",
    "v": "a vector",
    "w": "another of its length",
    "u": "a sorted vector",
    "t": "a short vector",
    "i": "indices into the vector",
    "m": "a square matrix that is positive definite",
    "p": "points in space, one to a row",
    "s": "a NumPy scalar",
    "n": "the length of the vector",
    "r": "the side of the matrix",
    "ax": "an axis",
    "rng": "a Generator",
    "old": "a RandomState",
}
GENERIC = "(a) (a,b) (j) (j,j) (m) (m,m) (v,w) (a,2) (n) (a,b,a) (2,a)".split()
GENERIC_METHODS = "() (2) (b) (m)".split()
KEYWORDS = {
    "axis": "axis=ax",
    "keepdims": "axis=ax, keepdims=True",
    "dtype": "dtype=np.float32",
    "ddof": "ddof=1",
    "k": "k=1",
    "norm": "norm='ortho'",
}
UFUNC_KEYWORDS = ("out=b", "out=b, where=k", "dtype=np.float64")

# The arguments of the functions that no generic call suits, or none that is typical.
LISTED = {
    **dict.fromkeys(("acosh", "arccosh"), "(j); (a); (s, dtype=float)"),
    "append": "(v, w); (a, b, axis=ax)",
    "arange": "(n); (2, n, 3); (0.5, n, 0.25)",
    "argpartition": "(a, 1)",
    "array": "(a); ([s, 1, 2.5]); ([v, w]); (a, np.float32)",
    "array_split": "(a, 2); (a, [1, 3], axis=ax)",
    "astype": "(a, np.float32); (a, bool); (j, np.int8)",
    "average": "(a); (a, ax, b); (v, weights=w)",
    "bincount": "(i); (i, w); (i, minlength=5)",
    "block": "([[m, m], [m, m]])",
    "fromiter": "(v, float); ([1, n, 3], np.int32)",
    "broadcast_arrays": "(a, s); (m, m[0])",
    "broadcast_to": "(v, (2, n))",
    "can_cast": "(a.dtype, np.float32)",
    "choose": "(j % 2, [a, b])",
    "clip": "(a, 0, 2); (a, b, None); (a, -1.5, b)",
    "column_stack": "([v, w]); ((m, m[0]))",
    "compress": "(v > 0, v)",
    "concat": "([a, b])",
    "concatenate": "([a, b]); ((a, b, a), axis=ax); ([a, j], None)",
    "convolve": "(v, t); (v, t, 'same'); (t, v, 'valid')",
    "copyto": "(a, b); (a, s, where=k)",
    "correlate": "(v, t); (v, t, 'full')",
    "cross": "(p, p[::-1]); (p[0], p[-1])",
    "delete": "(v, 1); (a, [0, 1], axis=ax)",
    "diag": "(m); (t); (t, 1); (m, -1)",
    "diag_indices": "(n)",
    "diagflat": "(t)",
    "diff": "(a); (a, 2, axis=ax)",
    "digitize": "(a, u); (s, u, right=True)",
    "dot": "(m, m[0]); (v, w); (m, m); (a, s)",
    "dsplit": "(a[..., None], 1)",
    "dstack": "([a, b])",
    "dtype": "(np.float32); ('i2')",
    "einsum": "('ij,j->i', m, m[0]); ('ij,ij', m, m); ('ii->i', m); ('...i,...i->...', a, b)",
    "empty": "(n).shape; ((r, r), a.dtype).strides",
    "empty_like": "(a).shape; (a, np.int8).strides",
    "expand_dims": "(a, ax)",
    "extract": "(k, a)",
    "eye": "(r); (r, 3, -1, int)",
    "fftfreq": "(n); (n, 0.5)",
    "fill": "(s)",
    "fill_diagonal": "(m, s)",
    "finfo": "(a.dtype).eps",
    "full": "(n, s); ((r, r), 7, a.dtype)",
    "full_like": "(a, s); (a, 2.5, float)",
    "geomspace": "(1, 100, n)",
    "histogram": "(a); (a, 7, (-1, 2.5))",
    "histogram2d": "(v, w)",
    "histogramdd": "(p)",
    "hsplit": "(m, [1])",
    "hstack": "([a, b]); ([s, v])",
    "identity": "(r)",
    "iinfo": "(j.dtype).max",
    "indices": "((r, r))",
    "inner": "(v, w); (m, m)",
    "insert": "(v, 1, s)",
    "interp": "(a, u, w); (s, u, w, 0, 1)",
    "isdtype": "(a.dtype, 'real floating')",
    "issubdtype": "(a.dtype, np.floating)",
    "item": "(0)",
    "ix_": "(i[:5], i[:3])",
    "kron": "(m, m[:2, :2])",
    "linspace": "(0, 1, n); (s, 5, n, endpoint=False)",
    "logspace": "(0, 1, n)",
    "matmul": "(m, m[0]); (m, m); (v, w); (p, p[:3].T)",
    "matrix_power": "(m, 2)",
    "meshgrid": "(m[0], m[0]); (t, v, indexing='ij')",
    "moveaxis": "(a, ax, 0)",
    "multi_dot": "([m, m, m[0]])",
    "nanpercentile": "(a, 30)",
    "nanquantile": "(a, 0.3)",
    "norm": "(a); (a, axis=ax); (v, 1); (v, np.inf); (a, axis=ax, keepdims=True)",
    "outer": "(m[0], m[0]); (t, v)",
    "pad": "(a, 1); (v, (2, 0), 'edge'); (m, 1, 'reflect'); (v, 2, 'wrap')",
    "partition": "(a, 1)",
    "percentile": "(a, 30); (a, [5, 50]); (a, 99.5, axis=ax)",
    "place": "(a, k, t)",
    "polyfit": "(v, w, 2)",
    "polymul": "(v, t)",
    "polyval": "(t, a); (v, s)",
    "promote_types": "(a.dtype, np.int8)",
    "put": "(v, i, w)",
    "put_along_axis": "(v, i, s, 0)",
    "putmask": "(a, k, b)",
    "quantile": "(a, 0.3); (a, (0.25, 1)); (a, 0.5, axis=ax, keepdims=True)",
    "ravel_multi_index": "((i, i), (n, n))",
    "repeat": "(a, 2); (a, 3, axis=ax); (v, i % 3)",
    "reshape": "(a, -1); (m, (1, -1, r)); (a, (2, -1))",
    "resize": "(a, n)",
    "result_type": "(a, s)",
    "rfftfreq": "(n)",
    "roll": "(a, 1); (a, -2, ax)",
    "rollaxis": "(a, ax)",
    "round": "(a); (a, 1); (s, -1)",
    "searchsorted": "(u, a); (u, s, 'right')",
    "select": "([k, a > 1], [a, b], 0)",
    "sliding_window_view": "(v, 2); (a, 2, axis=ax)",
    "solve": "(m, m[0]); (m, m)",
    "split": "(a, [1]); (a, 2, axis=ax)",
    "stack": "([a, b]); ([a, b, j], axis=ax)",
    "swapaxes": "(a, ax, 0)",
    "take": "(v, i); (a, [1, 0], axis=ax); (v, i - 3, mode='clip')",
    "take_along_axis": "(a, j % 2, ax); (v, i, 0)",
    "tensordot": "(m, m); (m, m[0], 1); (p, p, (0, 0))",
    "tile": "(a, 2); (v, (2, 1))",
    "tri": "(r); (r, 3, 1)",
    "tril_indices": "(r)",
    "triu_indices": "(r, 1)",
    "unique": "(a); (j, return_counts=True); (a, return_inverse=True)",
    "unravel_index": "(i, (n, 2))",
    "vander": "(v, 3)",
    "view": "(a.dtype); (np.uint8)",
    "vsplit": "(m, [1])",
    "vstack": "([a, b]); ((m, m[0]))",
    "where": "(k, a, b); (k, 1, a); (k)",
    # What a NaN becomes in an unsigned integer depends on the path that NumPy's loop takes.
    **dict.fromkeys(("uint32", "uint64", "uintc", "uintp", "uint", "ulong"), "(j); (s)"),
    **dict.fromkeys(("ones", "zeros"), "(n); ((r, r), a.dtype)"),
    **dict.fromkeys(("packbits", "unpackbits"), "(j.astype(np.uint8))"),
}
LISTED_UFUNC_METHODS = {
    "reduce": "np.add.reduce(a); np.maximum.reduce(a, ax); np.logical_or.reduce(k, None)",
    "accumulate": "np.add.accumulate(a); np.minimum.accumulate(a, ax)",
    "outer": "np.subtract.outer(m[0], m[0]); np.multiply.outer(t, a)",
    "at": "np.add.at(v, i, w); np.maximum.at(v, i, s)",
    "reduceat": "np.add.reduceat(v, i[:3])",
}
LISTED_DRAWS = {
    "choice": "(t); (3, p=t / t.sum()); (v, n)",
    "normal": "(size=n); (s, 2); (a, 0.5)",
    "uniform": "(size=n); (s, 2); (a, 30)",
    **dict.fromkeys(("integers", "randint"), "(100, size=n); (s, 7); (-3, r, n, np.int8)"),
    **dict.fromkeys(("rand", "randn"), "(n); (); (r, 2)"),
}
DRAWS = "(size=n) (2.0,size=n) (0.5,size=n) (2,0.5,n) (2,3,n) (n) (1,2,3,n) (3,3,2,n) (v)".split()
DRAWS_ALONE = "() (2.0) (0.5) (2,0.5) (2,3)".split()
_MODULES = ("np", "np.linalg", "np.fft", "np.lib.stride_tricks", *["special"] * bool(special))
_OWNERS = {
    "a": np.ndarray,
    "s": np.float64,
    "rng": np.random.Generator,
    "old": np.random.RandomState,
}
_SCOPE = {"np": np, "special": special}


@functools.cache
def public_names():
    """Each function, method and attribute by how a call spells it: `np.fft.fft`, `a.sum`."""
    importlib.import_module("numpy.fft")
    found = {}
    for prefix in _MODULES:
        module = eval(prefix, _SCOPE)
        for name in getattr(module, "__all__", None) or dir(module):
            value = vars(module).get(name)
            if callable(value) and name[0] != "_" and not _is_exception(value):
                found[f"{prefix}.{name}"] = value
    for prefix, cls in (*_OWNERS.items(), ("np.ufunc", np.ufunc)):
        for name in (name for name in dir(cls) if name[0] != "_"):
            found[f"{prefix}.{name}"] = inspect.getattr_static(cls, name)
    return found


def _is_exception(value):
    return isinstance(value, type) and issubclass(value, BaseException)


def table_names():
    """One name for each public thing of NumPy's that has an entry, and for each ufunc."""
    # Iterators are no results to compare, so test_generators.py has those.
    known = {id(each) for each in table.known_functions() if not hasattr(each, "__next__")}
    names = {}
    for name, value in sorted(public_names().items()):
        if id(value) in known or (isinstance(value, np.ufunc) and name.startswith("np.")):
            names.setdefault(id(value), name)
    return sorted(names.values())


def function_of(call):
    """The call as a function of its operands, and their names."""
    words = re.findall(r"(?<![\w.'])([a-z]+)(?![\w=']|,[a-z.]*->)", re.sub(r"'[^']*'", "", call))
    names = [name for name in OPERANDS if name in words]
    return eval(f"lambda {', '.join(names)}: {call}", dict(_SCOPE)), names


def scrambled(shape, start=0):
    """Whole numbers from 0 to 96 with no long runs."""
    return ((np.arange(math.prod(shape)) + start) * 37 % 97).reshape(shape)


def everyday(size=132):
    """Makers of float64 operands of about `size` elements, on which few functions complain."""
    side = max(2, math.isqrt(size))
    shape = (side, max(2, size // side))
    noise = np.random.default_rng

    def matrix():
        values = noise(3).random((side, side))
        return values + values.T + side * np.eye(side)

    return {
        "a": lambda: noise(0).uniform(0.05, 0.95, shape),
        "b": lambda: noise(1).uniform(0.05, 0.95, shape),
        "k": lambda: noise(2).random(shape) < 0.5,
        "j": lambda: scrambled(shape) % 9 + 1,
        "v": lambda: noise(4).uniform(0.05, 0.95, size),
        "w": lambda: noise(5).uniform(0.05, 0.95, size),
        "u": lambda: np.linspace(0, 1, size),
        "t": lambda: np.array([0.25, 0.5, 1.0]),
        "i": lambda: noise(6).integers(0, size, size),
        "m": matrix,
        "p": lambda: noise(7).random((max(2, size // 3), 3)),
        "s": lambda: np.float64(0.625),
        "n": lambda: size,
        "r": lambda: side,
        "ax": lambda: 1,
        "rng": lambda: noise(8),
        "old": lambda: np.random.RandomState(8),
    }


def _is_accepted(call):
    makers = everyday()
    with warnings.catch_warnings(action="ignore"):
        try:
            function, names = function_of(call)
            function(*(makers[name]() for name in names))
        except Exception:
            return False
    return True


def _first_accepted(name, candidates):
    calls = (name + arguments.replace(",", ", ") for arguments in candidates)
    return [call for call in [next(filter(_is_accepted, calls), None)] if call]


def _listed(name):
    owner, _, last = name.rpartition(".")
    if owner == "np.ufunc":
        return LISTED_UFUNC_METHODS.get(last, "").split("; ")
    listed = LISTED.get(last, "").split("; ") if last in LISTED else []
    if owner not in ("a", "s"):
        return [name + arguments for arguments in listed]
    calls = [name + arguments for arguments in listed if last in ("fill", "item", "view")]
    for arguments in listed if not calls else ():
        # A method takes the function's first argument as its owner.
        first, rest = re.fullmatch(r"\((.*?)(?:, (.*))?\)", arguments).groups()
        first = first if first.isidentifier() else f"({first})"
        calls.append(f"{first if owner == 'a' else 's'}.{last}({rest or ''})")
    return calls


def _with_keywords(call, value):
    if isinstance(value, np.ufunc):
        is_plain = call.startswith("np.") and value.nout == 1 and not value.signature
        extras = UFUNC_KEYWORDS if is_plain else ()
    else:
        extras = [text for keyword, text in KEYWORDS.items() if keyword != "k" or "tri" in call]
    joint = "" if call.endswith("()") else ", "
    return [f"{call[:-1]}{joint}{extra})" for extra in extras]


@functools.cache
def calls_of(name):
    """Calls that NumPy accepts, the most typical first. None for what may have other effects."""
    value, owner = public_names()[name], name.rpartition(".")[0]
    if not callable(value):
        return [name] if owner in ("a", "s") and _is_accepted(name) else []
    if not purity.is_numerical(value) and not any(value is f for f in table.known_functions()):
        return []
    if owner in ("rng", "old") and name[4:] in LISTED_DRAWS:
        return [name + arguments for arguments in LISTED_DRAWS[name[4:]].split("; ")]
    if owner in ("rng", "old"):
        return _first_accepted(name, DRAWS) + _first_accepted(name, DRAWS_ALONE)
    if listed := [call for call in _listed(name) if call and _is_accepted(call)]:
        return listed
    if isinstance(value, np.ufunc) and not value.signature:
        shapes = [f"({','.join((words * 2)[: value.nin])})" for words in ("abab", "jjjj", "ajjj")]
        calls = _first_accepted(name, shapes)
        on_scalars = [re.sub(r"\b[ab]\b", "s", call).replace("j,", "r,") for call in calls]
    else:
        calls = _first_accepted(name, GENERIC_METHODS if owner in ("a", "s") else GENERIC)
        on_scalars = []
    variants = [variant for call in calls for variant in _with_keywords(call, value)]
    return calls + [
        call for call in variants + on_scalars if call not in calls and _is_accepted(call)
    ]
