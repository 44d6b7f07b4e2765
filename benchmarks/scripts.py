"""`pijit run` against `python`, on scripts with no decorator.

Start-up, which is the time of an empty script under each, is taken off. The numeric scripts
should be far faster, and the others, which have nothing to compile, no slower. Each figure is the
best of the repeats, so machine code comes from the disk cache if there are several.

    python benchmarks/scripts.py [-k NAME] [--repeats 3] [--cpu]
"""

from __future__ import annotations

import argparse
import os
import pathlib
import subprocess
import sys
import tempfile
import textwrap
import time

SCRIPTS = {
    "numeric, in functions": """
        def steps(n):
            count = 0
            while n != 1:
                n = n // 2 if n % 2 == 0 else 3 * n + 1
                count += 1
            return count

        def main():
            best = 0
            for n in range(1, 500_000):
                best = max(best, steps(n))
            print(best)

        main()
    """,
    "numeric, at top level": """
        import math

        x, v, energy = 1.0, 0.0, 0.0
        for step in range(12_000_000):
            v -= 1e-4 * x * (1 + x * x)
            x += 1e-4 * v
            energy += math.sqrt(x * x + v * v)
        print(energy)
    """,
    "library calls": """
        import difflib, fractions, pprint, textwrap

        words = [f"word{n % 97}" for n in range(400)]
        for round in range(150):
            text = textwrap.fill(" ".join(words), 30)
            pprint.pformat({word: [word] * 9 for word in words})
            difflib.SequenceMatcher(None, text[:600], text[7:700]).ratio()
            sum(fractions.Fraction(1, n) for n in range(1, 300))
        print(len(text))
    """,
    "text": """
        import json, re

        def clean(word):
            return word.strip(".,").lower()

        def handle(line):
            record = json.loads(line)
            return " ".join(map(clean, re.split(" +", record["text"])))

        def main():
            line = json.dumps({"text": "The quick, brown fox.  Jumps over the lazy dog"})
            lengths = set()
            for _ in range(300_000):
                lengths.add(handle(line))
            print(lengths)

        main()
    """,
}


def run(command: list[str], use_cpu: bool) -> tuple[float, str]:
    def clock() -> float:
        return sum(os.times()[2:4]) if use_cpu else time.perf_counter()

    began = clock()
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return clock() - began, done.stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-k", default="", help="only the scripts whose name contains this")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cpu", action="store_true", help="count CPU time, for a busy machine")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder, "script.py")

        def measure(source: str) -> tuple[float, float]:
            path.write_text(textwrap.dedent(source))
            commands = ([sys.executable, path], [sys.executable, "-m", "pijit", "run", path])
            rounds = [[run(c, options.cpu) for c in commands] for _ in range(options.repeats)]
            assert len({output for each in rounds for _, output in each}) == 1, "outputs differ"
            plain, compiled = (min(each[side][0] for each in rounds) for side in (0, 1))
            return plain, compiled

        start_up = measure("pass")
        print(f"{'':24}{'python':>10}{'pijit run':>12}{'speed-up':>10}")
        print(f"{'start-up':24}{start_up[0]:9.2f}s{start_up[1]:11.2f}s")
        for name, source in SCRIPTS.items():
            if options.k in name:
                plain, compiled = (
                    t - base for t, base in zip(measure(source), start_up, strict=True)
                )
                print(
                    f"{name:24}{plain:9.2f}s{compiled:11.2f}s{plain / compiled:9.2f}x", flush=True
                )


if __name__ == "__main__":
    main()
