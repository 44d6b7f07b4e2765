"""Instances, closures and enums, made here and passed in, against CPython."""

import copy
import dataclasses
import enum
import gc
import pickle
import tracemalloc
import weakref
from typing import NamedTuple

import pytest
from support import assert_native, check, graph_text

import pijit


class Node:
    def __init__(self, key, following=None):
        self.key, self.following, self.before = key, following, None


class Slotted:
    __slots__ = ("count", "total", "unset")

    def __init__(self):
        self.count, self.total = 1000, 0.5

    def __eq__(self, other):
        return (self.count, self.total) == (other.count, other.total)


class Plain:
    scale = 2

    def __init__(self):
        self.count, self.total = 1000, 0.5

    def doubled(self):
        return self.scale * self.total


def chain(n):
    head = None
    for key in range(n):
        head = Node(key, head)
    return head


def ring(n):
    head = tail = Node(0.5)
    for key in range(n):
        tail.following = Node(key)
        tail.following.before, tail = tail, tail.following
    tail.following = head
    return head


def test_linked_nodes_are_native():
    def total(n):
        node, result = chain(n), 0
        while node is not None:
            result, node = result + node.key, node.following
        return result

    check(total, (50,), (0,), (200_000,))
    assert "init_attr" not in graph_text(total, 50)


def test_a_result_keeps_its_sharing_and_cycles():
    head = pijit.jit(ring, jit_syntax_level="STRICT")(30_000)
    node, keys = head.following, []
    while node is not head:
        assert node.before.following is node
        keys.append(node.key)
        node = node.following
    assert keys == list(range(30_000)) and list(vars(head)) == ["key", "following", "before"]


def test_cycles_are_collected():
    @pijit.jit(jit_syntax_level="STRICT")
    def churn(n):
        return sum(ring(20).before is None for _ in range(n))

    assert churn(50) == 50
    tracemalloc.start()
    try:
        churn(5000)
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 100_000
    finally:
        tracemalloc.stop()


def test_an_exit_hands_over_native_objects():
    def overflows(n):
        rows, table, value = [], {}, 1
        for i in range(n):
            rows.append([value])
            table[i] = Node(rows[-1], table.get(i - 1))
            value *= 1000
        return [table[i].key is rows[i] for i in range(n)], rows, table[n - 1].following.key

    check(overflows, (12,), level="LAX")


def test_recursive_closures_keep_their_cells_native():
    def subsets(n):
        found, count = [], 0

        def extend(chosen, start):
            nonlocal count
            count += 1
            found.append(chosen)
            for item in range(start, n):
                extend([*chosen, item], item + 1)

        extend([], 0)
        return found, count

    def returns_closure(n):
        def down(k):
            return n if k == 0 else down(k - 1)

        down(n)
        return down

    check(subsets, (4,))
    assert "set_cell" not in graph_text(subsets, 4)
    assert pijit.jit(returns_closure)(5)(2) == 5


def accumulate(owner, n):
    first = owner.count, owner.total
    for i in range(n):
        owner.count -= 100
        owner.total += i
    return first, getattr(owner, "unset", -1), hasattr(owner, "total")


def with_dict():
    made = Plain()
    vars(made)["other"] = []
    return made


@pytest.mark.parametrize(
    "make", [Slotted, Plain, with_dict, lambda: pickle.loads(pickle.dumps(Plain()))]
)
def test_numbers_are_overwritten_only_where_nothing_else_sees_them(make):
    check(accumulate, lambda: (make(), 30))
    compiled, owner = pijit.jit(accumulate), make()
    compiled(owner, 3)
    twin, held = copy.copy(owner), owner.total
    compiled(owner, 30)
    assert (twin.count, twin.total, held) == (700, 3.5, 3.5)


def test_an_instance_may_shadow_a_method_later():
    compiled, owner = pijit.jit(lambda owner: owner.doubled()), Plain()
    assert compiled(owner) == 1.0
    owner.scale = 4
    assert compiled(owner) == 2.0
    owner.doubled = lambda: "own"
    assert compiled(owner) == "own" and compiled(Plain()) == 1.0


class Leaf:
    def __init__(self, value):
        self.value = value

    def size(self):
        return self.value


class Pair:
    def __init__(self, left, right):
        self.left, self.right = left, right

    def size(self):
        return self.left.size() + self.right.size()


