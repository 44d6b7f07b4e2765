"""Values of changing type, calls of every form, and definitions that change under compiled code."""

from fuzz.grammar import Grammar, split

_VALUES = split("""
    c; None; 2.5; 'text'; (c, 1.5); [c, 2]; Vector(c, 1); Box(c); np.float64(c); array(c, (3,));
    array(c, (12,)); True""")

write = Grammar(
    parameters="i0, v0, v1, f0, p0, rng",
    arguments={
        "i0": split("c + 1; 4; 0"),
        "v0": _VALUES,
        "v1": _VALUES,
        "f0": split("shift; lambda x: x * c; abs; Box(2).bump; functools.partial(shift, by=c)"),
        "p0": split("Vector(1, c); Vector(0.5, 2); Vector(array(c, (12,)), 1)"),
        "rng": ["np.random.default_rng(c)"],
        "_": split("None; meddle(c); meddle(c + 3)"),
    },
    setup="global G\ni1, p1, f1, things = 2, Vector(3, 4), shift, [v0]",
    variables={kind: [f"{kind}0", f"{kind}1"] for kind in "ivpf"} | {"k": ["1"]},
    words={
        "i": split("0; 1; 2; 5"),
        "v": split("None; 0; 1.5; 'a'; (); False"),
        "c": split("int; float; tuple; Vector; (Box, str); np.ndarray; (int, float)"),
        "n": split("'x'; 'value'; 'scale'; 'shape'; 'missing'"),
    },
    helper_call="$i, $v, v1=@v, rng=rng, p0=$p, f0=@f",
    results=split("i1; v0; v1; p1; things; p0"),
    depth=1,
    expressions={
        "i": {
            "": split("$i + $i; $i - @k; $i % 4; $i if $b else $i; $f($i); $h; $h; (i1 := $i)"),
            "calls": split("""
                shift($i, by=$i); shift(*($i, $i)); shift(**{'value': $i}); gather($i, $v, k=1);
                gather(*things); fibonacci($i % 6); Vector.of($i).y; Box.bump(Box($i))"""),
            "state": split("G; Box.scale; Box($i).double; TABLE['a']; meddle($i); shift($i)"),
            "random": split("int(rng.integers(9)); int(rng.random() * 8); len(rng.normal(size=3))"),
            "objects": split("$p.y; len($p); $p[1]; (lambda x, y: y)(*$p)"),
        },
        "v": {
            "": split("$i; $i / 2; $v if $b else $v; @v and $v if $b else None; $p; $p.x"),
            "containers": split("""
                ($v, $i); [$v]; things[-1]; {1: $v}.get(@k); things[@k % len(things)];
                next(iter(things), None)"""),
            "arrays": split("np.zeros(3); np.arange(12.0)[@k:]; np.float64($i); np.array($i)"),
            "state": split("getattr($v, ?n, 0); opaque($v)"),
            "arithmetic": split("@v + 1 if isinstance(@v, int) else @v; @v * 1; -@v"),
        },
        "p": {"": split("Vector($i, $i); $p + $p; $p * $i; $i * $p; -$p; @p if $b else $p")},
        "f": {
            "": split("""
                lambda x: x + @i; lambda x, k=@k: x * k; @f if $b else @f; shift;
                functools.partial(shift, by=$i); lambda x, f=@f: f(x) + 1""")
        },
        "b": {
            "": split("$i > 2; @k % 2; @v is None; isinstance($v, ?c); type(@v) is float"),
            "objects": split("$p; @p is @p; hasattr($v, ?n); callable(@v); @p.y == @p.y"),
        },
    },
    statements={
        "": split("@i = $i; @v = $v; @v = $v; @f = $f; v0, v1 = v1, $v; @v = @i = $i"),
        "containers": split("things.append($v); things[0] = $v; @v, *things = [$v, *things[:4]]"),
        "objects": split("""
            @p = $p; @p += $p; @p.x = $i; @p.y += $i; setattr(@p, 'y', $i); @p.tag = $v;
            @v = getattr(@p, 'tag', None); @v = Mortal($i)"""),
        "state": split("meddle($i); G = $i; Box.scale = $i; LOG.append($v); opaque(0, @v)"),
        "unbound": ["if $b:\n    maybe = $v", "if $b:\n    maybe = $v\nif $b:\n    @v = maybe"],
        "calls": ["def f#(x, *rest, by=$i):\n    return x + by + len(rest) + @i\n@f = f#"],
        "return": ["if $b:\n    return $i"],
        "yield": ["yield $i"],
        "loop": ["if $b:\n    break"],
    },
    compounds={
        "": [
            "if $b:\n    BLOCK\nelse:\n    BLOCK",
            "if @v is not None:\n    BLOCK",
            "for k# in range(i0 % 3 + 2):\n    LOOP",
            "for @v in ($v, $v):\n    LOOP",
            "for @v in things[:3]:\n    LOOP",
            "for @i in $g:\n    LOOP",
            "try:\n    BLOCK\nexcept (TypeError, NameError):\n    BLOCK",
        ],
        "patterns": [
            "match $v:\n    case int(i#):\n        BLOCK\n    case (v1, _):\n        i1 = 0\n"
            "    case Vector(y=0) | None:\n        i1 += 1"
        ],
    },
).write
