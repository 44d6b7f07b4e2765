"""A checkpoint gives back exactly what was saved, or says why not and changes nothing."""

import collections
import copy
import dataclasses
import os
import pathlib
import random
import signal
import subprocess
import sys
import textwrap

import numpy as np
import pytest
import safetensors.numpy
from support import assert_same

import pijit
from pijit.state.checkpoint import CheckpointError, load_checkpoint, save_checkpoint
from pijit.state.listing import state_of

ml_dtypes = pytest.importorskip("ml_dtypes")
FIXTURE = pathlib.Path(__file__).parent / "checkpoints" / "version1.safetensors"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def everything():
    """What the fixture holds. It must never change, as released files do not."""
    tied = np.arange(6, dtype=np.float32).reshape(2, 3)
    return {
        "layers": [{"w": tied, "b": np.array(1.5)}, {"w": tied, "b": None}],
        "halves": (np.array([1, 2], np.float16), np.array([3, 4], ml_dtypes.bfloat16)),
        "raw": {1: np.array([1 + 2j]), (2, "x"): np.array(["ab"]), "big": np.ones(2, ">i4")},
        "records": np.array([(1, 2.5)], [("n", "<i2"), ("x", "<f4")]),
        "empty": np.zeros((0, 3), bool),
        "numbers": [7, 2**70, -0.0, float("inf"), True, 1j, np.float32(0.1), np.uint8(3)],
        "step": 12,
        "phase": "warm",
        "recent": collections.deque([1.0]),
    }


def generators():
    bits = np.random
    made = [bits.Generator(cls(1)) for cls in (bits.PCG64, bits.Philox, bits.SFC64, bits.PCG64DXSM)]
    return [*made, bits.RandomState(1), random.Random(1), bits.PCG64(1)]


def draws(sources):
    *numpys, python, raw = sources
    return [source.standard_normal() for source in numpys] + [python.gauss(), raw.random_raw()]


def test_every_kind_of_value_comes_back_and_version_1_stays_readable(path):
    save_checkpoint(everything() | {"generators": generators()}, path)
    for file in path, FIXTURE:
        flat = load_checkpoint(file, tree := {})
        assert draws(tree.pop("generators")) == draws(generators())
        assert_same(tree, everything())
        assert tree["layers"][0]["w"] is tree["layers"][1]["w"]
        assert flat["step"] == 12 and flat["layers.1.w"].shape == (2, 3)
    assert safetensors.safe_open(path, "np").get_tensor("layers.0.b") == 1.5


def test_generators_go_on_from_where_they_were(path):
    saved, fresh = generators(), generators()
    draws(saved)  # This leaves a spare normal deviate in two of them.
    save_checkpoint(saved, path)
    load_checkpoint(path, list(fresh))
    assert draws(fresh) == draws(saved)


@dataclasses.dataclass(frozen=True)
class Frozen:
    pair: tuple


def test_loading_is_in_place_through_views_and_tuples(path):
    def make(start):
        flat = np.arange(start, start + 24.0)
        views = [flat.reshape(4, 6).T, flat[::-2]]
        fixed = np.broadcast_to(np.arange(3), (2, 3))
        return {"flat": flat, "views": views, "fixed": fixed, "f": Frozen((start, flat, start + 1))}

    save_checkpoint(make(5), path)
    target = make(100)
    flat, frozen = target["flat"], target["f"]
    load_checkpoint(path, target)
    assert target["flat"] is flat and frozen.pair[1] is flat and frozen.pair[::2] == (5, 6)
    assert_same(target["views"], make(5)["views"])


