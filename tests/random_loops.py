"""Random loop nests of the kinds that get vectors and threads, with data that is sometimes bad.

From `tests/`, `python random_loops.py 0 200` compares the first 200 with eager.
"""

import math
import random
import sys

import numpy as np
from support import assert_same, outcome

import pijit

ARGUMENTS = "a, b, out, v, k, tally, n, m, x"


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines, self.counters, self.floats, self.ints = [], [], ["x"], []
        self.names, self.last = 0, None

    def pick(self, *options):
        return self.random.choice(options)

    def chance(self, share):
        return self.random.random() < share

    def index(self, limit):
        counter = self.pick(*self.counters, self.counters[-1], self.counters[0])
        if self.chance(0.72):
            return counter
        return self.pick(
            *(f"{counter} - 1", f"{counter} + 1", f"({counter} + 1) % {limit}", "0", "3"),
            *(f"{limit} - 1 - {counter}", f"max({counter} - 2, 0)", f"k[{counter}]"),
            *(f"{counter} // 2", f"min({counter} + 1, {limit} - 1)", f"{counter} - k[1]"),
        )

    def element(self, *names):
        name = self.pick(*names)
        if name in ("v", "k", "tally"):
            return f"{name}[{self.index('n')}]"
        return f"{name}[{self.index('n')}, {self.index('m')}]"

    def real(self, depth=2):
        if not depth or self.chance(0.2):
            if self.chance(0.35):
                return self.pick(*self.floats, *self.floats, "0.5", *self.counters)
            return self.element("a", "a", "a", "b", "b", "b", "out", "v")
        left, right = self.real(depth - 1), self.real(depth - 1)
        return self.pick(
            *(f"({left} {sign} {right})" for sign in "++--**/"),
            *(f"abs({left})", f"math.sqrt(abs({left}))", f"max({left}, {right})", f"({left}) ** 2"),
            f"({left} if {self.condition()} else {right})",
        )

    def whole(self):
        term = self.pick(self.element("k"), *self.counters, *self.ints, "1")
        return self.pick(term, term, f"{term} * {self.element('k')}", f"int({self.real(1)})")

    def condition(self):
        first, last = self.counters[0], self.counters[-1]
        return self.pick(
            *[f"{self.real(0)} {self.pick('<', '>')} {self.real(0)}"] * 3,
            *(f"{first} != {last}", f"{last} > 0", f"{first} + {last} < n", "x > 0"),
            *(f"{self.element('k')} > 4", f"{last} % 2 == 0 and {self.real(0)} > 0"),
        )

    def emit(self, depth, text):
        self.lines.append("    " * depth + text)

    def name(self):
        self.names += 1
        return f"t{self.names}"

    def block(self, depth, count):
        floats, ints = self.floats[:], self.ints[:]
        for _ in range(count):
            self.statement(depth)
        self.floats, self.ints = floats, ints

    def loop(self, depth):
        counter, outer = self.name(), self.counters[-1:]
        ranges = ["n", "m", "1, m - 1", "1, n - 1", "m - 1, 0, -1", "1, m - 1, 2"]
        ranges += [*outer, *(f"{each} + 1, m" for each in outer), *["3"] * len(outer)]
        self.emit(depth, f"for {counter} in range({self.pick(*ranges)}):")
        self.counters.append(counter)
        self.block(depth + 1, self.pick(1, 1, 2, 3))
        self.last = self.counters.pop()

    def store(self):
        first, last = self.counters[0], self.counters[-1]
        usual = (f"out[{first}, {last}]", f"out[{last}, {first}]", f"v[{first}]", f"v[{last}]")
        return self.pick(*usual, *usual, self.element("out", "v"))

    def statement(self, depth):
        roll, variables = self.random.random(), self.floats[1:]
        if roll < 0.25 and len(self.counters) < 3:
            name = self.name()
            self.emit(depth, f"{name} = {self.pick('0.0', '0.0', '0', self.real(0))}")
            self.floats.append(name)
            if self.chance(0.25):
                self.escape(depth, name)
            else:
                self.loop(depth)
            self.emit(depth, f"{self.store()} = {name}")
            if self.chance(0.1) and self.last is not None:
                self.emit(depth, f"tally[{self.counters[0]}] = {self.last}")
        elif roll < 0.4 and depth < 5:
            self.emit(depth, f"if {self.condition()}:")
            if self.chance(0.2):
                self.emit(depth + 1, self.pick("continue", "continue", "break"))
                return
            self.block(depth + 1, self.pick(1, 2))
            if self.chance(0.4):
                self.emit(depth, "else:")
                self.block(depth + 1, 1)
        elif roll < 0.63 and variables:
            name = self.pick(variables[-1], *variables)
            update = self.pick("{0} += {1}", "{0} += {1}", "{0} = max({0}, {1})", "{0} = {1}")
            self.emit(depth, update.format(name, self.real()))
        elif roll < 0.7:
            place = self.pick(self.element("k"), "count % n", self.counters[0])
            self.emit(depth, f"{self.pick('count', f'tally[{place}]')} += {self.whole()}")
        elif roll < 0.74:
            self.rows(depth)
        else:
            self.emit(depth, f"{self.store()} {self.pick('=', '=', '+=')} {self.real()}")

    def rows(self, depth):
        """Whole rows, without sums, which may round differently."""
        first, row = self.counters[0], self.name()
        self.emit(depth, f"{row} = a[{self.index('n')}, :m] * {self.real(0)} + b[{first}, :m]")
        uses = (f"out[{first}, :m] += {row}", f"out[1 : m + 1, {first}] = {row}")
        self.emit(depth, self.pick(*uses, f"{self.store()} = {row}.max() + {row}[{first}]"))

    def escape(self, depth, name):
        count = self.name()
        if self.chance(0.3):
            self.emit(depth, f"for {count} in range({self.pick('12', 'm', self.counters[0])}):")
            self.emit(depth + 1, f"{name} = {name} * {name} + {self.real(1)}")
            self.emit(depth + 1, f"if abs({name}) > 9: break")
            self.last = count
            return
        self.emit(depth, f"{count} = 0")
        self.emit(depth, f"while {count} < 12 and abs({name}) < 9:")
        self.emit(depth + 1, f"{name} = {name} * {name} + {self.real(1)}")
        self.emit(depth + 1, f"{count} += 1")
        self.ints.append(count)


