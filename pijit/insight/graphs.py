"""Every stage between a function and its machine code, to read or to draw.

Nothing is run, so this is the first variant: results that come from Python have no types yet.

    stages = pijit.graphs(softmax, x)
    print(stages.text("capture"))
    stages.save("softmax.svg")
"""

from __future__ import annotations

import os
import pathlib
from collections.abc import Callable
from typing import Any

from pijit import compiler
from pijit.abstract.values import Unsupported
from pijit.dispatch import Dispatcher
from pijit.fallback.levels import CompileError
from pijit.ge import toolchain
from pijit.guards.feedback import Feedback
from pijit.insight import drawing
from pijit.insight.calls import Call
from pijit.ir.graph import Graph, Place
from pijit.ir.levels import Level
from pijit.ir.printer import show
from pijit.lower import effort
from pijit.lower.variants import Hooks, Progress

CAPTURED, GE = "capture", "ge"
_SUFFIXES = (".txt", ".dot", ".svg", ".ll", ".s")


class Graphs:
    def __init__(self, call: Call) -> None:
        self.signature = call.signature()
        self._texts: dict[str, str] = {}
        self._dots: dict[tuple[str, bool], str] = {}
        start = Dispatcher(call.function, Level.LAX, None).start()
        args = list(call.bound(call.args, call.kwargs).values())
        try:
            graph = compiler.build_graph(start, args, Feedback(), self._keep)
        except Unsupported as error:
            place = Place(start.code, start.globals, 0, start.code.co_firstlineno)
            raise CompileError([place], str(error), Level.STRICT, Level.LAX) from None
        self._keep(GE, graph)
        self._effort = effort.level(graph)
        hooks = Hooks(print, print, Progress())  # The code is never linked, so never calls them.
        self._module = compiler.build_module(graph, hooks).module

    def _keep(self, stage: str, graph: Graph) -> None:
        """Passes change the graph in place, so each stage is written down as it goes by."""
        self._texts[stage] = show(graph, sources=True)
        for guards in (False, True) if stage in (CAPTURED, GE) else ():
            self._dots[stage, guards] = drawing.dot(graph, self.signature, guards)

    @property
    def stages(self) -> list[str]:
        """In order: "capture", each pass, and "ge", which is what the engine is given."""
        return list(self._texts)

    def text(self, stage: str = GE) -> str:
        if stage not in self._texts:
            raise ValueError(f"there is no stage {stage!r}; there are: {', '.join(self.stages)}")
        return self._texts[stage]

    def dot(self, stage: str = GE, guards: bool = False) -> str:
        """For Graphviz. Guards, checks and what only they use are left out, unless asked for."""
        if stage not in (CAPTURED, GE):
            raise ValueError(
                f"the stages that are drawn are {CAPTURED!r} and {GE!r}, not {stage!r}"
            )
        return self._dots[stage, bool(guards)]

    def svg(self, stage: str = GE, guards: bool = False) -> str:
        return drawing.svg(self.dot(stage, guards))

    def llvm(self, optimised: bool = True) -> str:
        return toolchain.optimised(self._module, self._effort) if optimised else self._module.text()

    def assembly(self) -> str:
        return toolchain.assembly(self._module, self._effort)

    def save(self, path: str | os.PathLike[str], stage: str = GE) -> None:
        """Write the form that the suffix names: .txt, .dot, .svg, .ll or .s."""
        file = pathlib.Path(path)
        if file.suffix not in _SUFFIXES:
            raise ValueError(f"the name must end in one of {', '.join(_SUFFIXES)}: {str(file)!r}")
        staged = {".txt": self.text, ".dot": self.dot, ".svg": self.svg}
        if file.suffix in staged:
            content = staged[file.suffix](stage)  # type: ignore[operator]
        else:
            content = self.llvm() if file.suffix == ".ll" else self.assembly()
        file.write_text(content, encoding="utf-8")

    def __repr__(self) -> str:
        return self.text()

    def _repr_svg_(self) -> str | None:
        try:
            return self.svg()
        except ImportError:
            return None  # The notebook shows the text.


def graphs(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Graphs:
    """The graphs, LLVM IR and assembly for a call. The function is not run."""
    return Graphs(Call.of(function, args, kwargs))
