"""The PEP 523 frame hook: sends frames that have no decorator to compiled code.

Each code object carries one word, its *state*. Python decides it, in the two callbacks of
`set_policy`, and machine code acts on it for every frame.

While a hook is installed CPython makes every call through C, which is slower and uses the C
stack. So the hook steps aside: frames that it can do nothing for burn *fuel*, and without fuel it
is uninstalled until the frame that supplied the fuel returns. Threads share these counts, which
can only make it step aside at another moment.

    enter()
    scipy.integrate.quad(users_function, 0, 1)
    leave()
"""

from __future__ import annotations

import atexit
import ctypes
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

from pijit.cpython import Suspended, frames, layouts
from pijit.cpython.layouts import OB_SIZE, OB_TYPE, TUPLE_ITEMS
from pijit.ge.systems import (
    WORD,
    Address,
    address,
    buffer,
    external,
    frequent,
    int32,
    load,
    static,
    store,
)
from pijit.runtime.entry import RETRY, RUN_PLAIN, dispatch, must_run_eagerly, tuple_of
from pijit.runtime.objects import drop, hold, recursion_room
from pijit.runtime.python_api import (
    PyErr_Clear,
    PyErr_Fetch,
    PyErr_Restore,
    PyErr_SetNone,
    PyObject_CallFunction,
    PyObject_CallNoArgs,
    PyThreadState_EnterTracing,
    PyThreadState_Get,
    PyThreadState_LeaveTracing,
    evaluate_default,
    get_evaluator,
    set_evaluator,
)

# The low bits of a state. With none set it is 0, for code not seen yet, or a `record`.
FOREIGN = 1  # a library's; above the bits, how many frames it has run without calling back
PLAIN = 2  # the user's, and left to CPython
PLAIN_WITH_LOOP = 3
_COUNTING = 4  # the user's; above the bits, its number of parameters and then a countdown
_KIND_BITS, _PARAMETER_BITS = 3, 13
_KIND_MASK, MAX_PARAMETERS = (1 << _KIND_BITS) - 1, (1 << _PARAMETER_BITS) - 1
_COUNTDOWN_SHIFT = _KIND_BITS + _PARAMETER_BITS
_ONE_CALL = 1 << _COUNTDOWN_SHIFT

_LIBRARY_FUEL = 20_000
_USER_FUEL = 200_000  # More, since a loop that is called once is missed if the hook is away.
_MAX_DEPTH = 64  # hooked frames inside one another
_ROOM_FOR_POLICY = 100  # Python frames

_WORDS = static(8 * WORD)
_WANTED, _FUEL, _IN_LIBRARY, _DEPTH, _USEFUL, _CLASSIFY, _VISIT, _SLOT = (
    _WORDS + index * WORD for index in range(8)
)
_DEFAULT = Address(
    ctypes.cast(ctypes.pythonapi._PyEval_EvalFrameDefault, ctypes.c_void_p).value or 0
)
_POPS_DIRECTLY = frames.POP_FRAME is not None

get_extra = external(f"int {frames.GET_EXTRA}(ptr, long, ptr)")
set_extra = external(f"int {frames.SET_EXTRA}(ptr, long, ptr)")
request_extra = external(f"long {frames.REQUEST_EXTRA}(ptr)")
# Never called where there is no such function, but the name has to link.
pop_frame = external(f"void {frames.POP_FRAME or '_PyInterpreterState_SetEvalFrameFunc'}(ptr, ptr)")


def set_policy(
    classify: Callable[[CodeType, dict[str, Any]], None],
    visit: Callable[[FunctionType, tuple[Any, ...]], Any],
) -> None:
    """`classify(code, globals)` sets the first state. `visit(function, bound)` is called when a
    countdown has run out. It returns None to have the frame run, or else `stages`: then
    `stages(suspended, None)()` is called, first with None, for as long as it is suspended."""
    ctypes.c_int64.from_address(_CLASSIFY).value = address(classify)
    ctypes.c_int64.from_address(_VISIT).value = address(visit)


@atexit.register
def _retire() -> None:
    """A daemon thread may be inside a block still, and the policy is about to be torn down."""
    ctypes.c_int64.from_address(_VISIT).value = 0
    if ctypes.c_int64.from_address(_WANTED).value:
        leave()


def counting(parameters: int, calls: int) -> int:
    """The state that lets so many calls pass before the next visit."""
    return calls * _ONE_CALL | parameters << _KIND_BITS | _COUNTING


