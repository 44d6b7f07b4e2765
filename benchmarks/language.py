"""Plain Python that leans on the language: exceptions, generators, patterns, text and big ints."""

import cmath
import functools
import itertools
import math
import random
from dataclasses import dataclass

from harness import Case, main

MASK = (1 << 64) - 1
WORDS = [f"{'abcdefgh'[n % 8] * (1 + n % 5)}{n * n % 311}" for n in range(20_000)]
TEXT = " ".join(WORDS)


def count_by_catching(keys):
    counts = {}
    for key in keys:
        try:
            counts[key] += 1
        except KeyError:
            counts[key] = 1
    return len(counts)


class Rejected(Exception):
    def __init__(self, value):
        super().__init__(value)
        self.value = value


def validate(value):
    if value % 3 == 0:
        raise Rejected(value)
    return 1000 // (value % 5)


def often_raising(n):
    total = 0
    for value in range(n):
        try:
            total += validate(value)
        except Rejected as error:
            total -= error.value
        except ZeroDivisionError:
            total += 1
    return total


def parse_or_skip(words):
    total = 0
    for word in words:
        try:
            total += int(word[2:])
        except ValueError:
            total -= 1
    return total


def hailstones(n):
    yield n
    while n != 1:
        n = 3 * n + 1 if n % 2 else n // 2
        yield n


def pipeline(n):
    lengths = (sum(1 for _ in hailstones(start)) for start in range(1, n))
    return max(itertools.accumulate(filter(lambda length: length % 2, lengths)))


def triples(values):
    return sum(x + y == z for x, y, z in itertools.combinations(values, 3))


def best_tour(costs):
    tours = itertools.permutations(range(len(costs)))
    return min(sum(costs[a][b] for a, b in itertools.pairwise(tour)) for tour in tours)


@dataclass
class Push:
    value: int


@dataclass
class Scale:
    factor: int
    offset: int


def run_program(program, rounds):
    total = 0
    for _ in range(rounds):
        for step in program:
            match step:
                case Push(value):
                    total += value
                case Scale(factor, 0):
                    total = total * factor % 1009
                case Scale(factor, offset):
                    total = (total * factor + offset) % 1009
                case ("swap", bits):
                    total ^= bits
    return total


def edit_distance(a, b):
    previous = list(range(len(b) + 1))
    for i in range(1, len(a) + 1):
        current = [i]
        for j in range(1, len(b) + 1):
            cost = 0 if a[i - 1] == b[j - 1] else 1
            current.append(min(previous[j] + 1, current[j - 1] + 1, previous[j - 1] + cost))
        previous = current
    return previous[-1]


def tokenise(text):
    numbers = names = start = 0
    while start < len(text):
        end = start + 1
        if text[start].isdigit():
            while end < len(text) and text[end].isdigit():
                end += 1
            numbers += int(text[start:end])
        elif text[start] not in " \t":
            names += 1
        start = end
    return numbers, names


def word_counts(text):
    counts = {}
    for word in text.split():
        word = word.strip("019").lower()
        counts[word] = counts.get(word, 0) + 1
    return max(counts.values())


def rotate_letters(text):
    out = ""
    for c in text:
        out += chr((ord(c) - 84) % 26 + 97) if "a" <= c <= "z" else c
    return out


def fnv(data):
    h = 0xCBF29CE484222325
    for byte in data:
        h = (h ^ byte) * 0x100000001B3 & MASK
    return h


def xorshift(n):
    x, hits = 88172645463325252, 0
    for _ in range(n):
        x ^= (x << 13) & MASK
        x ^= x >> 7
        x ^= (x << 17) & MASK
        hits += (x >> 11) / 2**53 < 0.25
    return hits


def probable_primes(start, n):
    return sum(pow(2, k - 1, k) == 1 for k in range(start, start + n, 2))


def rolling_hash(text, base, modulus):
    return functools.reduce(lambda h, c: (h * base + ord(c)) % modulus, text, 0)


def monte_carlo(n):
    random.seed(1)
    inside = steps = 0
    for _ in range(n):
        inside += math.hypot(random.random(), random.uniform(-1, 1)) < 1
        steps += random.randint(1, 6)
    return inside, steps


def newton_fractal(n):
    total = 0j
    for k in range(n):
        z = cmath.rect(1 + k / n, k)
        for _ in range(10):
            z -= (z**3 - 1) / (3 * z**2)
        total += z
    return total


def _given(*args):
    return lambda: args


PROGRAM = [Push(3), Scale(5, 0), ("swap", 9), Scale(7, 2)] * 5
COSTS = [[(i * 7 + j * j) % 23 for j in range(8)] for i in range(8)]
CASES = [
    Case("catch KeyError", count_by_catching, _given([n * n % 40_009 for n in range(50_000)])),
    Case("raise and catch", often_raising, _given(50_000)),
    Case("catch ValueError of int()", parse_or_skip, _given(WORDS)),
    Case("generator pipeline", pipeline, _given(2000)),
    Case("combinations", triples, _given(list(range(80)))),
    Case("permutations", best_tour, _given(COSTS)),
    Case("match", run_program, _given(PROGRAM, 1000)),
    Case("edit distance", edit_distance, _given(TEXT[:250], TEXT[400:650])),
    Case("tokenise", tokenise, _given(TEXT)),
    Case("word counts", word_counts, _given(TEXT)),
    Case("string building", rotate_letters, _given(TEXT)),
    Case("FNV hash", fnv, _given(TEXT.encode())),
    Case("xorshift", xorshift, _given(50_000)),
    Case("modular power", probable_primes, _given(2**61 + 1, 2000)),
    Case("rolling hash", rolling_hash, _given(TEXT, 2**40 + 15, 2**61 - 1)),
    Case("random module", monte_carlo, _given(20_000)),
    Case("complex Newton", newton_fractal, _given(3000)),
]

if __name__ == "__main__":
    main(CASES, __doc__)
