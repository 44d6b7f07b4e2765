"""Polynomials over integer values: extents, strides and indices.

A `Sym` floats: it is no node, and is computed wherever it is used. Equal polynomials are equal
objects, which is how shapes are proved to match and indices to be in range.

    (n - 1) - 1 == n - 2;   with 1 <= i <= n - 1,  (n - 1 - i).at_least(0)
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable

from pijit.ir.types import INT
from pijit.ir.values import Constant, Value

Monomial = tuple[Value, ...]


class Sym(Value):
    """A sum of products of atoms. Whoever makes one ensures that its value fits 64 bits."""

    type = INT
    serial = -1

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash: int | None = None
        self._bounds: tuple[int, int] | None = None

    @staticmethod
    def of(value: Index) -> Sym:
        if isinstance(value, Sym):
            return value
        if isinstance(value, Constant):
            value = int(value.value)
        if isinstance(value, Value):
            return Sym({(value,): 1})
        return Sym({(): value} if value else {})

    @property
    def number(self) -> int | None:
        """The value, if it is constant."""
        if not self.terms:
            return 0
        return self.terms.get(()) if len(self.terms) == 1 else None

    def plain(self) -> Value:
        """The simplest value that equals this one."""
        if (number := self.number) is not None:
            return Constant(number)
        if len(self.terms) == 1:
            ((monomial, factor),) = self.terms.items()
            if factor == 1 and len(monomial) == 1:
                return monomial[0]
        return self

    def __eq__(self, other: object) -> bool:
        if isinstance(other, int):
            return self.number == other
        return isinstance(other, Sym) and self.terms == other.terms

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash

    def __add__(self, other: Index) -> Sym:
        terms = dict(self.terms)
        for monomial, factor in Sym.of(other).terms.items():
            _accumulate(terms, monomial, factor)
        return Sym(terms)

    def __mul__(self, other: Index) -> Sym:
        terms: dict[Monomial, int] = {}
        for right, right_factor in Sym.of(other).terms.items():
            for left, left_factor in self.terms.items():
                monomial = (
                    tuple(sorted(left + right, key=_serial)) if left and right else left + right
                )
                _accumulate(terms, monomial, left_factor * right_factor)
        return Sym(terms)

    def __neg__(self) -> Sym:
        return Sym({monomial: -factor for monomial, factor in self.terms.items()})

    def __sub__(self, other: Index) -> Sym:
        return self + -Sym.of(other)

    def __rsub__(self, other: Index) -> Sym:
        return -self + other

    __radd__ = __add__
    __rmul__ = __mul__

    def __floordiv__(self, other: Index) -> Sym:
        """Floor division by a positive value."""
        divisor = Sym.of(other)
        if (number := divisor.number) is not None:
            if all(factor % number == 0 for monomial, factor in self.terms.items() if monomial):
                quotients = ((m, factor // number) for m, factor in self.terms.items())
                return Sym({monomial: factor for monomial, factor in quotients if factor})
        elif len(divisor.terms) == 1 and (
            exact := self._divided(*next(iter(divisor.terms.items())))
        ):
            return exact
        return _derived("//", self, divisor)

    def _divided(self, by: Monomial, by_factor: int) -> Sym | None:
        terms = {}
        for monomial, factor in self.terms.items():
            rest = list(monomial)
            for atom in by:
                if atom not in rest:
                    return None
                rest.remove(atom)
            if factor % by_factor:
                return None
            terms[tuple(rest)] = factor // by_factor
        return Sym(terms)

    def minimum(self, other: Index) -> Sym:
        other = Sym.of(other)
        if other.at_least(self):
            return self
        return other if self.at_least(other) else _derived("min", self, other)

    def maximum(self, other: Index) -> Sym:
        other = Sym.of(other)
        if self.at_least(other):
            return self
        return other if other.at_least(self) else _derived("max", self, other)

    def atoms(self) -> list[Value]:
        return list(dict.fromkeys(atom for monomial in self.terms for atom in monomial))

    def placed(self) -> Iterable[Value]:
        return [value for monomial in self.terms for atom in monomial for value in atom.placed()]

    def substitute(self, replace: Callable[[Value], Value]) -> Sym:
        changed = {}
        for atom in self.atoms():
            new = atom.substitute(replace) if isinstance(atom, Derived) else replace(atom)
            if new is not atom:
                changed[atom] = new
        if not changed:
            return self
        total = Sym({})
        for monomial, factor in self.terms.items():
            total += product(changed.get(atom, atom) for atom in monomial) * factor
        return total

    def split(self, atom: Value) -> tuple[Sym, Sym] | None:
        """`(slope, rest)` such that this is `slope * atom + rest`, if it is linear in `atom`."""
        slope: dict[Monomial, int] = {}
        rest: dict[Monomial, int] = {}
        for monomial, factor in self.terms.items():
            others = tuple(other for other in monomial if other is not atom)
            if len(others) < len(monomial) - 1:
                return None
            (rest if len(others) == len(monomial) else slope)[others] = factor
        return Sym(slope), Sym(rest)

    def lowest_over(self, atom: Value) -> Sym | None:
        """A lower limit that no longer depends on `atom`, taken from the atom's span."""
        if atom.span is None or (parts := self.split(atom)) is None:
            return None
        slope, rest = parts
        low, high = slope.interval()
        if low < 0 < high:
            return None
        return rest + slope * atom.span[0 if low >= 0 else 1]

    def interval(self) -> tuple[int, int]:
        """Limits that follow from the limits of each atom alone."""
        low = high = 0
        for monomial, factor in self.terms.items():
            least = most = factor
            for atom in monomial:
                corners = [end * limit for end in (least, most) for limit in atom.bounds]
                least, most = min(corners), max(corners)
            low, high = low + least, high + most
        return low, high

    def _lowest(self, fuel: int = 6) -> int:
        best = self.interval()[0]
        spanned = [atom for atom in self.atoms() if atom.span or isinstance(atom, Derived)]
        if spanned and fuel and (len(self.terms) > 1 or best < 0):
            atom = max(spanned, key=_serial)
            if (lower := self.lowest_over(atom)) is not None:
                best = max(best, lower._lowest(fuel - 1))
            elif isinstance(atom, Derived) and (parts := self.split(atom)) and parts[0].number:
                options = [(parts[1] + parts[0] * x)._lowest(fuel - 2) for x in atom.operands]
                if atom.kind != "//" and fuel > 1:
                    either = (atom.kind == "max") == (parts[0].number > 0)
                    best = max(best, max(options) if either else min(options))
        return best

    @property
    def bounds(self) -> tuple[int, int]:
        if self._bounds is None:
            self._bounds = self._lowest(), -(-self)._lowest()
        return self._bounds

    def at_least(self, other: Index) -> bool:
        """Whether `self >= other` can be proved."""
        return (self - other)._lowest() >= 0


