"""Times functions under pijit, and under whichever peers are installed, against eager.

Each contender alternates with the undecorated function on fresh arguments, so a speed-up is the
ratio of two best times from one run. Results and arguments are compared first. A peer gets the
function unchanged; one that refuses it or changes its result shows a dash, and counts as 1x.

    main([Case("sum of squares", lambda x: (x * x).sum(), lambda: (np.ones(1000),))])
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import logging
import math
import statistics
import time
import types
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import pijit

PEERS = {"numba": "numba", "numba-par": "numba", "jax": "jax", "torch": "torch"}
SAMPLE_SECONDS = 0.004  # a call that is shorter is repeated, on the same arguments
WARM_CALLS = 4


@dataclass(frozen=True)
class Case:
    name: str
    function: Callable[..., Any]
    make: Callable[[], tuple[Any, ...]]
    rtol: float = 1e-9


def _rebound(function: Any, wrap: Callable[[Any], Any], **replaced: Any) -> Any:
    """A copy of a function, whose helpers are wrapped and whose globals may be replaced."""
    scope = function.__globals__ | replaced

    def copy(each: Any) -> Any:
        made = types.FunctionType(each.__code__, scope, None, each.__defaults__, each.__closure__)
        made.__kwdefaults__ = each.__kwdefaults__
        return made

    for name, value in function.__globals__.items():
        if isinstance(value, types.FunctionType) and value.__globals__ is function.__globals__:
            scope[name] = wrap(copy(value))
    return copy(function)


def decorate(contender: str, function: Any, args: tuple[Any, ...]) -> Callable[..., Any]:
    if contender == "pijit":
        return pijit.jit(function)
    peer = importlib.import_module(PEERS[contender])
    if contender == "torch":
        peer.compiler.reset()
        return peer.compile(function)
    if contender == "jax":
        peer.config.update("jax_enable_x64", True)
        static = [n for n, arg in enumerate(args) if not isinstance(arg, np.ndarray | list | dict)]
        traced = peer.jit(_rebound(function, lambda f: f, np=peer.numpy), static_argnums=static)
        return lambda *given: peer.tree.map(np.asarray, traced(*given))
    njit = peer.njit(parallel=contender == "numba-par")
    return njit(_rebound(function, njit))


def agree(want: Any, got: Any, rtol: float) -> bool:
    if isinstance(want, np.ndarray | np.generic | float | complex):
        want, got = np.asarray(want), np.asarray(got)
        if want.shape != got.shape or want.dtype.kind not in "fc":
            return bool(np.array_equal(want, got))
        scale = np.abs(want[np.isfinite(want)]).max(initial=0)
        return bool(np.allclose(got, want, rtol, rtol * scale, equal_nan=True))
    if isinstance(want, dict):
        return agree(list(want.items()), list(got.items()), rtol)
    if isinstance(want, list | tuple):
        return len(want) == len(got) and all(map(agree, want, got, [rtol] * len(want)))
    if type(want).__eq__ is object.__eq__:
        fields = getattr(want, "__slots__", None) or getattr(want, "__dict__", ())
        return all(agree(getattr(want, name), getattr(got, name), rtol) for name in fields)
    return bool(want == got)


def _seconds(function: Callable[..., Any], args: tuple[Any, ...], repeats: int) -> float:
    began = time.perf_counter()
    for _ in range(repeats):
        function(*args)
    return (time.perf_counter() - began) / repeats


def measure(case: Case, contender: str, rounds: int) -> dict[str, float]:
    """Raises if the contender fails, or disagrees with eager."""
    fast = decorate(contender, case.function, case.make())
    mine, theirs = case.make(), case.make()
    want = case.function(*theirs)
    began = time.perf_counter()
    got = fast(*mine)
    first = time.perf_counter() - began
    if not agree((want, theirs), (got, mine), case.rtol):
        raise AssertionError(f"{contender} changes the result of {case.name}")
    best = {case.function: math.inf, fast: math.inf}
    for _ in range(WARM_CALLS):
        best[fast] = min(best[fast], _seconds(fast, case.make(), 1))
    best[case.function] = _seconds(case.function, case.make(), 1)
    repeats = math.ceil(SAMPLE_SECONDS / best[case.function])
    for _ in range(rounds):
        for each in best:
            best[each] = min(best[each], _seconds(each, case.make(), repeats))
    return {
        "eager": best[case.function],
        "speedup": best[case.function] / best[fast],
        "first": first,
    }


def _duration(seconds: float) -> str:
    scale, unit = next(
        (s, u) for s, u in ((1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")) if seconds >= s
    )
    return f"{seconds / scale:.3g} {unit}" if seconds < 1 else f"{seconds:.2f} s"


def main(cases: Sequence[Case], description: str | None = None) -> None:
    installed = [name for name, module in PEERS.items() if importlib.util.find_spec(module)]
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("-k", default="", help="only cases with this in their name")
    parser.add_argument("--peers", default=",".join(installed), help="default: all installed")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--json", help="also write every figure to this file")
    options = parser.parse_args()
    peers = [name for name in options.peers.split(",") if name]
    if unknown := [name for name in peers if name not in installed]:
        parser.error(f"{unknown[0]} is not one of the installed peers: {installed}")
    chosen = [case for case in cases if options.k in case.name]
    if not chosen:
        parser.error(f"no case has {options.k!r} in its name")
    width = max(len(case.name) for case in cases) + 2

    def line(label: str, *cells: str) -> None:
        print(label.ljust(width) + "".join(cell.rjust(11) for cell in cells), flush=True)

    line("", "eager", "pijit", *peers)
    rows: dict[str, dict[str, dict[str, float]]] = {}
    logging.getLogger("torch").setLevel(logging.CRITICAL)
    for case in chosen:
        row = rows[case.name] = {"pijit": measure(case, "pijit", options.rounds)}
        for peer in peers:
            try:
                with warnings.catch_warnings(action="ignore"):
                    row[peer] = measure(case, peer, options.rounds)
            except Exception:  # A peer's refusal is a result.
                continue
        shown = (f"{row[c]['speedup']:.2f}x" if c in row else "-" for c in ("pijit", *peers))
        line(case.name, _duration(row["pijit"]["eager"]), *shown)

    def mean(*contenders: str) -> float:
        gains = ([row[c]["speedup"] for c in contenders if c in row] for row in rows.values())
        return statistics.geometric_mean(max(each, default=1.0) for each in gains)

    line("geomean", "", *(f"{mean(contender):.2f}x" for contender in ("pijit", *peers)))
    if peers:
        print(f"pijit against the best peer on each case: {mean('pijit') / mean(*peers):.2f}x")
    if options.json:
        with open(options.json, "w") as file:
            json.dump(rows, file, indent=1)
