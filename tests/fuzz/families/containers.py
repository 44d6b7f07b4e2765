"""Lists, dicts, sets, heaps, text and linked objects, made here and from outside."""

from fuzz.grammar import Grammar, split

write = Grammar(
    parameters="i0, l0, d0, s0, o0, w0",
    arguments={
        "i0": split("c + 2; 7; -1; 2**40"),
        "l0": split("[4, 1, 3, c, 8]; [2, 2, 7]; [1, 2.5, True]; list(range(20))"),
        "d0": split("{0: 1, 1: 4, 2: c}; {}; {1: 0.5}; defaultdict(int)"),
        "s0": split("{1, 5, c}; set()"),
        "o0": split("Box(c); Crate(4)"),
        "w0": split("'abc'[c:] + 'ab'; 'ünï'; 'a long text, of many words'"),
    },
    setup="i1, l1, d1, s1, o1, w1 = 3, [5, i0, 2], {1: 2}, {2}, Box(1), 'b'\n"
    "q1, n1, e1, t1 = deque([1, 2]), [l1, [0]], {}, (1, i0)",
    variables={kind: [f"{kind}0", f"{kind}1", f"{kind}1"] for kind in "ildsow"}
    | {kind: [f"{kind}1"] for kind in "qnet"}
    | {"k": ["1"]},
    words={
        "i": split("0; 1; 2; 3; -1; 7; 100; 2**62"),
        "k": split("0; 1; 0; -1"),
        "w": split("'a'; 'ab'; ''; 'b'"),
        "p": split("+; -; +"),
        "s": split("{1, 2}; set()"),
        "j": split("|; &; -; ^"),
    },
    helper_call="$i, @l, @d, @s, @o, @w",
    results=split("i1; l1; d1; s1; o1; w1; q1; n1; e1; t1; l0"),
    length=(2, 6),
    nesting=(0.45, 0.2),
    depth=1,
    expressions={
        "k": {"": split("?k; ?k; @k % 2; int(@i) % 2")},
        "i": {
            "": split("$i ?p $i; $i % 7; @k; len($l); $l[$k]; sum($l); $i if $b else $i; $h"),
            "lists": split("""
                max($l); min($l, default=0); @l.pop(); @l.count($i); @l.index(@l[$k]);
                @n[$k][0]; bisect.bisect(@l, $i); max(@l, key=lambda v: -v)"""),
            "dicts": split("""
                @d.get($i, 0); @d[1]; len(@d); @d.setdefault($k, $i); @d.pop($k, 3);
                @e.get($y, 0); sum(@d.values()); Counter(@l)[$i]"""),
            "sets": split("len($s); sum($s); min($s, default=1)"),
            "queues": split("@q[0]; @q.pop(); @q.popleft(); len(@q); heapq.heappop(@l)"),
            "objects": split("@o.value; @o.bump(); $o.double; len(@o.items); Pair(*@t).right"),
            "text": split("len($w); $w.find($w); ord($w[0]); $w.count('a')"),
            "mixed types": split("0.5; True; $t[0]"),
        },
        "y": {"": split("$t; $t; $w; $k; Key($k, 1); frozenset(@l)")},
        "t": {"": split("($i, $i); @t[::-1]; Pair($k, $i); divmod($i, 3); max(@t, ($i, 0))")},
        "w": {"": split("$w[1:]; ($w + $w)[:6]; str($i); f'{@k}:'; $w[::-1]; $w.upper()")},
        "b": {
            "": split("$i < $i; $i in $l; @l; $l == $l; @l is @l; $t < $t; $i % 2"),
            "dicts": split("$k in @d; $y in @e; @d == @d"),
            "sets": split("$i in $s; $s <= $s"),
            "objects": split("@o.link is None; @o is @o; isinstance(@o, Crate)"),
            "text": split("$w < $w; $w in $w; $w.startswith($w)"),
        },
        "l": {
            "": split("""
                [$i, $i]; @l[$k:]; @l[::-1]; @l[:6] + [$i]; [v + 1 for v in @l if v != @i];
                [$i] * 3; sorted($l); list($g); @n[$k]; @l if $b else @l; [*@t, *@l[:2]]"""),
            "dicts": split("list(@d); sorted(@d.values(), reverse=True)"),
            "sets": split("sorted($s); list(@s)"),
            "queues": split("list(@q); heapq.nsmallest(2, @l)"),
            "objects": ["@o.items"],
        },
        "d": {
            "": split("{$k: $i, 1: 0}; {v % 3: v for v in @l}; dict(@d); @d | @d; {**@d, 1: $i}")
        },
        "s": {"": split("{$i, $i}; set(@l); $s ?j $s; {v % 4 for v in @l}; @s.copy()")},
        "o": {"": split("Box($i); Crate($i); @o.link or @o; @o")},
    },
    statements={
        "": split("@i = $i; @i += $i; @l = $l; @l.append($i); @l[$k] = $i; t1 = $t"),
        "lists": split("""
            @l.extend($l[:3]); @l.insert($k, $i); del @l[$k]; @l.sort(); @l.reverse();
            @l[1:2] = $l[:3]; @l.sort(key=lambda v: v % 3 + len(@l)); @n.append($l);
            @n[$k] = @l; @n[$k].append($i); @l.remove(@l[0]); l0, l1 = l1, l0; @n.sort();
            @l[0], @l[-1] = $t"""),
        "dicts": split("""
            @d[$i] = $i; @d = $d; @d[$k] = @d.get($k, 0) + 1; @d.update($d); @d.pop($i, None);
            @e[$y] = $i; @e[$t] = $i; @e.pop($y, 0); @d.clear(); @d.popitem()"""),
        "sets": split("@s.add($i); @s.discard($i); @s = $s; @s |= $s; @s.update(@l)"),
        "queues": split("""
            @q.append($i); @q.appendleft($i); @q.rotate($k); @q.extend(@l[:3]);
            heapq.heappush(@l, $i); heapq.heapify(@l); bisect.insort(@l, $i)"""),
        "objects": split("""
            @o = $o; @o.value = $i; @o.link = $o; @o.link = None; @o.items.append($i);
            @o.items = @l; o0, o1 = o1, o0"""),
        "text": split("@w = $w; LOG.append($w)"),
        "effects": split("opaque($i, @l); opaque(0, @o); LOG.append(@l); LOG.append($t)"),
        "closures": [
            "def add#(by):\n    nonlocal i1\n    i1 += by\n    return i1\n@l.append(add#($i))",
            "calls = [lambda: v + @i for v in @l[:3]]\n@i = sum(call() for call in calls)",
        ],
        "return": ["if $b:\n    return $i"],
        "yield": split("yield $i; yield from @l[:3]"),
        "loop": ["if $b:\n    break", "if $b:\n    continue"],
    },
    compounds={
        "": [
            "if $b:\n    BLOCK",
            "if $b:\n    BLOCK\nelse:\n    BLOCK",
            "for k# in range(4):\n    LOOP",
            "for k# in range(i0 % 3 + 1):\n    LOOP",
            "for k#, i# in zip(range(6), @l):\n    LOOP",
            "try:\n    BLOCK\nexcept (LookupError, ValueError):\n    i1 = 0",
        ],
        "dicts": ["for _, i# in list(@d.items())[:4]:\n    LOOP", "for i# in @d:\n    LOOP"],
        "sets": ["for i# in sorted(@s)[:4]:\n    LOOP"],
        "lists": ["for l# in @n[:3]:\n    LOOP"],
        "closures": ["for i# in $g:\n    LOOP"],
    },
).write
