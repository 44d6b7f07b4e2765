"""Writes random Python and NumPy programs from a seed.

Variables keep a loose kind, told by their first letter, so that most operations make sense and
some raise. Arithmetic on arrays stays on small whole numbers, where the order of a sum cannot show.
"""

import random

PRELUDE = """
import math
import numpy as np
from operator import call

LOG = []
G = 3
TABLE = {"a": 1, "b": 2.5}


class Box:
    scale = 2

    def __init__(self, value):
        self.value = value
        self.items = []

    def bump(self, by=1):
        self.value = self.value + by
        return self.value

    @property
    def double(self):
        return self.value * self.scale

    def __enter__(self):
        LOG.append("enter")
        return self

    def __exit__(self, kind, error, trace):
        LOG.append("exit")
        return kind is IndexError


def opaque(*values):
    eval("0")  # This keeps it from being inlined.
    global G
    G += 1
    LOG.append(repr(values))
    return values[0] if values else G


def count(n, step=1):
    i = 0
    while i < n:
        yield i
        i += step


def descend(n, items):
    if n <= 0:
        return len(items)
    items.append(n)
    return n + descend(n - 2, items)
"""
PARAMETERS = "i0, x0, a0, a1, m0, l0, d0, o0"
INTS = [0, 1, 2, 3, -1, -2, 5, 7, 255, 2**31, 2**62, -(2**63)]
FLOATS = ["0.0", "-0.0", "0.5", "1.0", "-2.5", "3.0", "1e308", "math.inf", "math.nan"]


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines = []
        self.helpers = []
        self.names = {}
        self.loops = 0
        self.serial = 0
        # Each program leans to a few kinds, so that long runs of one kind are native.
        self.weights = {kind: self.random.choice([0, 1, 1, 4]) for kind in "alcoe"}

    def pick(self, *options):
        chosen = self.random.choice(options)
        return chosen() if callable(chosen) else chosen

    def chance(self, probability):
        return self.random.random() < probability

    def name(self, kind):
        return self.random.choice(self.names[kind])

    def fill(self, template, depth):
        """Replace each `$k` by an expression of kind k, and each `@k` by a variable."""
        pieces, position = [], 0
        while position < len(template):
            mark = template[position]
            if mark in "$@" and template[position + 1] != " ":
                kind = template[position + 1]
                pieces.append(self.expression(kind, depth - 1) if mark == "$" else self.name(kind))
                position += 2
            else:
                pieces.append(mark)
                position += 1
        return "".join(pieces)

    def choose(self, groups):
        weights = [len(options) * self.weights.get(key, 2) for key, options in groups.items()]
        return self.random.choice(self.random.choices(list(groups.values()), weights)[0])

    def expression(self, kind, depth):
        if kind == "k":  # a small index or count
            return self.pick(
                "0", "1", "2", "-1", lambda: self.fill("(@i % 3)", 1), lambda: self.name("k")
            )
        if kind in self.names and (depth <= 0 or self.chance(0.25)):
            if kind in "ix" and self.chance(0.3):
                values = INTS if kind == "i" else FLOATS
                return f"({self.random.choice(values[: len(values) if self.chance(0.2) else 6])})"
            return self.name(kind)
        if kind == "i" and self.helpers and self.chance(0.08):
            return self.fill(
                f"{self.random.choice(self.helpers)}($i, $x, @a, $a, @m, @l, @d, @o)", depth
            )
        return f"({self.fill(self.choose(EXPRESSIONS[kind]), depth)})"

    def emit(self, indent, text):
        self.lines += ["    " * indent + line for line in text.split("\n")]

    def block(self, indent, depth, length=None):
        for _ in range(length or self.random.randint(1, 3)):
            self.statement(indent, depth)

    def statement(self, indent, depth):
        if depth > 0 and self.chance(0.3):
            return self.compound(indent, depth - 1)
        if self.loops and self.chance(0.1):
            return self.emit(indent, self.fill(f"if $b:\n    {self.pick('break', 'continue')}", 2))
        return self.emit(indent, self.fill(self.choose(STATEMENTS), 3))

    def compound(self, indent, depth):
        self.serial += 1
        header = self.choose(COMPOUNDS).replace("#", str(self.serial))
        self.emit(indent, self.fill(header, 2))
        is_loop = header.startswith(("for", "w#".replace("#", str(self.serial))))
        counters = [f"k{self.serial}"] * (f"k{self.serial}" in header)
        self.names["k"] += counters
        self.loops += is_loop
        self.block(indent + 1, depth)
        self.loops -= is_loop
        del self.names["k"][len(self.names["k"]) - len(counters) :]
        if header.startswith("try"):
            self.emit(
                indent,
                self.pick(
                    "except (IndexError, KeyError, ZeroDivisionError):",
                    "except Exception:",
                    "finally:",
                ),
            )
            loops, self.loops = self.loops, 0
            self.emit(indent + 1, self.fill(self.choose(STATEMENTS).replace("return", "_ ="), 2))
            self.loops = loops
        elif not header.startswith("with") and self.chance(0.35):
            self.emit(indent, "else:")
            self.block(indent + 1, depth)

    def function(self, name, length, result):
        self.names = {kind: [f"{kind}0", f"{kind}1"] for kind in "ixamldo"} | {"k": ["1"]}
        self.emit(0, f"\n\ndef {name}({PARAMETERS}):")
        self.emit(1, "global G\ni1, x1, m1, l1, d1, o1 = 2, 0.5, m0.T, [1, 2, 3], {}, Box(1)")
        self.block(1, 3, length)
        self.emit(1, "return " + self.fill(result, 2))

    def program(self):
        for number in range(self.random.randint(0, 2)):
            self.function(f"helper{number}", self.random.randint(1, 3), "$i")
            self.helpers.append(f"helper{number}")
        returned = self.random.sample(
            ["i0", "i1", "x0", "x1", "a0", "a1", "m1", "l1", "d1", "o1"], 6
        )
        self.function("run", self.random.randint(2, 8), ", ".join(returned))
        return "\n".join(self.lines) + "\n"


