"""Writes docs/numpy.md, by capturing a call of each NumPy function and reading its graph.

python tools/numpy_table.py            # rewrite the page
python tools/numpy_table.py --check    # fail if it is out of date
"""

import sys
import textwrap
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
from pages import write_or_check

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT), str(ROOT / "tests")]

import numpy_calls  # noqa: E402

import pijit  # noqa: E402
from pijit.abstract.values import Unsupported  # noqa: E402
from pijit.compiler import build_graph  # noqa: E402
from pijit.fallback.levels import needed_level  # noqa: E402
from pijit.guards.feedback import Feedback  # noqa: E402
from pijit.ir.graph import MEMORY, Graph, conflict  # noqa: E402
from pijit.ir.levels import Level  # noqa: E402
from pijit.ops import arrays, objects  # noqa: E402
from pijit.special_funcs import purity  # noqa: E402

FUSED, NATIVE, TYPED, PYTHON = KINDS = "Fused", "Native call", "Typed call", "Python"
GROUPS = {
    "np": "`numpy`",
    "a": "Methods and attributes of arrays",
    "np.ufunc": "Methods of ufuncs",
    "np.linalg": "`numpy.linalg`",
    "np.fft": "`numpy.fft`",
    "np.lib.stride_tricks": "`numpy.lib.stride_tricks`",
    "rng": "`numpy.random.Generator`",
    "old": "The legacy functions of `numpy.random`, and `RandomState`",
    "special": "`scipy.special`",
}
HEAD = """\
# How each NumPy function runs

Every function works under `@jit`. This page says how, for a typical call on float64 arrays of 132
elements with NumPy {version}. `python tools/numpy_table.py` writes it from the graphs that pijit
builds.

| Kind | What runs | Level |
| --- | --- | --- |
| Fused | Views, constants, or loops that merge with the array operations around them | `STRICT` |
| Native call | Its own machine code or NumPy's compiled loop, with no Python | `STRICT` |
| Typed call | NumPy's function. Nothing is forgotten, and its result is typed at once | `STRICT` |
| Python | A call like any other, after which outside state is read again | `LAX` |

A function that is fused or native becomes a typed call for arguments that its entry does not
take, such as an unusual keyword or a dtype with no native form. `pijit.explain` shows what
happened to a particular call.
"""


def kind_of_call(call: str) -> str:
    function, names = numpy_calls.function_of(call)
    makers, nodes = numpy_calls.everyday(), []

    def keep(stage: str, graph: Graph) -> None:
        if stage == "fuse":
            nodes.extend(graph.walk())

    start = pijit.jit(function)._on_miss.__self__.start()
    try:
        graph = build_graph(start, [makers[name]() for name in names], Feedback(), keep)
    except Unsupported:
        return PYTHON
    if needed_level(graph) > Level.STRICT:
        return PYTHON
    if any(node.op in (objects.PURE_CALL, objects.PY_EXECUTE) for node in nodes):
        return TYPED
    fusing = (arrays.KERNEL, arrays.LOAD, arrays.STORE)
    apart = [node for node in nodes if node.op not in fusing and node.region is None]
    return NATIVE if any(conflict(MEMORY, node.reads | node.writes) for node in apart) else FUSED


def kind_of(name: str, value: object) -> str:
    if calls := numpy_calls.calls_of(name):
        return kind_of_call(calls[0])
    return TYPED if purity.is_numerical(value) else PYTHON


def page() -> str:
    found = defaultdict(list)
    for name, value in numpy_calls.public_names().items():
        group, _, last = name.rpartition(".")
        is_abstract = isinstance(value, type) and not purity.is_numerical(value)
        if group in GROUPS and not is_abstract and (callable(value) or group == "a"):
            found[group, kind_of(name, value)].append(last)
    lines = [HEAD.format(version=".".join(np.__version__.split(".")[:2]))]
    for group, title in GROUPS.items():
        lines.append(f"## {title}\n")
        for kind in (kind for kind in KINDS if found[group, kind]):
            names = ", ".join(f"`{name}`" for name in sorted(found[group, kind]))
            lines.append(textwrap.fill(f"**{kind}:** {names}", 100) + "\n")
    return "\n".join(lines)


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        write_or_check("numpy.md", page)
