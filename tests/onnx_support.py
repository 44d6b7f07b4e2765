"""Exports a function, and compares onnxruntime and `pijit.load` with the function itself."""

import copy
import warnings

import numpy as np
import onnx
import onnxruntime

import pijit
from pijit.onnx.freezing import children


def session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def leaves(value):
    if (parts := children(value)) is not None:
        return [leaf for part in parts.values() for leaf in leaves(part)]
    return [value] if isinstance(value, np.ndarray | np.generic | int | float) else []


def run(model, *args):
    """The outputs of onnxruntime, by name."""
    runtime = session(model)
    names = [each.name for each in runtime.get_inputs()]
    given = {name: np.array(x, order="C") for name, x in zip(names, leaves(args), strict=True)}
    outputs = [each.name for each in runtime.get_outputs()]
    return dict(zip(outputs, runtime.run(None, given), strict=True))


def kinds(graph):
    """The operator of each node, at any depth."""
    found = []
    for node in getattr(graph, "graph", graph).node:
        found.append(node.op_type)
        found += [kind for each in node.attribute if each.HasField("g") for kind in kinds(each.g)]
    return found


def assert_close(got, want, label="", rtol=None, atol=None):
    got, want = np.asarray(got), np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape), f"{label}: {got!r}, {want!r}"
    if want.dtype.kind != "f":
        np.testing.assert_array_equal(got, want, err_msg=label)
        return
    rtol = rtol or (2e-5 if want.dtype == np.float32 else 1e-12)
    atol = rtol * np.abs(want[np.isfinite(want)]).max(initial=0) if atol is None else atol
    np.testing.assert_allclose(got, want, rtol=rtol, atol=atol, err_msg=label)


def round_trip(function, *calls, rtol=None, atol=None, level=None, **options):
    """Export for the first call, and make every call. `level` also compiles what `load` gives."""
    model = pijit.export(function, *calls[0], **options)
    onnx.checker.check_model(model, full_check=True)
    loaded = [pijit.load(model).__wrapped__]
    loaded += [pijit.jit(loaded[0], jit_syntax_level=level)] if level else []
    for args in calls:
        after = copy.deepcopy(args)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            wanted = leaves(function(*after))
            outputs = run(model, *args)
            found = [list(outputs.values()), *(leaves(each(*leaves(args))) for each in loaded)]
        inputs = zip(model.graph.input, leaves(args), leaves(after), strict=False)
        for given, old, new in inputs:
            if f"{given.name}.after" in outputs:
                wanted.append(new)
            else:
                np.testing.assert_array_equal(old, new)
        for way, results in zip(("onnxruntime", "load", "compiled"), found, strict=False):
            for name, got, want in zip(outputs, results, wanted, strict=True):
                assert_close(got, want, f"{name} from {way}", rtol, atol)
    return model
