"""Estimates what one pass of a loop costs with and without vectors, in simple instructions.

The estimate only chooses among forms that give the same results.
"""

from __future__ import annotations

from pijit.ge import toolchain, vectors
from pijit.ge.maths import NAMES
from pijit.ge.passes import steps
from pijit.ge.passes.counted import Counted, recognise
from pijit.ge.passes.steps import SERIAL, UNIFORM, WIDE, Step, VectorPlan, dtype_of
from pijit.ir.graph import Node
from pijit.ir.values import TRUE, Constant, Value
from pijit.ops import arrays, control
from pijit.ops import elementwise as rules

UNKNOWN_PASSES = 32
TAIL_PASSES = 4
CHAIN = 10  # the least that a pass takes if it waits for a float from the one before
SEARCH_STEP = 50  # ... and if it waits for a load to tell it where to load next
LOOP_START = 15
VECTOR_START = 40
MISPREDICTION = 10  # on average, for a branch that depends on data
RECORDS = 0.15  # the share of vectors in which a running maximum changes
GOOD_SHARE = 0.35
MARGIN = 0.85
MAX_LANES = 16
SHORT_BODY, LONG_BODY, MUCH_LOGIC = 24, 60, 6  # steps
_FREE = (steps.READ, steps.WRITE, steps.NOT_EMPTY, steps.ORDERED)


def is_numpy_maths(rule: rules.Rule, result: Value | None) -> bool:
    """NumPy's transcendental functions may round differently, but Python's and `**` may not."""
    is_numpy = result is not None and not getattr(result.type, "python", True)
    return is_numpy and rule.name in NAMES and rule.name != "power"


