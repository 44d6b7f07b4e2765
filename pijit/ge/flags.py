"""The processor's floating-point status, from which a kernel learns that NumPy would have warned.

Both emitters are barriers for memory: LLVM keeps loads after `clear` and stores before `read`,
and so keeps the arithmetic between them. That does not reach a result that stays in a register,
which must be named to `read`, nor memory behind a `noalias` parameter.

    flags.clear(code)
    code.store(code.load("double", x) / code.load("double", y), out)
    code.ret(flags.read(code))
"""

from __future__ import annotations

from pijit.ge import toolchain
from pijit.ge.llvm import Code, Reg

DIVIDE, OVERFLOW, UNDERFLOW, INVALID = 1, 2, 4, 8

# Invalid, divide, overflow and underflow, from the lowest bit up. x86 has one more in between.
_X86_FLAGS = 0b11101
_ARM_FLAGS = 0b1111


def clear(code: Code) -> None:
    """Lower the four flags. Writing the status is ten times dearer than reading it."""
    if not toolchain.is_x86():
        with code.when(code.compare("ne", _test_fenv(code), 0), likely=False):
            code.call("feclearexcept", "i32", code.const("i32", _ARM_FLAGS))
        return
    slot = code.alloca("i32")
    sse, x87 = _x86_status(code, slot)
    with code.when(code.compare("ne", (sse | x87) & _X86_FLAGS, 0), likely=False):
        code.store(sse & ~_X86_FLAGS, slot)
        code.emit(
            "void", f'call void asm sideeffect "ldmxcsr ($0); fnclex", "r,~{{memory}}"({slot})'
        )


def read(code: Code, *results: Reg) -> Reg:
    """The raised flags in NumPy's encoding, once `results` have been computed."""
    for result in results:
        code.emit("void", f"store volatile {result}, {code.alloca(result.type)}, align 1")
    if toolchain.is_x86():
        sse, x87 = _x86_status(code, code.alloca("i32"))
        status, gap = sse | x87, 2
    else:
        status, gap = _test_fenv(code), 1
    return code.word((status >> gap) & (DIVIDE | OVERFLOW | UNDERFLOW) | (status & 1) * INVALID)


def _x86_status(code: Code, slot: Reg) -> tuple[Reg, Reg]:
    """MXCSR, and the x87 status, where C's `feraiseexcept` puts overflow and underflow."""
    x87 = code.emit(
        "i16", f'call i16 asm sideeffect "stmxcsr ($1); fnstsw $0", "={{ax}},r,~{{memory}}"({slot})'
    )
    return code.load("i32", slot), code.resize(x87, "i32")


def _test_fenv(code: Code) -> Reg:
    return code.call("fetestexcept", "i32", code.const("i32", _ARM_FLAGS))
