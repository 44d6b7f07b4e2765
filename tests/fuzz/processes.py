"""Judges programs in child processes, so that a crash or a hang is a verdict like any other.

The parent loads everything once. A child is a fork of it, and takes one batch of programs.
"""

import collections
import faulthandler
import gc
import multiprocessing.connection
import os
import pickle
import signal
import sys
import tempfile
import time
import traceback
from dataclasses import dataclass, field
from unittest import mock

from fuzz import judge
from fuzz.families import FAMILIES
from fuzz.observation import Difference
from pijit.ge import cache, systems, toolchain
from pijit.runtime import checking

BATCH = 100
CPU_SECONDS, WALL_SECONDS = 40, 900  # after which a program hangs


@dataclass
class Verdict:
    label: object
    fault: str = ""  # Its first line names the kind of fault. Empty if the program agrees.
    facts: collections.Counter = field(default_factory=collections.Counter)
    seconds: float = 0.0

    @property
    def kind(self):
        return self.fault.partition("\n")[0]


def warm_up():
    """Compile the runtime, with checks of its own accesses, and fill every cache of pijit's."""
    link = toolchain.link

    def link_checked(module, *rest):
        checking.instrument(module, moves_buffers=False)
        return link(module, *rest)

    routines = [each for each in gc.get_objects() if type(each) is systems.Routine]
    checkers = [each for each in routines if each.function.__module__ == checking.__name__]
    for each in checkers + routines:
        is_checker = each in checkers
        with mock.patch.object(toolchain, "link", link if is_checker else link_checked):
            each.address  # noqa: B018
    for seed in range(len(FAMILIES)):
        _verdict(seed, lambda seed: judge.generate(seed)[1:])


def _verdict(label, write):
    began = time.process_time()
    try:
        return Verdict(label, "", judge.judge(*write(label)), time.process_time() - began)
    except Difference as error:
        return Verdict(label, str(error))
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{os.path.basename(frame.filename)}:{frame.lineno}"
        details = "".join(traceback.format_exception(error, limit=-6))
        return Verdict(label, f"{type(error).__name__} at {where}\n{details[-2500:]}")


class _Child:
    def __init__(self, labels, write):
        self.labels, self.messages = collections.deque(labels), tempfile.TemporaryFile()
        self.verdicts, theirs = multiprocessing.Pipe(duplex=False)
        sys.stdout.flush()
        self.pid = os.fork()
        if not self.pid:
            try:
                self.work(write, theirs)
            finally:
                os._exit(0)
        theirs.close()

    def work(self, write, connection):
        os.dup2(self.messages.fileno(), 2)
        faulthandler.enable(2, all_threads=False)
        for each in signal.SIGPROF, signal.SIGALRM:
            signal.signal(each, signal.SIG_DFL)
            faulthandler.register(each, 2, all_threads=False, chain=True)
        gc.disable()
        gc.freeze()
        images = {}
        cache.read, cache.write = images.get, images.__setitem__
        for label in self.labels:
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
            signal.alarm(WALL_SECONDS)
            connection.send(verdict := _verdict(label, write))
            if verdict.fault:
                break  # It may have damaged this process.

    def receive(self):
        """The next verdict, and whether the child has ended."""
        label = self.labels.popleft()
        try:
            verdict = self.verdicts.recv()
        except (EOFError, pickle.UnpicklingError):
            verdict = None
        if verdict is not None and not verdict.fault and self.labels:
            return verdict, False
        status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        self.messages.seek(0)
        text = self.messages.read().decode(errors="replace")[:2500]
        self.close()
        hangs = -status in (signal.SIGPROF, signal.SIGALRM)
        kind = "a hang" if hangs else "a bad access" if "pijit: a" in text else "a crash"
        return verdict or Verdict(label, f"{kind}\n{text}"), True

    def close(self):
        self.verdicts.close()
        self.messages.close()


def verdicts(labels, write, jobs=1):
    """Judge `write(label)`, a source and its conditions, for each label."""
    waiting, children = collections.deque(labels), {}
    try:
        while waiting or children:
            while waiting and len(children) < jobs:
                batch = [waiting.popleft() for _ in range(min(BATCH, -(-len(waiting) // jobs)))]
                child = _Child(batch, write)
                children[child.verdicts] = child
            for ready in multiprocessing.connection.wait(list(children)):
                verdict, has_ended = children[ready].receive()
                if has_ended:
                    waiting.extendleft(reversed(children.pop(ready).labels))
                yield verdict
    finally:
        for child in children.values():
            os.kill(child.pid, signal.SIGKILL)
            os.waitpid(child.pid, 0)
            child.close()
