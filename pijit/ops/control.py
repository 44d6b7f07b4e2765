"""Regions, calls, checks, and the values that only group other values."""

from __future__ import annotations

from pijit.ir.graph import EVERYTHING, Op

BLOCK = Op("block", kept=True)  # results: what its jumps carry
LOOP = Op("loop", kept=True, terminates=True)  # inputs: first values of the region's parameters
IF = Op("if", kept=True)  # inputs: condition
JUMP = Op("jump", kept=True, terminates=True)  # attrs: target
RETURN = Op("return", kept=True, terminates=True)
# attrs: function. Its snapshot waits for the result, in case the callee exits.
CALL = Op("call", reads=EVERYTHING, writes=EVERYTHING, kept=True)

# attrs: site, blamed when it fails; guard, if it only tests an assumption taken from an example.
CHECK = Op("check", exits=True, kept=True, repeatable=True)  # inputs: condition
SAME_EXTENT = Op("same_extent", exits=True, kept=True, repeatable=True)  # inputs: two polynomials
IN_RANGE = Op("in_range", exits=True, kept=True, repeatable=True)  # 0 <= inputs[0] < inputs[1]
# inputs: low, high, length, then (first, last) for each loop. Unless one of those loops makes no
# pass, 0 <= low and high < length.
SPAN_IN_RANGE = Op("span_in_range", exits=True, kept=True, repeatable=True)
FINITE = Op("finite", exits=True, kept=True, repeatable=True)  # inputs: a float
EXIT = Op("exit", exits=True, kept=True, terminates=True)
# Does nothing, and offers its snapshot to checks that move up. It is dropped after that.
ANCHOR = Op("anchor", kept=True)
POLL = Op("poll", kept=True)  # answers signals now and then; attrs: weight
KEEP = Op("keep", kept=True)  # its inputs stay alive until here
RELEASE = Op("release", kept=True)  # drops the references that its inputs own

COUNTER = Op("counter")  # its first input, known to lie between the other two
TUPLE = Op("tuple", repeatable=True, borrows=True)
ITEM = Op("item", repeatable=True, borrows=True)  # attrs: position
HAS_TAG = Op("has_tag", repeatable=True)  # attrs: member
NARROW = Op("narrow", borrows=True)  # a union as the type that its tag was tested for
WIDEN = Op("widen", repeatable=True, borrows=True)  # a value as a type that it fits