PROGRAM = """
    import sys
    import numpy as np
    import pijit
    from pijit.state.checkpoint import load_checkpoint, save_checkpoint

    class Adam:
        def __init__(self):
            self.t, self.m, self.v, self.losses = 0, {}, None, []

        def update(self, name, w, slope):
            self.t += 1
            self.m[name] = 0.9 * self.m.get(name, 0.0) + 0.1 * slope
            self.v = slope**2 if self.v is None else 0.99 * self.v + 0.01 * slope**2
            self.last = slope
            w -= 0.1 * self.m[name] / (1 - 0.9**self.t) / np.sqrt(self.v)

    w, adam, rng, calls = np.random.default_rng().random(20), Adam(), np.random.default_rng(), 0

    @pijit.jit
    def step():
        global calls
        calls += 1
        adam.update("w", w, w + rng.normal(size=20) + np.random.rand())
        adam.losses.append(w.sum())

    if sys.argv[2] == "first":
        step(), step()
        save_checkpoint(step, sys.argv[1])
    else:
        load_checkpoint(sys.argv[1], step)
    step(), step()
    print(calls, adam.losses, w.tobytes().hex())
"""


def test_a_fresh_process_resumes_exactly_before_its_first_call(path):
    def run(which):
        command = [sys.executable, "-c", textwrap.dedent(PROGRAM), path, which]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    first = run("first")
    assert first.startswith("4 [") and run("second") == first


def test_compiled_code_sees_what_is_loaded_and_a_state_may_leave_out_constants(path):
    data, total = np.ones(30), np.zeros(30)

    @pijit.jit
    def step():
        total[:] += data
        return total.sum()

    step()
    save_checkpoint(state := state_of(step).without_constants(), path)
    assert step() == 60 and list(load_checkpoint(path, state)) == ["total"] and step() == 60


def small():
    return {"a": np.arange(3.0), "n": 4, "rng": np.random.default_rng(0), "z": np.ones(2)}


def read_only():
    array = np.zeros(2)
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "change, message",
    [
        ({"z": np.ones(3)}, r"`z` is float64\[2\] in the file but float64\[3\] here"),
        ({"z": np.ones(2, "f4")}, r"`z` is float64\[2\] in the file but float32\[2\] here"),
        ({"z": 3}, r"`z` is float64\[2\] in the file but int here"),
        ({"z": print}, "there is no place here for `z`"),
        ({"more": np.ones(2)}, "the file lacks `more`"),
        ({"rng": np.random.Generator(np.random.SFC64())}, r"Generator\(PCG64\) in the file"),
        ({"z": read_only()}, "`z` cannot be set"),
        ({"a": (shared := np.zeros(3)), "z": shared[:2]}, "`a`, `z` share memory here"),
    ],
)
def test_a_mismatch_is_named_and_changes_nothing(path, change, message):
    save_checkpoint(small(), path)
    target = {"a": np.zeros(3), "n": 1, "rng": np.random.default_rng(5), "z": np.zeros(2)} | change
    before = copy.deepcopy(target)
    with pytest.raises(CheckpointError, match=message):
        load_checkpoint(path, target)
    assert target.pop("rng").random() == before.pop("rng").random()
    assert_same([target["a"], target["n"]], [before["a"], before["n"]])
    assert np.all(target["z"] == before["z"])


def test_without_strict_the_common_names_load_also_from_a_plain_safetensors_file(path):
    safetensors.numpy.save_file({"body.w": np.ones(2), "head": np.ones(9)}, path)
    target = {"body": {"w": np.zeros(2)}, "new": np.zeros(1)}
    load_checkpoint(path, target, strict=False)
    assert_same(target, {"body": {"w": np.ones(2)}, "new": np.zeros(1)})
    with pytest.raises(CheckpointError, match="none of its names is here"):
        load_checkpoint(path, {"other": np.ones(1)}, strict=False)


