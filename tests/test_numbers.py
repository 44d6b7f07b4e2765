"""Python's own numbers: exact to the bit, also where they outgrow 64 bits."""

import cmath
import math
import operator
import random

import numpy as np
import pytest
from language_support import check_native
from support import check

MASK = 2**64 - 1
MODULUS = 2**64
EDGES = [0, 1, -1, 7, -64, 2**31, -(2**53) - 1, 2**62, 2**63 - 1, -(2**63), 2**63, MASK, 2**70]


def test_hashes_and_generators_up_to_64_bits():
    def mixed(data, seed):
        fnv, x, state, total = 14695981039346656037, seed, seed, 0.0
        for byte in data:
            fnv = (fnv ^ byte) * 1099511628211 & 0xFFFFFFFFFFFFFFFF
            x ^= x << 13 & MASK
            x ^= x >> 7
            state *= 6364136223846793005
            state = (state + 1442695040888963407) % MODULUS
            rotated = (state << (byte & 63) | state >> 64 - (byte & 63)) & MASK
            total += (x >> 11) * 2.0**-53 + rotated / 2**64 + data[fnv % len(data)]
        return fnv, x, state, total, x.bit_count()

    check_native(mixed, (bytes(range(200)), 88172645463325252), (b"abc", MASK - 5))


def test_modular_products():
    def polynomial(values, base, modulus):
        total = 0
        for value in values:
            total = (total * base - value * value * base) % modulus
        return total, pow(base, total, modulus), total * base // modulus

    values = [3**k % 2**62 for k in range(50)]
    check_native(polynomial, (values, 2**60 + 7, 2**61 - 1), (values, 2**62, 2**64 - 59))


def test_wide_ints_in_objects_and_arrays():
    class SplitMix:
        def __init__(self, state):
            self.state = state

        def draw(self):
            z = self.state = (self.state + 0x9E3779B97F4A7C15) & MASK
            z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & MASK
            return z ^ z >> 31

    def fill(out):
        source, board = SplitMix(1), 0
        for i in range(len(out)):
            out[i] = source.draw()
            board |= 1 << int(out[i]) % 64
        return source.state, board

    check_native(fill, (np.zeros(100, np.uint64),))


@pytest.mark.parametrize("name", "add sub mul floordiv mod and_ xor rshift lt eq".split())
def test_every_edge_of_an_int_operator(name):
    function = getattr(operator, name)

    def table(pairs):
        return [(function(x, y), function(x * y, y | 1) % 1009) for x, y in pairs]

    rights = [y for y in EDGES if y and (name != "rshift" or y > 0)]
    small = [(x, y) for x in EDGES[:-1] for y in rights[:-1] if x >= 0 and y > 0]
    check(table, (small,), (small,), ([(x, y) for x in EDGES for y in rights],), level="LAX")


def test_integer_functions():
    def all_of(n, k):
        counting = math.comb(n, k), math.perm(n, k), math.factorial(k)
        return counting, math.gcd(n, -k, 12), math.lcm(n, k), math.isqrt(n), (-n).bit_length()

    check_native(all_of, (30, 6), (0, 0), (3, 5), (2**31 - 1, 1))
    check(all_of, (2**62 - 1, 1), (100, 50), (-1, 2), (5, -1))


def floats(count):
    source = random.Random(5)
    return [source.uniform(-9, 9) * 10.0 ** source.randint(-4, 1) for _ in range(count)]


def test_float_functions():
    def each(values):
        found = []
        for x, y in zip(values, values[1:], strict=False):
            lengths = math.hypot(x, y), math.hypot(x, y, 3), math.dist((x, 1), (y, x))
            rounded = round(x, 2), round(x), x // y, x % y, math.floor(y), x.is_integer()
            found.append((lengths, rounded, math.log(abs(x), 3), math.isclose(x, y, rel_tol=0.5)))
        return found, math.prod(values[:9]), math.frexp(values[0]), math.lgamma(values[1])

    check_native(each, ([*floats(400), 3.0, 4.0],))
    check(lambda x, y: math.hypot(x, y), (math.inf, math.nan), (1e308, 1e308), (5e-324, 0.0))


def test_complex_arithmetic():
    def each(values):
        found = []
        for x, y in zip(values, values[1:], strict=False):
            z, w = complex(x, y), complex(y, 0.0 * x)
            quotients = z / w, x / z, z / y, z**2, w**5, abs(z), z * x - y
            found.append((quotients, cmath.exp(z), cmath.rect(x, y), cmath.sqrt(z), cmath.phase(z)))
        return found

    check_native(each, (floats(100),))
    check(lambda z, w: z / w, (1j, 0j), (1j, complex(math.inf, 1)), (1j, complex(1, math.nan)))


def test_random_draws_the_same_stream():
    def draws(source, n):
        deck, total = list(range(20)), 0.0
        for _ in range(n):
            total += source.random() + source.uniform(2, 5) + source.gauss(0.0, 1.0)
            total += source.randint(1, 6) + source.randrange(2**40) + source.choice(deck)
        source.shuffle(deck)
        return total, deck, source.getrandbits(64)

    def through_the_module(n):
        return sum(random.random() < 0.5 + random.randint(0, 1) for _ in range(n))

    source = random.Random()
    check_native(draws, lambda: source.seed(3) or (source, 300))
    check_native(through_the_module, lambda: random.seed(4) or (1000,))


def test_a_size_of_unproved_bounds_as_an_unsigned_number():
    def size(x):
        return np.uint64(x.reshape(-1).shape[0])

    check(size, (np.ones((10, 11, 12)),))
