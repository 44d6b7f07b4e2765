"""`explain`, `bench`, `verify` and `graphs`. Nothing here depends on how fast anything runs."""

import importlib.util
import io
import json
import random
import shutil
import sys
import warnings
import xml.etree.ElementTree as xml

import numpy as np
import pytest

import pijit
from pijit.insight import explain as explain_module
from pijit.insight.calls import Call
from pijit.insight.compare import difference
from pijit.insight.render import text

AWKWARD = "<script>alert('x')</script>"


@pytest.fixture(autouse=True)
def short_samples(monkeypatch):
    monkeypatch.setattr(explain_module, "SAMPLED_SECONDS", 0.03)


def normalise(e):
    return e / e.sum()


def mixed(x, out):
    p = normalise(np.exp(x - x.max()))
    out[:] = np.partition(p, 3)
    名前 = json.dumps({"<script>alert('x')</script>": 1, 'q"\\N&lt;$': len(p)})
    print(名前)
    return 名前


def kinds(found):
    return {line.text.strip(): line.kind for line in found.lines}


def test_explain_marks_each_line_and_leaves_the_arguments_alone(capsys):
    x, out = np.arange(50.0), np.zeros(50)
    found = pijit.explain(mixed, x, out)
    assert not out.any() and capsys.readouterr().out == ""
    assert [listing.name for listing in found.functions] == ["mixed", "normalise"]
    assert kinds(found)["return e / e.sum()"] == "fused"
    assert kinds(found)["out[:] = np.partition(p, 3)"] == "native call"
    dumps, prints = found.python_lines
    assert "json.dumps" in dumps.reasons[0] and "pijit.register" in dumps.edit
    assert prints.text.strip() == "print(名前)"
    assert found.level is pijit.LAX and "x is f64[?]" in found.guards
    assert sum(line.share for line in found.lines) == pytest.approx(1)
    assert len(str(found).splitlines()) < 30 and AWKWARD in str(found)
    assert json.loads(json.dumps(found.as_dict()))["level"] == "LAX"
    page = xml.fromstring(found._repr_html_().replace("<br>", "<br/>"))
    assert not list(page.iter("script")) and dumps.text in page.itertext()
    if importlib.util.find_spec("rich"):
        assert found.__rich__().plain.split() == str(found).split()
    dumps.text = "\x1b[2J"
    assert "\x1b" not in text(found)


def test_explain_gives_the_reason_for_each_compile_and_exit():
    @pijit.jit
    def pick(x, i):
        return x[i] * 2

    x = np.arange(20.0)
    pick(x, 1), pick(x.astype("f4"), 1), pick(x, -1), pick(x, -1)
    with pytest.raises(IndexError):
        pick(x, 99)
    found = pijit.explain(pick, x, 1)
    first, second, third = (variant.reason for variant in found.variants)
    assert (first, second) == ("first call", "`x` was f64[?] and is now f32[?]")
    assert f"test_insight.py:{pick.__code__.co_firstlineno + 2} failed" in third
    assert sorted(each.raised for each in found.exits) == [False, True]
    assert found.compile_seconds > 0


def test_explain_says_why_a_whole_function_is_python():
    def inspects(n):
        total = n + 1
        return sys._getframe().f_lineno // (total - 4)

    found = pijit.explain(inspects, 3)
    assert [line.kind for line in found.lines] == ["", "Python", "Python"]
    assert "`_getframe`" in found.remarks[0] and "ZeroDivisionError" in found.remarks[1]


def test_explain_takes_methods_and_functions_without_source():
    class Counter:
        count = 0

        def step(self, by):
            self.count += by

    counter = Counter()
    assert kinds(pijit.explain(counter.step, by=2))["self.count += by"] in ("native", "Python")
    assert counter.count == 0
    assert kinds(pijit.explain(eval("lambda x: x + 1"), 1)) == {"(no source)": "native"}
    with pytest.raises(TypeError, match="step.*missing a required argument"):
        pijit.explain(counter.step)
    with pytest.raises(TypeError, match="pass a function that consumes it"):
        pijit.verify(lambda: (yield))


def test_copies_keep_strides_overlap_and_identity():
    base = np.arange(24.0).reshape(4, 6)
    frozen = np.broadcast_to(base[0], (3, 6))
    (rows, held, same, wide), _ = Call.of(
        lambda *a: 0, (base[::-2], [base.T], base, frozen), {}
    ).copies()
    assert (rows.strides, wide.strides) == (base[::-2].strides, frozen.strides)
    rows[0, 0] = -1
    assert held[0][0, 3] == same[3, 0] == -1 and base[3, 0] == 18 and not wide.flags.writeable


@pytest.mark.parametrize(
    ("got", "want", "words"),
    [
        ([1, 2.5], [1, 2.5 + 1e-13], None),
        ((np.nan, np.inf), (np.nan, np.inf), None),
        ([1, 2.5], [1, 3.5], "r[1] is 2.5, and 3.5"),
        (np.inf, 1e308, "r is inf"),
        ({"a": 1}, {"a": 1.0}, "r['a'] is 1 (int), and 1.0 (float)"),
        (np.eye(2, dtype="f4"), np.eye(2), "the dtype of r"),
        (np.eye(2).T, np.eye(2), "the layout of r"),
        (np.array([2**62 + 1, 0]), np.array([2**62, 0]), "1 of 2 elements"),
        (Call(normalise, (1,), {}), Call(normalise, (2,), {}), "r.args[0] is 1"),
    ],
)
def test_differences_are_put_in_words(got, want, words):
    found = difference(got, want, "r")
    assert found is None if words is None else words in found


