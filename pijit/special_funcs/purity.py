"""Which callables only compute, and which values cannot make them run the user's code.

A *numerical* function on *inert* operands can at most write to their elements. An array that has
no native form, such as one of float16 or of records, is inert once a check has shown that it holds
no objects.

    np.argsort, on f64[?] or on a checked object<ndarray>  ->  a typed call
"""

from __future__ import annotations

import builtins
import cmath
import functools
import math
import operator
import sys
import types as python_types
from collections.abc import Sequence
from typing import Any

import numpy as np

from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract
from pijit.guards.hints import ITEM, Hint
from pijit.ir import types
from pijit.ir.types import BOOL, Object, Type
from pijit.ir.values import Constant, Value
from pijit.ops import numerics

_TEXT = (str, bytes)
_SCALAR_CLASSES = {cls for cls in np.sctypeDict.values() if cls not in (np.object_, np.void)}
_INDEX_TRICKS: set[Any] = {type(each) for each in (np.r_, np.c_, np.s_, np.mgrid, np.ogrid)}
_INERT_CLASSES = {*_TEXT, int, range, type(Ellipsis), *_SCALAR_CLASSES, *_INDEX_TRICKS}
_HOLDERS = (Object(np.ndarray), Object(np.void))  # inert unless their dtype has objects in it
_DISPATCHER = type(np.sum)
_BUILTINS = (
    "abs ascii bin bool chr complex divmod float format hash hex int len max min oct ord pow "
    "repr round str sum"
)
_NUMPY = (
    "arange array asanyarray asarray asarray_chkfinite ascontiguousarray asfortranarray bartlett "
    "blackman broadcast_shapes diag_indices dtype empty eye finfo frombuffer full hamming hanning "
    "identity iinfo indices isdtype isfortran isscalar issubdtype kaiser ndim ones promote_types "
    "require tri tril_indices triu_indices zeros"
)
# These touch files, or an array's header, or call what they are given or what the user has set.
_NEVER_METHODS = frozenset("resize setflags tofile dump setfield".split())
_NEVER_FUNCTIONS = frozenset(
    "save savez savez_compressed savetxt apply_along_axis apply_over_axes piecewise "
    "array2string array_repr array_str geterr seterr save_npz load_npz rand random "
    "random_array".split()
)
_PURE_MODULES = ("numpy.fft.", "numpy.polynomial.", "scipy.special.")
# Python code that runs none of the user's, but may change the attributes of its own objects.
_RECORD_MODULES = ("scipy.sparse._", "numpy.matrixlib.")
# These of SciPy's may overwrite an operand, but draw no random numbers and have no other effect.
_FORESEEABLE = {
    "scipy.linalg": "block_diag cho_factor cho_solve cholesky circulant det eigh eigh_tridiagonal "
    "eigvalsh inv lu lu_factor lu_solve norm pinv pinvh qr solve solve_banded solve_toeplitz "
    "solve_triangular solveh_banded svd svdvals toeplitz",
    "scipy.fft": "dct dctn dst fft fft2 fftn idct idctn idst ifft ifft2 ifftn irfft irfft2 rfft "
    "rfft2",
    "scipy.signal": "convolve convolve2d correlate correlate2d detrend fftconvolve hilbert lfilter "
    "medfilt",
    "scipy.ndimage": "binary_dilation binary_erosion convolve convolve1d correlate correlate1d "
    "distance_transform_edt gaussian_filter gaussian_filter1d label laplace map_coordinates "
    "maximum_filter median_filter minimum_filter sobel uniform_filter uniform_filter1d",
    "scipy.integrate": "cumulative_trapezoid simpson trapezoid",
    "scipy.spatial.distance": "cdist pdist",
}
_RANDOM_CLASSES = "Generator RandomState SeedSequence PCG64 PCG64DXSM MT19937 Philox SFC64".split()


