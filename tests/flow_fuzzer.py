"""Random programs of loops, handlers, managers and generators, compared with CPython.

python flow_fuzzer.py 0 200     # seeds from 0 up to 200
"""

import random
import sys

import pijit

PRELUDE = """
import itertools

class Failure(Exception):
    def __init__(self, code):
        super().__init__(code, "failed")
        self.code = code

class Manager:
    def __init__(self, log, swallows):
        self.log, self.swallows = log, swallows
    def __enter__(self):
        return 3
    def __exit__(self, cls, error, trace):
        self.log.append(cls is None)
        return cls is self.swallows
"""
NAMES = "a", "b", "c"
ERRORS = "KeyError", "IndexError", "ZeroDivisionError", "Failure", "LookupError", "Exception"
MASKS = "% 1009", "% 1009", "& 0xFFFFFFFFFFFFFFFF", "% (2**61 - 1)", "% 2**64"


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.functions, self.generators, self.is_generator = [], [], False

    def number(self, depth=2):
        if not depth or self.random.random() < 0.2:
            return self.pick([*NAMES, *NAMES, "1", "7", "-3", "6364136223846793005"])
        x, y = self.number(depth - 1), self.number(depth - 1)
        options = [
            *[f"(({x} {self.pick('+-*^|&')} {y}) {self.pick(MASKS)})"] * 4,
            f"(({x} << {y} % 40 >> 9) {self.pick(MASKS)})",
            f"({x} // ({y} % 4))",
            f"table[{x} % 6]",
            f"items[{x} % 9 - 4]",
            f"({x} if {self.test()} else {y})",
            f"sum({self.iterable()})",
            *(f"{name}({x}, {y}, c, table, items, log)" for name in self.functions),
        ]
        return self.pick(options)

    def test(self):
        x, y = self.pick(NAMES), self.pick(NAMES)
        return self.pick([f"{x} % 3", f"{x} % 5 == 1", f"{x} < {y}", f"{x} & 2 or {y} & 4"])

    def iterable(self):
        plain = [f"range({self.pick(NAMES)} % 7)", "items", "(1, 4)"]
        made = [f"{name}(a, b, c, table, items, log)" for name in self.generators]
        x, y = (self.pick(plain + 2 * made) for _ in range(2))
        wrapped = [
            f"itertools.chain({x}, {y})",
            f"itertools.islice({x}, 1, 4)",
            f"filter(None, {x})",
        ]
        return self.pick([x, x, x, x, f"(i + j for i, j in enumerate({x}))", *wrapped])

    def block(self, depth, in_loop, in_handler=False):
        count = self.random.randint(1, 3)
        lines = [line for _ in range(count) for line in self.statement(depth, in_loop, in_handler)]
        return ["    " + line for line in lines]

    def statement(self, depth, in_loop, in_handler):
        name = self.pick(NAMES)
        simple = [f"{name} = {self.number()}"] * 3 + [f"log.append({self.number(1)})"]
        leaving = [f"raise Failure({name})", f"return {name}", *["raise"] * in_handler]
        leaving += ["break", "continue"] * 2 * in_loop
        simple += [f"if {self.test()}: {self.pick(leaving)}", f"table[{name} % 5] = c % 99"]
        simple += [
            f"yield {name}",
            f"yield {name}",
            f"yield from {self.iterable()}",
        ] * self.is_generator
        kinds = ["simple", "simple", "if", "for"] + ["try", "try", "with"] * (not self.is_generator)
        kind = self.pick(kinds) if depth else "simple"
        if kind == "simple":
            return [self.pick(simple)]

        def block(loops=False, handles=False):
            return self.block(depth - 1, in_loop or loops, in_handler or handles)

        if kind == "if":
            return [f"if {self.test()}:", *block(), "else:", *block()]
        if kind == "for":
            return [f"for {name} in {self.iterable()}:", *block(loops=True)]
        if kind == "with":
            return [f"with Manager(log, {self.pick(ERRORS)}) as {name}:", *block()]
        lines = ["try:", *block(), f"except {self.pick(ERRORS)} as error:"]
        lines += [f"    {name} = len(error.args)", *block(handles=True)]
        for clause in "else:", "finally:":
            lines += [clause, f"    log.append({name})"] * (self.random.random() < 0.3)
        return lines

    def program(self):
        lines = [PRELUDE]
        for name in "first", "helper", "second":
            self.is_generator = name != "helper"
            lines += [f"def {name}(a, b, c, table, items, log):", *self.block(1, False)]
            lines += ["    yield b" if self.is_generator else "    return b"]
            (self.generators if self.is_generator else self.functions).append(name)
        self.is_generator = False
        lines += ["def main(a, b, c, table, items, log):", "  for k in range(c):", "   try:"]
        lines += ["    a += k", *self.block(2, True), "   except Exception as error:"]
        return "\n".join([*lines, "    log.append(type(error).__name__)", "  return a, b, c"])


def compare(seed):
    source, scope = Writer(seed).program(), {"__name__": "fuzzed"}
    exec(source, scope)
    compiled = pijit.jit(scope["main"])
    for start in range(6):
        results = []
        for function in scope["main"], compiled:
            table, log = {0: 5, 2: -8, 3: 1}, []
            results.append((function(start, 11, 30, table, [4, 0, 9], log), table, log))
        assert results[0] == results[1], source


if __name__ == "__main__":
    for each in range(int(sys.argv[1]), int(sys.argv[2])):
        try:
            compare(each)
        except Exception as error:
            print(each, type(error).__name__, str(error)[:80].strip(), flush=True)
