"""On a build that pijit does not know, programs run as Python, with one warning and no crash."""

import subprocess
import sys

import pytest

from pijit import builds
from pijit.cpython import containers, frames, instances, layouts, verification
from pijit.runtime import arrays

# What is no offset, or is not used by this version.
OTHERS = {"REFCNT_BITS", "TYPE_VERSION_FLAGS", "THREAD_MONITORING", "MONITORING_MASK"}
OTHERS |= {"POINTER_MASK"} | ({"VALUES_POINTER"} if sys.version_info >= (3, 12) else set())
OTHERS |= {"VALUES_VALID"} if sys.version_info < (3, 13) else set()


def offsets(module, prefixes=("",)):
    names = [name for name in vars(module) if name.isupper() and name.startswith(prefixes)]
    numbers = [name for name in names if type(getattr(module, name)) is int]
    return [(module, name) for name in numbers if name not in OTHERS and name[0] != "_"]


def test_every_stated_offset_is_checked_and_a_wrong_one_does_not_crash(monkeypatch):
    stated = [row for each in (layouts, containers, instances, frames) for row in offsets(each)]
    stated += offsets(arrays, ("ARRAY_", "DESCR_", "SCALAR_"))
    tracer, unnoticed = sys.gettrace(), []
    sys.settrace(lambda *event: None)  # Without one, its place holds a null like many others.
    try:
        assert len(stated) > 70 and builds.trouble.__wrapped__() is None
        for module, name in stated:
            with monkeypatch.context() as patch:
                patch.setattr(module, name, getattr(module, name) + 8)
                unnoticed += [name] * (builds.trouble.__wrapped__() is None)
    finally:
        sys.settrace(tracer)
    assert unnoticed == []


def test_a_wrong_offset_is_named_and_a_wild_pointer_is_an_error(monkeypatch):
    monkeypatch.setattr(layouts, "FUNCTION_CODE", layouts.FUNCTION_GLOBALS)
    monkeypatch.setattr(layouts, "LIST_ITEMS", layouts.OB_SIZE)
    with pytest.raises(RuntimeError, match="expects: the insides of sequences, FUNCTION_CODE$"):
        verification.verify()


@pytest.mark.parametrize(
    "change, reason",
    [
        ("sys.version_info = (3, 15, 0)", "this is cpython 3.15"),
        ("sysconfig.get_config_vars()['Py_GIL_DISABLED'] = 1", "with the GIL"),
        ("from pijit.cpython import instances; instances.DICT_KEYS = 16", "the insides of dicts"),
        ("del np._core.umath._extobj_contextvar", "_extobj_contextvar"),
        ("sys.modules['llvmlite'] = None", "llvmlite"),
    ],
)
def test_an_unknown_build_runs_eagerly_with_one_warning(change, reason):
    program = f"""if True:
        import sys, sysconfig, warnings
        import numpy as np
        {change}
        import pijit
        with warnings.catch_warnings(record=True, action="always") as caught:
            double = pijit.jit(lambda x: 2 * x, jit_syntax_level="STRICT")
            with pijit.enable():
                assert double(2) == pijit.jit(abs)(-4) == pijit.data_sink(double, iter([1, 2]), 2)()
        (warning,) = caught
        assert warning.filename == "<string>"
        print(warning.message)
        try:
            pijit.grad(double)(1.0)
        except pijit.TransformError as error:
            print(error)
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.stderr, done.stdout.count(reason) >= 2) == ("", True), done.stdout