def test_methods_of_several_classes():
    def built(n):
        tree = Leaf(1)
        for i in range(n):
            tree = Pair(tree, Leaf(i))
        return tree.size()

    check(built, (20,))
    check(
        lambda trees: [t.size() for t in trees], ([Leaf(1), Pair(Leaf(2), Pair(Leaf(3), Leaf(4)))],)
    )


class Suit(enum.Enum):
    HEARTS = 1
    SPADES = 2


class Card(NamedTuple):
    rank: int
    suit: Suit = Suit.HEARTS


@dataclasses.dataclass(frozen=True, order=True, slots=True)
class Money:
    cents: int
    notes: tuple = ()

    def __add__(self, other):
        return Money(self.cents + other.cents) if isinstance(other, Money) else NotImplemented

    def __radd__(self, other):
        return dataclasses.replace(self, cents=self.cents + other)


def test_enums_named_tuples_and_dataclasses():
    def deal(n, suit):
        counts = {each: 0 for each in Suit}
        for i in range(n):
            counts[Suit(i % 2 + 1)] += 1
        card = Card(n)._replace(suit=suit)
        return (
            counts,
            card._asdict(),
            suit.value,
            suit.name,
            suit == Suit.SPADES,
            Card._make((1, 2)),
        )

    def pay(n):
        total = sum(Money(i) for i in range(n))
        return total, total != Money(3), total == 5, Money(1) < Money(n), Node(1) == Node(1)

    check(deal, (21, Suit.SPADES), (21, Suit.HEARTS))
    check(pay, (20,))
    assert_native(deal, 21, Suit.SPADES)


def test_an_object_lives_as_long_as_the_list_that_holds_it():
    def watch(make, n, alive):
        held = []
        for _ in range(n):
            held.append(make())
        before = alive()
        held.pop()
        return before, alive()

    def arguments():
        made = weakref.WeakSet()
        return lambda: made.add(item := Plain()) or item, 20, made.__len__

    compiled = pijit.jit(watch)
    assert [compiled(*arguments()) for _ in range(3)] == [(20, 19)] * 3


def test_a_tree_from_outside_is_searched_in_place():
    def grow(keys):
        if not keys:
            return None
        node = Node(keys[len(keys) // 2], grow(keys[len(keys) // 2 + 1 :]))
        node.before = grow(keys[: len(keys) // 2])
        return node

    def depth_of(node, key):
        depth = 0
        while node is not None and node.key != key:
            node, depth = node.before if key < node.key else node.following, depth + 1
        return depth

    check(depth_of, *[(grow(range(200)), key) for key in (7, 1000)])


def test_an_object_that_replaces_another_is_never_allocated():
    def walk(n):
        here = Money(0)
        for i in range(n):
            here = here + Money(i) if i % 3 else Money(here.cents - 1)
        return here.cents

    def remembers(n):
        here = first = Node(0)
        for i in range(n):
            last, here = here, Node(i) if i % 3 else here
            here.key += 1
        return first.key, last.key, here.key, last is here

    check(walk, (30,))
    check(remembers, (1,), (30,), (31,))
    assert "native_new" not in graph_text(walk, 30)


def test_an_unlinked_node_stays_alive_while_it_is_used():
    def reverse(n):
        holder = Node(-1, chain(n))
        node, total = holder.following, 0
        while node is not None:
            holder.following = None
            filler = [Node(7) for _ in range(n)]
            total, node = total + node.key + len(filler), node.following
        return total

    check(reverse, (20,))


def test_dataclasses_are_hashed_and_sorted_by_their_fields():
    def tally(n, given):
        counts = {(given, 1): 0}
        for i in range(n):
            key = Money(i * 7 % 5), i % 2
            counts[key] = counts.get(key, 0) + 1
        return counts, sorted(counts), {Money(i % 3) for i in range(n)} == {given}

    check(tally, (20, Money(2)))


def test_finalisers_run_when_their_holders_let_go():
    log = []

    class Noisy:
        def __init__(self, name):
            self.name = name

        def __del__(self):
            log.append(self.name)

    def hold(n):
        few, holder, many = [Noisy("few")], Node(Noisy("held")), []
        for i in range(n):
            many.append(Noisy(i))
        log.append("made")
        del few
        log.append("one gone")
        del holder, many

    compiled = pijit.jit(hold)
    for _ in range(3):
        log.clear()
        compiled(12)
        assert log == ["made", "few", "one gone", "held", *reversed(range(12))]
