"""Loops over vectors and matrices of a few elements, written as their fields write them."""

import numpy as np
from harness import Case, main


def rng():
    return np.random.default_rng(7)


def unscented_filter(measurements, dt):
    n = 4
    x, P = np.array([0.0, 0.0, 1.0, 0.5]), np.eye(n)
    Q, R = 0.01 * np.eye(n), 0.1 * np.eye(2)
    weights = np.full(2 * n, 1 / (2 * n))
    for z in measurements:
        root = np.linalg.cholesky(n * P)
        points = np.vstack([x + root.T, x - root.T])
        points[:, :2] += dt * np.sin(points[:, 2:])
        x = weights @ points
        spread = points - x
        P = spread.T @ (weights[:, None] * spread) + Q
        seen = spread[:, :2]
        S = seen.T @ (weights[:, None] * seen) + R
        gain = np.linalg.solve(S, seen.T @ (weights[:, None] * spread)).T
        x = x + gain @ (z - x[:2])
        P = P - gain @ S @ gain.T
    return x, P


def hat(w):
    return np.array([[0.0, -w[2], w[1]], [w[2], 0.0, -w[0]], [-w[1], w[0], 0.0]])


def tumbling_body(inertia, omega, steps, dt):
    attitude = np.eye(3)
    energy = np.empty(steps)
    for step in range(steps):
        omega = omega - dt * np.linalg.solve(inertia, np.cross(omega, inertia @ omega))
        angle = np.linalg.norm(omega) * dt
        K = hat(omega * dt / angle)
        attitude = attitude @ (np.eye(3) + np.sin(angle) * K + (1 - np.cos(angle)) * K @ K)
        energy[step] = 0.5 * omega @ inertia @ omega
    return attitude, energy


def unit(v):
    return v / np.linalg.norm(v)


def hit_distance(origin, direction, centre, radius):
    offset = origin - centre
    half = np.dot(direction, offset)
    discriminant = half * half - np.dot(offset, offset) + radius * radius
    if discriminant <= 0:
        return np.inf
    distance = -half - np.sqrt(discriminant)
    return distance if distance > 1e-6 else np.inf


def ray_tracer(centres, radii, colours, size):
    light = unit(np.array([1.0, 1.0, -0.5]))
    image = np.zeros((size, size, 3))
    for row in range(size):
        for column in range(size):
            origin = np.zeros(3)
            direction = unit(np.array([column / size - 0.5, row / size - 0.5, 1.0]))
            colour, strength = np.zeros(3), 1.0
            for _ in range(3):
                nearest, found = np.inf, -1
                for k in range(len(radii)):
                    distance = hit_distance(origin, direction, centres[k], radii[k])
                    if distance < nearest:
                        nearest, found = distance, k
                if found < 0:
                    break
                origin = origin + nearest * direction
                normal = unit(origin - centres[found])
                colour += strength * max(normal @ light, 0.1) * colours[found]
                direction = direction - 2 * (direction @ normal) * normal
                strength *= 0.5
            image[row, column] = np.clip(colour, 0, 1)
    return image


def lorenz(state):
    x, y, z = state
    return np.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])


def adaptive_steps(y, end):
    t, h, taken = 0.0, 1e-3, 0
    while t < end:
        k1 = lorenz(y)
        k2 = lorenz(y + h / 2 * k1)
        k3 = lorenz(y + 3 * h / 4 * k2)
        trial = y + h * (2 * k1 + 3 * k2 + 4 * k3) / 9
        error = np.max(np.abs(h * (-5 * k1 + 6 * k2 + 8 * k3 - 9 * lorenz(trial)) / 72))
        if error < 1e-6:
            t, y, taken = t + h, trial, taken + 1
        h *= min(2.0, max(0.5, 0.9 * (1e-6 / error) ** (1 / 3)))
    return y, taken


def stiffness_matrix(nodes, triangles, D):
    K = np.zeros((2 * len(nodes), 2 * len(nodes)))
    for triangle in triangles:
        corners = np.hstack([np.ones((3, 1)), nodes[triangle]])
        area = abs(np.linalg.det(corners)) / 2
        gradients = np.linalg.inv(corners)[1:]
        B = np.zeros((3, 6))
        B[0, ::2] = B[2, 1::2] = gradients[0]
        B[1, 1::2] = B[2, ::2] = gradients[1]
        dofs = np.empty(6, dtype=int)
        dofs[::2], dofs[1::2] = 2 * triangle, 2 * triangle + 1
        K[np.ix_(dofs, dofs)] += area * B.T @ D @ B
    return K


def mesh(side=12):
    grid = np.arange(side * side).reshape(side, side)
    a, b, c, d = (x.ravel() for x in (grid[:-1, :-1], grid[:-1, 1:], grid[1:, :-1], grid[1:, 1:]))
    nodes = np.indices((side, side)).reshape(2, -1).T + 0.2 * rng().random((side * side, 2))
    triangles = np.vstack([np.column_stack([a, b, c]), np.column_stack([b, d, c])])
    return nodes.copy(), triangles, np.array([[1, 0.3, 0], [0.3, 1, 0], [0, 0, 0.35]])


def link(theta, d, a, alpha):
    ct, st, ca, sa = np.cos(theta), np.sin(theta), np.cos(alpha), np.sin(alpha)
    return np.array(
        [
            [ct, -st * ca, st * sa, a * ct],
            [st, ct * ca, -ct * sa, a * st],
            [0, sa, ca, d],
            [0, 0, 0, 1],
        ]
    )


