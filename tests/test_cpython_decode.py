"""Decoding, liveness and the placement of blocks."""

import importlib
from pathlib import Path
from types import CodeType

import pytest

from pijit.cpython import Instr, Undecodable, decode
from pijit.cpython.concrete import read, write
from pijit.cpython.flow import structure


def functions_in(code):
    for const in code.co_consts:
        if isinstance(const, CodeType):
            try:
                yield const, decode(const)
            except Undecodable as refusal:
                assert "two entries" not in str(refusal)
            yield from functions_in(const)


def check_placement(flow):
    """Lay the blocks out as a consumer would: each once, and every jump inside its scope."""
    placed = []
    pending = [(flow.entry, frozenset(), frozenset())]
    while pending:
        block, labels, loops = pending.pop()
        placed.append(block.start)
        for later in reversed(block.exits):
            pending.append((later, labels, loops))
            labels |= {later}
        if block.is_loop:
            loops |= {block}
        assert loops == {each for each in flow.blocks.values() if block.start in each.loop}
        for later in reversed(block.followers):
            pending.append((later, labels, loops))
            labels |= {later}
        for successor in block.successors:
            if successor not in loops and successor not in labels:
                assert not successor.labelled and successor.start not in placed
                pending.append((successor, labels, loops))
    assert sorted(placed) == sorted(flow.blocks)
    assert flow.entry.weight == sum(block.stop - block.start for block in flow.blocks.values())


@pytest.mark.parametrize("module", ["argparse", "difflib", "re._parser", "tokenize", "tarfile"])
def test_library_code_is_placed_validly_and_survives_rewriting(module):
    path = importlib.import_module(module).__file__
    for code, program in functions_in(compile(Path(path).read_bytes(), path, "exec")):
        check_placement(program.flow())
        for instr in program.instrs:
            if instr.op == "yield":
                assert program.instrs[instr.index + 1].resumable
        reals = read(code)
        copy = write(code, reals, range(len(reals)))
        assert read(copy) == reals


def headers(function, entry=0):
    flow = decode(function.__code__).flow(entry)
    check_placement(flow)
    return [block for block in flow.blocks.values() if block.is_loop]


def test_a_while_with_continue_gives_nested_loops():
    def skip(n):
        while n:
            n -= 1
            if n % 2:
                continue
            print(n)

    *outer, inner = headers(skip)
    assert inner.innermost
    assert all(inner.loop < each.loop and not each.innermost for each in outer)


def test_leaving_two_loops_is_an_exit_of_the_outer_one():
    def search(rows):
        for row in rows:
            for item in row:
                if item < 0:
                    raise ValueError(item)
        return None

    outer, inner = headers(search)
    assert sorted(block.doomed for block in outer.exits) == [False, True]
    assert all(block.start in outer.loop and not block.doomed for block in inner.exits)
    assert headers(search, inner.start)[0].start == inner.start


def test_a_loop_with_two_entries_is_refused():
    steps = [("branch", (True, 2)), ("jump", 2), ("jump", 1)]
    instrs = [Instr(op, arg, 1, i, True, False, i) for i, (op, arg) in enumerate(steps)]
    with pytest.raises(Undecodable, match="two entries"):
        structure(instrs, 0)


def test_liveness_sees_into_handlers():
    def guarded(a, b, unused):
        for _ in a:
            try:
                c = 1 / b
            except ZeroDivisionError:
                return a
        return c

    program = decode(guarded.__code__)
    division = next(instr for instr in program.instrs if instr.op == "binary")
    assert program.live(0) == {"a", "b", "c"}
    assert program.live(division.index) == {"a", "b"}
    assert division.handled and program.handler_live(division.index) == {"a"}
    assert (program.handler_depth(division.index), program.handler_depth(0)) == (1, 0)


def test_the_handlers_of_the_compiler_do_not_count():
    def generator(rows):
        yield [[1 / x for x in row] for row in rows]
        yield from rows

    assert not any(instr.handled for instr in decode(generator.__code__).instrs)


@pytest.mark.parametrize("source", ["async def f(): pass", "async def f(): yield", "class C: pass"])
def test_only_plain_functions_and_generators_decode(source):
    module = compile(source, "<test>", "exec")
    for code in module, module.co_consts[0]:
        with pytest.raises(Undecodable):
            decode(code)
