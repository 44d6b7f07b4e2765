"""What the transforms take and return, and how they fail."""

import dataclasses
import functools
import math
import pickle
from collections import namedtuple

import numpy as np
import pytest
from differences import assert_close, floats
from support import assert_native, assert_same

import pijit

X, Y = floats((12,), 1), floats((12,), 2)
Pair = namedtuple("Pair", "a b")


@dataclasses.dataclass(frozen=True)
class Model:
    weight: np.ndarray
    bias: float
    name: str = "model"


def cubes(x):
    return (x**3).sum()


def test_gradients_have_the_structure_and_types_of_the_arguments():
    def loss(model, table, items, *, gain):
        (a, b), c = items
        return gain * ((model.weight * table["w"]).sum() * model.bias + table["k"] * a * b * c[0])

    args = Model(X, 2.0), {"w": Y.astype("f4"), "k": np.float32(3)}, [Pair(5.0, 7.0), X]
    first = np.eye(12)[0]
    model, table, items = pijit.grad(loss, (0, 1, 2))(*args, gain=2)
    assert type(model) is Model and type(model.bias) is float and model.name is None
    assert_close(model.weight, 4 * Y)
    assert_same(table, {"w": (4 * X).astype("f4"), "k": np.float32(70 * X[0])}, 1e-6)
    assert_same(items, [Pair(float(42 * X[0]), float(30 * X[0])), 210 * first], 1e-6)


def test_one_function_serves_calls_of_many_shapes():
    gradient = pijit.grad(lambda x: np.sum(x * x))
    for x in 3.0, X, X[:3], X.astype("f4"), X.reshape(3, 4).T, X[::2], X[:1], X[:0], 2.0:
        assert_same(gradient(x), 2 * x)


def test_aux():
    def loss(x):
        return (x * x).sum(), {"size": len(x), "double": 2 * x}

    gradient, aux = pijit.grad(loss, has_aux=True)(X)
    assert_same((gradient, aux), (2 * X, {"size": 12, "double": 2 * X}))
    (value, aux), gradient = pijit.value_and_grad(loss, has_aux=True)(X)
    assert_same((value, aux["size"], gradient), ((X * X).sum(), 12, 2 * X), 1e-14)


class Network:
    def __init__(self):
        self.first, self.rest, self.data = X.copy(), [Y.copy(), X * Y], Y + 1

    def __call__(self, k):
        h = self.first * self.data
        for weight in self.rest:
            h = h * weight
        return k * h.sum()


def test_weights():
    net = Network()
    weights = [net.first, *net.rest]
    product = 2.0 * net.first * net.data * net.rest[0] * net.rest[1]
    of_k, of_weights = pijit.grad(net, 0, weights)(2.0)
    assert_close(of_k, product.sum() / 2)
    assert_same(of_weights, [product / weight for weight in weights], 1e-12)
    assert_close(pijit.grad(net, None, net.first)(2.0), product / net.first)


def test_transforms_inside_jit_become_part_of_the_graph():
    def descend(x, steps):
        for _ in range(steps):
            x = x - 0.1 * pijit.grad(cubes)(x)
        value, pull = pijit.vjp(np.sin, x)
        return pijit.vmap(lambda a, b: a * b)(value, pull(x)[0]), pijit.jvp(cubes, (x,), (x,))[1]

    x = X
    for _ in range(20):
        x = x - 0.3 * x * x
    got = pijit.jit(descend, jit_syntax_level="STRICT")(X, 20)
    assert_same(got, (np.sin(x) * np.cos(x) * x, 3 * cubes(x)), 1e-12)
    assert_native(descend, X, 20)


def test_jacobians_and_hessians():
    def f(x, k):
        return x[:2, None] * np.sin(x) * k, k * k

    x, eye = X[:3], np.eye(3)
    by_x = 2.0 * (eye[:2, None] * np.sin(x)[:, None] + x[:2, None, None] * np.diag(np.cos(x)))
    for jacobian in pijit.jacfwd, pijit.jacrev:
        (first_x, first_k), (second_x, second_k) = jacobian(f, (0, 1))(x, 2.0)
        assert_close(first_x, by_x)
        assert_close(first_k, x[:2, None] * np.sin(x))
        assert (second_x.tolist(), second_k) == ([0, 0, 0], 4.0)
    assert_close(pijit.hessian(lambda x: cubes(x) + x.sum() ** 2)(X), np.diag(6 * X) + 2)