@functools.cache
def _numerical() -> dict[int, Any]:
    found = [getattr(builtins, name) for name in _BUILTINS.split()]
    found += [getattr(np, name) for name in _NUMPY.split()]
    found += [*_SCALAR_CLASSES, *(cls.__getitem__ for cls in _INDEX_TRICKS)]
    numpys = {np.ndarray, np.ufunc, np.dtype, *(c for s in _SCALAR_CLASSES for c in s.__mro__[:-1])}
    for owner in (math, cmath, operator, int, float, complex, *_TEXT, *numpys):
        found += [
            member
            for name, member in vars(owner).items()
            if name[0] != "_" and name not in _NEVER_METHODS and callable(member)
        ]
    return {id(function): function for function in found if function is not operator.call}


def is_numerical(function: Any) -> bool:
    """Whether, on inert operands, it does nothing but compute and maybe write to their elements."""
    cls = type(function)
    if id(function) in _numerical():
        return True
    if cls is np.ufunc:  # One that has only a loop for objects is made from Python code.
        return not function.types or any("O" not in loop for loop in function.types)
    if cls is _DISPATCHER:
        return function.__name__ not in _NEVER_FUNCTIONS
    if cls is python_types.FunctionType:
        is_pure = f"{function.__globals__.get('__name__')}.".startswith(_PURE_MODULES)
        return (is_pure or is_for_records(function)) and function.__name__ not in _NEVER_FUNCTIONS
    return is_random(function) or _makes_generator(function) or is_for_records(function)


def is_foreseeable(function: Any) -> bool:
    """Whether it stays a PyExecute, but a trial on stand-ins can tell the type of its result."""
    return function is not None and any(
        vars(module).get(name) is function
        for home, names in _FORESEEABLE.items()
        if (module := sys.modules.get(home)) is not None
        for name in names.split()
    )


def is_for_records(function: Any) -> bool:
    """Whether it is a class of sparse or dense matrices, or a function that comes with those."""
    if isinstance(function, type):
        return function is np.matrix or function.__module__.startswith(_RECORD_MODULES)
    is_python = isinstance(function, python_types.FunctionType)
    return is_python and str(function.__globals__.get("__name__")).startswith(_RECORD_MODULES)


def _is_from_numpy_random(function: Any) -> bool:
    compiled = ("cython_function_or_method", "builtin_function_or_method", "method_descriptor")
    if type(function) is python_types.MethodType:
        owner, function = type(function.__self__), function.__func__
        if not owner.__module__.startswith("numpy.random"):
            return False
    if type(function).__name__ not in compiled:
        return False
    owner = getattr(function, "__objclass__", function)
    return str(owner.__module__).startswith("numpy.random")


def is_random(function: Any) -> bool:
    """Whether it changes one of NumPy's generators: a method, or a legacy function."""
    if not _is_from_numpy_random(function):
        return False
    owner, _, name = function.__qualname__.rpartition(".")
    if not owner:
        return name in ("seed", "sample", "ranf")
    return owner in _RANDOM_CLASSES[:2] and not name.endswith(("_state", "spawn", "__"))


def _makes_generator(function: Any) -> bool:
    if isinstance(function, type):
        return _is_generator_class(function)
    return _is_from_numpy_random(function) and function.__qualname__ == "default_rng"


def _is_generator_class(cls: type) -> bool:
    return cls.__module__.startswith("numpy.random") and cls.__name__ in _RANDOM_CLASSES


def is_builtin(function: Any) -> bool:
    """Whether it belongs to Python itself."""
    if type(function).__module__ != "builtins":
        return False
    owner = getattr(function, "__objclass__", function)
    if isinstance(owner, python_types.FunctionType):
        return is_definition_helper(owner)
    return getattr(owner, "__module__", None) in ("builtins", "_operator", "math", "cmath")


def is_definition_helper(function: Any) -> bool:
    is_python = isinstance(function, python_types.FunctionType)
    return is_python and str(function.__module__).startswith("pijit.special_funcs")


def _is_inert_class(cls: type | None) -> bool:
    if cls is None:
        return False
    # Another library's number, such as bfloat16, is a scalar that no Python code has subclassed.
    is_number = issubclass(cls, np.generic) and cls.__module__ == "ml_dtypes"
    is_dtype = issubclass(cls, np.dtype)
    return cls in _INERT_CLASSES or is_number or is_dtype or _is_generator_class(cls)


