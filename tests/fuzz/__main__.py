"""Compares generated programs with eager, and shrinks each one that differs, crashes or hangs."""

import argparse
import collections
import dataclasses
import json
import os
import sys
from pathlib import Path

os.environ["PIJIT_DEBUG"] = "1"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from fuzz import judge, processes, shrinking  # noqa: E402
from fuzz.conditions import Conditions  # noqa: E402
from fuzz.families import FAMILIES  # noqa: E402

ALL_EXITS = 40
_HEADING = "# conditions: "


def parse():
    parser = argparse.ArgumentParser("python -m fuzz", description=__doc__)
    add = parser.add_argument
    add("--first", type=int, default=0, help="the first seed")
    add("--count", type=int, default=100)
    add("--jobs", type=int, default=1, help="processes that run at once")
    add("--family", choices=FAMILIES, help="only this kind of program")
    add(
        "--exits", action="store_true", help="force an exit at each check in turn, in every program"
    )
    add("--record", type=Path, help="a file that lets a stopped run go on where it was")
    add("--no-shrink", action="store_true")
    add("--replay", type=Path, help="judge one printed program, in this process")
    add("--planted", action="store_true", help="plant faults in pijit, and see that each is found")
    return parser.parse_args()


def replay(path):
    source = path.read_text()
    heading = source.partition("\n")[0]
    given = json.loads(heading.removeprefix(_HEADING)) if heading.startswith(_HEADING) else {}
    judge.judge(source, Conditions(**given))
    print("It agrees.")


def report(verdict, source, conditions, shrinks):
    if shrinks and verdict.kind != "a hang":
        source, conditions, small = shrinking.shrink(source, conditions, verdict)
        verdict = dataclasses.replace(small, label=verdict.label)
    print(f"== seed {verdict.label}: {verdict.fault}")
    print(_HEADING + json.dumps(dataclasses.asdict(conditions)), source, sep="\n", flush=True)


def summarise(agreed, count):
    facts = sum((collections.Counter(each["facts"]) for each in agreed), collections.Counter())
    seconds = sum(each["seconds"] for each in agreed)
    print(f"{len(agreed)} of {count} programs agree, in {seconds:.0f} s of CPU time")
    calls = sum(number for name, number in facts.items() if name.startswith("calls"))
    for name, number in sorted(facts.items()):
        whole = {"calls": calls, "programs": len(agreed)}.get(name.split()[0])
        print(f"{number:8} {name}", f"({number / whole:.1%})" if whole else "")


def run(options):
    def write(seed):
        _, source, conditions = judge.generate(seed, options.family)
        forced = dataclasses.replace(conditions, forced_exits=ALL_EXITS)
        return source, forced if options.exits else conditions

    seeds = range(options.first, options.first + options.count)
    with open(options.record or os.devnull, "a+", buffering=1) as record:
        record.seek(0)
        agreed = {row["seed"]: row for row in map(json.loads, record) if row["seed"] in seeds}
        left = [seed for seed in seeds if seed not in agreed]
        for verdict in processes.verdicts(left, write, options.jobs):
            if verdict.fault:
                report(verdict, *write(verdict.label), not options.no_shrink)
                continue
            row = {"seed": verdict.label, "seconds": verdict.seconds, "facts": verdict.facts}
            agreed[verdict.label] = row
            print(json.dumps(row), file=record)
    summarise(agreed.values(), len(seeds))
    return len(agreed) == len(seeds)


def main():
    options = parse()
    processes.warm_up()
    if options.replay:
        return replay(options.replay)
    if options.planted:
        from fuzz import planted  # It names private parts, whose renaming must not stop a run.

        return int(not planted.search_all(options.jobs))
    return int(not run(options))


sys.exit(main())
