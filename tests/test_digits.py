"""The example that uses the whole GE side: a sink, a checkpoint and an export."""

import pathlib
import runpy

import pytest

pytest.importorskip("sklearn")
pytest.importorskip("onnxruntime")


def test_it_reaches_97_percent_resumes_exactly_and_exports(tmp_path, capsys):
    example = runpy.run_path(str(pathlib.Path(__file__).parents[1] / "examples/train_digits.py"))
    accuracy, difference = example["main"](tmp_path)
    assert "resumed after epoch 6" in capsys.readouterr().out
    assert accuracy >= 0.97 and difference < 1e-4
    resumed = (tmp_path / "digits.safetensors", tmp_path / "unbroken.safetensors")
    first, second = (example["train"](path, *example["split"]()[0], 12) for path in resumed)
    assert all((first.weights[name] == second.weights[name]).all() for name in first.weights)
