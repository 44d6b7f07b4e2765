"""The `pijit` command. A mistake in a name or a path gets one line, and the exit code 2.

pijit run simulate.py --steps 1000
pijit bench model.py:softmax "np.ones((n, 64))" --sizes 10 1000
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import gc
import importlib
import json
import os
import re
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import pijit
from pijit.insight import extras, script

_KEYWORD = re.compile(r"\s*([^\W\d]\w*)\s*=(?!=)(.*)", re.DOTALL)


class Mistake(Exception):
    """Something on the command line names what is not there."""


def main(argv: Sequence[str] | None = None) -> int:
    options = _options(list(sys.argv[1:] if argv is None else argv))
    try:
        return options.command(options) or 0
    except Mistake as mistake:
        print(f"pijit: {mistake}", file=sys.stderr)
        return 2


def _options(words: list[str]) -> argparse.Namespace:
    """Left to itself, argparse drops a script's `--`, and takes `-1e-3` for an option."""
    parser = _parser()
    if words[:1] not in (["bench"], ["explain"], ["verify"]):
        options = parser.parse_args(words)
        if options.command is _run:
            options.arguments = words[words.index(options.script, 1) + 1 :]
        return options
    words = [f" {word}" if re.match("-(?!-|h$)", word) else word for word in words]
    options, later = parser.parse_known_args(words)  # Arguments may also follow an option.
    if unknown := [word for word in later if word.startswith("--") and word != "--"]:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    options.arguments = [*options.arguments, *(word for word in later if word != "--")]
    return options


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="pijit", description="Run unchanged Python and NumPy as machine code."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(group: Any, name: str, command: Callable[..., Any], purpose: str) -> Any:
        made = group.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        made.add_argument("--json", action="store_true", help="report as JSON")
        made.set_defaults(command=command)
        return made

    run = add(commands, "run", _run, "run a script, with its hot functions and loops compiled")
    run.add_argument("--explain", action="store_true", help="report on standard error at the end")
    run.add_argument("script")
    run.add_argument("arguments", nargs=argparse.REMAINDER, help="for the script")
    calls = [
        add(commands, "bench", _bench, "time a function, eager against compiled"),
        add(commands, "explain", _explain, "show what became of each line of a function"),
        add(commands, "verify", _verify, "check that a function does the same when compiled"),
    ]
    for each in calls:
        each.add_argument("target", metavar="FILE:FUNCTION", help="a file or a module, and a name")
        each.add_argument(
            "arguments",
            nargs="*",
            metavar="ARGUMENT",
            help="a Python expression, or NAME=one, which can use the module's names and `np`",
        )
    bench = calls[0]
    bench.add_argument("--sizes", nargs="+", type=int, metavar="N", help="values for `n`")
    bench.add_argument("--levels", nargs="+", type=str.upper, choices=list(pijit.Level.__members__))
    bench.add_argument("--seconds", type=float, default=0.6, help="to time each row for")
    bench.add_argument("--plot", metavar="FILE", help="save a chart, as .svg, .png or .pdf")
    cache = commands.add_parser("cache", help="look at or empty the cache of machine code")
    actions = cache.add_subparsers(required=True, metavar="ACTION")
    add(actions, "info", _cache_info, "show where the cache is and how large")
    add(actions, "clear", _cache_clear, "delete all cached machine code")
    add(commands, "info", _info, "show the CPU, the threads and the versions")
    return parser


def _require_file(path: str) -> None:
    try:
        open(path, "rb").close()
    except OSError as error:
        raise Mistake(f"cannot open {path!r}: {error.strerror}") from None


def _run(options: argparse.Namespace) -> None:
    _require_file(options.script)
    if not sys.flags.safe_path:
        del sys.path[0]  # It is the folder of this command, and the script's takes its place.
    found: list[Any] = []
    process = os.getpid()
    try:
        with contextlib.ExitStack() as stack:
            if options.explain:
                from pijit.insight.whole_run import explaining

                found = stack.enter_context(explaining())
            stack.enter_context(pijit.enable())
            gc.freeze()  # The script's collections need not walk the compiler's objects.
            script.run(options.script, options.arguments)
    except BaseException:
        script.hide_own_frames()
        raise
    finally:
        if options.explain and os.getpid() == process:
            _report_run(found, options.json)


def _report_run(found: list[Any], as_json: bool) -> None:
    sys.stdout.flush()
    with contextlib.redirect_stdout(sys.stderr):
        if as_json:
            print(json.dumps([each.as_dict() for each in found], indent=2))
        elif not found:
            print("pijit: no function or loop became hot, so nothing was compiled")
        for each in [] if as_json else found:
            print()
            extras.show(each)


