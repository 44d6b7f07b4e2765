"""Records the steps for the nodes of a loop that do not branch.

A union of numbers is a *bundle*: a tag, and one value for each dtype. Integers that are linear in
the counter stay polynomials, so that they give whole vectors' addresses. An index that wraps round
or is clamped is taken not to be, behind a check, which leaves the borders to the loop itself.

    x[(j + 1) % n]    ->    check 0 <= j + 1 <= n - 1;  load x[j + 1]
"""

from __future__ import annotations

from collections.abc import Hashable

from pijit.ge.passes import steps, totals
from pijit.ge.passes.counted import Counted, offset_of
from pijit.ge.passes.elements import Elements
from pijit.ge.passes.independence import index_of
from pijit.ge.passes.steps import SERIAL, UNIFORM, WIDE, Recorder, Unsuited, dtype_of
from pijit.ir import types
from pijit.ir.graph import Node, Op
from pijit.ir.symbolic import Derived, Sym, product
from pijit.ir.types import BOOL, INT, Scalar, Type, Unit
from pijit.ir.values import FALSE, TRUE, Constant, Value
from pijit.ops import arrays, control, numerics
from pijit.ops import elementwise as rules
from pijit.ops.elementwise import RULES

Bundle = dict[Hashable, Value]  # by dtype, and `TAG`
TAG = "tag"
STALE = Constant(-1)  # the tag of what an earlier pass has left in a variable
LONG_PERIOD = 32
SMALL_FACTOR = 1 << 16
_SKIPPED = (control.KEEP, control.RELEASE)
_REMAINDERS = (rules.remainder, rules.positive_remainder)
_EXTREMES = {"min": rules.minimum, "max": rules.maximum}
_FLOORED = rules.Rule(
    "floored",
    "i",
    lambda e, t, x, y: e.binary("udiv", x ^ x >> 63, e.intrinsic("smax", y, 1)) ^ x >> 63,
    cost=6,
)


def parts_of(kind: Type) -> dict[Hashable, rules.Dtype]:
    """What a variable of this type has to hold."""
    members = types.members(kind)
    numbers = [member.dtype for member in members if isinstance(member, Scalar)]
    is_plain = all(isinstance(member, Scalar | Unit) for member in members)
    if not (numbers and is_plain) or any(each.char not in "?bBhHiIlLfdFD" for each in numbers):
        raise Unsuited
    tag: dict[Hashable, rules.Dtype] = {TAG: INT.dtype} if len(members) > 1 else {}
    return tag | {dtype: dtype for dtype in numbers}


