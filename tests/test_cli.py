"""The `pijit` command. `run` is compared with `python` itself."""

import json
import pathlib
import subprocess
import sys
import textwrap

import pytest

from pijit.insight import script
from pijit.insight.cli import _options, main

PROGRAM = """
    "The docstring."
    import sys, pickle, neighbour

    class Point:
        pass

    def seen():
        return shared

    def count(n):
        total = 0
        for i in range(n):
            total += i * i % 7
        return total

    if __name__ == "__main__":
        print(__doc__, sys.argv[1:], neighbour.name, type(pickle.loads(pickle.dumps(Point()))))
        total = shared = 0
        for k in range(300_000):
            total += k % 3
        for shared in range(3):
            print(seen(), end=" ")
        print(total, k, count(300_000))
        for k in range(2):
            if sys.argv[1] == "exit":
                sys.exit(7)
            count("many")
"""


def python(folder, *arguments):
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)
    return done.returncode, done.stdout, done.stderr


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "program.py").write_text(textwrap.dedent(PROGRAM))
    (tmp_path / "code" / "neighbour.py").write_text("name = 'next door'")
    return tmp_path


def test_run_fails_as_python_does(folder):
    arguments = ("code/program.py", "raise", "--help", "--", "-x")
    assert python(folder, "-m", "pijit", "run", *arguments) == python(folder, *arguments)


def test_run_keeps_the_exit_code_and_explains_what_was_hot(folder):
    arguments = ("code/program.py", "exit")
    code, output, report = python(folder, "-m", "pijit", "run", "--explain", "--json", *arguments)
    assert (code, output) == python(folder, *arguments)[:2] and code == 7
    lines = {line["text"].strip(): line["kind"] for f in json.loads(report) for line in f["lines"]}
    assert lines["total += i * i % 7"] == lines["total += k % 3"] == "native"


@pytest.mark.parametrize(
    "source",
    [
        "t = 0\nfor i in range(3):\n    t += i\n    if i == 1: break\nelse:\n    t = -1",
        "for i in range(0):\n    never = 1\nfound = [n for n in ('i', 'never') if 0]",
        "try:\n for i in range(3):\n  last = i\n  1 / (i - 1)\nexcept Exception:\n pass",
        "fs = []\nfor i in range(3):\n    fs.append(lambda: i)\ni = 9\nfs = [f() for f in fs]",
        "for i in range(2):\n    max = max(i, 1) if not i else max + 1",
        "x = 1\nwhile x:\n    import os.path as p, json\n    del x\n    break\np = json = 0",
        "for i in range(3):\n    rows = [i * j for j in range(2) if (w := j) >= 0]",
        "for i in range(2):\n match [i, 5]:\n  case [0, *rest]: pass\n  case other: pass",
        "n = 2\nlazy = (n * i for i in range(3))\nn = 5\nlazy = lazy.__qualname__, list(lazy)",
        "i = 7\nrows = [i for i in range(3)]\nrows += [(last := i) for _ in rows]",
        "for i in range(2):\n    seen = eval('i')",
    ],
)
def test_a_top_level_loop_leaves_the_same_variables(source):
    got, want = {}, {}
    exec(script._compile(source.encode(), "<script>", got), got)
    exec(source, want)
    assert got == want


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setattr(sys, "argv", sys.argv[:])
    (tmp_path / "model.py").write_text("print('loading')\ndef twice(x):\n    return 2 * x\n")
    return str(tmp_path / "model.py")


def test_bench_explain_and_verify_report_as_json(model, capsys):
    def report(command, *more):
        assert main([command, f"{model}:twice", *more, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    rows = report("bench", "np.ones(n)", "--sizes", "10", "20", "--seconds", "0.01")["rows"]
    assert [(row["size"], row["difference"]) for row in rows] == [(10, None), (20, None)]
    assert report("explain", "np.ones(50)")["lines"][1]["kind"] == "fused"
    assert report("verify", "3")["same"]
    assert report("verify", "x=print('noise') or 2 == 3")["signature"] == "twice(x: bool)"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "absent.py"], "cannot open 'absent.py': No such file"),
        (["bench", "absent.py:f"], "cannot open 'absent.py'"),
        (["bench", "absent_module:f"], "No module named 'absent_module'"),
        (["bench", "{}"], "expected FILE:FUNCTION"),
        (["bench", "{}:thrice"], "has no function 'thrice'"),
        (["bench", "{}:twice"], "missing a required argument: 'x'"),
        (["verify", ".absent:f"], "cannot open '.absent'"),
        (["explain", "{}:twice", "y"], "the argument 'y' gives NameError"),
    ],
)
def test_a_mistake_gets_one_line(model, capsys, arguments, words):
    assert main([each.format(model) for each in arguments]) == 2
    (line,) = capsys.readouterr().err.replace("loading\n", "").splitlines()
    assert line.startswith("pijit: ") and words in line


def test_arguments_arrive_as_they_were_typed():
    words = ["verify", "m:f", "-1e-3", "2", "--json", "-np.pi", "3"]
    assert [x.strip() for x in _options(words).arguments] == ["-1e-3", "2", "-np.pi", "3"]
    assert _options(["run", "--explain", "run", "--", "run"]).arguments == ["--", "run"]
    with pytest.raises(SystemExit):
        _options(["verify", "m:f", "--jsn"])


@pytest.mark.parametrize(
    ("source", "words"),
    [("def f(:", "line 1"), ("# é", "has to be in UTF-8"), ("\n\né = 1", "has to be in UTF-8")],
)
def test_a_file_that_cannot_be_read_is_no_difference(model, capsys, source, words):
    pathlib.Path(model).write_text(source, "cp1252")
    assert main(["verify", f"{model}:f"]) == 2 and words in capsys.readouterr().err


def test_the_cache_is_counted_and_cleared_and_other_files_stay(tmp_path, monkeypatch, capsys):
    from pijit.ge import cache

    def report(*arguments):
        assert main([*arguments, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    assert report("info")["threads"] >= 1
    monkeypatch.setenv("PIJIT_CACHE_DIR", str(tmp_path / "cache"))
    assert report("cache", "clear")["removed"] == 0
    cache.write(cache.key("one"), b"image")
    (tmp_path / "cache" / "notes.o").write_text("mine")
    assert report("cache", "info")["entries"] == report("cache", "clear")["removed"] == 1
    assert [path.name for path in (tmp_path / "cache").iterdir()] == ["notes.o"]