def test_bench_compares_on_fresh_copies(capsys):
    def drain(items):
        return items.pop() + items.pop()

    items = [1, 2]
    found = pijit.bench(drain, items, seconds=0.01, progress=True)
    assert items == [1, 2] and found.same and "15/15" in capsys.readouterr().err
    assert found.spread[0] <= found.speedup <= found.spread[1] and found.compile_seconds > 0
    assert "speed-up" in str(found) and "<table>" in found._repr_html_()


def test_bench_across_sizes_and_levels(tmp_path):
    def dumps(x):
        return json.dumps(len(x + 1))

    found = pijit.bench(dumps, inputs=np.ones, sizes=[20, 5000], levels=[0, "LAX"], seconds=0.01)
    assert [(row.size, bool(row.refusal)) for row in found.rows] == [
        (20, True), (20, False), (5000, True), (5000, False),
    ]  # fmt: skip
    assert found.rows[3].eager_bytes >= 40_000 and "STRICT refuses it" in str(found)
    json.dumps(found.as_dict(), allow_nan=False)
    with pytest.raises(TypeError, match="both inputs= and sizes="):
        pijit.bench(dumps, sizes=[1])
    pytest.importorskip("matplotlib")
    found.title = f"{AWKWARD} $a^$"
    found.plot(tmp_path / "plot.svg")
    assert found.title in xml.parse(tmp_path / "plot.svg").getroot().itertext()


def half(x):
    return x / 2


def accumulate(x):
    for i in range(5):
        x += half(i)
    return x.sum()


def calls_accumulate(x):
    y = x * 2
    return accumulate(y) + 1


def test_verify_names_the_first_line_that_diverges(tmp_path):
    x, code = np.ones(12), accumulate.__code__
    assert pijit.verify(calls_accumulate, x)
    pijit.register(half, lambda x: x / 2 if x < 3 else 0.0)
    try:
        found = pijit.verify(calls_accumulate, x)
        assert not pijit.bench(calls_accumulate, x, seconds=0.01).same
    finally:
        pijit.unregister(half)
    assert not found and (found.filename, found.lineno) == (__file__, code.co_firstlineno + 2)
    assert "x[0] is 3.5, and 5.0 in Python" in found.detail and "run 4" in found.detail
    assert accumulate.__code__ is code
    found.save(tmp_path / "ticket.md")
    for words in ("x += half(i)", "def calls_accumulate", "float64[12]", np.__version__):
        assert words in (tmp_path / "ticket.md").read_text()


def test_a_gradient_runs_even_where_everything_else_is_eager():
    assert pijit.verify(pijit.grad(normalised_first), np.arange(1.0, 20.0))


def normalised_first(x):
    return normalise(x)[0]


def test_verify_repeats_random_draws_and_notices_other_state():
    calls = []

    def draws(x):
        warnings.warn("careful", stacklevel=1)
        return x + random.random() + np.random.rand()

    state = random.getstate()
    assert pijit.verify(draws, 1.0) and random.getstate() == state
    found = pijit.verify(lambda: calls.append(1) or len(calls))
    assert not found and "Two eager runs differ" in found.detail


def test_graphs_as_text_drawings_and_machine_code(tmp_path):
    stages = pijit.graphs(mixed, np.arange(50.0), np.zeros(50))
    assert (stages.stages[0], stages.stages[-1]) == ("capture", "ge")
    assert "kernel" not in stages.text("capture") and "kernel<" in stages.text()
    assert "| print(名前)" in stages.text()
    assert "PyExecute" in stages.dot() and "dashed" in stages.dot("capture")
    assert len(stages.dot(guards=True)) > len(stages.dot())
    assert "define" in stages.llvm() and "variant:" in stages.assembly()
    with pytest.raises(ValueError, match="there are: capture"):
        stages.text("optimise")
    if not shutil.which("dot"):
        pytest.importorskip("pygraphviz")
    stages.save(tmp_path / "graph.svg")
    drawn = xml.parse(tmp_path / "graph.svg").getroot()
    shown = "".join("".join(drawn.itertext()).split())
    assert not any(each.tag.endswith("script") for each in drawn.iter())
    assert f'名前=json.dumps({{"{AWKWARD}":1,' + r"""'q"\\N&lt;$'""" in shown


@pytest.mark.parametrize(
    "make",
    [
        lambda n: np.ma.array([1.0], mask=[n]),
        lambda n: np.ma.array([n, 2.0], mask=[0, 1]),
        lambda n: np.array([(np.nan, n)], "f8,i4"),
        lambda n: {n: 2}.keys(),
        lambda n: io.StringIO(str(n)),
        ValueError,
        random.Random,
    ],
)
def test_a_difference_is_found_in_state_that_is_no_attribute(make):
    assert difference(make(0), make(1), "x") and not difference(make(0), make(0), "x")
