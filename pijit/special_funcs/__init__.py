"""The infer table: what a known callable means in a graph. Importing it fills the table."""

from pijit.special_funcs import (  # noqa: F401
    attributes,
    builtin_functions,
    classes,
    containers,
    definitions,
    iterators,
    math_module,
    numbers,
    numpy,
)
