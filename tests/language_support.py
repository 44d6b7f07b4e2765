"""A check that a function, once warm, runs to its end in compiled code."""

from unittest import mock

from support import assert_same, outcome

import pijit
from pijit.compiler import build_graph
from pijit.fallback import exits
from pijit.ir.printer import show

MAX_WARMING = 8


def check_native(function, *calls, level="STRICT", python=False):
    """Like `check`. In the end no call may exit, nor call Python unless `python` allows it."""
    compiled = pijit.jit(function, jit_syntax_level=level)
    for _ in range(MAX_WARMING):
        with mock.patch.object(exits, "_Finisher", wraps=exits._Finisher) as finisher:
            for args in calls:
                assert_same(outcome(compiled, args), outcome(function, args))
        if not finisher.called:
            break
    dispatcher = compiled._on_miss.__self__
    assert dispatcher.unsupported is None
    text = show(
        build_graph(dispatcher.start(), args() if callable(args) else args, dispatcher.feedback)
    )
    assert not finisher.called, text
    assert python or ("py_execute" not in text and "pure_call" not in text), text
    return compiled


def expect(condition, message):
    """A plain `assert`. Those in test modules are rewritten by pytest."""
    assert condition, message
