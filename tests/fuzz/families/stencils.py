"""Updates of fields from their neighbours, which fuse into sweeps. Nothing here rounds freely."""

from fuzz.grammar import Grammar, split

write = Grammar(
    parameters="u0, u1, u2, x0, steps",
    arguments={
        "shape": split("(90 + c,); (70 - c, 11); (33, 18 + c); (301,); (12, 3); (26, 4, 10)"),
        "t": split("'f8'; 'f4'; 'f8'"),
        "u0": split("array(c, shape, t); array(c, shape[::-1], t).T"),
        "u1": split("array(c + 40, shape, t); u0; u0[::-1]; array(5, shape, t, special=math.inf)"),
        "u2": split("array(80, shape, t); array(80, shape, 'f8') / 3"),
        "x0": split("0.25 * (c + 1); 2"),
        "steps": split("2 + c; 1"),
    },
    setup="w0 = u0[1:-1] * x0",
    # Whole fields, and those that lack a row at each end.
    variables={"u": split("u0; u1; u2"), "w": ["w0"]},
    words={
        "f": split("+; -; +; -; *"),
        "o": split("=; +=; -="),
        "s": split("1:-1; 2:; :-2; 2:; :-2"),
        "k": split("1; -1; 2"),
    },
    results=split("u0; u1; w0"),
    length=(2, 5),
    nesting=(0.25,),
    expressions={
        "w": {
            "": split("@u[?s]; @u[?s]; @u[?s] - @u[?s]; $w ?f $w; $w ?f @u[?s]; x0 * $w"),
            "choices": split("np.where($w > 0, $w, 0); np.maximum($w, $w); abs($w); $w / 4"),
            "whole fields": split("$u[?s]; np.diff(@u, axis=0)[1:]; $w[::-1]"),
        },
        "u": {
            "": split("$u ?f $u; x0 * $u; @u.copy()"),
            "rolls": split("np.roll(@u, ?k, 0); np.roll($u, ?k, -1); @u + np.roll(@u, ?k, 0)"),
        },
    },
    statements={
        "": split(
            "@u[1:-1] ?o $w; @u[1:-1] ?o $w; @u[?s] ?o $w; w0 = $w; @u[2:-2] ?o $w[2:] - @w[:-2]"
        ),
        "whole fields": split("@u = $u; @u[...] ?o $u; u0, u1 = u1, u0; @u[1:] ?o $u[:-1]"),
        "edges": split("@u[0] = @u[1]; @u[-1] = 0; @u[..., 0] = @u[..., -1]; @u[:2] *= x0"),
        "columns": split("@u[..., 1:] ?o @u[..., 1:] - @u[..., :-1]; @u[..., ::2] += x0"),
    },
    compounds={"": ["for _ in range(steps):\n    LOOP\n    LOOP", "w# = $w\nBLOCK"]},
).write
