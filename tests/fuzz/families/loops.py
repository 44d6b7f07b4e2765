"""Loops over elements, which may run in vectors or on threads, or carry what they store."""

from fuzz.grammar import Grammar, split

write = Grammar(
    parameters="n, x0, a0, a1, a2, m0, m1, p0",
    arguments={
        "n": split("21 + c; 38 - c; 11; 18; 4"),
        "t": split("'f8'; 'f8'; 'f4'; 'i8'; 'i4'; 'u1'"),
        "special": split("None; None; math.nan; math.inf; 1e300"),
        "x0": split("0.3 + c; 2 + c; np.float32(1.5)"),
        "m0": split("array(c, (n, n), t); array(c, (n, n), t).T"),
        "m1": split("array(c + 50, (n, n)) / 3; array(50, (n, n), t); m0; m0.T"),
        "a0": split("array(c + 7, (n + 1,), t, special=special)"),
        "a1": split("array(70, (n,)) / 7; a0[1:]; a0[::-1]; m0[2]; array(3, (n,), t, steps=[2])"),
        "a2": split("array(99, (n,), t); a0; a0[:-1]; array(99, (n - 2,), t)"),
        "p0": split("array(c, (n,), 'i8') % n; array(c, (n,), 'i4') % 3; array(c, (n,), 'i8')"),
    },
    setup="s0, s1, i0, out, grid = 0.0, 0, 0, np.zeros(n), np.zeros((n, n))",
    variables={
        "a": split("a0; a1; a2; out"),
        "m": split("m0; m1; grid"),
        "x": ["x0"],
        "s": ["s0", "s1"],
        "k": ["1"],
        "j": ["2"],
    },
    words={
        "x": split("0.5; 2; 1; -3.0; 0; 0.1"),
        "f": split("+; -; *; +; -; *; /"),
        "c": split("<; >; <=; ==; !="),
        "o": split("=; =; =; +=; -=; *="),
        "r": [
            *["range(1, n - 1)"] * 4,
            *split("range(n - 2, 0, -1); range(1, n - 1, 2); range(n)"),
        ],
    },
    results=split("s0; s1; i0; out; grid"),
    length=(1, 2),
    nesting=(1,),
    expressions={
        "q": {
            "": ["@k", "@k"],
            "neighbours": split("@k - 1; @k + 1; @k - 1"),
            "borders": split("(@k + 1) % n; (@k - 1) % n; min(@k + 2, n - 1); max(@k - 2, 0)"),
            "anywhere": split("n - 1 - @k; p0[@k]; 0; @k // 2; (3 * @k + 1) % n; @k - 3"),
        },
        "x": {
            "": split("@a[$q]; @a[$q]; @a[@k]; $x ?f $x; $x ?f $x; $x ?f $x; -$x; abs($x); @k"),
            "matrices": split("@m[$q, @j]; @m[@j, $q]; @m[@k][@j]; @m[@k, @j - 1]"),
            "choices": split("$x if $b else $x; max($x, $x); min($x, 1.0)"),
            "functions": split("""
                math.sqrt(abs($x)); np.sqrt($x); $x % 3; $x // 2; float($x); int($x);
                math.sin($x); np.float32($x); float($x) ** 2; (@k * @k ^ 5) & 7"""),
            "sums": ["@s * 0.5"],
            "complex": split("abs(complex($x, $x)); (complex($x, 1) * complex(0.5, $x)).real"),
            "helpers": split(
                "shift($x, $x); sum(@a[@k + d] for d in (-1, 0)); (Vector($x, 1) * 2).x"
            ),
        },
        "b": {"": split("$x ?c $x; @a[@k] ?c ?x; @k % 3 == 0; 0 < @a[@k] < 4; @k > 14")},
    },
    statements={
        "": split("@a[@k] ?o $x; @a[@k] ?o $x; @a[$q] ?o $x; out[@k] = $x"),
        "matrices": split(
            "@m[@k, @j] ?o $x; @m[@j, @k] ?o $x; grid[@k, @j] = $x; @m[$q, @j] ?o $x"
        ),
        "neighbours": split("@a[@k] = $x - 0.5 * @a[@k - 1]; a0[@k] = a0[@k - 1] + $x"),
        "sums": split("@s += $x; @s += $x; @s = max(@s, $x); i0 += $b; i0 = i0 % 2**61 * 3 + @k"),
        "anywhere": split("@a[p0[@k]] += 1; @a[@k], @a[$q] = @a[$q], @a[@k]"),
        "choices": ["if @a[@k] > @s:\n    @s, i0 = @a[@k], @k"],
        "aliases": ["a0[@k] = a0[@k - 1] + $x\na2[@k] = $x", "a1[@k] = $x\nout[@k] = a0[@k]"],
        "inner loops": [
            "t# = $x\nc# = 0\nwhile c# < 6 and abs(t#) < 20:\n    t# = t# * t# ?f $x\n    c# += 1\n"
            "@a[@k] ?o c#",
            "t# = ?x\nfor j# in ?r:\n    t# ?o @m[j#, @k] ?f $x\n@a[@k] = t#",
            "for j# in range(@k, n):\n    if @m[@k, j#] > $x:\n        break\n    @a[@k] += j#",
            "for j# in range(3):\n    @m[@k, j#] ?o @m[j#, @k] * $x",
            "t# = None\nif $b:\n    t# = $x\nout[@k] = 1 if t# is None else t#",
        ],
        "leaving": ["if $x > 40:\n    break", "if $b:\n    continue"],
    },
    compounds={
        "": ["for k# in ?r:\n    LOOP"] * 3,
        "matrices": [
            "for k# in ?r:\n    for j# in ?r:\n        LOOP",
            "for j# in ?r:\n    for k# in ?r:\n        LOOP",
            "for j# in range(3):\n    for k# in range(j# + 1, n - 1):\n        LOOP",
            "for k# in ?r:\n    x# = 0.0\n    for j# in range(k#):\n"
            "        x# += @m[k#, j#] * @a[j#]\n    LOOP",
        ],
        "choices": [
            "for k# in ?r:\n    if @a[k#] ?c ?x:\n        LOOP",
            "for k# in ?r:\n    if @a[k#] ?c @a[k#]:\n        LOOP\n    else:\n        LOOP",
        ],
        "other loops": [
            "for k#, x# in enumerate(@a[:n - 1]):\n    LOOP",
            "k# = 0\nwhile k# < n - 2:\n    k# += 1\n    LOOP",
            "for k# in ?r:\n    x# = @a[k#] * ?x\n    LOOP",
        ],
    },
).write
