"""`pijit.load`: models of the kind that PyTorch writes, the engine, and files that are wrong."""

import io

import numpy as np
import pytest
from support import assert_native

import pijit

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")
from onnx import helper, numpy_helper  # noqa: E402
from onnx_support import assert_close, run  # noqa: E402


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(np.float32)


def parsed(text, opset=17, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    return model


def convolutional():
    text = """net (float[n, 3, 12, 12] image) => (float[n, 5] logits) {
        a = Conv <pads = [1, 1, 1, 1]> (image, w, c)
        b = BatchNormalization (a, c, c, c, variance)
        r = Relu (b)
        p = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (r)
        u = Resize <mode = "linear"> (p, , scales)
        s = Add (u, r)
        t = ConvTranspose <strides = [2, 2]> (s, w)
        v = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (t)
        h = HardSwish (v)
        g = GlobalAveragePool (h)
        f = Flatten (g)
        logits = Gemm <transB = 1> (f, head)
    }"""
    weights = {"w": normal(4, 3, 3, 3), "c": normal(4), "variance": normal(4) ** 2 + 1}
    return parsed(text, **weights, head=normal(5, 3), scales=np.float32([1, 1, 2, 2]))


def attention():
    text = """block (int64[n, t] tokens) => (float[n, t, 12] y) {
        zero = Constant <value_ints = [0]> ()
        one = Constant <value_int = 1> ()
        heads = Constant <value_ints = [3, -1]> ()
        x = Gather (table, tokens)
        h = LayerNormalization (x, gain, gain)
        shape = Shape (h)
        count = Shape <end = 1> (h)
        length = Gather (shape, one)
        lengths = Unsqueeze (length, zero)
        split = Concat <axis = 0> (count, lengths, heads)
        all = MatMul (h, w)
        q, k = Split <axis = 2> (all)
        q4 = Reshape (q, split)
        k4 = Reshape (k, split)
        qt = Transpose <perm = [0, 2, 1, 3]> (q4)
        kt = Transpose <perm = [0, 2, 3, 1]> (k4)
        scores = MatMul (qt, kt)
        shares = Softmax (scores)
        mixed = MatMul (shares, qt)
        back = Transpose <perm = [0, 2, 1, 3]> (mixed)
        joined = Reshape (back, shape)
        y = Erf (joined)
    }"""
    return parsed(text, table=normal(20, 12), gain=normal(12), w=normal(12, 24) / 4)


def recurrent():
    text = """net (float[t, n, 3] x) => (float[t, 2, n, 4] y, float[2, n, 4] h) {
        y, h = LSTM <hidden_size = 4, direction = "bidirectional"> (x, w, r, b)
    }"""
    return parsed(text, w=normal(2, 16, 3), r=normal(2, 16, 4), b=normal(2, 32))


@pytest.mark.parametrize(
    ("make", "x"),
    [
        (convolutional, normal(2, 3, 12, 12)),
        (attention, np.arange(22).reshape(2, 11) % 20),
        (recurrent, normal(11, 2, 3)),
    ],
)
def test_a_model_runs_on_the_engine(make, x, tmp_path):
    onnx.save(make(), tmp_path / "model.onnx")
    model = pijit.load(tmp_path / "model.onnx")

    def caller(x):
        return model(x)

    assert_native(caller, x)
    results = pijit.jit(caller, jit_syntax_level="STRICT")(x)
    wanted = run(make(), x).values()
    for got, want in zip(results if len(wanted) > 1 else [results], wanted, strict=True):
        assert_close(got, want, rtol=1e-4)


def test_a_model_differentiates_and_exports_again():
    weight, x = np.float64(normal(3, 4)), np.float64(normal(5, 4))

    def layer(x):
        return np.tanh(x @ weight.T).max(1)

    model = pijit.load(pijit.export(layer, x, dynamic_axes={"x": [0]}))
    assert_close(pijit.grad(lambda x: model(x).sum())(x), pijit.grad(lambda x: layer(x).sum())(x))
    assert_close(run(pijit.export(model, x), x)["output"], layer(x))


def test_inputs_are_checked_and_results_are_private():
    model = pijit.load(
        parsed("g (float[n, 2] x) => (float[n, 2] y, float[3] w) {y = Identity (x)}", w=normal(3))
    )
    x = normal(4, 2)
    y, w = model.__wrapped__(x=x)
    w += 1
    assert not np.shares_memory(x, y) and (model(x)[1] == normal(3)).all()
    with pytest.raises(TypeError, match="`x` has to be of dtype float32, not float64"):
        model(np.ones((4, 2)))
    with pytest.raises(ValueError, match=r"`x` has to have the shape \(None, 2\), not \(4, 3\)"):
        model(normal(4, 3))


def test_names_never_become_code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "open('made', 'w')"
    first, second, last = f"x={text}):\n #", "lambda", f"'''\"\n{text}"
    nodes = [
        helper.make_node("Add", [first, second], ["_np"], name=last),
        helper.make_node("Einsum", ["_np"], [last], equation="i->i"),
    ]
    values = [
        helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, [2]) for x in (first, second, last)
    ]
    graph = helper.make_graph(nodes, last, values[:2], values[2:])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    assert_close(pijit.load(model).__wrapped__(normal(2), normal(2)), 2 * normal(2))
    model.graph.node[1].attribute[0].s = f"i->i') or {text} or ('".encode()
    with pytest.raises(ValueError, match="einstein|subscript"):
        pijit.load(model).__wrapped__(normal(2), normal(2))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("body", "opset", "message"),
    [
        ("y = Hardmax (x)", 17, "not supported: 'Hardmax'"),
        ("y = com.example.Relu (x)", 17, "not supported: 'com.example.Relu'"),
        ("y = Relu (x)", 99, "its opset is 99"),
        ("y = Relu <slope = 1> (x)", 17, "slope"),
        ("y = Add <broadcast = 1> (x, x)", 6, "Add .*the attribute 'broadcast'"),
        ("y = Resize <antialias = 1> (x, , x)", 18, "Resize .*antialias = 1"),
        ("z, y = MaxPool <kernel_shape = [1]> (x)", 17, "MaxPool .*output number 2"),
        ("y = Cast <to = 8> (x)", 17, "the data type STRING"),
        ("y = Relu (missing)", 17, "not a valid model"),
    ],
)
def test_what_is_not_supported_is_named(body, opset, message):
    with pytest.raises(pijit.LoadError, match=message):
        pijit.load(parsed(f"g (float[2] x) => (float[2] y) {{{body}}}", opset))


