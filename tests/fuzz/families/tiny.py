"""Tiny arrays that are carried, aliased, updated and let go of, with exits in between.

In pass `stop` an integer outgrows 64 bits, and CPython takes over.
"""

from fuzz.grammar import Grammar, split

_OVERFLOW = "big = big * (2**62 if k# == stop else 1) * 4 // 4"

write = Grammar(
    parameters="x, M, rows, stop",
    arguments={
        "n": split("3; 2; 4; 6"),
        "t": split("'f8'; 'f8'; 'f4'; 'i8'"),
        "rows": split("array(c, (5, n), t)"),
        "M": split("array(c + 30, (n, n), t); array(30, (n, n), t).T"),
        "x": split("array(c + 70, (n,), t); rows[1]; M[0]"),
        "stop": split("9 - 7 * c; 9"),
    },
    setup="big, kept = 1, []\nv0, v1, v2 = ?v, ?v, ?v\nm0, m1 = ?m, ?m",
    variables={"v": split("v0; v1; v2"), "m": split("m0; m1"), "k": ["1"]},
    words={"v": split("x; x.copy(); x + 1; rows[0]"), "m": split("M; M.copy(); M * 2")},
    results=split("v0; v1; v2; m0; m1; kept"),
    length=(1, 1),
    nesting=(1, 0.2),
    depth=1,
    expressions={
        "v": {
            "": split("""
                $v + $v; $v - @k; $v.copy(); ($m % 8 @ ($v % 8)) % 7; $v[::-1]; $m[@k % len(x)];
                ($m % 8).sum(axis=0); rows[@k]; np.zeros(len(x)); np.maximum($v, $v);
                $v if @k % 2 else -$v; np.cumsum($v) % 9; $m[:, 0]; np.array([@v[1], *@v[1:]])""")
        },
        "m": {"": split("($m % 5) @ ($m % 5); $m + $v; $m.T; np.outer($v, $v % 4) % 3; -$m")},
        "b": {"": split("@k % 2; @k > 1; @v[0] > 0; @v is @v")},
    },
    statements={
        "": split("@v = $v; @v = $v; @v = $v; @m = $m; @v, @v = @v, $v"),
        "stores": split("""
            @v -= $v; @v[@k % len(x)] = @k; @m[0] = @v; @m[:, 1] = @v; rows[@k] = @v;
            @v[1:] = @v[:-1]; @v[@v > 2] = 0"""),
        "escapes": ["kept.append(@v)"],
        "loop": ["if $b:\n    @v = $v\n    continue", "if $b:\n    break"],
    },
    compounds={
        "": [
            f"for k# in range(len(rows) - 1):\n    LOOP\n    {_OVERFLOW}\n    LOOP",
            f"for k# in range(4):\n    {_OVERFLOW}\n    if $b:\n        LOOP\n    LOOP",
        ],
        "loop": ["if $b:\n    BLOCK\nelse:\n    BLOCK"] * 3,
    },
).write