class Operations(Recorder):
    def __init__(self, loop: Counted, lessons: set[Hashable]) -> None:
        super().__init__(loop)
        self.loop, self.lessons = loop, lessons
        self.bundles: dict[Value, Bundle] = {}
        self.tags: dict[Type, int] = {}
        self.summed: set[Value] = set()  # of which each lane has a share
        self.has_stale = False
        self.elements = Elements(self, loop.inside, lessons)
        accesses = (node for node in loop.inside if node.op in (arrays.LOAD, arrays.STORE))
        indices = [part for node in accesses for at in index_of(node) for part in at.placed()]
        self.indices = {_source(part) for part in indices}

    # Values

    def tagged(self, kind: Type, number: Value | None = None) -> Bundle:
        tag: Bundle = {TAG: Constant(self.tags.setdefault(kind, len(self.tags)))}
        return tag if number is None else tag | {dtype_of(number): number}

    def has_tag(self, bundle: Bundle, member: Type) -> Value:
        wanted = self.tagged(member)[TAG]
        if isinstance(bundle[TAG], Constant):
            return Constant(bundle[TAG] == wanted)
        return self.compute(rules.equal, BOOL, bundle[TAG], wanted)

    def bundle(self, value: Value) -> Bundle:
        if value in self.bundles:
            return self.bundles[value]
        if isinstance(value.type, Unit):
            return self.tagged(value.type)
        parts_of(value.type)
        if isinstance(value, Sym | Derived):
            return self.tagged(INT, self.polynomial(value))
        if isinstance(value.type, Scalar):
            if isinstance(value, Constant) and value.type.kind == "b":
                return self.tagged(value.type, Constant(bool(value.value)))
            return self.tagged(value.type, value)
        bundle: Bundle = {}
        for member in types.members(value.type):
            holds = self.outside(Node(control.HAS_TAG, [value], [Value(BOOL)], member=member))
            narrowed = Node(control.NARROW, [value], [Value(member)])
            number = self.outside(narrowed) if isinstance(member, Scalar) else None
            for part, each in self.tagged(member, number).items():
                bundle[part] = self.select(holds, each, bundle.get(part, each))
        return bundle

    def inspected(self, value: Value) -> Bundle:
        bundle = self.bundle(value)
        if self.has_stale and types.UNBOUND in types.members(value.type):
            self.check(control.CHECK, self.compute(rules.not_equal, BOOL, bundle[TAG], STALE))
        return bundle

    def outside(self, node: Node) -> Value:
        """A node whose operands come from outside the loop, to be lowered as it is."""
        made: Value = self.add(node.op, [], node.result.type, node)
        return made

    def number(self, value: Value) -> Value:
        return self.bundle(value)[dtype_of(value)]

    def polynomial(self, value: Value, is_index: bool = False) -> Value:
        if self.loop.is_invariant(value):
            return Sym.of(value).plain()
        total = Sym.of(0)
        for monomial, factor in Sym.of(value).terms.items():
            total += product(self.atom(atom, is_index) for atom in monomial) * factor
        return self.visible(total.plain())

    def atom(self, atom: Value, is_index: bool) -> Value:
        if self.loop.is_invariant(atom):
            return atom
        if not isinstance(atom, Derived):
            return self.number(atom)
        left, right = (self.polynomial(operand, is_index) for operand in atom.operands)
        if atom.kind == "//":
            if (number := Sym.of(right).number or 0) > 0 and not number & number - 1:
                return self.compute(rules.right_shift, INT, left, Constant(number.bit_length() - 1))
            return self.compute(_FLOORED, INT, left, right)
        for moving, limit in ((left, right), (right, left)) if is_index else ():
            if self.is_linear(moving) and self.plan.kind(limit) == UNIFORM:
                self.assume(*((moving, limit) if atom.kind == "max" else (limit, moving)))
                return moving
        return self.compute(_EXTREMES[atom.kind], INT, left, right)

    def is_linear(self, value: Value) -> bool:
        is_wide = self.plan.kind(value) == WIDE and dtype_of(value) == INT.dtype
        return is_wide and self.plan.slope(value) is not None

    def assume(self, larger: Value, smaller: Value) -> None:
        self.once(steps.ORDERED, [larger, smaller], None, None)

    # Nodes

    def operation(self, node: Node) -> None:
        op, inputs = node.op, node.inputs
        if op is rules.SCALAR:
            self.define(node, self.scalar(node, [self.visible(self.number(v)) for v in inputs]))
        elif op in (arrays.LOAD, arrays.STORE):
            parts_of(Scalar(inputs[0].dtype))
            offset = self.polynomial(offset_of(inputs[0], index_of(node)), is_index=True)
            if op is arrays.LOAD:
                self.define(node, self.elements.load(node, offset))
            else:
                self.elements.store(node, offset, self.visible(self.number(inputs[1])))
        elif op is control.COUNTER:
            is_own = inputs[0] in self.loop.steps or inputs[0].node is None
            self.is_trusted &= self.mask() == TRUE or (is_own and self.is_tested(node))
            self.define(node, self.number(inputs[0]))
        elif op is control.HAS_TAG:
            self.define(node, self.has_tag(self.inspected(inputs[0]), node.attrs["member"]))
        elif op in (control.NARROW, control.WIDEN):
            self.retag(node)
        elif op is control.ITEM and self.loop.is_invariant(inputs[0]):
            if TAG in parts_of(node.result.type):
                raise Unsuited
            self.define(node, self.outside(node))
        elif op is numerics.MUTED:
            self.check(steps.SILENT, self.number(inputs[0]))
            self.define(node, TRUE)
        elif op is control.POLL:
            if self.depth:
                self.add(op, [], None, node)
        elif not (op.is_view or op in _SKIPPED):
            self.any_check(node)

    def is_tested(self, counter: Node) -> bool:
        """Whether it is a uniform loop's own counter, whose limits do not rest on the path."""
        is_param = any(n.region and counter.inputs[0] in n.body.params for n in self.loop.inside)
        return is_param and self.plan.kind(self.number(counter.inputs[0])) == UNIFORM

    def define(self, node: Node, number: Value) -> None:
        parts_of(node.result.type)
        self.bundles[node.result] = self.tagged(node.result.type, number)

    def retag(self, node: Node) -> None:
        bundle, kind = self.inspected(node.inputs[0]), node.result.type
        if isinstance(kind, Scalar):
            self.define(node, bundle.get(kind.dtype, steps.zero(kind.dtype)))
        else:
            self.bundles[node.result] = bundle

    def scalar(self, node: Node, inputs: list[Value]) -> Value:
        rule, result = node.attrs["rule"], node.result.type
        is_truth = dtype_of(inputs[0]) == BOOL.dtype
        if rule is rules.cast and dtype_of(inputs[0]) == result.dtype:
            return inputs[0]
        if rule is rules.where:
            return self.select(inputs[2], inputs[0], inputs[1])
        if is_truth and rule.scalar is rules.invert.scalar:
            return self.negate(inputs[0])
        if totals.is_test(node, self.summed):
            return FALSE
        if rule in (rules.add, rules.subtract) and node.result in self.summed:
            # While no lane's share is long, neither is the sum, at any time.
            made = self.compute(rule, result, *inputs)
            self.check_short(steps.SILENT, made, totals.SHARE_BITS)
            return made
        if rule in (rules.add, rules.subtract) and self.is_masked_sum(*inputs):
            return self.accumulate(rule, result, *inputs)
        if dtype_of(inputs[0]) == INT.dtype and max(map(self.plan.kind, inputs)) == WIDE:
            if (linear := self.linear(node, *inputs)) is not None:
                return linear
            if rule is RULES["mul_overflows"]:
                # Vectors cannot test a product, but can tell that its factors are short.
                urgency = control.CHECK if node.inputs[0].type.python else steps.SILENT
                for factor in inputs:
                    self.check_short(urgency, factor, 31)
                return FALSE
        return self.compute(rule, result, *inputs)

    def check_short(self, urgency: Op, number: Value, bits: int) -> None:
        moved = self.compute(rules.add, INT, number, Constant(2**bits))
        high = self.compute(rules.bitwise_and, INT, moved, Constant(-(2 ** (bits + 1))))
        self.check(urgency, self.compute(rules.equal, BOOL, high, Constant(0)))

    def is_masked_sum(self, total: Value, term: Value) -> bool:
        is_masked = {*map(self.plan.kind, self.path)} == {WIDE} and self.steps is self.plan.steps
        is_serial = self.plan.kind(total) == SERIAL > self.plan.kind(term)
        return is_masked and is_serial and dtype_of(total).kind == "f"

    def linear(self, node: Node, left: Value, right: Value = FALSE, *_: Value) -> Value | None:
        """The result as a polynomial, where it is linear in the counter, or nearly always so."""
        rule, is_index = node.attrs["rule"], node.result in self.indices
        if rule is rules.add and is_index and self.is_linear(left) and _wraps(*node.inputs):
            self.assume(left, Constant(0))
            return left
        if not all(self.is_linear(v) or self.plan.kind(v) == UNIFORM for v in (left, right)):
            return None
        if rule in (rules.add, rules.subtract):
            return (Sym.of(left) + right if rule is rules.add else Sym.of(left) - right).plain()
        numbers = [Sym.of(each).number for each in (left, right)]
        if rule is rules.multiply and any(n is not None and abs(n) < SMALL_FACTOR for n in numbers):
            return (Sym.of(left) * right).plain()
        is_long = numbers[1] is None or numbers[1] >= LONG_PERIOD
        if is_index and is_long and self.plan.kind(right) == UNIFORM:
            is_mask = rule is rules.bitwise_and and numbers[1] and not numbers[1] & numbers[1] + 1
            if rule in _REMAINDERS or is_mask:
                self.assume(left, Constant(0))
                self.assume(right if is_mask else (Sym.of(right) - 1).plain(), left)
                self.assume(right, Constant(0))
                return left
        return None

    # Checks

    def any_check(self, node: Node) -> None:
        if node.op is control.FINITE:
            self.check(node.op, self.number(node.inputs[0]))
        elif node.op is control.CHECK:
            self.check(
                steps.SILENT if _protects_nothing(node) else node.op, self.number(*node.inputs)
            )
        elif node.op is control.IN_RANGE:
            self.check(node.op, *(self.polynomial(each, is_index=True) for each in node.inputs))
        elif node.op is control.SAME_EXTENT:
            self.check(
                control.CHECK, self.compute(rules.equal, BOOL, *map(self.number, node.inputs))
            )
        elif node.op is control.SPAN_IN_RANGE:
            self.check(node.op, *map(self.number, node.inputs))
        else:
            raise Unsuited

    def check(self, op: Op, *given: Value) -> None:
        inputs = [self.visible(value) for value in given]
        kind = max(map(self.plan.kind, inputs))
        if inputs == [TRUE]:
            return
        is_serial = SERIAL in map(self.plan.kind, self.path)
        if is_serial and inputs == [FALSE]:
            kind = SERIAL
        mask = self.mask(kind)
        if op not in (control.FINITE, steps.SILENT) and inputs != [FALSE]:
            if kind == UNIFORM:
                mask = TRUE  # It is cheaper to ask too much, than to doubt the addresses.
            if kind == SERIAL and self.may_protect_others(op, inputs):
                raise Unsuited
            self.is_trusted &= kind != WIDE or mask == TRUE
        # A test for a finite value may be dropped later on, for a reason that holds on its path.
        if (key := (op, self.path if op is control.FINITE else mask, *inputs)) not in self.known:
            self.known[key] = TRUE
            self.add(op, inputs, mask=mask)

    def may_protect_others(self, op: Op, inputs: list[Value]) -> bool:
        """Whether a serial check may be what keeps an earlier step's address in range."""
        if op is control.IN_RANGE:
            return self.plan.kind(inputs[1]) == SERIAL or not self.loop.is_invariant(inputs[1])
        return op is not control.CHECK


def _source(index: Value) -> Value:
    """An index, before it was converted or given its limits."""
    while (node := index.node) is not None and (
        node.op is control.COUNTER or node.attrs.get("rule") is rules.cast
    ):
        index = node.inputs[0]
    return index


def _wraps(index: Value, shift: Value) -> bool:
    """Whether `shift` is zero unless `index` is negative."""
    choice = shift.node
    if choice is None or choice.attrs.get("rule") is not rules.where:
        return False
    test = choice.inputs[2].node
    if test is None or test.attrs.get("rule") is not rules.greater_equal:
        return False
    return bool(choice.inputs[1] == Constant(0) and test.inputs == [Constant(-1), index])


def _protects_nothing(check: Node) -> bool:
    name, tested = check.attrs["site"].name, check.inputs[0].node
    is_of_floats = tested is not None and all(
        getattr(each.type, "kind", "") == "f" for each in tested.inputs
    )
    return name == "does not warn" or (name == "raise" and is_of_floats)