def _is_inert_type(kind: Type) -> bool:
    if isinstance(kind, Object):
        return _is_inert_class(kind.cls)
    if isinstance(kind, types.Tuple):
        return all(map(_is_inert_type, kind.items))
    return not isinstance(kind, types.Union) or all(map(_is_inert_type, kind.members))


def is_inert(b: Builder, value: Abstract) -> bool:
    value = b.state.resolve(value)
    if (parts := b.parts(value)) is not None:
        simple = parts.kind in (kinds.TUPLE, kinds.LIST, kinds.SLICE, kinds.RANGE)
        return simple and all(is_inert(b, item) for item in parts.items)
    if isinstance(value, Constant) and isinstance(value.value, type):
        return value.value.__module__ in ("builtins", "numpy") or _is_inert_class(value.value)
    if isinstance(value, Constant) and isinstance(value.value, np.ufunc):
        return is_numerical(value.value)
    return ("inert", value) in b.state.reads or _is_inert_type(b.type_of(value))


def vouch_for(b: Builder, values: Sequence[Abstract]) -> None:
    """Check that the arrays among these that have no native form hold no objects."""
    for position, value in enumerate(map(b.state.resolve, values)):
        with b.detailed(position):
            if (parts := b.parts(value)) is not None:
                vouch_for(b, parts.items if parts.kind in (kinds.TUPLE, kinds.LIST) else ())
            elif isinstance(value, Value) and value.type in _HOLDERS and not is_inert(b, value):
                _vouch_for_one(b, value)


def _vouch_for_one(b: Builder, value: Value) -> None:
    examples: list[Any] = [
        each for each in b.hint_of(value).examples if type(each) is value.type.cls
    ]
    if b.state.checkpoint is None or b.failed("holds no objects"):
        return
    if not any(example.dtype.hasobject for example in examples):
        holds_none = b.emit(numerics.HOLDS_NO_OBJECTS, [value], BOOL)
        b.check(holds_none, "holds no objects", guard=True)
        b.state.reads["inert", value] = True, numerics.HOLDS_NO_OBJECTS.reads


def is_numeric_data(b: Builder, value: Abstract) -> bool:
    """Inert, or expected to be: a list of numbers, a matrix, or a numerical function's result."""
    value = b.state.resolve(value)
    if (parts := b.parts(value)) is not None and parts.kind in (kinds.TUPLE, kinds.LIST):
        return all(is_numeric_data(b, item) for item in parts.items)
    if is_inert(b, value) or is_untyped_result(b, value) or is_for_records(b.class_of(value)):
        return True
    return b.class_of(value) in (list, tuple) and _expects_inert(b.type_of(value), b.hint_of(value))


def is_untyped_result(b: Builder, value: Abstract) -> bool:
    """Whether a numerical function returned it, and no run has shown its type yet."""
    return ("numeric", value) in b.state.known


def _expects_inert(kind: Type | None, hint: Hint, depth: int = 0) -> bool:
    if kind in (Object(list), Object(tuple)) and depth < 4:
        item = hint.part(ITEM)
        return _expects_inert(item.consult(), item, depth + 1)
    if kind in _HOLDERS:  # Arrays that differ in shape or layout join to this too.
        return not any(getattr(each, "dtype", None) == "O" for each in hint.examples)
    if isinstance(kind, types.Union):
        return all(_expects_inert(member, hint, depth) for member in kind.members)
    return kind is None or _is_inert_type(kind) or is_for_records(kind.cls)


def is_plain(b: Builder, value: Abstract) -> bool:
    """Whether it is of one of Python's own types, or a number or array."""
    value = b.state.resolve(value)
    if ("plain", value) in b.state.known or isinstance(value, Constant):
        return True
    objects = [member for member in types.members(b.type_of(value)) if isinstance(member, Object)]
    return all(each.cls is not None and each.cls.__module__ == "builtins" for each in objects)
