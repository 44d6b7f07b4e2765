"""Charts of benchmarks. Figures are made without pyplot, so no window or global state is touched.

save(speedups({"arrays": {"softmax": 3.1}}, "Against CPython"), "chart.svg")
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pijit.insight import extras
from pijit.insight.render import duration

if TYPE_CHECKING:
    from pijit.insight.bench import Benchmark

EAGER = "#8a8f98"
COLOURS = ("#2f6fd0", "#e08a1e", "#2a9d5c", "#9a5fd0")


def _figure(width: float, height: float) -> Any:
    figures = extras.require("matplotlib.figure", "a plot")
    return figures.Figure(figsize=(width, height), layout="constrained")


def _literal(text: object) -> str:
    """Dollar signs would start a formula."""
    return str(text).replace("$", r"\$")


def _tidy(axes: Any, along: str) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis=along, color="#e4e6ea")
    axes.set_axisbelow(True)


def save(figure: Any, path: str | os.PathLike[str] | None) -> Any:
    if path is not None:
        # As text, an SVG's names are drawn by the viewer, which has fonts for every script.
        with extras.require("matplotlib", "a plot").rc_context({"svg.fonttype": "none"}):
            figure.savefig(path, dpi=150, metadata={"Date": None} if _is_svg(path) else None)
    return figure


def _is_svg(path: str | os.PathLike[str]) -> bool:
    return os.fspath(path).lower().endswith(".svg")


def benchmark(found: Benchmark) -> Any:
    """The time of a call and the speed-up, against the size."""
    figure = _figure(8.5, 3.4)
    figure.suptitle(_literal(found.title))
    times, ratios = figure.subplots(1, 2)
    rows = [row for row in found.rows if row.refusal is None]
    is_numeric = all(isinstance(row.size, int | float) and row.size > 0 for row in rows)
    levels = list(dict.fromkeys(row.level for row in rows))
    for colour, level in zip(COLOURS, levels, strict=False):
        own = [row for row in rows if row.level == level]
        sizes = [row.size if is_numeric else _literal(row.size or "this call") for row in own]
        if level is levels[0]:
            times.plot(sizes, [row.eager for row in own], "o-", color=EAGER, label="eager")
        label = f"@jit, {level.name}" if len(levels) > 1 else "@jit"
        times.plot(sizes, [row.compiled for row in own], "o-", color=colour, label=label)
        below = [row.speedup - row.spread[0] for row in own]
        above = [row.spread[1] - row.speedup for row in own]
        speedups = [row.speedup for row in own]
        ratios.errorbar(sizes, speedups, [below, above], fmt="o-", color=colour, capsize=3)
    times.set(yscale="log", ylabel="time of one call")
    times.yaxis.set_major_formatter(lambda seconds, _: duration(seconds))
    times.yaxis.set_minor_formatter(lambda seconds, _: "")
    if rows:
        times.legend(frameon=False)
    ratios.axhline(1, color=EAGER, linestyle="--", linewidth=1)
    ratios.set(ylabel="speed-up, with quartiles", ylim=(0, None))
    ratios.yaxis.set_major_formatter(lambda ratio, _: f"{ratio:g}x")
    for axes in times, ratios:
        _tidy(axes, "y")
        if is_numeric and rows:
            axes.set(xscale="log", xlabel="size")
    return figure


def speedups(
    groups: Mapping[str, Mapping[str, float]], title: str, peers: Mapping[str, float] | None = None
) -> Any:
    """A bar for each program, in a colour for each group, and a tick for its best peer."""
    peers = peers or {}
    count = sum(map(len, groups.values()))
    figure = _figure(7.5, 1.1 + 0.22 * count)
    axes = figure.subplots()
    names: list[str] = []
    for number, (group, ratios) in enumerate(groups.items()):
        ordered = sorted(ratios, key=lambda name: -ratios[name])
        rows = range(len(names), len(names) + len(ordered))
        lengths = [ratios[name] - 1 for name in ordered]
        colour = COLOURS[number % len(COLOURS)]
        axes.barh(rows, lengths, left=1, height=0.7, color=colour, label=_literal(group))
        for row, name in zip(rows, ordered, strict=True):
            label = f" {ratios[name]:.{1 if ratios[name] < 10 else 0}f}x"
            axes.text(max(ratios[name], peers.get(name, 1), 1), row, label, va="center", fontsize=8)
        names += ordered
    if ticks := [(peers[name], row) for row, name in enumerate(names) if name in peers]:
        axes.plot(*zip(*ticks, strict=True), "|", color="black", label="the best peer")
    largest = max(ratio for ratios in (*groups.values(), peers) for ratio in ratios.values())
    axes.set_yticks(range(count), map(_literal, names), fontsize=8)
    axes.set(xscale="log", ylim=(count - 0.4, -0.6), xlabel="times as fast as eager")
    axes.set_xlim(right=1.8 * max(largest, 2))
    axes.set_title(_literal(title), fontsize=10)
    ticker = extras.require("matplotlib.ticker", "a plot")
    axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if largest < 100 else (1, 3)))
    axes.xaxis.set_major_formatter(lambda ratio, _: f"{ratio:g}x")
    axes.xaxis.set_minor_formatter(lambda ratio, _: "")
    if len(groups) > 1 or ticks:
        axes.legend(frameon=False, fontsize=8)
    _tidy(axes, "x")
    return figure
