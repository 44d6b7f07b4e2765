"""Programs in plain Python, with no NumPy: objects, containers, recursion and text.

python benchmarks/python_programs.py [-k name]
"""

import heapq
import math
import random
from collections import Counter, defaultdict, deque
from dataclasses import dataclass

from harness import Case, main


class Body:
    def __init__(self, x, y, z, mass):
        self.x, self.y, self.z, self.mass = x, y, z, mass
        self.vx = self.vy = self.vz = 0.0

    def move(self, dt):
        self.x += dt * self.vx
        self.y += dt * self.vy
        self.z += dt * self.vz


def n_body(bodies, steps, dt):
    for _ in range(steps):
        for i, a in enumerate(bodies):
            for j in range(i + 1, len(bodies)):
                b = bodies[j]
                dx, dy, dz = a.x - b.x, a.y - b.y, a.z - b.z
                squared = dx * dx + dy * dy + dz * dz
                pull = dt / (squared * math.sqrt(squared))
                a.vx -= dx * b.mass * pull
                a.vy -= dy * b.mass * pull
                a.vz -= dz * b.mass * pull
                b.vx += dx * a.mass * pull
                b.vy += dy * a.mass * pull
                b.vz += dz * a.mass * pull
        for body in bodies:
            body.move(dt)


def make_bodies():
    rng = random.Random(1)
    return [Body(*(rng.uniform(1, 9) for _ in range(4))) for _ in range(12)], 400, 0.001


def dijkstra(graph, source):
    distance, heap = {source: 0.0}, [(0.0, source)]
    while heap:
        d, node = heapq.heappop(heap)
        if d > distance[node]:
            continue
        for neighbour, weight in graph[node]:
            candidate = d + weight
            if candidate < distance.get(neighbour, math.inf):
                distance[neighbour] = candidate
                heapq.heappush(heap, (candidate, neighbour))
    return max(distance.values())


def make_graph():
    rng, n = random.Random(2), 3000
    return [[(rng.randrange(n), rng.random()) for _ in range(8)] for _ in range(n)], 0


def word_counts(words):
    counts, pairs = Counter(), defaultdict(int)
    for word in words:
        counts[word] += 1
    for pair in zip(words, words[1:], strict=False):
        pairs[pair] += 1
    return counts.most_common(10), len(pairs)


def make_words():
    rng = random.Random(3)
    known = ["".join(rng.choices("etaoinshr", k=rng.randint(2, 9))) for _ in range(600)]
    text = " ".join(rng.choices(known, [1 / rank for rank in range(1, 601)], k=40_000))
    return (text.split(),)


class Node:
    def __init__(self, key):
        self.key, self.left, self.right = key, None, None


def insert(node, key):
    if node is None:
        return Node(key)
    if key < node.key:
        node.left = insert(node.left, key)
    elif key > node.key:
        node.right = insert(node.right, key)
    return node


def tree_search(n):
    root, seed, found = None, 1, 0
    for _ in range(n):
        seed = seed * 48271 % 2147483647
        root = insert(root, seed % (4 * n))
    for key in range(4 * n):
        node = root
        while node is not None and node.key != key:
            node = node.left if key < node.key else node.right
        found += node is not None
    return found


def sieve(n):
    is_prime = [True] * (n + 1)
    for i in range(2, int(n**0.5) + 1):
        if is_prime[i]:
            for multiple in range(i * i, n + 1, i):
                is_prime[multiple] = False
    return [i for i in range(2, n + 1) if is_prime[i]]


def queens(n):
    columns, rising, falling = set(), set(), set()

    def place(row):
        if row == n:
            return 1
        total = 0
        for column in range(n):
            if column in columns or row + column in rising or row - column in falling:
                continue
            columns.add(column)
            rising.add(row + column)
            falling.add(row - column)
            total += place(row + 1)
            columns.remove(column)
            rising.remove(row + column)
            falling.remove(row - column)
        return total

    return place(0)