def inverse_kinematics(table, targets):
    angles = np.full(6, 0.3)
    for target in targets:
        frame = np.eye(4)
        axes, origins = np.empty((6, 3)), np.empty((6, 3))
        for joint in range(6):
            axes[joint], origins[joint] = frame[:3, 2], frame[:3, 3]
            frame = frame @ link(angles[joint], *table[joint])
        J = np.cross(axes, frame[:3, 3] - origins).T
        angles += J.T @ np.linalg.solve(J @ J.T + 0.1 * np.eye(3), target - frame[:3, 3])
    return angles


def riccati(A, B, steps):
    Q, R = np.eye(len(A)), np.eye(B.shape[1])
    P = Q
    gains = []
    for _ in range(steps):
        gain = np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A)
        P = Q + A.T @ P @ (A - B @ gain)
        gains.append(gain)
    return P, gains[-1]


def gravity(positions, velocities, masses, steps, dt):
    for _ in range(steps):
        for i in range(len(masses)):
            for j in range(i + 1, len(masses)):
                d = positions[i] - positions[j]
                pull = dt * d / (d @ d + 0.01) ** 1.5
                velocities[i] -= masses[j] * pull
                velocities[j] += masses[i] * pull
        positions += dt * velocities


def viterbi(log_transitions, log_emissions, observed):
    score = log_emissions[:, observed[0]].copy()
    back = np.empty((len(observed), len(score)), dtype=int)
    for t in range(1, len(observed)):
        options = score[:, None] + log_transitions
        back[t] = options.argmax(axis=0)
        score = options.max(axis=0) + log_emissions[:, observed[t]]
    return score, back[1:]


def left_to_right(states=5):
    allowed = np.eye(states) + np.eye(states, k=1) + np.eye(states, k=1 - states)
    transitions = np.where(allowed > 0, np.log(0.5), -np.inf)
    return transitions, np.log(rng().random((states, 12))), rng().integers(0, 12, 2000)


def recursive_least_squares(inputs, outputs, forget):
    weights, P = np.zeros(inputs.shape[1]), 100 * np.eye(inputs.shape[1])
    for x, y in zip(inputs, outputs, strict=True):
        gain = P @ x / (forget + x @ P @ x)
        weights += gain * (y - weights @ x)
        P = (P - np.outer(gain, x @ P)) / forget
    return weights


def spin_precession(fields, dt):
    pauli = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
    psi = np.array([1, 0], dtype=complex)
    up = np.empty(len(fields))
    for t, field in enumerate(fields):
        size = np.sqrt(field @ field)
        H = np.einsum("k,kij->ij", field / size, pauli)
        psi = (np.cos(size * dt) * np.eye(2) - 1j * np.sin(size * dt) * H) @ psi
        up[t] = np.vdot(psi, pauli[2] @ psi).real
    return up


class Particle:
    def __init__(self, position, velocity):
        self.position, self.velocity = position, velocity

    def push(self, electric, magnetic, dt):
        half = self.velocity + dt / 2 * electric
        t = dt / 2 * magnetic
        turned = half + np.cross(half + np.cross(half, t), 2 * t / (1 + t @ t))
        self.velocity = turned + dt / 2 * electric
        self.position += dt * self.velocity


def boris_pusher(particles, steps, dt):
    for _ in range(steps):
        for particle in particles:
            magnetic = np.array([0.0, 0.0, 1 + 0.1 * particle.position[0]])
            particle.push(-0.01 * particle.position, magnetic, dt)


def normal(*shape):
    return rng().standard_normal(shape)


def uniform(*shape):
    return rng().random(shape)


CASES = [
    Case("unscented filter", unscented_filter, lambda: (normal(500, 2), 0.1), 1e-7),
    Case(
        "tumbling body", tumbling_body, lambda: (np.diag([1.0, 2, 3]) + 0.1, normal(3), 500, 0.01)
    ),
    Case(
        "ray tracer",
        ray_tracer,
        lambda: (normal(12, 3) + [0, 0, 5], uniform(12), uniform(12, 3), 24),
        1e-7,
    ),
    Case("adaptive steps", adaptive_steps, lambda: (np.ones(3), 1.0)),
    Case("stiffness matrix", stiffness_matrix, mesh),
    Case(
        "inverse kinematics",
        inverse_kinematics,
        lambda: (uniform(6, 3), 0.5 + 0.1 * normal(300, 3)),
        1e-7,
    ),
    Case("riccati 8x8", riccati, lambda: (0.3 * normal(8, 8), normal(8, 3), 1000)),
    Case("gravity", gravity, lambda: (normal(20, 3), np.zeros((20, 3)), uniform(20), 10, 1e-3)),
    Case("viterbi", viterbi, left_to_right),
    Case(
        "least squares",
        recursive_least_squares,
        lambda: (normal(1500, 6), normal(1500), 0.99),
        1e-7,
    ),
    Case("spin precession", spin_precession, lambda: (normal(1000, 3), 0.05)),
    Case(
        "boris pusher",
        boris_pusher,
        lambda: ([Particle(x.copy(), x[::-1].copy()) for x in normal(20, 3)], 15, 0.1),
    ),
]

if __name__ == "__main__":
    main(CASES, __doc__)
