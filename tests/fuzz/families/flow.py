"""Control flow on integers: handlers, managers, generators and ways to leave them."""

from fuzz.grammar import Grammar, split

write = Grammar(
    parameters="i0, i1, i2, table, items",
    arguments={
        "i0": split("c; 5 * c + 4; 2**62; True"),
        "i1": split("11; -3 - c; 2**31"),
        "i2": split("30 + c; 2"),
        "table": split("{0: 5, 2: -8, 3: 1}; dict.fromkeys(range(6), c)"),
        "items": split("[4, 0, 9]; (4, 1, 9, 7, c)"),
    },
    setup="pass",
    variables={"i": ["i0", "i1", "i2"]},
    words={
        "i": split("1; 7; -3; 6364136223846793005"),
        "p": list("+-*^|&"),
        "m": split("% 1009; % 1009; & 0xFFFFFFFFFFFFFFFF; % (2**61 - 1); % 2**64"),
        "e": split("KeyError; IndexError; ZeroDivisionError; Failure; LookupError; Exception"),
    },
    helper_call="$i, $i, i2, table, items",
    results=split("i0; i1; i2"),
    length=(1, 2),
    nesting=(0.9, 0.45, 0.2),
    depth=1,
    expressions={
        "i": {
            "": split("""
                ($i ?p $i) ?m; ($i ?p $i) ?m; ($i << $i % 40 >> 9) ?m; $i if $b else $i; $h;
                $i // ($i % 4); table[$i % 6]; items[$i % 9 - 4]"""),
            "iterators": split("sum($t); next(iter($t), 0); max($t); len(list($t))"),
        },
        "b": {"": split("@i % 3; @i % 5 == 1; @i < @i; @i & 2 or @i & 4")},
        "s": {"": split("range(@i % 7); items; (1, 4); $g; $g")},
        "t": {
            "": ["$s", "$s"],
            "iterators": split("""
                itertools.chain($s, $s); itertools.islice($s, 1, 4); filter(None, $s);
                i + j for i, j in enumerate($s); i - j for i, j in zip($s, $s);
                itertools.accumulate($s); map(abs, $s); map(lambda i: LOG.append(i) or 9 // i, $s);
                i - j for i, j in np.ndindex(@i % 3, 2)"""),
        },
    },
    statements={
        "": [
            *split("@i = $i; @i = $i; @i += 1; LOG.append($i); table[@i % 5] = i2 % 99"),
            "if $b:\n    raise Failure(@i)",
            "@i, @i = (LOG.append(i) or i ?p 3 for i in range(2 + (@i % 7 == 0)))",
        ],
        "return": ["if $b:\n    return @i"],
        "yield": split("yield @i; yield $i; yield @i; yield from $t"),
        "loop": ["if $b:\n    break", "if $b:\n    continue"],
        "handler": ["if $b:\n    raise", "if $b:\n    raise KeyError(@i) from None"],
    },
    compounds={
        "": [
            "if $b:\n    BLOCK\nelse:\n    BLOCK",
            "for @i in $t:\n    LOOP",
            "for @i in $t:\n    LOOP\nelse:\n    BLOCK",
            "for n# in range(7):\n    try:\n        i0 += n#\n        LOOP\n"
            "    except Exception as error:\n        LOG.append(type(error).__name__)",
            "try:\n    BLOCK\nexcept ?e as error:\n    @i = len(error.args)\n    HANDLER",
        ],
        "handlers": [
            "try:\n    BLOCK\nexcept ?e:\n    HANDLER\nelse:\n    BLOCK",
            "try:\n    BLOCK\nexcept ?e:\n    HANDLER\nexcept ?e:\n    HANDLER",
            "try:\n    BLOCK\nexcept ?e:\n    HANDLER\nfinally:\n    LOG.append(@i)",
            "try:\n    BLOCK\nfinally:\n    @i += 1",
            "with Manager(?e) as @i:\n    BLOCK",
            "steps# = iter($t)\ntry:\n    @i = next(steps#, 0)\nexcept Exception:\n    BLOCK\n"
            "LOG.append(next(steps#, None))",
        ],
        "patterns": [
            "match $i % 4, @i:\n    case 0, i#:\n        BLOCK\n"
            "    case (1 | 2), _ if $b:\n        BLOCK"
        ],
    },
).write