def record(entry: Any, scope: dict[str, Any], parameters: tuple[str, ...]) -> tuple[Any, ...]:
    """The state of compiled code, whose variants take the parameters and then the closure's
    cells. The caller keeps it alive for as long as it is set."""
    return entry, scope, parameters


@frequent
def set_state(code: int, state: int) -> None:
    set_extra(code, load(_SLOT) - 1, state)


@frequent
def enter() -> None:
    """Have the hook installed until the matching `leave`, unless another tool has one."""
    if not load(_SLOT):
        store(_SLOT, request_extra(0) + 1)
    if not load(_WANTED):
        store(_IN_LIBRARY, 0)
    store(_WANTED, load(_WANTED) + 1)
    store(_FUEL, _USER_FUEL)
    _update(PyThreadState_Get())


@frequent
def leave() -> None:
    """A pending exception is left as it is."""
    store(_WANTED, load(_WANTED) - 1)
    _update(PyThreadState_Get())


@frequent
def is_installed() -> int:
    interpreter = load(PyThreadState_Get() + frames.THREAD_INTERPRETER)
    return get_evaluator(interpreter) == address(_evaluate)


@frequent
def _update(thread: int) -> None:
    interpreter = load(thread + frames.THREAD_INTERPRETER)
    present = get_evaluator(interpreter)
    if load(_WANTED) > 0 and load(_FUEL) > 0 and load(_SLOT) > 0 and load(_VISIT):
        if present == _DEFAULT:
            set_evaluator(interpreter, address(_evaluate))
    elif present == address(_evaluate):
        set_evaluator(interpreter, _DEFAULT)


@frequent
def _refuel(thread: int, fuel: int) -> int:
    """Returns the fuel that there was."""
    before = load(_FUEL)
    store(_FUEL, fuel)
    if before <= 0 or fuel <= 0:
        _update(thread)
    return before


@frequent
def _state(code: int) -> int:
    found = buffer(8)
    store(found, 0)
    get_extra(code, load(_SLOT) - 1, found)
    return load(found)


@frequent
def _evaluate(thread: int, frame: int, throws: int) -> int:
    if int32(throws):
        return evaluate_default(thread, frame, 1)
    if load(_DEPTH) >= _MAX_DEPTH:
        outer = _refuel(thread, 0)
        result = evaluate_default(thread, frame, 0)
        _refuel(thread, outer)
        return result
    store(_DEPTH, load(_DEPTH) + 1)
    result = _run(thread, frame)
    store(_DEPTH, load(_DEPTH) - 1)
    return result


@frequent
def _run(thread: int, frame: int) -> int:
    code = load(frame + frames.CODE) & frames.POINTER_MASK
    state = _state(code)
    if not state:
        if recursion_room() < _ROOM_FOR_POLICY:
            return evaluate_default(thread, frame, 0)
        set_state(code, FOREIGN)
        nothing = _ask(thread, load(_CLASSIFY), code, load(frame + frames.GLOBALS))
        if not nothing:
            return evaluate_default(thread, frame, 1)
        drop(nothing)
        state = _state(code)
    kind = state & _KIND_MASK
    if kind == PLAIN or (kind == FOREIGN and load(_IN_LIBRARY)):
        _refuel(thread, load(_FUEL) - 1)
        return evaluate_default(thread, frame, 0)
    if kind == FOREIGN:
        return _run_library(thread, frame, code, state >> _KIND_BITS)
    outer, in_library = _refuel(thread, _USER_FUEL), load(_IN_LIBRARY)
    store(_IN_LIBRARY, 0)
    if kind == PLAIN_WITH_LOOP or must_run_eagerly():
        result = evaluate_default(thread, frame, 0)
        outer -= 1
    else:
        store(_USEFUL, load(_USEFUL) + 1)
        result = _count(thread, frame, code, state) if kind else _run_record(thread, frame, state)
        outer = max(outer, _LIBRARY_FUEL)
    store(_IN_LIBRARY, in_library)
    _refuel(thread, outer)
    return result


@frequent
def _ask(thread: int, policy: int, first: int, second: int) -> int:
    outer = _refuel(thread, 0)
    PyThreadState_EnterTracing(thread)  # Debuggers and profilers are not to see the policy.
    answer = PyObject_CallFunction(policy, b"OO", first, second)
    PyThreadState_LeaveTracing(thread)
    _refuel(thread, outer)
    return answer


