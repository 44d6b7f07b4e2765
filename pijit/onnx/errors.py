"""What `export` and `load` raise."""

from __future__ import annotations

import linecache

from pijit.ir.graph import Place


class ExportError(Exception):
    """The function has no ONNX form. `filename` and `lineno` say where, if one line is to blame."""

    filename: str | None = None
    lineno: int | None = None


class LoadError(ValueError):
    """The file is not a model that pijit can run."""


def users_places(place: Place | None) -> list[Place]:
    """The calls that lead to a place, outermost first, without pijit's own."""
    return place.users_chain() if place else []


def export_error(reason: str, place: Place | None) -> ExportError:
    lines, error = [f"cannot export this function: {reason}"], ExportError()
    for each in users_places(place):
        error.filename, error.lineno = each.code.co_filename, each.line
        lines.append(f'  File "{error.filename}", line {each.line}, in {each.code.co_qualname}')
        if text := linecache.getline(each.code.co_filename, each.line, each.globals).strip():
            lines.append(f"    {text}")
    error.args = ("\n".join(lines),)
    return error