Index = Value | int


class Derived(Value):
    """An atom that floats too: the minimum, maximum or floored quotient of two polynomials."""

    def __init__(self, kind: str, left: Sym, right: Sym) -> None:
        super().__init__(INT)
        self.kind, self.operands = kind, (left, right)
        (a, b), (c, d) = left.bounds, right.bounds
        if kind == "//":
            c, d = max(c, 1), max(d, 1)
            self.limits = min(a // c, a // d), max(b // c, b // d)
            self.span = (Sym.of(0), left) if a >= 0 else None
        else:
            pick = min if kind == "min" else max
            self.limits = pick(a, c), pick(b, d)

    def placed(self) -> Iterable[Value]:
        return [value for operand in self.operands for value in operand.placed()]

    def substitute(self, replace: Callable[[Value], Value]) -> Value:
        left, right = (operand.substitute(replace) for operand in self.operands)
        if (left, right) == self.operands:
            return self
        if self.kind == "//":
            return left // right
        return left.minimum(right) if self.kind == "min" else left.maximum(right)


_interned: weakref.WeakValueDictionary[object, Derived] = weakref.WeakValueDictionary()


def _derived(kind: str, left: Sym, right: Sym) -> Sym:
    key = (kind, left, right)
    return Sym.of(_interned.get(key) or _interned.setdefault(key, Derived(kind, left, right)))


def _serial(atom: Value) -> int:
    return atom.serial


def _accumulate(terms: dict[Monomial, int], monomial: Monomial, factor: int) -> None:
    if total := terms.get(monomial, 0) + factor:
        terms[monomial] = total
    else:
        terms.pop(monomial, None)


def product(factors: Iterable[Index]) -> Sym:
    total = Sym.of(1)
    for factor in factors:
        total *= factor
    return total


def substitute(value: Value, replace: Callable[[Value], Value]) -> Value:
    """`value` with its placed parts replaced."""
    if isinstance(value, Sym | Derived):
        return Sym.of(value).substitute(replace).plain()
    return replace(value)


class Equalities:
    """Extents known to be equal, each rewritten in terms of older ones."""

    def __init__(self, known: dict[Value, Sym] | None = None) -> None:
        self.known = known or {}

    def canonical(self, value: Index) -> Sym:
        result = Sym.of(value)
        return result.substitute(self._lookup) if self.known else result

    def _lookup(self, atom: Value) -> Value:
        return self.canonical(self.known[atom]) if atom in self.known else atom

    def assume(self, left: Index, right: Index) -> Equalities:
        """These equalities and one more."""
        difference = self.canonical(left) - self.canonical(right)
        if atoms := difference.atoms():
            newest = max(atoms, key=_serial)
            parts = difference.split(newest)
            if parts and parts[0].number in (1, -1) and not isinstance(newest, Derived):
                return Equalities(self.known | {newest: parts[1] * -parts[0]})
        return self

    def shared_with(self, other: Equalities) -> Equalities:
        if other is self:
            return self
        return Equalities({a: s for a, s in self.known.items() if other.known.get(a) == s})
