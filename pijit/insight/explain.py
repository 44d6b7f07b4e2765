"""What became of each line of a function, where its time goes, and why it was compiled again.

The function is compiled afresh with marks for the profiler, and is run on copies until it has
settled. The compiles and exits that are listed are those of the user's own jit function.

    print(pijit.explain(softmax, x))
"""

from __future__ import annotations

import contextlib
import dataclasses
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FrameType, FunctionType
from typing import Any

from pijit.capture import Start
from pijit.dispatch import Dispatcher
from pijit.fallback import levels, stubs
from pijit.history import Compile, Departure, spell
from pijit.insight import render
from pijit.insight.calls import Call, Thorough, isolated
from pijit.insight.compare import difference
from pijit.insight.lines import PYTHON, THREADED, Key, Line, Listing, Notes
from pijit.insight.profile import Profile
from pijit.insight.ranks import Lockstep, Traffic, Transfer
from pijit.ir.graph import Graph
from pijit.ir.levels import Level
from pijit.ir.values import Constant
from pijit.ops import objects
from pijit.special_funcs import origins

SAMPLED_SECONDS = 0.15
LONG_SECONDS = 1.0  # a function that has run this long is not run again
MAX_WARM_UPS = 12


@dataclass(repr=False)
class Explanation:
    signature: str
    functions: list[Listing]  # the function first, then its helpers
    level: Level  # the lowest that accepts it
    guards: list[str]
    variants: list[Compile]
    exits: dict[Departure, int]
    seconds: float | None = None  # of one call
    remarks: list[str] = field(default_factory=list)
    collectives: list[Transfer] = field(default_factory=list)

    @property
    def lines(self) -> list[Line]:
        return [line for listing in self.functions for line in listing.lines]

    @property
    def python_lines(self) -> list[Line]:
        return [line for line in self.lines if line.kind == PYTHON]

    @property
    def compile_seconds(self) -> float:
        return sum(variant.seconds for variant in self.variants)

    def as_dict(self) -> dict[str, Any]:
        """Plain data, for JSON."""
        return {
            "signature": self.signature,
            "level": self.level.name,
            "seconds": self.seconds,
            "compile_seconds": self.compile_seconds,
            "lines": [dataclasses.asdict(line) | {"edit": line.edit} for line in self.lines],
            "guards": self.guards,
            "variants": [dataclasses.asdict(variant) for variant in self.variants],
            "exits": [each._asdict() | {"count": n} for each, n in self.exits.items()],
            "remarks": self.remarks,
            "collectives": [dataclasses.asdict(each) for each in self.collectives],
        }

    def __repr__(self) -> str:
        return render.text(self)

    def __rich__(self) -> Any:
        return render.coloured(self)

    def _repr_html_(self) -> str:
        return render.html(self)


class Findings:
    """What the graphs of one dispatcher have shown."""

    def __init__(self, function: FunctionType, profile: Profile) -> None:
        self.profile = profile
        self.notes = Notes()
        self.notes.add_code(function.__code__, function.__globals__)
        self.level = Level.STRICT
        self.guards: list[str] = []
        self.is_worthwhile = True

    def read(self, graph: Graph, start: Start, is_worthwhile: bool) -> None:
        self.notes.read(graph)
        if start.is_call or not self.guards:
            self.level = max(map(levels.level_of, graph.walk()), default=Level.STRICT)
            self.guards = _guards(graph, start)
            self.is_worthwhile = is_worthwhile

    def explanation(self, signature: str, dispatcher: Dispatcher) -> Explanation:
        counts, threaded = self.profile.samples()
        total = sum(counts.values())
        for key, line in self.notes.lines.items():
            line.share = counts.get(key, 0) / total if total else 0.0
            if key in threaded and line.kind != PYTHON:
                line.mark(THREADED)
        history = dispatcher.history
        exits = {each: n for each, n in history.exits.items() if each.check != "types are known"}
        listings = self.notes.listings()
        return Explanation(signature, listings, self.level, self.guards, history.compiles[:], exits)


def _guards(graph: Graph, start: Start) -> list[str]:
    main = graph.functions[0]
    names = dict(zip(main.body.params, start.names, strict=False))
    found, others = [], 0
    read: dict[str, None] = {}
    for node in graph.walk():
        if node.op is objects.UNBOX and node.inputs[0] in names and node.attrs.get("guard"):
            if (name := names[node.inputs[0]]).isidentifier():
                found.append(f"{name} is {spell(node.result.type)}")
        elif node.op is objects.GET_GLOBAL and len(node.inputs) > 2:  # not a module's attribute
            if isinstance(node.inputs[0], Constant):
                read[node.inputs[0].value] = None
        elif node.attrs.get("guard"):
            others += 1
    if others:
        found.append(f"{others} on globals, attributes and helpers" + _such_as(list(read)))
    return found


def _such_as(names: list[str]) -> str:
    shown = [*names[:5], "..."] if len(names) > 6 else names
    return f" ({', '.join(shown)})" if names else ""


