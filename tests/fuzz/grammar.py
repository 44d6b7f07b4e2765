"""Writes a program from a table of templates.

A variable's first letter tells its kind, so that most operations make sense and some raise.

    $k  an expression of kind k      @k  a variable of kind k      ?k  one of the words for k
    k#  a new variable of kind k, for the blocks of this statement
    BLOCK, LOOP, HANDLER or FINAL, alone on a line: more statements

Templates are grouped by feature, and each program leans to a few features, so that some have long
runs of one kind. The groups "loop", "handler", "yield" and "return" are used only where they fit.
"""

import re
from dataclasses import dataclass, field

_MARK = re.compile(r"([$@?])(\w)")
_CONTEXTS = {"loop", "handler", "yield", "return"}


def split(text):
    """Templates that are separated by semicolons."""
    return [each.strip() for each in text.split(";") if each.strip()]


@dataclass
class Grammar:
    parameters: str
    # How a call makes each name. It may use the names before it, and `c`, the number of the call.
    arguments: dict[str, list[str]]
    setup: str
    variables: dict[str, list[str]]
    expressions: dict[str, dict[str, list[str]]]
    statements: dict[str, list[str]]
    compounds: dict[str, list[str]]
    results: list[str]
    words: dict[str, list[str]] = field(default_factory=dict)
    helper_call: str = ""  # the arguments for `$h`, a helper, and `$g`, a generator
    length: tuple[int, int] = (2, 6)
    nesting: tuple[float, ...] = (0.35, 0.25, 0.15)  # the chance of a compound at each depth
    depth: int = 2  # of expressions

    def write(self, random):
        return _Writer(self, random).program()


class _Writer:
    def __init__(self, grammar, random):
        self.grammar, self.random = grammar, random
        self.lines, self.serial = [], 9
        self.callees = {"h": [], "g": []}
        self.weights = {"": 2, **dict.fromkeys(_CONTEXTS, 2)}

    def choose(self, groups, context=()):
        usable = {
            key: each for key, each in groups.items() if key in context or key not in _CONTEXTS
        }
        for key in usable:
            self.weights.setdefault(key, self.random.choice([0, 0, 1, 4]))
        weights = [len(each) * self.weights[key] + 1e-9 for key, each in usable.items()]
        return self.random.choice(self.random.choices(list(usable.values()), weights)[0])

    def fill(self, template, depth):
        def replace(match):
            mark, kind = match.groups()
            if mark == "$":
                return self.expression(kind, depth - 1)
            return self.random.choice((self.names if mark == "@" else self.grammar.words)[kind])

        return _MARK.sub(replace, template)

    def expression(self, kind, depth):
        if kind in self.callees:
            if not self.callees[kind]:
                return self.expression("i", depth) if kind == "h" else "count(3)"
            given = self.fill(self.grammar.helper_call, 0)
            return f"{self.random.choice(self.callees[kind])}({given})"
        groups = self.grammar.expressions[kind]
        if kind in self.names and (depth < 0 or self.random.random() < 0.25):
            if kind in self.grammar.words and self.random.random() < 0.35:
                return f"({self.fill('?' + kind, 0)})"
            return self.random.choice(self.names[kind])
        return f"({self.fill(self.choose(groups), depth)})"

    def block(self, indent, level, context, length=None):
        for _ in range(length or self.random.choice([1, 1, 2, 3])):
            nests = self.random.random() < (*self.grammar.nesting, 0)[level]
            groups = self.grammar.compounds if nests else self.grammar.statements
            self.statement(self.choose(groups, context), indent, level, context)

    def statement(self, template, indent, level, context):
        self.serial = serial = self.serial + 1
        outer, lines = self.names, template.split("\n")
        inner = dict(outer)
        for kind in outer.keys() & re.findall(r"\b(\w)#", template):
            # A number among the names only stands in until there is a variable.
            names = [name for name in outer[kind] if name.isidentifier()]
            inner[kind] = names + [f"{kind}{serial}"] * 2
        for line in lines:
            text = line.strip()
            margin = indent + line[: len(line) - len(text)]
            changed = {
                "BLOCK": context,
                "LOOP": context | {"loop"},
                "HANDLER": context | {"handler"},
                "FINAL": frozenset(),
            }
            if text in changed:
                self.names = inner
                self.block(margin, level + 1, changed[text])
                self.names = outer
            else:
                text = self.fill(text.replace("#", str(serial)), self.grammar.depth)
                self.lines.append(margin + text)

    def function(self, name, length, ending, context):
        self.names = self.grammar.variables
        self.lines.append(f"def {name}({self.grammar.parameters}):")
        self.statement(self.grammar.setup, "    ", 0, context)
        self.block("    ", name != "run", frozenset(context), length)
        self.statement(ending, "    ", 0, context)

    def calls(self):
        """The first two differ only in values. The last changes some types or shapes."""
        pick, options = self.random.choice, self.grammar.arguments
        chosen = {name: pick(each[:1] * (len(each) // 2) + each) for name, each in options.items()}
        for number in range(3):
            for name in self.random.sample(list(options), 2) if number == 2 else ():
                chosen[name] = pick(options[name])
            self.lines += [f"def call{number}(c={number}):"]
            self.lines += [f"    {name} = {text}" for name, text in chosen.items()]
            self.lines += [f"    return {self.grammar.parameters}"]

    def program(self):
        grammar, random = self.grammar, self.random
        for kind in random.choice(["", "", "h", "g", "gh", "hh"]) if grammar.helper_call else "":
            name = f"{'helper' if kind == 'h' else 'items'}{len(self.lines)}"
            word = "return" if kind == "h" else "yield"
            self.function(name, random.randint(1, 2), f"{word} $i", {word})
            self.callees[kind].append(name)
        results = random.sample(grammar.results, (len(grammar.results) + 1) * 2 // 3)
        self.function(
            "run", random.randint(*grammar.length), f"return {', '.join(results)}", {"return"}
        )
        self.calls()
        return "\n".join(self.lines) + "\n"
