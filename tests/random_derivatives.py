"""Random smooth programs that mutate, alias, branch and loop, checked against differences.

cd tests; python random_derivatives.py FIRST COUNT
"""

import random
import sys

import numpy as np
from differences import check_batch, check_gradient, check_orders, floats

ARRAYS, NUMBERS = "abc", "st"


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice

    def index(self, counters):
        return self.pick(["0", "2", "-1", *counters, *(f"{i} + 1" for i in counters)])

    def number(self, counters, depth=2):
        if not depth:
            element = f"{self.pick(ARRAYS)}[{self.index(counters)}]"
            return self.pick([*NUMBERS, element, element, "0.7", "kept[-1]"])
        x, y = self.number(counters, depth - 1), self.number(counters, 0)
        total = f"{self.array(counters, 0)}.{self.pick(['mean', 'max'])}()"
        return self.pick(
            [f"np.sin({x} * {y})", f"({x} - {y}) * 0.6", f"np.tanh({x}) * {y}", x, total]
        )

    def array(self, counters, depth=2):
        if not depth:
            return self.pick(ARRAYS) + self.pick(["", "", "", "[::-1]"])
        x, y = self.array(counters, depth - 1), self.array(counters, 0)
        k = self.number(counters, 0)
        forms = [
            f"np.sin({x} * {y})",
            f"({x} - {y}) * 0.6",
            f"np.tanh({x} * {k})",
            x,
            f"{y}.copy()",
        ]
        return self.pick([*forms, f"np.where({y} > 0.4321, {x}, {k})", f"np.roll({x}, 1)"])

    def statement(self, counters, depth):
        target, other = self.random.sample(ARRAYS, 2)
        number, array = self.number(counters), self.array(counters)
        simple = [
            f"{self.pick(NUMBERS)} = {number}",
            f"{self.pick(NUMBERS)} += 0.3 * {number}",
            f"{target} = {array}",
            f"{target} {self.pick(['+=', '-=', '*='])} np.cos({array})",
            f"{target}[{self.index(counters)}] {self.pick(['=', '+='])} {number}",
            f"{target}[1:] {self.pick(['=', '+='])} ({array})[:-1]",
            f"{target}[{other} > 0.4321] = {number}",
            f"{target}, {other} = {other}, {target}",
            f"kept.append({number})",
        ]
        test = f"{self.number(counters, 0)} > {self.pick(['0.1234', '0.4321', '0.6789'])}"
        kind = self.pick(["simple"] * 4 + ["if", "for", "leave"] * bool(depth))
        if kind == "if":
            rest = ["else:", *self.block(counters, depth - 1)] * self.pick([0, 1])
            return [f"if {test}:", *self.block(counters, depth - 1), *rest]
        if kind == "for":
            counter = "ijk"[len(counters)]
            return [f"for {counter} in range(n):", *self.block([*counters, counter], depth - 1)]
        if kind == "leave" and counters:
            return [
                f"if {test}:",
                "    " + self.pick(["break", "continue", f"return {number} + x[1] * x[2]"]),
            ]
        return [self.pick(simple)]

    def block(self, counters, depth, least=1):
        statements = (self.statement(counters, depth) for _ in range(least + self.pick([0, 1, 2])))
        return [f"    {line}" for lines in statements for line in lines]


def source(seed):
    start = "    a, b, c, t, kept = x * 1.0, y, np.ones(len(x)), 0.0, [s * 0.9]"
    end = "    return np.sin(a * b + c * x).sum() + s * t + sum(kept)"
    return "\n".join(["def program(x, y, s, n):", start, *Writer(seed).block([], 3, 4), end])


def check(seed):
    scope = {"np": np}
    exec(source(seed), scope)
    size = (4, 13)[seed % 2]
    args = scope["program"], floats((size,), seed), floats((size,), seed + 1), 0.55, 3
    if seed % 5 == 4:
        check_batch(*args)
    elif seed % 5 == 3:
        check_orders(*args, modes=("f fr", "rr")[seed // 5 % 2])
    else:
        check_gradient(*args)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for each in range(first, first + count):
        try:
            check(each)
        except Exception as error:
            print(
                f"seed {each}: {type(error).__name__} {str(error)[:400]}\n{source(each)}",
                flush=True,
            )