@pytest.mark.parametrize(
    ("old", "inputs", "given", "want"),
    [
        (14, "x, , , a", np.int64([18]), np.arange(18) * 14 // 18),
        (9, "x, , a", np.float32([1 / 3]), [0, 3, 6]),
        (10, "x, , a", np.float32([0.7]), [0, 1, 2, 4, 5, 7, 8]),
    ],
)
def test_resizing_rounds_places_and_lengths_as_float32(old, inputs, given, want):
    options = 'coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"'
    text = f"g (float[{old}] x) => (float[n] y) {{y = Resize <{options}> ({inputs})}}"
    model, x = parsed(text, a=given), np.arange(old, dtype=np.float32)
    for got in run(model, x)["y"], pijit.load(model)(x):
        assert_close(got, np.float32(want))
    assert_native(pijit.load(model).__wrapped__, x)


def test_a_vector_of_one_scale_serves_the_whole_tensor():
    text = """g (float[2, 3] x) => (float[2, 3] y) {
        q = QuantizeLinear (x, scale, zero)
        y = DequantizeLinear (q, scale, zero)
    }"""
    model, x = parsed(text, scale=np.float32([0.1]), zero=np.uint8([128])), normal(2, 3)
    assert_close(pijit.load(model)(x), run(model, x)["y"])


def test_a_tiled_scalar_stays_one():
    model = parsed("g (float x) => (float y) {y = Tile (x, none)}", none=np.int64([]))
    assert_close(pijit.load(model).__wrapped__(2.0), np.float32(2))


def test_a_broken_file_is_named(tmp_path):
    model, path = attention(), tmp_path / "broken.onnx"
    data = model.SerializeToString()
    model.graph.initializer[0].raw_data = bytes(8)
    cuts = [data[:length] for length in (*range(0, len(data), 211), len(data) - 6, len(data) - 1)]
    for content in *cuts, b"no model at all", model.SerializeToString():
        path.write_bytes(content)
        with pytest.raises(pijit.LoadError, match="cannot load .*broken.onnx"):
            pijit.load(path)
    with pytest.raises(FileNotFoundError, match="absent.onnx"):
        pijit.load(tmp_path / "absent.onnx")


def one_node(body, x, opset=17, **weights):
    """What onnxruntime gives, and the loaded model. Its output is left without a type."""
    model = parsed(f"g (float x) => (float y) {{{body}}}", opset, **weights)
    code = helper.np_dtype_to_tensor_dtype(x.dtype)
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", code, x.shape))
    model.graph.output[0].ClearField("type")
    return run(model, x)["y"], pijit.load(model)


LAYER = {"w": normal(2, 8, 3), "r": normal(2, 8, 2), "n": np.int32([4, 2])}
PACKED = """y, h, c = LSTM <hidden_size = 2, direction = "bidirectional", activations =
    ["Sigmoid", "Tanh", "Tanh", "Sigmoid", "Tanh", "Tanh"]> (x, w, r, , n)"""
QUANTISED = "q, s, z = DynamicQuantizeLinear (x) y = MatMulInteger (q, w, z, v)"
BYTES = {"w": np.uint8([[[3, 255]], [[7, 1]]]), "z": np.array(100, np.uint8)}
DETECTIONS = {"s": normal(2, 3, 30), "k": np.int64([6]), "t": np.float32([0.1])}
LARGE = np.float16([[300, 400]])  # Their squares overflow.
NODES = [
    ("y = Pow (x, a)", np.int64([2, 1, -1, -1, 3]), {"a": np.int64([-1, -2, -3, -4, 2])}),
    ("y = Pow (x, a)", np.float32([-1, -1, -2]), {"a": np.int64([2**24 + 1, 2**24, 3])}),
    ("y = Pow (x, a)", np.float32([-1, 1]), {"a": np.array(2**24 + 1)}),
    ("y = BatchNormalization (x, a, a, a, a)", normal(4), {"a": np.float32([2])}),
    ('y = Resize <mode = "linear"> (x, , , a)', np.uint8([[3, 10, 201]]), {"a": np.int64([1, 7])}),
    ("y = ReduceL2 (x)", LARGE, {}),
    ("y = LpNormalization (x)", LARGE, {}),
    ("y, unread = MaxPool <kernel_shape = [2]> (x)", normal(1, 2, 4), {}),
    ("y = SoftmaxCrossEntropyLoss (x, a)", normal(2, 4), {"a": np.int64([3, 1])}),
    ("y = GridSample (x, a)", normal(2, 3, 4, 5), {"a": normal(2, 3, 3, 2)}),
    (QUANTISED, normal(2, 3), {"w": np.int8([[1, -9], [7, 3], [2, 2]]), "v": np.int8([1, -2])}),
    ("y = ConvInteger <pads = [1, 0]> (x, w, z)", np.uint8([[[1, 200, 9]]]), BYTES),
    ("y = NonMaxSuppression (x, s, k, t, t)", normal(2, 30, 4), DETECTIONS),
    (PACKED, normal(4, 2, 3), LAYER),
    (PACKED.replace("y, h", "all, y"), normal(4, 2, 3), LAYER),
]


@pytest.mark.parametrize(("body", "x", "weights"), NODES)
def test_a_node_gives_what_onnxruntime_does(body, x, weights):
    want, model = one_node(body, x, **weights)
    assert_close(model.__wrapped__(x), want, rtol=2e-3 if x is LARGE else 1e-4)


def test_where_the_standard_decides():
    def loaded(text, opset=17, **weights):
        return pijit.load(parsed(text, opset, **weights)).__wrapped__

    assert loaded("g (float x) => (int64[0, n] y) {y = NonZero (x)}")(2.0).shape == (0, 1)
    text = "g (float16[1, 2] x) => (float16[1, 2] y) {y = RMSNormalization (x, a)}"
    assert_close(loaded(text, 23, a=np.float16([1, 1]))(LARGE), LARGE / 353.55, rtol=2e-3)
    for mode in "linear", "cubic":
        text = f'g (uint8[4] x) => (uint8[9] y) {{y = Resize <mode = "{mode}"> (x, , , a)}}'
        resize = loaded(text, a=np.int64([9]))
        assert (resize(np.full(4, 201, np.uint8)) == 201).all()
        assert (np.diff(resize(np.uint8([0, 0, 255, 255])).astype(int)) >= 0).all()


def test_a_model_may_be_bytes_or_an_open_file():
    data = parsed("g (float x) => (float y) {y = Neg (x)}").SerializeToString()
    assert [pijit.load(each).__wrapped__(2.0) for each in (data, io.BytesIO(data))] == [-2, -2]
    with pytest.raises(pijit.LoadError, match="^cannot load the model: .*cut short"):
        pijit.load(data[:-1])
    with pytest.raises(TypeError, match="not a dict"):
        pijit.load({})