def _load(target: str) -> tuple[Any, ModuleType]:
    place, _, name = target.rpartition(":")
    if not place or not name:
        raise Mistake(f"expected FILE:FUNCTION, such as model.py:step, not {target!r}")
    with contextlib.redirect_stdout(sys.stderr):  # Standard output is for the report.
        if place.endswith(".py") or place.startswith(".") or os.sep in place:
            _require_file(place)
            try:
                module = script.run(place, [], "__pijit_target__")
            except SyntaxError as error:
                raise Mistake(f"cannot read {place!r}: {error}") from None
        else:
            sys.path.insert(0, os.getcwd())
            try:
                module = importlib.import_module(place)
            except ModuleNotFoundError as error:
                raise Mistake(str(error)) from None
    found: Any = module
    for part in name.split("."):
        found = getattr(found, part, None)
    if not callable(found) or isinstance(found, type):
        raise Mistake(f"{place} has no function {name!r}")
    return found, module


def _prepared(options: argparse.Namespace) -> tuple[Any, Callable[..., tuple[Any, ...]]]:
    """The function with its keyword arguments bound, and what makes the others from some names."""
    from pijit.insight.calls import Call

    function, module = _load(options.target)
    scope = {"np": importlib.import_module("numpy"), **vars(module)}
    matches = [(text, _KEYWORD.fullmatch(text)) for text in options.arguments]
    if keywords := {named[1]: _evaluated(named[2], scope) for _, named in matches if named}:
        function = functools.partial(function, **keywords)

    def arguments(**names: Any) -> tuple[Any, ...]:
        values = tuple(_evaluated(text, scope | names) for text, named in matches if not named)
        try:
            Call.of(function, values, {}).copies()
        except TypeError as error:
            raise Mistake(str(error)) from None
        return values

    return function, arguments


def _evaluated(text: str, scope: dict[str, Any]) -> Any:
    try:
        with contextlib.redirect_stdout(sys.stderr):
            return eval(text, scope)
    except Exception as error:
        raise Mistake(f"the argument {text!r} gives {type(error).__name__}: {error}") from None


def _print(options: argparse.Namespace, data: Any, text: Any) -> None:
    extras.show(json.dumps(data, indent=2) if options.json else text)


def _bench(options: argparse.Namespace) -> int:
    if not options.seconds > 0:
        raise Mistake("--seconds must be positive")
    function, arguments = _prepared(options)
    settings = {"levels": options.levels, "seconds": options.seconds}
    if options.sizes is None:
        found = pijit.bench(function, *arguments(), **settings)
    else:
        found = pijit.bench(
            function,
            inputs=lambda n: arguments(n=n),
            sizes=options.sizes,
            **settings,
        )
    _print(options, found.as_dict(), found)
    if options.plot is not None:
        try:
            found.plot(options.plot)
        except (ImportError, OSError, ValueError) as error:
            raise Mistake(f"cannot save the plot: {error}") from None
    return 0 if found.same else 1


def _explain(options: argparse.Namespace) -> None:
    function, arguments = _prepared(options)
    found = pijit.explain(function, *arguments())
    _print(options, found.as_dict(), found)


def _verify(options: argparse.Namespace) -> int:
    function, arguments = _prepared(options)
    found = pijit.verify(function, *arguments())
    _print(options, vars(found) | {"same": found.same}, found if found else found.report)
    return 0 if found else 1


def _cache_info(options: argparse.Namespace) -> None:
    from pijit.ge import cache

    count, size = cache.usage()
    limit, folder = cache.LIMIT_BYTES, cache.directory()
    data = {"directory": folder, "entries": count, "bytes": size, "limit_bytes": limit}
    _print(options, data, f"{folder}: {count} entries, {size / 2**20:.1f} of {limit >> 20} MiB")


def _cache_clear(options: argparse.Namespace) -> None:
    from pijit.ge import cache

    try:
        count = cache.clear()
    except OSError as error:
        raise Mistake(f"cannot clear {cache.directory()}: {error}") from None
    data = {"directory": cache.directory(), "removed": count}
    _print(options, data, f"removed {count} entries from {cache.directory()}")


def _info(options: argparse.Namespace) -> None:
    from pijit.insight import system

    try:
        facts = system.describe()
    except ValueError as error:  # an environment variable
        raise Mistake(str(error)) from None
    _print(options, facts, system.aligned(facts))
