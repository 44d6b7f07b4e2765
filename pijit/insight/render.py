"""An explanation as text, in colour, and as HTML. All three are laid out from the same rows.

The user's source and names are only ever text: HTML escapes them, and colour uses no markup.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from html import escape
from typing import TYPE_CHECKING, Any

from pijit.insight import extras, lines
from pijit.insight.lines import Line

if TYPE_CHECKING:
    from pijit.history import Departure
    from pijit.insight.explain import Explanation
    from pijit.insight.ranks import Transfer

MAX_REASONS, MAX_VARIANTS, MAX_EXITS = 2, 6, 4  # that are shown; the attributes hold them all

# For a terminal, and for HTML on a light or a dark page.
_COLOURS = {
    lines.PYTHON: ("bold red", "#d6453d"),
    lines.THREADED: ("magenta", "#9a5fd0"),
    lines.NATIVE_CALL: ("yellow", "#b5830f"),
    lines.FUSED: ("green", "#2a9d5c"),
    lines.NATIVE: ("cyan", "#2f86c9"),
}
_UNITS = ("GB", 10**9), ("MB", 10**6), ("kB", 10**3), ("B", 1)
_GREY = ("dim", "#888888")
Span = tuple[str, str]  # text, and its style in a terminal


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= size:
            return f"{_three_digits(seconds / size)} {unit}"
    return f"{_three_digits(seconds * 1e9)} ns"


def _three_digits(number: float) -> str:
    return f"{number:.0f}" if number >= 100 else f"{number:.3g}"


def _summary(found: Explanation) -> str:
    parts = [] if found.seconds is None else [f"{duration(found.seconds)} a call"]
    if found.variants:
        parts.append(f"compiled in {duration(found.compile_seconds)}")
    return ", ".join([*parts, f"needs {found.level.name}"])


def _share(line: Line) -> str:
    return f"{line.share:.0%}" if line.share >= 0.005 else ""


def _advice(line: Line) -> list[tuple[str, str]]:
    if not line.reasons:
        return []
    return [*(("why", text) for text in line.reasons[:MAX_REASONS]), ("fix", str(line.edit))]


def _purpose(taken: Departure) -> str:
    if taken.raised:
        return "to raise an exception"
    if taken.check == "unsupported":
        return "to run a line that has no compiled form"
    return f"as the check `{taken.check}` failed"


def _transfer(each: Transfer) -> str:
    size = each.bytes / max(each.count, 1)
    unit, scale = next((u, s) for u, s in _UNITS if size >= s or s == 1)
    amount = f"{each.count} x {_three_digits(size / scale)} {unit}" if each.count else "not run"
    where = f" at {os.path.basename(each.file)}:{each.line}" * bool(each.line)
    return f"{each.kind}{where}, {amount}" + f", as {each.reason}" * bool(each.reason)


def _facts(found: Explanation) -> Iterator[tuple[str, list[str]]]:
    if found.remarks:
        yield "Note", found.remarks
    if found.collectives:
        yield "Ranks", [*map(_transfer, found.collectives)]
    yield "Guards", ["; ".join(found.guards) or "none"]
    variants = [
        f"{number}. {each.reason} ({duration(each.seconds)})"
        for number, each in enumerate(found.variants, 1)
    ]
    if len(variants) > MAX_VARIANTS:
        variants[1 : 2 - MAX_VARIANTS] = [f"... {len(variants) - MAX_VARIANTS + 1} more"]
    yield "Variants", variants or ["none"]
    exits = [
        f"{count} x at {os.path.basename(each.file)}:{each.line}, " + _purpose(each)
        for each, count in sorted(found.exits.items(), key=lambda pair: -pair[1])
    ]
    if len(exits) > MAX_EXITS:
        exits[MAX_EXITS - 1 :] = [f"... {len(exits) - MAX_EXITS + 1} more"]
    yield "Exits", exits or ["none"]


def _rows(found: Explanation) -> Iterator[list[Span]]:
    yield [(found.signature, "bold")]
    yield [(_summary(found), "")]
    width = max((len(str(line.number)) for line in found.lines), default=1)
    margin = " " * (len(lines.NATIVE_CALL) + width + 8)
    file = None
    for listing in found.functions:
        yield [(os.path.basename(listing.file) if listing.file != file else "", "dim")]
        file = listing.file
        for line in listing.lines:
            label = f"{line.kind:>{len(lines.NATIVE_CALL)}} {_share(line):>4}"
            style = _COLOURS.get(line.kind, _GREY)[0]
            yield [(label, style), (f" {line.number:>{width}}  ", "dim"), (line.text, "")]
            indent = margin + " " * (len(line.text) - len(line.text.lstrip()))
            for word, advice in _advice(line):
                yield [(f"{indent}^ {word}: {advice}", "red")]
    yield []
    for title, items in _facts(found):
        for position, item in enumerate(items):
            yield [(f"{'' if position else title:<9}", "bold"), (item, "")]


def _printable(words: str) -> str:
    """Source text must not be able to drive the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in words)


