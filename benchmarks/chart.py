"""Draws the README's chart from the figures that the benchmarks write with `--json`.

python benchmarks/array_programs.py --json arrays.json
python benchmarks/loop_programs.py --json loops.json
python benchmarks/chart.py Arrays=arrays.json Loops=loops.json --output docs/speedups.svg
"""

from __future__ import annotations

import argparse
import json
import pathlib

from pijit.insight import plots, system


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("groups", nargs="+", metavar="[NAME=]FILE")
    parser.add_argument("--output", default="speedups.svg", help="an .svg, .png or .pdf file")
    parser.add_argument("--title", help="default: this machine")
    options = parser.parse_args()
    groups: dict[str, dict[str, float]] = {}
    peers: dict[str, float] = {}
    for group in options.groups:
        name, _, file = group.rpartition("=")
        try:
            rows = json.loads(pathlib.Path(file).read_text())
        except (OSError, ValueError) as error:
            parser.error(f"cannot read {file}: {error}")
        bars = groups.setdefault(name or pathlib.Path(file).stem, {})
        for case, contenders in rows.items():
            bars[case] = contenders.pop("pijit")["speedup"]
            if contenders:
                peers[case] = max(figures["speedup"] for figures in contenders.values())
    machine = system.describe()
    title = "@jit against eager: {cpu}, {threads} threads, Python {python}, NumPy {numpy}"
    figure = plots.speedups(groups, options.title or title.format_map(machine), peers)
    plots.save(figure, options.output)


if __name__ == "__main__":
    main()
