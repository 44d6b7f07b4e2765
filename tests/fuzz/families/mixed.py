"""A little of everything: numbers, arrays, containers, objects, closures and opaque calls."""

from fuzz.grammar import Grammar, split

write = Grammar(
    parameters="i0, x0, a0, a1, m0, l0, d0, o0",
    arguments={
        "n": split("12; 3; 3; 4; 13; 37"),
        "t": split("'f8'; 'i8'; 'f4'"),
        "i0": split("c + 1; 0; 5 - c; -4; 2**40; True; np.int64(2)"),
        "x0": split("1.5 + c; -2.0; 0.0; np.float64(3); 2; np.float32(c)"),
        "m0": split("array(c, (n, n), t); array(c, (n, n), t).T"),
        "a0": split("array(c + 5, (n,), t)"),
        "a1": split("-a0; a0; a0[::-1]; m0[1]; array(9, (n,), t, steps=[2])"),
        "l0": split("[1, 2, 3, 4 + c]; [5, -1, 0]; [2, 2, 7, 1, 0]; [1, 2.5, 3]"),
        "d0": split("{0: 1, 1: 4, 2: c}; {}; {1: 3}"),
        "o0": split("Box(c); Box(4); Crate(1)"),
    },
    setup="global G\ni1, x1, m1, l1, d1, o1 = 2, 0.5, m0.T, [1, 2, 3], {}, Box(1)",
    variables={kind: [f"{kind}0", f"{kind}1"] for kind in "ixamldo"} | {"k": ["1"]},
    words={
        "i": split("0; 1; 2; 3; -1; -2; 5; 7; 1; 2; 255; 2**31; 2**62; -(2**63)"),
        "x": split("0.0; -0.0; 0.5; 1.0; -2.5; 3.0; 0.5; 2.0; 1e308; math.inf; math.nan"),
        "k": split("0; 1; 2; -1"),
        "p": split("+; -; +; //; %; &; |; ^"),
        "f": split("+; -; *; /; //; %; +; *"),
        "e": split("(IndexError, KeyError, ZeroDivisionError); Exception"),
    },
    helper_call="$i, $x, @a, $a, @m, @l, @d, @o",
    results=split("i0; i1; x0; x1; a0; a1; m1; l1; d1; o1"),
    expressions={
        "k": {"": split("?k; ?k; @k; int(@i) % 3")},
        "i": {
            "": split("""
                $i ?p $i; $i ?p $i; $i ?p $i; $i * ($i % 1000); $i >> ($k & 3); $i << ($k & 3);
                -$i; abs($i); min($i, $i); max($i, $i); $i if $b else $i; $i or $i; int($x);
                round($x); G; TABLE['a']; $k; ($i % 9) ** 2; $h; $h"""),
            "arrays": split("""
                len($a); @m.shape[1]; int($a.argmax()); int(np.count_nonzero($a)); int(@a[$k])"""),
            "containers": split("""
                len($l); $l[$k]; sum($l); @d.get($k, 0); @d[$k]; @l.pop(); len(@d); max($l)"""),
            "closures": split("""
                (lambda y: y + @i)($i); sum(v + @i for v in $l if v); descend($k % 3 + 3, @l);
                sum($g)"""),
            "objects": split("@o.value; @o.double; @o.bump(); Box($i).bump(by=$i)"),
            "effects": split("opaque($i); opaque(); len(str($i)); opaque($i, @a, @l, @o)"),
        },
        "x": {
            "": split("""
                $x ?f $x; $x ?f $x; $x ?f $x; $x + $i; $i / $i; $x * $k; -$x; abs($x);
                float($i); math.sqrt($x); float($x) ** 2; $x if $b else $i; min($x, $x);
                max($x, $i); TABLE['b']; math.exp($k)"""),
            "arrays": split("""
                @a[$k]; $a[$k]; @m[$k, $k]; ($a % 64).sum(); $m.max() + 0; np.float32($x);
                ($a % 64)[@a > 0].sum(); (@a % 9) @ (@a % 9)"""),
            "effects": ["opaque($x)"],
        },
        "b": {
            "": split("$i < $i; $i == $i; $x <= $x; $x != $i; not $i; $k; $k < $i < 5"),
            "arrays": split("($a > 0).any(); @a is @a; @a[$k] > 0"),
            "containers": split("$i in $l; $k in @d; @l; @l is @l; (@i, @k) < ($i, $x)"),
            "closures": ["any(v > @i for v in @l)"],
            "objects": split("isinstance($x, float); @o is @o"),
        },
        "a": {
            "": split("""
                $a + $a; $a - $a; $a % 5 * $a % 7; $a * $k; -$a; abs($a); $a // 2; $a.copy();
                @a[::-1]; $m[$k]; $m[:, $k]; ($m % 64).sum(axis=0); $m.min(axis=1) + 0;
                np.where($a > 0, $a, $k); np.maximum($a, $a); np.zeros_like(@a);
                np.arange(len(@a)); $a.astype(np.int32); np.roll($a, $k); np.sort($a + 0);
                @a[np.arange(len(@a)) // 2]; np.cumsum($a) % 5; (@m % 9) @ (@a % 9) % 9;
                np.concatenate([@a[1:], @a[:1]]); $a if $b else $a;
                np.flipud(np.unique(@a))[0] + @a"""),
            "effects": ["opaque($a)"],
        },
        "m": {
            "": split("""
                $m + $m; $m - $a; $m.T; $a[:, None] * ($a % 3) % 5; @m[::-1]; $m.copy();
                $m - ($m.max(axis=1, keepdims=True) + 0)""")
        },
        "l": {
            "": split("""
                [$i, $i]; @l[:$k]; @l[:6] + [$i]; [v * 2 for v in @l]; list(range($k + 2));
                [$i] * 3; sorted(@l)"""),
            "closures": split("""
                [p + q for p, q in zip(@l, $g)]; list(map(abs, @l));
                [n * v for n, v in enumerate(@l) if v != @i]"""),
        },
        "d": {"": split("{$k: $i}; {v % 3: v for v in @l}; dict(@d)")},
        "o": {"": split("Box($i); Crate($i); @o if $b else @o")},
    },
    statements={
        "": split("""
            @i = $i; @x = $x; @i += $i; @x -= $x; @i, @x = $i, $x; i0, i1 = i1, i0;
            @x *= float($x)"""),
        "return": ["if $b:\n    return $i"],
        "yield": split("yield $i; yield $i; yield from $l[:3]"),
        "loop": ["if $b:\n    break", "if $b:\n    continue"],
        "arrays": split("""
            @a = $a; @m = $m; @a[$k] = $k; @a[$k] += 1; @m[$k, $k] = @a[$k]; @a += $a;
            @a[1:] = @a[:-1]; @a[1:-1] = @a[2:] - @a[:-2]; @m[$k] = $a; @m[:, $k] = $a;
            @m[:, $k] -= $a; @a[@a > 1] = $k; @m[...] = $m; @a[:$k] = 0; a0, a1 = a1, a0;
            @m -= $a; @a[@a < 0] *= -1; @a[[0, 1, 0]] += 1; LOG.append(@a)"""),
        # NumPy 2.4's `negative` misreads a strided operand when its output is strided too.
        "outputs": split("""
            np.add($a, $k, out=@a); np.subtract(0, @a, out=@a, where=@a > 0);
            np.copyto(@a, @a[::-1]);
            @a.fill($k); np.add.at(@a, [0, 0, 1], 1); @a.sort(); np.clip(@a, -2, 3, out=@a);
            np.fill_diagonal(@m, $k); @m[[0, 1]] = @m[[1, 0]];
            @a[::2] = @a[:(len(@a) + 1) // 2]"""),
        "containers": split("""
            @l = $l; @l.append($i); @l[$k] = $i; @d[$k] = $i; @d = $d; @d.pop($k, None);
            @l += [$i]; @d[$k] = @d.get($k, 0) + 1; @i, *@l = @l; del @l[$k]; @l.insert(0, $i);
            @l.reverse()"""),
        "objects": split("""
            @o.value = $i; @o.bump($i); @o = $o; @o.items.append(len(@l)); @o.value += 1;
            @o.link = @o; @o.link = @a"""),
        "effects": split("""
            opaque($i, @a, @l); LOG.append($x); G = $i; TABLE['b'] = $x;
            LOG.append(f'{@i} {@x}'); assert $b, 'no'; kept = Mortal($k)"""),
    },
    compounds={
        "": [
            "if $b:\n    BLOCK",
            "if $b:\n    BLOCK\nelse:\n    BLOCK",
            "for k# in range($k % 3 + 2):\n    LOOP",
            "for k# in range(3):\n    LOOP\nelse:\n    BLOCK",
            "for k# in range(2, -1, -1):\n    LOOP",
            "k# = -1\nwhile k# < 2 and $b:\n    k# += 1\n    LOOP",
        ],
        "arrays": [
            "for k# in range(min(len(@a), 12)):\n    LOOP",
            "for @x in @a[:5]:\n    LOOP",
            "for k#, @a in enumerate(@m[:4]):\n    LOOP",
            "with np.errstate(all='raise'):\n    BLOCK",
        ],
        "containers": [
            "for @i in @l[:4]:\n    LOOP",
            "for _, @i in @d.items():\n    LOOP",
            "for @x in (1, 2.5):\n    LOOP",
        ],
        "closures": ["for @i in $g:\n    LOOP", "for k#, @i in zip(count(3), @l):\n    LOOP"],
        "objects": ["with @o:\n    BLOCK"],
        "effects": [
            "try:\n    BLOCK\nexcept ?e:\n    HANDLER",
            "try:\n    FINAL\nfinally:\n    FINAL",
        ],
    },
).write