def test_transforms_nest_in_any_order():
    rows = floats((11, 12))
    assert_close(pijit.vmap(pijit.grad(cubes))(rows), 3 * rows**2)
    assert_close(
        pijit.grad(lambda m: pijit.vmap(cubes)(m).sum() ** 2)(rows), 6 * cubes(rows) * rows**2
    )
    assert_close(pijit.grad(lambda x: pijit.jvp(cubes, (x,), (x,))[1])(X), 9 * X**2)
    assert_close(pijit.vmap(pijit.vmap(math.sin), 1, 1)(rows), np.sin(rows))
    assert_close(pijit.grad(pijit.grad(pijit.grad(np.tanh)))(0.0), -2.0)
    # The inner derivative must not see the outer one's change of `x`.
    assert pijit.grad(lambda x: x * pijit.grad(lambda y: x + y)(1.0))(1.0) == 1.0


def test_taylor_mode():
    value, fifth = pijit.derivative(lambda x: np.exp(2 * x) * x, X, 5)
    assert_close(value, np.exp(2 * X) * X)
    assert_close(fifth, np.exp(2 * X) * (32 * X + 80))
    u, (a, b, c) = X, floats((3, 12), 3)
    value, series = pijit.jet(np.sin, u, np.array([a, b, c]))
    sin, cos = np.sin(u), np.cos(u)
    assert_close(series, [cos * a, cos * b - sin * a**2, cos * (c - a**3) - 3 * sin * a * b])
    _, series = pijit.jet(lambda x, y: x * y, (2.0, 3.0), ([1.0, 0.0], [1.0, 5.0]))
    assert series.tolist() == [5.0, 12.0]


def test_vmap_axes():
    m, table = floats((11, 12)), {"a": floats((12, 11), 1), "b": 2.0}

    def f(row, t):
        return row * t["a"] * t["b"], row.argmax() > 3, t["b"]

    got = pijit.vmap(f, (0, {"a": -1, "b": None}), (1, 0, None))(m, table)
    assert_same(got, (np.ascontiguousarray(m.T * table["a"] * 2), m.argmax(1) > 3, np.float64(2)))


def test_stop_gradient():
    assert_close(pijit.grad(lambda x: (x * pijit.stop_gradient({"x": x})["x"]).sum())(X), X)
    assert_same(pijit.stop_gradient([X, 1.0]), [X, 1.0])


def opaque(x):
    return np.array(eval("[math.erf(v) for v in x]", {"math": math, "x": x}))


@pijit.custom_vjp
def erf(x, gain):
    return gain * opaque(x)


erf.defvjp(
    lambda x, gain: (erf(x, gain), (x, gain)),
    lambda saved, g: (g * saved[1] * np.exp(-(saved[0] ** 2)) * 2 / math.sqrt(math.pi), None),
)


@pijit.custom_vjp
def clipped(x):
    return x


clipped.defvjp(lambda x: (x, x), lambda x, g: (min(g, 1.0) * x,))


def test_custom_vjp():
    def loss(x, steps):
        for _ in range(steps):
            x = erf(x, 2.0)
        return x.sum()

    def slope(x):
        return 4 / math.sqrt(math.pi) * np.exp(-x * x)

    assert_close(pijit.grad(loss)(X, 2), slope(X) * slope(erf(X, 2.0)))
    assert pijit.grad(lambda x: 5 * clipped(x))(3.0) == 3.0
    assert pijit.grad(pijit.grad(lambda x: 5 * clipped(x)))(3.0) == 1.0
    assert_close(pijit.vmap(pijit.grad(lambda x: 5 * clipped(x)))(X), X)
    with pytest.raises(pijit.TransformError, match="forward-mode"):
        pijit.jvp(clipped, (1.0,), (1.0,))


def test_python_code_is_never_a_silent_zero():
    kept = []

    def through_python(x):
        return opaque(x).sum()

    def stored(x):
        kept.append(x[0])
        return x[1] * kept[-1]

    for function, line in (through_python, "opaque(x).sum()"), (stored, "kept.append(x[0])"):
        for transform in pijit.grad, pijit.jacfwd:
            with pytest.raises(pijit.TransformError, match="custom_vjp") as caught:
                transform(function)(X)
            assert line in str(caught.value) and caught.value.filename == __file__


def test_text_does_not_hide_a_number():
    with pytest.raises(pijit.TransformError, match="custom_vjp"):
        pijit.grad(lambda x: float(str(x)))(1.0)


