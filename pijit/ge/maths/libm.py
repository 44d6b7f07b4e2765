"""The cold path: the C library computes single lanes, and so raises exactly its own flags.

The arguments go to a stack buffer, a row each. A loop overwrites the chosen lanes with results.

    (y,) = call_lanes(code, "sin", huge, 1)    # sin of code's parameter, in the lanes of `huge`
"""

from __future__ import annotations

from pijit.ge.llvm import Code, Module, Reg, bits_of, element_of, lanes_of

# Without `nobuiltin` LLVM would fold calls, and their flags with them.
_ATTRIBUTES = "nobuiltin nounwind"


def c_name(name: str, element: str) -> str:
    """The C library's name for one of NumPy's functions."""
    stem = "pow" if name == "power" else name.replace("arc", "a")
    return stem + ("f" if element == "float" else "")


def call_lanes(code: Code, name: str, mask: Reg, results: int) -> list[Reg]:
    """libm's results for the parameters of `code`. Lanes outside `mask` hold nothing of use."""
    kind, arity = code.params[0].type, len(code.params)
    lanes = lanes_of(kind)
    row = lanes * bits_of(kind) // 8
    buffer = code.alloca(kind, arity)
    for position, argument in enumerate(code.params):
        code.store(argument, buffer, position * row)
    chosen = mask if lanes == 1 else code.emit(f"i{lanes}", f"bitcast {mask} to i{lanes}")
    loop = _lane_loop(code.module, name, element_of(kind), arity)
    code.call(loop, "void", code.resize(chosen, "i64"), buffer, code.const("i64", row))
    return [code.load(kind, buffer, position * row) for position in range(results)]


def _lane_loop(module: Module, name: str, element: str, arity: int) -> str:
    """The function of (non-empty bit set of lanes, buffer, bytes per row) that calls libm."""
    symbol = f"maths.libm.{name}.{element}"
    if symbol in module.functions:
        return symbol
    code = module.function(symbol, "void", ["i64", "ptr", "i64"], tail="noinline cold")
    chosen, buffer, row = code.params
    pending = code.variable(chosen)
    code.jump("next")
    code.label("next")
    lanes = pending.get()
    first = code.offset(buffer, code.intrinsic("cttz", lanes, code.const("i1", True)), element)
    slots = [first, code.offset(first, row)][:arity]
    results = _call(code, name, [code.load(element, slot) for slot in slots])
    for result, slot in zip(results, slots, strict=False):
        code.store(result, slot)
    pending.set(lanes & (lanes - 1))
    code.branch(code.compare("ne", pending.get(), 0), "next", "done")
    code.label("done")
    code.ret()
    return symbol


def _call(code: Code, name: str, args: list[Reg]) -> list[Reg]:
    element = args[0].type
    if name != "cexp":
        return [code.call(c_name(name, element), element, *args, attributes=_ATTRIBUTES)]
    # x86-64 and AArch64 pass a complex double alike, in two registers, but not a complex float.
    wide = [code.cast("fpext", arg, "double") for arg in args]
    pair = code.call(name, "{double, double}", *wide, attributes=_ATTRIBUTES)
    return [code.cast("fptrunc", part, element) for part in code.fields(pair, ["double"] * 2)]
