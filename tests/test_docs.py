"""Runs the examples in the manual. The `python` blocks of one page are one script."""

import contextlib
import pathlib
import re
import runpy

import pytest

import pijit
from pijit.special_funcs import origins, table

ROOT = pathlib.Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def read(page):
    return page.read_text(encoding="utf-8")


@contextlib.contextmanager
def settings_restored():
    registered, modules = set(table.USERS), set(origins.INLINED_MODULES)
    try:
        yield
    finally:
        pijit.set_context(jit_syntax_level="LAX")
        added = [function for key, (function, _) in table.USERS.items() if key not in registered]
        for each in *added, *(origins.INLINED_MODULES - modules):
            pijit.unregister(each)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(read(p))], ids=lambda p: p.name
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    text, lines = read(page), []
    for example in EXAMPLE.finditer(text):  # Each line keeps its number, for tracebacks.
        lines += [""] * (text.count("\n", 0, example.start(1)) - len(lines))
        lines += example[1].splitlines()
    script = tmp_path / f"{page.stem}.py"
    script.write_text("\n".join(lines) + "\n", encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    with settings_restored():
        try:
            runpy.run_path(str(script), run_name="__main__")
        except ImportError as error:
            if not re.search("scipy|matplotlib|pygraphviz|onnx|ml_dtypes", str(error)):
                raise
            pytest.skip(str(error))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", read(page), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_has_every_public_name():
    reference = read(ROOT / "docs" / "api.md")
    assert [name for name in pijit.__all__ if f"`{name}" not in reference] == []
