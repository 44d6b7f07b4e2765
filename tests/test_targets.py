"""Code for processors other than this one: older x86 is run, and AArch64 is assembled."""

import os
import platform
import subprocess
import sys

import numpy as np
import pytest
from support import check, data

import pijit
from pijit.ge import toolchain
from pijit.lower import integers

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the host is no x86-64")


def kernels(x):
    wave = np.exp(np.sin(x) / 9) + np.floor(x / 3) + np.log(x * x + 1) ** 1.5 + x % 7
    return wave[x > 0].sum(), wave.max(axis=1), (x.T @ x)[:3, :3] @ x[:3, 0], np.sort(x[0])


def loops(x):
    state, total = 1, 0.0
    for i in range(len(x)):
        state = state * 6364136223846793005 % 1_000_000_000_000_000_003
        for j in range(x.shape[1]):
            if x[i, j] > 0:
                x[i, j] = x[i, j] * 0.1 + j
        total += np.searchsorted(x[0], x[i, 0]) * 0 + x[i, 1]
    return state, total


def run_both():
    assert toolchain.vector_bytes() == 16 and not toolchain.has_fma()
    assert "%ymm" not in pijit.graphs(kernels, data((40, 30))).assembly()
    check(kernels, (data((40, 30)),), rtol=1e-12)
    check(loops, (data((40, 30)),))


def test_x86_without_avx2_or_fma_gives_the_same_results():
    def run(level):
        environment = os.environ | {"PIJIT_CPU": level, "PYTHONPATH": os.pathsep.join(sys.path)}
        command = [sys.executable, "-c", "import test_targets; test_targets.run_both()"]
        return subprocess.run(command, env=environment, capture_output=True, text=True).stderr

    assert run("x86-64") == ""
    assert "PIJIT_CPU must be x86-64" in run("z80")


@pytest.mark.parametrize("function", [kernels, loops])
def test_code_for_aarch64_assembles(function, monkeypatch):
    pijit.jit(function)(data((40, 30)))  # The routines that it calls are made for the real host.
    arm = object.__new__(toolchain._Host)
    vars(arm).update(vars(toolchain._host()), triple="aarch64-unknown-linux-gnu", cpu="generic")
    arm.features, arm._machines = arm.binding.FeatureMap(neon=True), {}
    arm.binding.initialize_all_targets()
    arm.binding.initialize_all_asmprinters()
    monkeypatch.setattr(toolchain, "_host", lambda: arm)
    monkeypatch.setattr(integers, "_HAS_DIVIDER", False)
    stages = pijit.graphs(function, data((40, 30)))
    with arm.optimise(stages.llvm(optimised=False), toolchain.QUICK) as parsed:
        image = arm.machine(toolchain.QUICK).emit_object(parsed)
    assert image[:4] == b"\x7fELF" and image[18] == 183  # EM_AARCH64
    assert ".2d" in stages.assembly()  # Vectors of two doubles.