class _Explainer(Thorough):
    def __init__(self, function: FunctionType) -> None:
        super().__init__(function)
        self.profile = Profile()
        self.findings = Findings(function, self.profile)
        self.traffic = Traffic()
        self.left = 0  # times that compiled code has exited

    def extend(self, variants: Any, start: Start, args: Any) -> bool:
        self.profile.move_to(None)
        tracer = sys.gettrace()
        sys.settrace(None)
        try:
            return super().extend(variants, start, args)
        finally:
            sys.settrace(tracer)

    def prepare(self, graph: Graph, start: Start) -> None:
        self.findings.read(graph, start, Dispatcher.is_worthwhile(self, graph))
        if start.is_call:
            self.traffic.read(graph)
        self.profile.instrument(graph)

    def on_leave(self) -> None:
        self.left += 1
        self.profile.move_to(None)


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Show how a call is compiled and where its time goes. The function need not be decorated.

    It is run several times on copies of the arguments, and what it prints is dropped.
    """
    call = Call.of(function, args, kwargs)
    explainer = _Explainer(call.function)
    with isolated("ignore"), explainer.profile.sampling():
        runner = _Runner(call, explainer)
        seconds = runner.measure()
    users = call.dispatcher
    has_history = users is not None and users.history.compiles
    found = explainer.findings.explanation(
        call.signature(), users if users is not None and has_history else explainer
    )
    found.seconds, found.collectives = seconds, explainer.traffic.transfers()
    if explainer.unsupported is not None:
        found.level = Level.LAX
        for line in found.functions[0].lines[1:] or found.functions[0].lines:
            line.mark(PYTHON)
        edit = levels.edit_for(explainer.unsupported)
        found.remarks.append(f"All of it runs as Python: {explainer.unsupported}. Try to {edit}.")
    elif not explainer.findings.is_worthwhile:
        found.remarks.append("It is mostly Python, so @jit leaves all of it to CPython.")
    elif users is not None and users.is_slower:
        found.remarks.append("It exits so often that @jit now leaves it to CPython.")
    if users is not None and users.level < found.level:
        found.remarks.append(f"Its level is {users.level.name}, which refuses the Python lines.")
    if runner.error is not None:
        found.remarks.append(f"The call raises {type(runner.error).__name__}: {runner.error}")
    return found


class _Runner:
    def __init__(self, call: Call, explainer: _Explainer) -> None:
        self.call, self.explainer, self.profile = call, explainer, explainer.profile
        self.error: Exception | None = None
        self.given, self.ranks = call.copies(), Lockstep()

    def run(self) -> float:
        """The seconds of one call, less those spent compiling."""
        compiles = self.explainer.history.compiles
        before, (args, kwargs) = len(compiles), self.given
        self.explainer.traffic.clear()
        began = time.perf_counter()
        try:
            self.explainer.entry(*args, **kwargs)
        except Exception as error:
            self.error = error
        seconds = time.perf_counter() - began
        self.profile.move_to(None)
        return seconds - sum(each.seconds for each in compiles[before:])

    def measure(self) -> float:
        explainer, changes_arguments = self.explainer, False
        for _ in range(MAX_WARM_UPS):
            self.profile.clear()
            compiles, explainer.left = explainer.compiles, 0
            seconds = self.run()
            given = (self.call.args, self.call.kwargs)
            changes_arguments = changes_arguments or bool(difference(self.given, given, "", True))
            if changes_arguments:
                self.given = self.call.copies()
            is_settled = compiles == explainer.compiles and explainer.variants
            if not self.ranks.anywhere(not is_settled and explainer.unsupported is None):
                break
            if self.ranks.anywhere(seconds > LONG_SECONDS and explainer.variants):
                return seconds
        uses_cpython = explainer.left > 0 or explainer.unsupported is not None
        if self.ranks.anywhere(seconds > LONG_SECONDS and not uses_cpython):
            return seconds
        self.profile.clear()
        times: list[float] = []
        deadline = time.perf_counter() + SAMPLED_SECONDS
        with self.following_cpython() if uses_cpython else contextlib.nullcontext():
            while not times or self.ranks.anywhere(time.perf_counter() < deadline):
                times.append(self.run())
                if changes_arguments:
                    self.given = self.call.copies()
        return seconds if uses_cpython else sorted(times)[len(times) // 2]

    @contextlib.contextmanager
    def following_cpython(self) -> Iterator[None]:
        """Mark and time the user's lines that CPython itself runs, after an exit."""
        notes, home = (
            self.explainer.findings.notes,
            origins.package_of(self.call.function.__globals__),
        )
        ran: set[Key] = set()

        def on_call(frame: FrameType, event: str, arg: Any) -> Any:
            code = frame.f_code
            if stubs.is_stub(code) or code.co_name == "<module>":
                return None
            if not origins.is_users(code, frame.f_globals, home):
                return None
            notes.add_code(code, frame.f_globals)
            return on_line

        def on_line(frame: FrameType, event: str, arg: Any) -> Any:
            if event == "line" and frame.f_lineno:
                ran.add(key := (frame.f_code.co_filename, frame.f_lineno))
                self.profile.move_to(key)
            elif event == "return":
                caller = frame.f_back
                is_traced = caller is not None and caller.f_trace is on_line
                self.profile.move_to(
                    (caller.f_code.co_filename, caller.f_lineno) if caller and is_traced else None
                )
            return on_line

        tracer = sys.gettrace()
        sys.settrace(on_call)
        try:
            yield
        finally:
            sys.settrace(tracer)
        # A line that was compiled too is only being replayed, or waits to be entered again.
        for key in ran - {key for key, line in notes.lines.items() if line.kind}:
            notes.line(key).mark(PYTHON)