# By kind of result, then by feature: arrays, lists and dicts, closures, objects, effects.
EXPRESSIONS = {
    "i": {
        "": [
            *(f"$i {op} $i" for op in "+ - * // % & | ^ + -".split()),
            "$i >> $k",
            "$i << ($k & 3)",
            "-$i",
            "abs($i)",
            "~$i",
            "min($i, $i)",
            "max($i, $i)",
            "$i if $b else $i",
            "$i or $i",
            "int($x)",
            "round($x)",
            "G",
            "$k",
            "($i % 9) ** 2",
        ],
        "a": [
            "len($a)",
            "@m.shape[1]",
            "int($a.argmax())",
            "int(np.count_nonzero($a))",
            "int(@a[$k])",
        ],
        "l": [
            "len($l)",
            "$l[$k]",
            "sum($l)",
            "@d.get($k, 0)",
            "@d[$k]",
            "@l.pop()",
            "len(@d)",
            "max($l)",
        ],
        "c": [
            "(lambda y: y + @i)($i)",
            "sum(v + @i for v in $l if v)",
            "descend($k + 3, @l)",
            "sum(count($k + 2))",
        ],
        "o": ["@o.value", "@o.double", "@o.bump()", "Box($i).bump(by=$i)"],
        "e": ["opaque($i)", "opaque()", "len(str($i))"],
    },
    "x": {
        "": [
            *(f"$x {op} $x" for op in "+ - * / // % + *".split()),
            "$x + $i",
            "$i / $i",
            "$x * $k",
            "-$x",
            "abs($x)",
            "float($i)",
            "math.sqrt($x)",
            "$x ** 2",
            "$x if $b else $i",
            "min($x, $x)",
            "max($x, $i)",
            "TABLE['b']",
            "math.exp($k)",
        ],
        "a": [
            "@a[$k]",
            "$a[$k]",
            "@m[$k, $k]",
            "($a % 64).sum()",
            "$m.max()",
            "np.float32($x)",
            "($a % 64)[@a > 0].sum()",
            "(@a % 9) @ (@a % 9)",
        ],
        "e": ["opaque($x)"],
    },
    "b": {
        "": [
            "$i < $i",
            "$i == $i",
            "$x <= $x",
            "$x != $i",
            "not $i",
            "$k",
            "$k < $i < 5",
            "$i > 0 and $x < 2",
        ],
        "a": ["($a > 0).any()", "@a is @a", "@a[$k] > 0"],
        "l": ["$i in $l", "$k in @d", "@l", "@l is @l", "(@i, @x) < ($i, $x)"],
        "c": ["any(v > @i for v in @l)"],
        "o": ["isinstance($x, float)", "@o is @o"],
    },
    "a": {
        "": [
            "$a + $a",
            "$a - $a",
            "$a * $a % 7",
            "$a * $k",
            "-$a",
            "abs($a)",
            "$a // 2",
            "$a.copy()",
            "@a[::-1]",
            "$m[$k]",
            "$m[:, $k]",
            "($m % 64).sum(axis=0)",
            "$m.min(axis=1)",
            "np.where($a > 0, $a, $k)",
            "np.maximum($a, $a)",
            "np.zeros_like(@a)",
            "np.arange(len(@a))",
            "$a.astype(np.int32)",
            "np.roll($a, $k)",
            "@a[np.arange(len(@a)) // 2]",
            "np.cumsum($a) % 5",
            "(@m % 9) @ (@a % 9) % 9",
            "np.concatenate([@a[1:], @a[:1]])",
        ],
        "e": ["opaque($a)"],
    },
    "m": {
        "": [
            "$m + $m",
            "$m - $a",
            "$m.T",
            "$a[:, None] * $a % 5",
            "@m[::-1]",
            "$m.copy()",
            "$m - $m.max(axis=1, keepdims=True)",
        ]
    },
    "l": {
        "": [
            "[$i, $i]",
            "@l[:$k]",
            "@l + [$i]",
            "[v * 2 for v in @l]",
            "list(range($k + 2))",
            "[$i] * 3",
            "sorted(@l)",
        ],
        "c": [
            "[p + q for p, q in zip(@l, count(4))]",
            "list(map(abs, @l))",
            "[n * v for n, v in enumerate(@l) if v != @i]",
        ],
    },
    "d": {"": ["{$k: $i}", "{v % 3: v for v in @l}", "dict(@d)"]},
    "o": {"": ["Box($i)"]},
}
# A row is assigned from a copy: if it crosses its source, NumPy reads what it has just written.
STATEMENTS = {
    "": [
        "@i = $i",
        "@x = $x",
        "@i += $i",
        "@x -= $x",
        "@i, @x = $i, $x",
        "i0, i1 = i1, i0",
        "@x *= $x",
        "if $b:\n    return $i, $x",
    ],
    "a": [
        "@a = $a",
        "@m = $m",
        "@a[$k] = $k",
        "@a[$k] += 1",
        "@m[$k, $k] = @a[$k]",
        "@a += $a",
        "@a[1:] = @a[:-1]",
        "@a[1:-1] = @a[2:] - @a[:-2]",
        "@m[$k] = +$a",
        "@m[:, $k] -= $a",
        "@a[@a > 1] = $k",
        "@m[...] = $m",
        "@a[:$k] = 0",
        "a0, a1 = a1, a0",
        "@m -= $a",
        "@a[@a < 0] *= -1",
        "@a[[0, 1, 0]] += 1",
    ],
    "l": [
        "@l = $l",
        "@l.append($i)",
        "@l[$k] = $i",
        "@d[$k] = $i",
        "@d = $d",
        "@d.pop($k, None)",
        "@l += [$i]",
        "@d[$k] = @d.get($k, 0) + 1",
        "@i, *@l = @l",
        "del @l[$k]",
        "@l.insert(0, $i)",
        "@l.reverse()",
    ],
    "o": ["@o.value = $i", "@o.bump($i)", "@o = $o", "@o.items.append(len(@l))", "@o.value += 1"],
    "e": [
        "opaque($i, @a, @l)",
        "LOG.append($x)",
        "G = $i",
        "TABLE['b'] = $x",
        "LOG.append(f'{@i} {@x}')",
        "assert $b, 'no'",
    ],
}
COMPOUNDS = {
    "": [
        "if $b:",
        "if $b:",
        "for k# in range($k + 2):",
        "for k# in range(3):",
        "for k# in range(2, -1, -1):",
        "w# = 0\nwhile w# < 3 and $b:\n    w# += 1",
    ],
    "a": ["for k# in range(len(@a)):", "for @x in @a:", "for k#, @a in enumerate(@m):"],
    "l": ["for @i in @l[:4]:", "for k#, @i in @d.items():", "for @x in (1, 2.5):"],
    "c": ["for k# in count($k + 2):", "for k#, @i in zip(count(3), @l):"],
    "o": ["with @o:"],
    "e": ["try:", "try:"],
}


def generate(seed):
    return Writer(seed).program()
