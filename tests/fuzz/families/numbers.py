"""Arithmetic on Python's and NumPy's numbers, at the edges of their ranges."""

from fuzz.grammar import Grammar, split

_INTS = split("""
    c + 3; -7 * c; 2**31 - 1 + c; -(2**31); 2**32 + 5; 2**53 + 1; 2**62 - c; 2**63 - 1;
    -(2**63) + c; 2**64 - 1 - c; 2**70; c == 1""")
_FLOATS = split(
    "1.5 - c; 0.1 * c; -0.0; 2.0**53 + 2 * c; 2.0**63; -1e308; 5e-324; math.inf; math.nan"
)
_SCALARS = split("""
    np.float64(2.5 - c); np.int64(c - 1); np.int8(127 - c); np.uint8(c); np.int32(-(2**31) + c);
    np.uint32(2**32 - 1); np.uint64(2**63 + c); np.int64(2**63 - 1); np.float32(0.1 * c);
    np.float32(3e38); np.True_; np.float64(math.nan); np.int16(-3)""")

write = Grammar(
    parameters="i0, i1, x0, x1, s0, s1",
    arguments={"i0": _INTS, "i1": _INTS, "x0": _FLOATS, "x1": _FLOATS}
    | {"s0": _SCALARS, "s1": _SCALARS},
    setup="pass",
    variables={kind: [f"{kind}0", f"{kind}1"] for kind in "ixs"} | {"k": ["2"]},
    words={
        "i": split("0; 1; 2; 3; -1; -5; 7; 10; 255; 1000003; 2**31; 2**32; 2**63 - 1; -(2**63)"),
        "x": split("0.0; -0.0; 0.5; 1.0; -2.5; 3.0; 0.1; 1e16; 1e308; math.inf"),
        "k": split("0; 1; 2; 3; 13; 31; 32; 63; 64"),
        "p": split("+; -; +; -; &; |; ^"),
        "d": split("//; %"),
        "f": split("+; -; *; /; +; -; *; //; %"),
        "c": split("<; <=; ==; !=; >; >="),
        "m": split("% 1009; & 255; & 0xFFFFFFFF; & 2**64 - 1; % (2**61 - 1); % 2**64; % -7; >> 40"),
        "t": split("int8; uint8; int16; int32; uint32; int64; uint64; float32; float64; bool_"),
        "r": split("floor; ceil; trunc"),
        "u": split("abs; negative; sign; square; sqrt; floor; rint; isnan; isfinite"),
        "w": split("maximum; minimum; add; multiply; fmod; floor_divide; logical_and"),
    },
    helper_call="$i, $i, $x, $x, @s, @s",
    results=split("i0; i1; x0; x1; s0; s1"),
    length=(2, 5),
    nesting=(0.35, 0.15),
    expressions={
        "k": {"": split("?k; ?k; @k; @i & 63; @i % 5")},
        "i": {
            "": split("""
                $i ?p $i; $i ?p $i; $i * ?i; $i * $i ?m; $i ?d ?i; $i ?d ($i | 1); $i ?m; -$i;
                ~$i; abs($i); min($i, $i); max($i, $i); $i if $b else $i; $k; $h"""),
            "bits": split("""
                $i >> $k; $i << $k; ($i << $k) ?m; ($i * $i + $i) ?m; $i.bit_length();
                $i.bit_count(); ($i ^ $i >> $k) * 0x9E3779B97F4A7C15 & 2**64 - 1"""),
            "functions": split("""
                pow($i, $k, 1000003); ($i % 99) ** ($k % 12); math.gcd($i, $i);
                math.isqrt(abs($i)); divmod($i, $i | 1)[1]; $b + $b; round($i, -1)"""),
            "floats": split("int($x); round($x); math.?r($x)"),
            "numpy": ["int($s)"],
        },
        "x": {
            "": split("""
                $x ?f $x; $x ?f $x; $x ?f $i; $i / ($i | 1); float($i); -$x; abs($x);
                min($x, $x); max($x, $i) / 2; $x if $b else $x"""),
            "functions": split("""
                $x**2; abs($x) ** 0.5; $x ** $k; math.sqrt(abs($x)); math.fmod($x, $x);
                round($x, 2); math.hypot($x, $x); math.sin($x); math.log(abs($x) + 1);
                divmod($x, $x)[0]"""),
            "complex": split("abs(complex($x, $x)); (complex($x, 1) * complex(2, $x)).imag"),
            "numpy": ["float($s)"],
        },
        "s": {
            "": split("""
                $s ?f $s; $s ?f $s; $s ?f $k; $s ?f $x; $s ?c $i; np.?t($k); $s.astype(np.?t);
                np.?u($s); np.?w($s, $s); -$s; $s if $b else $s; max($s, $s); np.int64($i)"""),
            "bits": split("np.uint64($i & 2**64 - 1) >> np.uint64($k); np.int32($k) << $k"),
        },
        "b": {
            "": split("$i ?c $i; $i ?c ?i; $x ?c $x; $i ?c $x; not $i; 0 <= $i < ?i"),
            "numpy": split("bool($s ?c $s); bool($s)"),
            "functions": split("math.isnan($x); math.isfinite($x); float($x).is_integer()"),
        },
    },
    statements={
        "": split("@i = $i; @i = $i; @i += $i; @x = $x; @x += $x; LOG.append($b)"),
        "numpy": split("@s = $s; @s = $s; @s += $s; LOG.append($s)"),
        "loop": ["if $b:\n    break"],
        "yield": ["yield $i"],
    },
    compounds={
        "": [
            "if $b:\n    BLOCK\nelse:\n    BLOCK",
            "if 0 <= @i < ?i:\n    BLOCK",
            "for k# in range(5):\n    LOOP",
            "for k# in range(60, 66, 2):\n    LOOP",
            "for i# in range(i0, i0 + 3):\n    LOOP",
            "try:\n    BLOCK\nexcept (ArithmeticError, ValueError):\n    LOG.append(0)",
        ]
    },
).write
