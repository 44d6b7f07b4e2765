"""The table of operators. A function's signature is all that is declared of it.

Positional parameters are the inputs and keyword-only ones the attributes. An attribute that a later
opset made an input goes to the parameter of its name. An annotation says what is wanted:

    @operator("Squeeze")
    def squeeze(x: Tensor, axes: Ints | None = None) -> Tensor: ...

`Ints` and `Floats` are tuples of Python numbers, `Int` and `Float` one such number, and `Dtype` a
NumPy dtype. The keywords `opset` and `outputs` get the model's opset and the count of results.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

Tensor = Any  # an array, or a NumPy scalar
Ints = tuple[int, ...]
Floats = tuple[float, ...]
Int = int
Float = float
Dtype = Any
F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Any]
    inputs: tuple[inspect.Parameter, ...]
    parameters: dict[str, inspect.Parameter]
    choices: dict[str, tuple[Any, ...]]  # the supported values of some attributes

    def parameter(self, position: int) -> inspect.Parameter:
        """The last one may take any number of inputs."""
        return self.inputs[min(position, len(self.inputs) - 1)]

    @property
    def gives_tuple(self) -> bool:
        return str(self.function.__annotations__["return"]).startswith("tuple")


OPERATORS: dict[str, Operator] = {}


def operator(*names: str, **choices: tuple[Any, ...]) -> Callable[[F], F]:
    def register(function: F) -> F:
        parameters = dict(inspect.signature(function).parameters)
        inputs = tuple(each for each in parameters.values() if each.kind != each.KEYWORD_ONLY)
        OPERATORS.update(dict.fromkeys(names, Operator(function, inputs, parameters, choices)))
        return function

    return register


def form_of(parameter: inspect.Parameter) -> str:
    return str(parameter.annotation).removesuffix(" | None")


def in_form(form: str, array: Any) -> Any:
    """A constant input as a parameter of this form wants it."""
    if form in ("Ints", "Floats"):
        return tuple(array.ravel().tolist())
    return array.item() if form in ("Int", "Float") else array[()]
