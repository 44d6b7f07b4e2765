"""Whole-array operations of any rank, dtype and layout.

A program is run while it is written, so every line is valid. Values stay small whole numbers, on
which the order of a sum makes no difference; what rounds is only returned.
"""

import math
import re
import warnings

import numpy as np

from fuzz.prelude import array

DTYPES = ["f8"] * 5 + ["f4", "f4", "i8", "i8", "i4", "i2", "u1", "?", "c16"]
EXTENTS = [0, 1, 1, 2, 3, 3, 4, 6, 9, 11, 13, 16, 17, 17, 33, 40, 70]
LONG = [130, 300, 1025, 5003]


class Program:
    def __init__(self, random):
        self.random = r = random
        shape = [r.choice(EXTENTS[r.random() < 0.9 :]) for _ in range(r.choice([1, 1, 2, 2, 2, 3]))]
        if r.random() < 0.3:
            shape[r.randrange(len(shape))] = r.choice(LONG[: 5 - len(shape)])
        if len(shape) > 1 and r.random() < 0.25 and shape[0] < 100:
            shape[1] = shape[0]
        # With both, the order of a sum would decide whether it warns.
        self.special = r.choice([math.nan, math.inf])
        self.recipes = [self.recipe(shape, n) for n in range(r.randint(1, 3))]
        self.overlap = r.choice([None] * 6 + ["a0[:]", "a0[::-1]"])
        self.names = [f"a{n}" for n in range(len(self.recipes) + bool(self.overlap))]
        self.parameters = ", ".join([*self.names, "k"])
        self.scope = {"np": np, "array": array, "inf": math.inf, "nan": math.nan}
        exec("\n".join(self.arguments()), self.scope)
        self.lines, self.results = [], []

    def write(self):
        r = self.random
        for _ in range(r.randint(2, 7)):
            next((True for _ in range(20) if self.step()), None)
        kept = [name for name in self.names[len(self.recipes) :] if r.random() < 0.3]
        rounded = [f"Rounded({name})" for name in self.results]
        returned = ", ".join(dict.fromkeys([*rounded, *kept, self.names[-1]]))
        if r.random() < 0.15 and self.lines:
            self.lines = ["for _ in range(k - 1):", *(f"    {line}" for line in self.lines)]
        smaller = self.arguments(lambda extent: extent if extent < 10 else 10 + extent % 13)
        functions = {
            f"run({self.parameters})": [*self.lines, f"return {returned}"],
            "call0()": [*self.arguments(), f"return {self.parameters}"],
            "call1()": [*smaller, f"return {self.parameters}"],
        }
        written = (f"def {head}:\n    " + "\n    ".join(body) for head, body in functions.items())
        return "\n".join(["from math import inf, nan", *written, ""])

    def recipe(self, shape, position):
        r = self.random
        if position and r.random() < 0.3:
            shape = [1 if r.random() < 0.3 else n for n in shape[r.randrange(len(shape)) :]]
        order, steps = list(range(len(shape))), [1] * len(shape)
        if r.random() < 0.25:
            r.shuffle(order)
        if r.random() < 0.25:
            steps = [r.choice([1, 1, -1, 2, -3]) for _ in shape]
        special = r.choice([None, None, None, self.special])
        return r.randrange(1000), shape, r.choice(DTYPES), order, steps, special

    def arguments(self, resize=int):
        made = [f"array{seed, [*map(resize, shape)], *rest}" for seed, shape, *rest in self.recipes]
        made += [self.overlap] * bool(self.overlap)
        return [*(f"a{n} = {text}" for n, text in enumerate(made)), "k = 2"]

    def pick(self):
        recent = self.random.random() < 0.5
        return self.random.choice(self.names[-2:] if recent else self.names)

    def index(self, name):
        r, items = self.random, []
        for _ in self.scope[name].shape:
            items += ["None"] * (r.random() < 0.05)
            slices = ["1:", ":-1", "::2", "::-1", "1:-1", "k:", ":k", "-3:", "2::3"]
            items.append(r.choice([":"] * 5 + slices + ["0", "-1", "k"]))
        return ", ".join(items) or "..."

    def positions(self, name, axis):
        r, n = self.random, f"{name}.shape[{axis}]"
        other = f"{self.pick()}.real"
        return r.choice([
            f"np.arange({n})", f"np.arange({n})[::-1]", f"np.arange(0, {n}, 2)", "[0, -1, 0]",
            f"np.minimum(np.arange({n}) + k, {n} - 1)", f"np.arange(23) * 7 % {n}",
            f"np.arange({n}) - 1", f"({other} > 0) * ({n} - 1)",
        ])  # fmt: skip

    def fancy(self, name):
        r, ndim = self.random, self.scope[name].ndim
        if not ndim or r.random() < 0.3:
            return r.choice(
                [f"{self.pick()}.real > 0", self.pick(), f"..., {self.pick()}.real > 1"]
            )
        items = [r.choice([":", ":", "0", "1:"]) for _ in range(ndim)]
        for axis in {r.randrange(ndim), r.randrange(ndim)}:
            items[axis] = self.positions(name, axis)
        return ", ".join(items)

    def step(self):
        """Try to add one line."""
        r = self.random
        x, y, z = self.pick(), self.pick(), self.pick()
        ndim = self.scope[x].ndim
        axis = r.randrange(-ndim, ndim) if ndim else 0
        axes = r.choice([axis, axis, axis, None, (0, -1)])
        keep = f"keepdims={r.random() < 0.6}"
        op, number = r.choice("+-*"), r.choice(["2", "k", "0.5", "-1"])
        new = f"t{len(self.names)}"
        kinds = {
            "arithmetic": [
                f"{x} {op} {y}", f"{x} {op} {number}", f"{x} {op} {y} * {z}", f"abs({x}.real)",
                f"np.maximum({x}, {y})", f"np.where({x}.real > 0, {y}, {z})", f"{x} > {y}",
                f"{x}.astype('{r.choice(DTYPES)}')", f"{x}.copy()", f"np.clip({x}, -2, {y})",
                f"np.floor({y} / {x})", f"np.zeros_like({x})", f"np.ones({x}.shape)",
            ],
            "view": [
                f"{x}[{self.index(x)}]", f"{x}[1:] {op} {x}[:-1]", f"{x}.T", f"{x}.reshape(-1)",
                f"{x}[..., 1:] {op} {y}[..., :-1]", f"{x}.ravel()", f"{x}.reshape(2, -1)",
                f"np.flip({x}, {axis})", f"np.diagonal({x})", f"{x}.imag", f"{x}[..., None]",
                f"np.moveaxis({x}, 0, -1)", f"np.broadcast_to({x}, (3, *{x}.shape))",
                f"np.lib.stride_tricks.sliding_window_view({x}, {r.choice([3, 14])}, {axis})",
            ],
            "reduction": [
                f"{x}.{r.choice('sum sum any all argmax argmin'.split())}({axes}, {keep})",
                # Which of two zeros is the greater depends on the order, and `+ 0` hides that.
                f"{x}.{r.choice(['max', 'min'])}({axes}, {keep}) + 0",
                f"{x} {op} {x}.{r.choice(['sum', 'max'])}({axis}, keepdims=True) + 0",
                f"np.sign({x}.real).{r.choice(['prod', 'cumprod'])}({axis})", f"{x}.cumsum({axis})",
                f"np.maximum.accumulate({x}, {axis})", f"np.count_nonzero({x}, {axes})",
                f"({x} * 2)[{y}.real > 0].sum()", f"np.nansum({x}, {axes})",
            ],
            "movement": [
                f"{x}[{self.fancy(x)}]",
                f"np.roll({x}, {r.choice(['1', '-1', 'k', '37'])}, {axes})",
                f"np.roll({x}, 1, {axis}) {op} np.roll({y}, -k, -1)", f"np.diff({x}, axis={axis})",
                f"np.pad({x}, {r.choice(['1', '(2, 0)', 'k'])}, "
                f"'{r.choice('constant edge wrap reflect symmetric'.split())}')",
                f"np.{r.choice(['concatenate', 'stack'])}([{x}, {y} * 2], {axis})",
                f"np.tile({x}, 2)", f"np.repeat({x}, k, {axis})", f"np.tril({x}[:, :], 1)",
                f"np.take({x}, {self.positions(x, axis)}, {axis})",
            ],
            "store": [
                f"{x} {op}= {y}", f"{x} {op}= {number}", f"{x}[...] = {y} {op} {z}",
                f"{x}[{self.index(x)}] {r.choice(['', op])}= {r.choice([number, y])}",
                f"{x}[1:] {r.choice(['', op])}= {y}[:-1]", f"{x}[..., ::-1] = {y} + 1",
                f"{x}[..., :-1] = {x}[..., 1:] {op} {number}", f"{x}[k:] {op}= {x}[:-k]",
                f"{x}[1:-1] = {x}[2:] + {x}[:-2]", f"{x}[1:-1] {op}= {y}[2:] - {y}[:-2]",
                f"{x}[{self.fancy(x)}] {r.choice(['', op])}= {r.choice([number, y])}",
                f"{x}[{y}] = {z}[{y}] * 2",
                f"{x}[{y} > 4] = np.floor(np.sqrt({z}[{y} > 4]) // 1 % 3)",
                f"{x}[0] = {y}[-1] {op} {z}[0]",
                f"np.{r.choice(['add', 'subtract'])}.at({x}, {self.positions(x, 0)}, {y}[0])",
            ],
            "product": [
                f"{x} @ {y}", f"{x} @ {y}.T", f"{x}.T @ {x}", f"np.dot({x}, {y})",
                f"np.einsum('...i,...i->...', {x}, {y})", f"np.einsum('ij,kj->ik', {x}, {y})",
                f"np.outer({x}[:3], {y}[:5])", f"np.convolve({x}, {y}[:4], 'same')",
            ],
            "order": [
                f"np.sort({x} + 0, {axis})", f"np.argsort({x}, {axis}, kind='stable')",
                f"np.searchsorted({x}.ravel(), {y})", f"np.median({x}, {axis}) * 2",
                f"np.unique({x} + 0)", f"np.nonzero({x})[0]", f"np.bincount(abs({x}))",
            ],
            "result": [
                f"{x}.{r.choice(['mean', 'var', 'std'])}({axes}, {keep})", f"{x} / {y}",
                f"np.exp({x} / 4096).sum({axes})", f"np.nanmean({x}, {axes})", f"np.sqrt({x})",
                f"np.linalg.norm({x}, axis={axis})",
            ],
        }  # fmt: skip
        (kind,) = r.choices(list(kinds), [5, 4, 4, 4, 4, 1.5, 1, 1])
        text = r.choice(kinds[kind])
        line = text if kind == "store" else f"{new} = {text}"
        if kind == "product":
            line = f"{new} = ({text}) + 0"
        if not self.run(line, x if kind == "store" else new, kind):
            return False
        self.lines.append(line)
        if kind != "store":
            (self.results if kind == "result" else self.names).append(new)
        if kind == "result":
            self.lines[-1] = line.replace(new, f"r{len(self.results)}", 1)
            self.results[-1] = f"r{len(self.results)}"
        return True

    def run(self, line, name, kind):
        """Whether a line works, and gives values that stay exact."""
        shapes = [
            self.scope[each].shape
            for each in re.findall(r"\b[at]\d+", line.split("=", kind != "store")[-1])
        ]
        crosses = shapes if "> 0) *" in line or kind == "product" else set(shapes)
        if math.prod(map(math.prod, crosses)) > 20_000_000:
            return False
        before = self.scope[name].copy() if kind == "store" else None
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error")
                with np.errstate(
                    invalid="raise" if "astype" in line else "ignore", divide="ignore"
                ):
                    exec(line, self.scope)
                    value = np.asarray(self.scope[name])
                    finite = np.abs(value[np.isfinite(value)].astype(complex))
            is_exact = kind == "result" or finite.sum() < 2**21 and finite.max(initial=0) < 2000
            # BLAS may multiply an infinity by its own padding, and warn.
            is_exact &= kind != "product" or finite.size == value.size
            is_numpy = isinstance(self.scope[name], np.ndarray | np.generic)
            if is_exact and is_numpy and value.size < 15_000 and value.dtype != np.float16:
                return True
        except (ValueError, TypeError, IndexError, ArithmeticError, MemoryError, Warning):
            pass
        if isinstance(before, np.ndarray) and self.scope[name].flags.writeable:
            self.scope[name][...] = before
        elif before is not None and not isinstance(before, np.ndarray):
            self.scope[name] = before
        return False


def write(random):
    return Program(random).write()