def text(found: Explanation) -> str:
    rows = ("".join(words for words, _ in row).rstrip() for row in _rows(found))
    return "\n".join(map(_printable, rows))


def coloured(found: Explanation) -> Any:
    styled = extras.require("rich.text", "colour").Text
    rows = ([(_printable(words), style) for words, style in row] for row in _rows(found))
    return styled("\n").join(styled.assemble(*row) for row in rows)


# Styles are inline, because notebooks drop or share style sheets.
_MONO = "font-family:ui-monospace,Menlo,Consolas,monospace;"
_CELL = "padding:1px 8px;border:0;vertical-align:top;background:none;"


def _cell(content: str, style: str = "", span: int = 1) -> str:
    return f'<td colspan="{span}" style="{_CELL}text-align:left;{style}">{content}</td>'


def _html_line(line: Line) -> str:
    colour = _COLOURS.get(line.kind, _GREY)[1]
    bar = (
        f'<div style="width:90px;white-space:nowrap;background:linear-gradient(to right,'
        f'{colour}66 {line.share:.1%},transparent 0)">{_share(line)}</div>'
    )
    source = f'<div style="{_MONO}white-space:pre-wrap">{escape(line.text)}</div>'
    indent = len(line.text) - len(line.text.lstrip())
    for word, advice in _advice(line):
        style = f"color:{colour};margin-left:{indent}ch"
        source += f'<div style="{style}"><b>{word}:</b> {escape(advice)}</div>'
    cells = (
        _cell(line.kind, f"color:{colour};font-weight:600;white-space:nowrap;text-align:right"),
        _cell(bar),
        _cell(str(line.number), f"{_MONO}color:{_GREY[1]};text-align:right"),
        _cell(source),
    )
    tint = f"{colour}14" if line.kind == lines.PYTHON else "none"
    return f'<tr style="background:{tint}">{"".join(cells)}</tr>'


def html(found: Explanation) -> str:
    rows = []
    for listing in found.functions:
        title = escape(f"{listing.name} in {os.path.basename(listing.file)}")
        style = f"padding-top:10px;color:{_GREY[1]};border-bottom:1px solid #8885"
        rows.append(f'<tr style="background:none">{_cell(title, style, 4)}</tr>')
        rows += map(_html_line, listing.lines)
    for title, items in _facts(found):
        heading = _cell(title, "font-weight:600;padding-top:6px;text-align:right")
        content = _cell("<br>".join(map(escape, items)), "padding-top:6px", 3)
        rows.append(f'<tr style="background:none">{heading}{content}</tr>')
    return (
        '<div class="pijit tex2jax_ignore mathjax_ignore" '
        'style="font:13px/1.45 system-ui,sans-serif">'
        f'<div style="{_MONO}font-weight:600">{escape(found.signature)}</div>'
        f"<div>{escape(_summary(found))}</div>"
        f'<table style="border-collapse:collapse;font-size:inherit">{"".join(rows)}</table></div>'
    )