def choose_lanes(plan: VectorPlan) -> None:
    rare = {each for tail in plan.tails for each in steps.walk(tail.body)}
    wide = [s for s in plan.walk() if s.kind == WIDE and s.op not in _FREE and s not in rare]
    dtypes = [dtype_of(step.result) for step in wide if step.result]
    dtypes += [cell.dtype for cell in plan.elements.values()]
    size = max((dtype.itemsize >> (dtype.kind == "c") for dtype in dtypes), default=8)
    plan.seldom_changes = _keeps_records(plan.serial)
    registers = 2 if _has_room(plan, wide) else 1
    most = 8 if plan.serial else MAX_LANES
    plan.lanes = min(registers * toolchain.vector_bytes() // size, most)
    while plan.lanes > plan.loop.most_passes():
        plan.lanes //= 2


def _has_room(plan: VectorPlan, wide: list[Step]) -> bool:
    """Whether a second register's worth of lanes pays. It hides latency, but a mask that spans two
    registers is packed and unpacked at every turn."""
    computed = [step for step in wide if step.op is rules.SCALAR and step.result]
    masks = [step for step in computed if dtype_of(step.inputs[0]).kind == "b"]
    logic = sum(step.what is not rules.invert for step in masks)
    if plan.is_nest or any(is_numpy_maths(step.what, step.result) for step in computed):
        return len(wide) < LONG_BODY and logic < MUCH_LOGIC
    return len(wide) < SHORT_BODY and not logic and (plan.seldom_changes or not plan.serial)


def _keeps_records(serial: list[Step]) -> bool:
    """Whether they change nothing unless a comparison with what they carry says so."""
    made = {step.result: step for step in serial}

    def is_choice(value: Value, cell: steps.Cell) -> bool:
        step = made.get(value)
        if step is None or step.what is not rules.where:
            return step is not None and step.what is cell
        keeps = [is_choice(arm, cell) for arm in step.inputs[:2]]
        return any(keeps) if step.inputs[2] in made else all(keeps)

    def is_idle(step: Step) -> bool:
        if step.op in (rules.SCALAR, steps.READ, steps.SILENT) or step.mask in made:
            return step.op is not arrays.LOAD
        return step.op is steps.WRITE and is_choice(step.inputs[0], step.what)

    return bool(serial) and all(map(is_idle, serial))


def is_well_served(loop: Counted, plans: dict[Node, VectorPlan], shares: dict[Node, float]) -> bool:
    """Whether the innermost loops inside it already run along memory, with nothing serial, or a
    nest inside it gains much."""
    inner = [node for node in loop.inside if node.op is control.LOOP]
    last = [node for node in inner if not any(n.op is control.LOOP for n in node.body.walk())]
    if any(plans[node].is_nest and shares[node] < GOOD_SHARE for node in inner if node in plans):
        return True
    for plan in map(plans.get, last):
        if plan is None or plan.serial or plan.loop.most_passes() < UNKNOWN_PASSES:
            return False
        loads = [step.what for step in plan.walk() if step.op in steps.LOADS]
        if any(access.slope not in (0, 1) for access in (*loads, *plan.elements)):
            return False
    return bool(last)


def passes(node: Node) -> int:
    loop = recognise(node)
    return UNKNOWN_PASSES if loop is None else min(loop.most_passes(), UNKNOWN_PASSES)


def savings(plan: VectorPlan, inner: dict[Node, float]) -> float | None:
    """The share of its time that the loop takes in vectors, if that is a clear gain. `inner` has
    the shares of the loops inside it, which this form would replace."""
    everything = plan.steps + plan.serial
    stores = len(plan.elements)
    chain = CHAIN if _waits(plan.serial) and not plan.seldom_changes else 0
    if plan.serial and _may_end_early(plan.loop):
        return None
    plain, best = (
        max(_scalar(plan, everything, shares) + 2 * stores + 2, chain) for shares in ({}, inner)
    )
    vector = _vector(plan, everything) + 4 + len(plan.hazards)
    vector += sum(_memory(plan, cell.home) for cell in plan.elements.values())
    cost = max(vector / plan.lanes, chain) + VECTOR_START / max(passes(plan.loop.node), 1) / 2
    return cost / plain if cost < MARGIN * best else None


def _may_end_early(loop: Counted) -> bool:
    """Whether it carries a value until that passes a test, which is often after a few passes."""
    ends = {node for test in loop.tests for node in test.body.walk()}
    floats = (p for p in loop.node.body.params if getattr(p.type, "kind", "") in ("f", "c"))
    return any(floats) and any(loop.leaves(node) for node in loop.inside if node not in ends)


def _waits(body: list[Step]) -> bool:
    return any(step.op is steps.READ and step.what.dtype.kind in "fc" for step in steps.walk(body))


def _is_search(loop: Step) -> bool:
    loads = (step.what for step in steps.walk(loop.body) if step.op is arrays.LOAD)
    return recognise(loop.what) is None and any(access.slope is None for access in loads)


def _weight(step: Step) -> float:
    if step.op is not rules.SCALAR:
        return 0 if step.op in _FREE else 2 if step.op in (control.FINITE, arrays.STORE) else 1
    cost: int = step.what.cost * (1 + 2 * (dtype_of(step.inputs[0]).kind == "c"))
    if step.what.name == "power" and _is_simple_power(step):
        return 10
    return cost if cost < 6 else 2 * cost


def _is_simple_power(step: Step) -> bool:
    exponent = step.inputs[1]
    is_simple = isinstance(exponent, Constant) and exponent.value in (0.5, *range(2, 9))
    return is_simple and dtype_of(exponent).itemsize == 8


def _scalar(plan: VectorPlan, body: list[Step], shares: dict[Node, float]) -> float:
    total = 0.0
    for step in (step for step in body if step not in plan.tails):
        inside = 0 if step.op is control.POLL else _scalar(plan, step.body, shares)
        if step.op is control.LOOP:
            least = SEARCH_STEP if _is_search(step) else CHAIN * _waits(step.body)
            each = max(inside, least) * shares.get(step.what, 1)
            total += LOOP_START + passes(step.what) * each
        else:
            # Only one arm of a branch runs.
            is_skipped = step.op is rules.SCALAR and step.path and step.kind != UNIFORM
            total += _weight(step) * (0.8 if is_skipped else 1) + inside
    # LLVM does without a branch whose arms only compute.
    conditions = {each for step in body for each in step.path} & plan.guarding
    return total + MISPREDICTION * any(_is_by_data(plan, each) for each in conditions)


def _is_by_data(plan: VectorPlan, condition: Value, loop: Step | None = None) -> bool:
    """Whether it follows what is loaded or carried, apart from the mask of a `loop`."""
    found = {condition}
    for step in reversed(list(plan.walk())):
        if step.result in found:
            is_mask = loop is not None and step.op is steps.READ and step.what.dtype.kind == "b"
            if step.op is not rules.SCALAR and step.kind != UNIFORM and not is_mask:
                return True
            found.update(step.operands())
    return False


def _vector(plan: VectorPlan, body: list[Step]) -> float:
    total = 0.0
    for step in body:
        if step.op is control.LOOP:
            each = max(_vector(plan, step.body), CHAIN * _waits(step.body))
            if _is_by_data(plan, step.inputs[0], step):  # Lanes wait for the slowest.
                loads = any(s.op is arrays.LOAD and s.kind == WIDE for s in steps.walk(step.body))
                each *= 2.5 if loads else 2
            total += LOOP_START + (TAIL_PASSES if step in plan.tails else passes(step.what)) * each
        elif step.kind == SERIAL:
            given = (value for value in (*step.inputs, step.mask) if plan.kind(value) == WIDE)
            taken = sum(1 if dtype_of(value).kind == "f" else 2 for value in given)
            if step.op in (arrays.LOAD, arrays.STORE):
                taken = 0 if plan.lines[step.what.root] else taken + 2
            # LLVM turns a chain of choices between integers into branches.
            is_chosen = step.what is rules.where and plan.kind(step.inputs[2]) == SERIAL
            taken += 3 * MISPREDICTION * (is_chosen and dtype_of(step.inputs[0]).kind in "iu")
            each = plan.lanes * (_weight(step) + 0.75 * taken)
            total += 2 * _weight(step) + RECORDS * each if plan.seldom_changes else each
        elif step.kind == UNIFORM:
            total += 1 if step.op is control.POLL else _weight(step) + _vector(plan, step.body)
        elif step.op is steps.CAREFUL_LOAD:
            total += _memory(plan, step.what) + 4
        elif step.op in (arrays.LOAD, arrays.STORE):
            is_store = step.op is arrays.STORE
            total += (
                _memory(plan, step.what) * (1 + is_store) + is_store * plan.may_fail * plan.lanes
            )
        elif step.op is rules.SCALAR and _is_by_lane(step):
            total += plan.lanes * (_weight(step) + 2)
        else:
            size = max(dtype_of(each).itemsize for each in (*step.inputs, step.result or TRUE))
            registers = max(plan.lanes * min(size, 8) / toolchain.vector_bytes(), 1)
            total += registers * (_weight(step) + (step.mask != TRUE))
    return total


def _memory(plan: VectorPlan, access: steps.Access | None) -> float:
    assert access is not None
    slope = None if access.slope is None else access.slope.number
    registers = max(plan.lanes * access.dtype.itemsize / toolchain.vector_bytes(), 1)
    if slope in (0, 1):
        return registers if slope else 1
    if vectors.is_shuffled(access.dtype, slope):
        return registers * 2 * abs(slope or 1)
    return plan.lanes * (3 if access.slope is None else 1.75)


def _is_by_lane(step: Step) -> bool:
    rule, source = step.what, dtype_of(step.inputs[0])
    if source.kind not in "fc":
        return bool(rule.cost > 4 or (rule.name == "mul_overflows" and source.itemsize == 8))
    if rule.name == "power":
        return not _is_simple_power(step)
    is_own = is_numpy_maths(rule, step.result)
    return bool(rule.cost > 12 and not is_own) or rule.ufunc is not None