def test_no_damaged_byte_and_no_cut_goes_unnoticed(path):
    save_checkpoint({"a": np.arange(3.0), "n": 4}, path)
    whole, target = path.read_bytes(), {"a": np.zeros(3), "n": 1}
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(len(whole))]
    refused = 0
    for damaged in flipped + [whole[:length] for length in range(len(whole))]:
        path.write_bytes(damaged)
        try:
            load_checkpoint(path, target)
        except CheckpointError as error:
            assert str(path) in str(error)
            refused += 1
        assert_same(target, {"a": np.zeros(3), "n": 1})
    assert refused == 2 * len(whole)
    path.write_bytes(whole.replace(b'"pijit.version":"1"', b'"pijit.version":"2"'))
    with pytest.raises(CheckpointError, match="format version 2"):
        load_checkpoint(path)


def test_a_pipe_or_device_is_not_replaced(path):
    os.mkfifo(path)
    with pytest.raises(OSError, match="not a regular file"):
        save_checkpoint(small(), path)
    assert path.is_fifo()


def test_a_failed_or_killed_save_leaves_the_old_file(path):
    save_checkpoint(small(), path)
    os.chmod(path, 0o640)
    old = path.read_bytes()
    with pytest.raises(TypeError, match="`bad` cannot be saved"):
        save_checkpoint({"bad": np.array([print])}, path)
    with pytest.raises(ValueError, match="no arrays, numbers or generators"):
        save_checkpoint(print, path)
    with pytest.raises(FileNotFoundError, match="nowhere/run'"):
        save_checkpoint(small(), path.parent / "nowhere" / "run")
    # The limit on the size of files strikes in mid-write: as an error, or as a fatal signal.
    program = """if True:
        import resource, signal, sys, numpy
        from pijit.state.checkpoint import save_checkpoint
        signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        save_checkpoint({"w": numpy.ones(100_000)}, sys.argv[1])
    """
    for action, status in ("SIG_IGN", 1), ("SIG_DFL", -signal.SIGXFSZ):
        done = subprocess.run([sys.executable, "-c", program, path, action], capture_output=True)
        assert done.returncode == status and path.read_bytes() == old
        assert status < 0 or (b"OSError" in done.stderr and os.listdir(path.parent) == [path.name])
    (link := path.parent / "latest").symlink_to(path)
    save_checkpoint({"n": 5}, link)
    assert load_checkpoint(path) == {"n": 5} and path.stat().st_mode & 0o777 == 0o640


class Logged:
    def __init__(self):
        self.history, self.best, self.layers = [], None, [("relu", None, np.zeros(2))]
        self.settings = {"token": "private", "rate": 0.1}


def test_records_come_back_with_their_labels(path):
    first, second = Logged(), Logged()
    first.history += [("test", 0.5), {"phase": "train", "loss": 1.0, "more": {}}, None]
    first.best, first.layers = ("adam", 0.3), [("tanh", "wide", np.ones(2))]
    save_checkpoint(first, path)
    assert "settings.token" not in load_checkpoint(path, second)
    assert (second.history, second.best) == (first.history, first.best)
    assert_same(second.layers, [("relu", "wide", np.ones(2))])
    save_checkpoint(plain := {"step": 1, "moments": {}, "rows": [[], {}]}, path)
    load_checkpoint(path, loaded := {})
    load_checkpoint(path, plain)
    assert loaded == plain == {"step": 1, "moments": {}, "rows": [[], {}]}


def test_listed_data_that_is_left_out_is_named(path):
    class Frame:
        __array__ = None

    frame = Frame()
    frame.is_sorted = True
    with pytest.warns(UserWarning, match="leaves out `frame`, `seen`, which") as caught:
        save_checkpoint({"model": Logged(), "seen": {1}, "frame": frame, "loss": abs}, path)
    assert caught[0].filename == __file__


def test_a_folder_is_no_path_to_save_to(tmp_path):
    for given in tmp_path, f"{tmp_path}/new/":
        with pytest.raises(IsADirectoryError, match="has to name a file"):
            save_checkpoint({"step": 1}, given)
    save_checkpoint({"step": 1}, long := tmp_path / ("模" * 85))
    assert list(tmp_path.iterdir()) == [long]
