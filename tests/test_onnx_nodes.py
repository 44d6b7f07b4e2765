"""`pijit.load` on the node tests of the installed onnx package.

A slice runs by default. With PIJIT_ALL_ONNX_TESTS=1 all do, and each is also compiled.
"""

import collections
import importlib
import os
import pkgutil
import re
import warnings

import numpy as np
import pytest

import pijit

onnx = pytest.importorskip("onnx")
from onnx.backend.test.case import node as cases  # noqa: E402

from pijit.onnx.operators import OPERATORS  # noqa: E402
from pijit.onnx.operators.table import form_of  # noqa: E402

IS_FULL = os.environ.get("PIJIT_ALL_ONNX_TESTS") == "1"
CLAIMED = {*OPERATORS, "Constant", "If", "Loop"}
# These modules take seconds to work out their expected results.
SLOW = {"attention", "averagepool", "maxpool", "lppool", "layernormalization", "rmsnormalization"}
# All that `load` may refuse of the operators that it claims. docs/onnx.md lists the same.
REFUSALS = re.compile(
    "the data type|neither a tensor nor a sequence|training_mode|output number|block_size"
    "|antialias|tf_crop_and_resize|keep_aspect_ratio_policy|peepholes|mode = '(max|cubic|bicubic)'"
)
# The expansions of `LogSoftmax` lose the digits that the test asks for; the operator itself passes.
# The pool's expected values count what hangs over the padding, which onnxruntime does not either.
DISPUTED = re.compile(
    "small_log_probability.*expanded|large_count_include_pad_is_1_ceil_mode_is_True"
)


def _cases():
    wanted = {name.lower() for name in CLAIMED}
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        for module in pkgutil.iter_modules(cases.__path__):
            name = module.name.replace("_", "")
            if IS_FULL or (name in wanted and name not in SLOW):
                importlib.import_module(f"{cases.__name__}.{module.name}")
    found = collections.defaultdict(list)
    for case in cases._NodeTestCases:
        kinds = {node.op_type for node in _nodes(case.model.graph)}
        if kinds <= CLAIMED and not DISPUTED.search(case.name):
            is_single = len(case.model.graph.node) == 1
            found[case.model.graph.node[0].op_type if is_single else "expanded"].append(case)
    return found


def _nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)


def _plain(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def _with_constant_options(model, inputs):
    """Real models have their axes and sizes as constants, which is what the compiler needs."""
    model, node = onnx.ModelProto.FromString(model.SerializeToString()), model.graph.node[0]
    found, given = (
        OPERATORS.get(node.op_type),
        dict(zip((x.name for x in model.graph.input), inputs, strict=True)),
    )
    for position, name in enumerate(node.input if found else ()):
        if name in given and form_of(found.parameter(position)) in (
            "Int",
            "Ints",
            "Float",
            "Floats",
        ):
            model.graph.initializer.append(
                onnx.numpy_helper.from_array(np.asarray(given.pop(name)), name)
            )
            model.graph.input.remove(next(x for x in model.graph.input if x.name == name))
    return model, list(given.values())


def _compare(case, results, expected):
    results = results if isinstance(results, tuple) else (results,)
    for got, want in zip(results, expected, strict=True):
        for mine, its in zip(got, want, strict=True) if isinstance(want, list) else [(got, want)]:
            mine, its = np.asarray(mine), np.asarray(_plain(its))
            assert (mine.dtype, mine.shape) == (its.dtype, its.shape), case.name
            if its.dtype.kind == "f":
                np.testing.assert_allclose(mine, its, case.rtol, case.atol, err_msg=case.name)
            else:
                np.testing.assert_array_equal(mine, its, err_msg=case.name)


def run_case(case, compiles):
    """Whether it was loaded, and not refused for a documented reason."""
    try:
        function = pijit.load(case.model)
    except pijit.LoadError as error:
        assert REFUSALS.search(str(error)), f"{case.name}: {error}"
        return False
    for inputs, expected in case.data_sets:
        inputs = [_plain(each) for each in inputs]
        _compare(case, function.__wrapped__(*inputs), expected)
        if compiles:
            model, inputs = _with_constant_options(case.model, inputs)
            _compare(case, pijit.load(model)(*inputs), expected)
    return True


CASES = _cases()


@pytest.mark.parametrize("kind", sorted(CASES))
def test_node(kind):
    compiles = IS_FULL and kind != "expanded"
    assert sum(run_case(case, compiles) for case in CASES[kind]) > 0
