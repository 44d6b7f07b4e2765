"""A quick slice of the fuzzer, and the checking mode that it relies on."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest


def python(*args, **environment):
    """The fuzzer and the checking mode both change their process for good."""
    return subprocess.run(
        [sys.executable, *args],
        cwd=Path(__file__).parent,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )


def test_generated_programs_agree_with_eager_and_a_run_can_go_on(tmp_path):
    record = tmp_path / "record"
    for count in 9, 90:
        done = python("-m", "fuzz", f"--count={count}", f"--record={record}", "--no-shrink")
        assert done.returncode == 0, done.stdout + done.stderr
    assert len(record.read_text().splitlines()) == 90
    assert int(re.search(r"(\d+) programs natively", done.stdout)[1]) > 45
    for feature in "sweeps", "work in chunks", "loops in vectors", "PyExecute", "forced exits":
        assert feature in done.stdout


FIND_AND_SHRINK = """
from fuzz import judge, planted, processes, shrinking

assert all(hasattr(each.owner, each.name) for each in planted.FAULTS)
fault = next(each for each in planted.FAULTS if each.name == "in_element")
processes.warm_up()
verdict = planted.search(fault)
fault.plant()
source, conditions = judge.generate(verdict.label, fault.family)[1:]
small, _, again = shrinking.shrink(source, conditions, verdict)
assert again.kind == verdict.kind and len(small) < len(source) / 2, small
"""


def test_a_planted_fault_is_found_and_shrunk():
    done = python("-c", FIND_AND_SHRINK)
    assert done.returncode == 0, done.stderr


BAD_ACCESS = """
import numpy as np
import pijit

total = pijit.jit(lambda x: x.sum())
x = np.ones(100)
assert total(x) == 100
print("fine", flush=True)
{}
"""


@pytest.mark.parametrize(
    "mistake, report",
    [
        ("total(np.lib.stride_tricks.as_strided(x, (101,)))", "no block"),
        ("y = x[:]; x.resize(5000, refcheck=False); total(y)", "freed memory"),
    ],
)
def test_the_checking_mode_stops_at_a_bad_read(mistake, report):
    done = python("-c", BAD_ACCESS.format(mistake), PIJIT_CHECK="1")
    assert done.stdout == "fine\n" and done.returncode != 0
    assert re.search(rf"pijit: a read of \d+ bytes at \w+, which is in {report}", done.stderr)