def common_subsequence(a, b):
    table = [[0] * (len(b) + 1) for _ in range(len(a) + 1)]
    for i, x in enumerate(a):
        for j, y in enumerate(b):
            best = table[i][j] + 1 if x == y else max(table[i][j + 1], table[i + 1][j])
            table[i + 1][j + 1] = best
    return table[-1][-1]


def make_sequences():
    rng = random.Random(4)
    return rng.choices(range(4), k=300), rng.choices(range(4), k=300)


def maze(walls):
    size, steps, queue = len(walls), {(0, 0): 0}, deque([(0, 0)])
    while queue:
        row, column = queue.popleft()
        for down, right in (0, 1), (1, 0), (0, -1), (-1, 0):
            r, c = row + down, column + right
            if 0 <= r < size and 0 <= c < size and not walls[r][c] and (r, c) not in steps:
                steps[r, c] = steps[row, column] + 1
                queue.append((r, c))
    return len(steps), max(steps.values())


def make_walls():
    rng = random.Random(5)
    return ([[r + c > 4 and rng.random() < 0.25 for c in range(120)] for r in range(120)],)


@dataclass(frozen=True)
class Vector:
    x: float
    y: float

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __mul__(self, factor):
        return Vector(self.x * factor, self.y * factor)


def orbit(steps):
    position, velocity = Vector(1.0, 0.0), Vector(0.0, 1.0)
    for _ in range(steps):
        velocity = velocity + position * (-0.001 / math.hypot(position.x, position.y) ** 3)
        position = position + velocity * 0.001
    return position


def merge_sort(items):
    if len(items) < 2:
        return items
    left, right = merge_sort(items[: len(items) // 2]), merge_sort(items[len(items) // 2 :])
    merged, i, j = [], 0, 0
    while i < len(left) and j < len(right):
        if left[i] <= right[j]:
            merged.append(left[i])
            i += 1
        else:
            merged.append(right[j])
            j += 1
    return merged + left[i:] + right[j:]


def sorted_sample(n):
    return merge_sort([i * 7919 % 10007 for i in range(n)])[n // 2]


class Number:
    def __init__(self, value):
        self.value = value

    def evaluate(self, x):
        return self.value


class Variable:
    def evaluate(self, x):
        return x


class Sum:
    def __init__(self, left, right):
        self.left, self.right = left, right

    def evaluate(self, x):
        return self.left.evaluate(x) + self.right.evaluate(x)


class Product(Sum):
    def evaluate(self, x):
        return self.left.evaluate(x) * self.right.evaluate(x)


def integrate_tree(tree, n):
    return sum(tree.evaluate(i / n) for i in range(n)) / n


def make_tree():
    rng = random.Random(6)

    def grow(depth):
        if not depth:
            return Variable() if rng.random() < 0.5 else Number(rng.random())
        return rng.choice([Sum, Product])(grow(depth - 1), grow(depth - 1))

    return grow(6), 1000


def matrix_product(a, b):
    columns = range(len(b[0]))
    return [[sum(row[k] * b[k][j] for k in range(len(b))) for j in columns] for row in a]


def make_matrices():
    rng = random.Random(7)
    return tuple([[rng.random() for _ in range(60)] for _ in range(60)] for _ in range(2))


CASES = [
    Case("n_body", n_body, make_bodies),
    Case("dijkstra", dijkstra, make_graph),
    Case("word_counts", word_counts, make_words),
    Case("tree_search", tree_search, lambda: (4000,)),
    Case("sieve", sieve, lambda: (300_000,)),
    Case("queens", queens, lambda: (8,)),
    Case("common_subsequence", common_subsequence, make_sequences),
    Case("maze", maze, make_walls),
    Case("orbit", orbit, lambda: (5000,)),
    Case("merge_sort", sorted_sample, lambda: (10_000,)),
    Case("integrate_tree", integrate_tree, make_tree),
    Case("matrix_product", matrix_product, make_matrices),
]

if __name__ == "__main__":
    main(CASES)