@frequent
def _run_library(thread: int, frame: int, code: int, idle: int) -> int:
    """A call from the user's code into a library. One that has long run without calling back
    gets no fuel, and earns another try slowly."""
    fuel, useful = _LIBRARY_FUEL if idle < _LIBRARY_FUEL else 0, load(_USEFUL)
    outer = _refuel(thread, fuel)
    store(_IN_LIBRARY, 1)
    hold(code)
    result = evaluate_default(thread, frame, 0)
    store(_IN_LIBRARY, 0)
    left = _refuel(thread, outer - 1)
    idle = 0 if load(_USEFUL) != useful else max(idle + fuel - left - 1, 0)
    set_state(code, idle << _KIND_BITS | FOREIGN)
    drop(code)
    return result


@frequent
def _count(thread: int, frame: int, code: int, state: int) -> int:
    if state >= _ONE_CALL:
        set_state(code, state - _ONE_CALL)
        hold(code)
        result = evaluate_default(thread, frame, 0)
        # The frames that it ran count too, since the hook slows them until there is a verdict.
        state = _state(code)
        if state & _KIND_MASK == _COUNTING:
            burnt = min(max(_USER_FUEL - load(_FUEL), 0), state >> _COUNTDOWN_SHIFT)
            set_state(code, state - burnt * _ONE_CALL)
        drop(code)
        return result
    if recursion_room() < _ROOM_FOR_POLICY or not load(_VISIT):
        return evaluate_default(thread, frame, 0)
    count = state >> _KIND_BITS
    bound = buffer(count * WORD)
    _read_parameters(frame, bound, count)
    arguments = tuple_of(bound, count)
    instead = arguments and _ask(thread, load(_VISIT), _function_of(frame), arguments)
    if arguments:
        drop(arguments)
    if not instead:
        return evaluate_default(thread, frame, 1)
    if instead == address(None):
        drop(instead)
        state = _state(code)
        if state and not state & _KIND_MASK:
            return _run_record(thread, frame, state)
        return evaluate_default(thread, frame, 0)
    result = _run_in_stages(thread, instead)
    drop(instead)
    _discard(thread, frame)
    return result


@frequent
def _run_in_stages(thread: int, stages: int) -> int:
    result = hold(address(None))
    while True:
        stage = _ask(thread, stages, result, address(None))
        drop(result)
        if not stage:
            return 0
        result = PyObject_CallNoArgs(stage)
        drop(stage)
        if not result or load(result + OB_TYPE) != address(Suspended):
            return result


@frequent
def _run_record(thread: int, frame: int, state: int) -> int:
    if load(frame + frames.GLOBALS) != load(state + TUPLE_ITEMS + WORD):
        return evaluate_default(thread, frame, 0)
    count = load(load(state + TUPLE_ITEMS + 2 * WORD) + OB_SIZE)
    closure = load(_function_of(frame) + layouts.FUNCTION_CLOSURE)
    cells = load(closure + OB_SIZE) if closure else 0
    bound = buffer((count + cells) * WORD)
    _read_parameters(frame, bound, count)
    for at in range(0, cells * WORD, WORD):
        store(bound + count * WORD + at, load(closure + TUPLE_ITEMS + at))
    entry, result = hold(load(state + TUPLE_ITEMS)), RETRY
    while result == RETRY:
        result = dispatch(entry, bound, count + cells)
    drop(entry)
    if result == RUN_PLAIN:
        return evaluate_default(thread, frame, 0)
    _discard(thread, frame)
    return result


@frequent
def _function_of(frame: int) -> int:
    return load(frame + frames.FUNCTION) & frames.POINTER_MASK


@frequent
def _read_parameters(frame: int, bound: int, count: int) -> None:
    for at in range(0, count * WORD, WORD):
        store(bound + at, load(frame + frames.LOCALS + at) & frames.POINTER_MASK)


@frequent
def _discard(thread: int, frame: int) -> None:
    """Dispose of a frame that has not run, and keep any pending exception."""
    if _POPS_DIRECTLY:
        pop_frame(thread, frame)
    elif frames.HOOK_POPS:
        # A frame that is thrown into before its first instruction has no handler, and unwinds.
        pending = buffer(24)
        PyErr_Fetch(pending, pending + WORD, pending + 2 * WORD)
        PyErr_SetNone(address(GeneratorExit))
        evaluate_default(thread, frame, 1)
        PyErr_Clear()
        PyErr_Restore(load(pending), load(pending + WORD), load(pending + 2 * WORD))
