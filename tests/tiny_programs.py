"""Random programs that carry, alias, update and let go of tiny arrays, with exits in between."""

import random

import numpy as np

VECTORS, MATRICES = ["u", "v", "w"], ["A", "B"]


class Program:
    """`f(x, M, rows, stop)`: an int outgrows 64 bits in pass `stop`, and CPython takes over."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.size = self.random.choice([2, 3, 3, 4, 6])
        self.loops = 0
        lines = ["big, kept = 1, []"]
        lines += [f"{name} = {self.pick('x', 'x.copy()', 'x + 1', 'rows[0]')}" for name in VECTORS]
        lines += [f"{name} = {self.pick('M', 'M.copy()', 'M * 2')}" for name in MATRICES]
        lines += self.loop(2)
        names = self.random.sample(VECTORS + MATRICES, 3)
        lines.append(f"return [{', '.join(names)}, *kept]")
        self.source = "def f(x, M, rows, stop):\n" + "".join(f"    {line}\n" for line in lines)

    def function(self):
        scope = {"np": np}
        exec(self.source, scope)
        return scope["f"]

    def arguments(self, stop):
        n = self.size
        numbers = np.arange(n * (n + 6)) * 7 % 5 - 2.0
        return (
            numbers[:n].copy(),
            numbers[n : n + n * n].reshape(n, n).copy(),
            numbers[-5 * n :].reshape(5, n).copy(),
            stop,
        )

    def pick(self, *options):
        return self.random.choice(options)

    def vector(self):
        a, b, m = self.pick(*VECTORS), self.pick(*VECTORS), self.pick(*MATRICES)
        return self.pick(
            *[a, f"{a} + {b}", f"{a} - i", f"{a}.copy()", f"({m} @ {a}) % 7", f"{a}[::-1]"],
            *[f"{m}[i % {self.size}]", f"{m}.sum(axis=0) % 5", "rows[i]", f"np.zeros({self.size})"],
            *[f"np.maximum({a}, {b})", f"{a} if i % 2 else -{b}", f"np.cumsum({a}) % 9"],
        )

    def matrix(self):
        a, b, v = self.pick(*MATRICES), self.pick(*MATRICES), self.pick(*VECTORS)
        return self.pick(a, f"({a} @ {b}) % 5", f"{a} + {v}", f"{a}.T", f"np.outer({v}, {v}) % 3")

    def statement(self, depth):
        a, b = self.random.sample(VECTORS, 2)
        m = self.pick(*MATRICES)
        if depth and self.random.random() < 0.25:
            return self.loop(depth - 1) if self.random.random() < 0.3 else self.branch(depth - 1)
        return [
            self.pick(
                *[f"{a} = {self.vector()}"] * 5,
                *[f"{m} = {self.matrix()}"] * 2,
                *[f"{a} += {self.vector()}", f"{a}[i % {self.size}] = i", f"{m}[0] = {a}"],
                *[f"{a}, {b} = {b}, {self.vector()}", f"rows[i] = {a}", f"{a}[1:] = {b}[:-1]"],
                *[f"kept.append({a})", "big = big * (2**62 if i == stop else 1) * 4 // 4"],
            )
        ]

    def block(self, depth, count):
        return [f"    {line}" for _ in range(count) for line in self.statement(depth)]

    def branch(self, depth):
        test = self.pick("i % 2", "i > 1", f"{self.pick(*VECTORS)}[0] > 0")
        lines = [f"if {test}:", *self.block(depth, 2)]
        ending = self.pick(
            [], [], ["    continue"], ["    break"], ["else:", *self.block(depth, 1)]
        )
        return lines + ending

    def loop(self, depth):
        overflow = "    big = big * (2**62 if i == stop else 1) * 4 // 4"
        body = [*self.block(depth, 2), overflow, *self.block(depth, 2)]
        return ["for i in range(len(rows) - 1):", *body]


def sharing(arrays):
    """Which of these arrays are one array that owns its memory, and which share memory."""
    return [
        (a is b and a.base is None, np.shares_memory(a, b), a.flags.owndata)
        for a in arrays
        for b in arrays
    ]
