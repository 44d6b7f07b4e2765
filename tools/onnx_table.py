"""Writes docs/onnx-operators.md from the tables of `pijit.export` and `pijit.load`."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable

import numpy as np
from pages import write_or_check

from pijit.onnx import adapters, ascend, freezing, maths
from pijit.onnx.operators import OPERATORS
from pijit.onnx.source import CONTROL

SCIPY = "erf erfc expit log_expit logit ndtr xlog1py xlogy".split()
assert adapters.layers and {*SCIPY} <= {*maths.RULES}


def listed(names: Iterable[str]) -> str:
    return textwrap.fill(", ".join(f"`{name}`" for name in sorted(names)) + ".", 100)


def page() -> str:
    ufuncs = [name for name in maths.RULES if isinstance(getattr(np, name, None), np.ufunc)]
    ufuncs += ["conjugate", "divmod", "modf", "positive"]
    shortcuts = (f"{'np' if f is np.pad else 'nn'}.{f.__name__}" for f in freezing.SHORTCUTS)
    limits = [
        f"| `{name}` | `{key}` | "
        + ", ".join(dict.fromkeys(_shown(value) for value in values))
        + " |"
        for name, operator in sorted(OPERATORS.items())
        for key, values in operator.choices.items()
        if key not in ("opset", "auto_pad", "direction", "nearest_mode", "approximate")
    ]
    sections = [
        "# ONNX operators",
        "`python tools/onnx_table.py` writes this page. [ONNX](onnx.md) is the manual.",
        "## What `export` writes",
        "These ufuncs of NumPy's:",
        listed(ufuncs),
        "These of `scipy.special`:",
        listed(SCIPY),
        "Outside a transform, these calls have a shorter form than their parts:",
        listed(shortcuts),
        "## What `load` reads",
        listed([*OPERATORS, *CONTROL]),
        "An attribute or input in this table may have only these values:",
        "\n".join(["| Operator | Attribute or input | Values |", "| --- | --- | --- |", *limits]),
        '## What `target="ge"` allows',
        listed(ascend.OPERATORS),
    ]
    return "\n\n".join(sections) + "\n"


def _shown(value: object) -> str:
    if isinstance(value, tuple):
        return " with ".join(map(_shown, dict.fromkeys(value)))
    return "absent" if value is None else f"`{value}`"


if __name__ == "__main__":
    write_or_check("onnx-operators.md", page)