def test_a_nan_passes_through_python_floats():
    gradient = pijit.grad(lambda x: math.exp(x) * x)
    assert math.isnan(gradient(math.nan)) and gradient(0.0) == 1.0
    with pytest.raises(OverflowError):
        gradient(1000.0)


def test_python_code_may_work_on_constants(capsys):
    def loss(x):
        if x[0] < 0:
            print(x)
        print(pijit.stop_gradient(x[0]))
        return (x * opaque(Y)).sum()

    assert_close(pijit.grad(loss)(X), opaque(Y))
    assert capsys.readouterr().out.splitlines()[-1] == str(X[0])


@pytest.mark.parametrize(
    "call, error, words",
    [
        (lambda: pijit.grad(np.sin)(X), TypeError, "real scalar"),
        (lambda: pijit.grad(cubes)(np.arange(3)), TypeError, "argument 0 holds i64"),
        (lambda: pijit.grad(cubes, 1)(X), TypeError, "grad_position is 1"),
        (lambda: pijit.grad(cubes, has_aux=True)(X), TypeError, "has_aux"),
        (lambda: pijit.grad(cubes, "x"), TypeError, "grad_position takes integers"),
        (lambda: pijit.grad(3), TypeError, "takes a function"),
        (lambda: pijit.vmap(np.add)(X, Y[1:]), ValueError, r"differ in length.*\(12,\), \(11,\)"),
        (lambda: pijit.vmap(np.add, (0, 1))(X, Y), ValueError, "axis 1"),
        (lambda: pijit.vmap(np.add, (0,))(X, Y), ValueError, "in_axes has 1 entries"),
        (lambda: pijit.jvp(np.sin, (X,), (Y[1:],)), ValueError, "shape"),
        (lambda: pijit.derivative(np.sin, 1.0, 0), ValueError, "order"),
    ],
)
def test_misuse_is_explained(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_failed_checks_recompile_or_raise_the_real_error():
    def pick(x, i):
        x *= 2
        if x[0] < 0:
            raise KeyError("negative")
        return math.sqrt(x[i])

    x, gradient = X.copy(), pijit.grad(pick)
    for i in 3, -2:
        assert_close(gradient(x, i), np.eye(12)[i] / np.sqrt(2 * X))
    with pytest.raises(IndexError, match="index 12 is out of bounds"):
        gradient(x, 12)
    with pytest.raises(KeyError, match="negative"):
        gradient(-x, 0)
    with pytest.raises(ValueError, match="math domain error|nonnegative"):
        gradient(x * np.where(np.arange(12), -1, 1), 1)
    assert_same(x, X)


def test_arrays_from_outside_are_not_changed():
    scratch, count = np.ones(12), np.zeros(12)

    def loss(x, count):
        scratch[1:] *= x[1:]
        count += 1
        return (scratch * x * count).sum()

    assert_close(pijit.grad(loss)(X, count), [1, *(2 * X[1:])])
    assert_close(pijit.vmap(loss, (0, None))(np.array([X, X]), count), [X[0] + X[1:] @ X[1:]] * 2)
    assert_same((scratch, count), (np.ones(12), np.zeros(12)))


def test_an_unselected_branch_does_not_poison_the_gradient():
    x = np.array([-1.0, 0.0, 4.0] * 4)
    gradient = pijit.grad(lambda x: np.where(x > 0, np.sqrt(x) * np.log(x) * x, x * x).sum())
    assert_close(gradient(x), [-2, 0, 3 * math.log(4) + 2] * 4)
    assert_close(pijit.jvp(gradient, (x,), (x + 2,))[1][:2], [2, 4])


def test_zero_times_an_infinite_derivative_is_zero():
    assert_same(pijit.grad(lambda x: np.sqrt((x * x).sum()))(0 * X), 0 * X)
    gradient = pijit.grad(lambda x: (x * np.log(x))[1:].sum())(np.arange(12.0))
    assert_close(gradient, [0, *(1 + np.log(np.arange(1, 12)))])


def test_a_transformed_function_pickles_and_keeps_its_name():
    gradient = pickle.loads(pickle.dumps(pijit.grad(cubes)))
    assert_close(gradient(X), 3 * X**2)
    assert gradient.__name__ == "cubes"


def test_a_check_that_is_hoisted_out_of_a_loop_does_not_fail_a_right_call():
    def loss(x, count, at):
        total = np.stack([v * x for v in x]).sum()
        for _ in range(count):
            total += x[at]
        return total

    assert_close(pijit.grad(loss)(X, 0, 99), np.full(12, 2 * X.sum()))


class Simulation:
    def __init__(self):
        self.u, self.time, self.parts = X.copy(), 0.0, [Y.copy(), Y.copy()]

    def run(self, k, steps):
        for _ in range(steps):
            self.u = self.u * k
            self.time += k
            for part in self.parts:
                part *= k
        return (self.u + self.parts[1]).sum() + self.time


def test_instances_are_copied_like_arrays():
    simulation, wanted = Simulation(), 3 * 4 * (X + Y).sum() + 3
    assert_close(pijit.grad(simulation.run)(2.0, 3), wanted)
    assert_close(pijit.grad(Simulation.run, 1)(simulation, 2.0, 3), wanted)
    assert_same(simulation, Simulation())


@pytest.mark.parametrize("keys", ["ab", (1000, 2000)])
def test_a_dict_whose_keys_come_in_another_order(keys):
    def weighted(table):
        first, second = table.values()
        return first + 2 * second

    gradient = pijit.value_and_grad(weighted)
    for first, second in keys, keys[::-1], keys:
        assert_same(gradient({first: 1.0, second: 10.0}), (21.0, {first: 1.0, second: 2.0}))


def test_an_instance_that_gains_an_attribute():
    class Layer:
        scale = 1.0

        def __init__(self):
            self.weight = np.ones(3)

    def output(x, layer):
        return (layer.weight * x).sum() * layer.scale * getattr(layer, "gain", 1.0)

    def growing(layer):
        before = pijit.grad(output)(1.0, layer)
        layer.scale = 2.0
        return before, pijit.grad(output)(1.0, layer)

    gradient, layer = pijit.grad(output), Layer()
    assert gradient(1.0, layer) == 3
    layer.scale = 2.0
    assert gradient(1.0, layer) == 6
    layer.gain = 5.0
    assert gradient(1.0, layer) == 30
    compiled = pijit.jit(growing)
    assert [compiled(Layer()) for _ in range(3)] == [(3, 6)] * 3


def test_failed_calls_do_not_spoil_later_ones():
    """As in a notebook, where a helper is written again and again."""
    cells = {}
    exec("def loss(x): return helper(x)", cells)
    for _ in range(6):
        exec("def helper(x): return float(repr(x))", cells)
        with pytest.raises(pijit.TransformError):
            pijit.grad(cells["loss"])(3.0)
    exec("def helper(x): return x * x", cells)
    assert pijit.grad(cells["loss"])(3.0) == 6


def test_custom_rules_take_keywords_defaults_and_self():
    @pijit.custom_vjp
    def scaled(x, shift=0.0, gain=1.0):
        return gain * x + shift

    scaled.defvjp(
        lambda x, shift=0.0, gain=1.0: (gain * x + shift, None), lambda _, g: (g, 10 * g, 100 * g)
    )

    class Layer:
        @pijit.custom_vjp
        def double(self, x):
            return 2 * x

        double.defvjp(lambda self, x: (2 * x, None), lambda _, g: (None, 1000 * g))

        @functools.partial(pijit.grad, grad_position=1)
        def slope(self, x):
            return scaled(x) + scaled(1.0, gain=x) + self.double(x)

    assert scaled(2.0, gain=3.0) == 6 and Layer().double(2.0) == 4
    assert Layer().slope(2.0) == 1101


def test_a_backward_rule_that_always_fails_says_why():
    def unfinished(saved, cotangent):
        raise NotImplementedError

    for rule, message in (unfinished, "rule raises"), (lambda _, g: (g, g), "return 1 values"):
        same = pijit.custom_vjp(lambda x: x)
        same.defvjp(lambda x: (x, None), rule)
        with pytest.raises(TypeError, match=message):
            pijit.grad(same)(1.0)


def test_vmap_raises_the_error_of_a_row_of_a_class_with_slots():
    record = dataclasses.make_dataclass("Record", ["table"], slots=True)
    with pytest.raises(IndexError, match="index 7"):
        pijit.vmap(lambda row: row.table[int(row.table[0])])(record(np.array([[7.0, 1.0]])))


def test_putmask_takes_integers_as_a_mask():
    def masked(x, mask):
        squares = x * x
        np.putmask(squares, mask, 0.0)
        return squares.sum()

    mask = np.arange(12) % 2
    assert_close(pijit.grad(masked)(X, mask), 2 * X * (1 - mask))


def test_unwrap_keeps_single_precision():
    phases = (9 * X).astype(np.float32)
    assert_same(pijit.jvp(np.unwrap, (phases,), (phases,))[0], np.unwrap(phases), 1e-6)