def source(seed):
    writer = _Writer(seed)
    writer.lines = [f"def program({ARGUMENTS}):", "    total, count = 0.0, 0"]
    if writer.chance(0.35):
        writer.floats.append("total")
    writer.loop(1)
    return "\n".join([*writer.lines, "    return total, count"])


def arguments(seed, number, flaw):
    rng = np.random.default_rng(seed + number)
    n = int(rng.integers(18, 27))
    m = n - int(rng.integers(0, 3))
    a, b, out = rng.standard_normal((3, n + 1, n + 1))
    v, k = rng.standard_normal(n + 1), rng.integers(0, m, n + 1)
    if seed % 5 == 4:
        a, out = a.astype(np.float32), np.asfortranarray(out, np.float32)
    row, column = rng.integers(0, n, 2)
    if flaw == "values":
        a[row, column], b[column, row], a[row - 3] = rng.choice([np.inf, np.nan, 0.0, 1e30], 3)
    elif flaw == "huge":
        b[row, column] = b[column, column] = b[column, row] = 1.7e308
    elif flaw == "indices":
        k[row] = rng.choice([-1, n + 5, 2**62])
    elif flaw == "overlap":
        out = a if seed % 2 else b[::-1][::-1]
        v = a[row] if seed % 3 else v
    elif flaw == "sizes":
        a, v = a[: n - 4], v[: n - seed % 3 * 2]
    return a, b, out, v, k, np.zeros(n + 1, np.int64), n, m, 0.75


def compare(seed):
    scope = {"math": math}
    exec(source(seed), scope)
    for flaws in (
        (None, "overlap", "sizes", "huge", "huge"),
        ("values", "values", "indices", None),
    ):
        compiled = pijit.jit(scope["program"])
        for number, flaw in enumerate(flaws):
            got, want = (
                outcome(function, lambda n=number, f=flaw: arguments(seed, n, f))
                for function in (compiled, scope["program"])
            )
            assert_same(got, want)


if __name__ == "__main__":
    for each in range(*map(int, sys.argv[1:])):
        try:
            compare(each)
        except Exception as error:
            print(f"seed {each}: {error!r:.400}\n{source(each)}", flush=True)
