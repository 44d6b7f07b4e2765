"""From a module of IR text to machine code in this process: optimise, emit, cache, link.

Code is made for the host's CPU, or for `PIJIT_CPU`, with exact floating point. An object file holds
no addresses, so its text is a complete key for the disk cache. The code lives exactly as long as
its `Library`.

    library = link(module, ["twice"])
    ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(library["twice"])(21.0)
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pijit.ge import cache, llvm

NONE, QUICK, FULL = 0, 1, 2  # how hard LLVM works
MAX_FULL_LINES, MAX_OPTIMISED_LINES = 12_000, 18_000  # of IR, in one function
# A linker keeps a record of every library that it has ever loaded, so it is retired after this
# many, and goes away with the last of them.
_LIBRARIES_PER_LINKER = 128
# What a host must have for each level. LLVM knows all that the names imply.
_LEVELS = {
    "x86-64": ("sse2",),
    "x86-64-v2": ("sse4.2", "popcnt"),
    "x86-64-v3": ("avx2", "fma", "bmi2"),
}

_lock = threading.RLock()
# What `fork` waits for, in order. A child would otherwise inherit a lock that nobody releases.
_fork_locks = [_lock]


def _before_fork() -> None:
    for lock in _fork_locks:
        lock.acquire()


def _after_fork() -> None:
    for lock in reversed(_fork_locks):
        lock.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


class Library:
    """Loaded machine code. `library[name]` is the address of an exported function."""

    def __init__(self, tracker: Any, exports: Sequence[str], owners: list[Any]) -> None:
        self.owners = owners
        self._addresses = {name: tracker[name] for name in exports}
        # The collector runs the finalisers of a dead cycle in any order, and one of them may
        # still call this code. It cannot see into an array, so the tracker's, which unloads the
        # code unless the interpreter is shutting down, runs last.
        self._tracker = np.empty(1, object)
        self._tracker[0] = tracker

    def __getitem__(self, name: str) -> int:
        return self._addresses[name]


class _Host:
    """LLVM, set up for this machine."""

    def __init__(self) -> None:
        import llvmlite
        from llvmlite import binding

        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        binding.initialize_native_asmparser()
        # LLVM calls this library for 128-bit division and for half floats.
        with contextlib.suppress(OSError):
            ctypes.CDLL("libgcc_s.so.1", ctypes.RTLD_GLOBAL)
        # Unloading, and other users of llvmlite, hold only llvmlite's own lock.
        _fork_locks.append(binding.ffi.lib._lock._lock)
        self.binding = binding
        self.triple = binding.get_process_triple()
        self.cpu = binding.get_host_cpu_name()
        self.features = binding.get_host_cpu_features()
        if chosen := os.environ.get("PIJIT_CPU", "").strip():
            self._restrict(chosen)
        versions = (llvmlite.__version__, binding.llvm_version_info)
        self.identity = f"{versions} {self.triple} {self.cpu} {self.features.flatten()}"
        self._machines: dict[int, Any] = {}
        self._linker: Any = None
        self._linked = 0

    def _restrict(self, level: str) -> None:
        """Use no more than one of the standard levels of x86-64, all of which the host has."""
        levels = [name for name, needs in _LEVELS.items() if all(map(self.features.get, needs))]
        if level not in levels:
            listed = ", ".join(levels) or "unset"
            raise ValueError(f"PIJIT_CPU must be {listed} on this machine, not {level!r}")
        self.cpu = level
        self.features = self.binding.FeatureMap(dict.fromkeys(_LEVELS[level], True))

    def machine(self, level: int) -> Any:
        if level not in self._machines:
            target = self.binding.Target.from_triple(self.triple)
            self._machines[level] = target.create_target_machine(
                self.cpu, self.features.flatten(), level, reloc="pic", codemodel="small"
            )
        return self._machines[level]

    @contextlib.contextmanager
    def optimise(self, text: str, level: int) -> Iterator[Any]:
        """The parsed and optimised module, in a context of its own that takes its constants."""
        binding, machine = self.binding, self.machine(level)
        header = f'target datalayout = "{machine.target_data}" target triple = "{self.triple}" '
        with (
            binding.create_context() as context,
            binding.parse_assembly(header + text, context) as parsed,
            binding.create_pipeline_tuning_options(level) as tuning,
        ):
            parsed.verify()
            # Vectors are emitted explicitly, so looking for more would only cost time.
            tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_interleaving = False
            with binding.create_pass_builder(machine, tuning) as builder:
                passes = builder.getModulePassManager() if level == FULL else self.few_passes(level)
                try:
                    passes.run(parsed, builder)
                finally:
                    # The manager's `close` finds a base class's empty `_dispose` first.
                    binding.ffi.lib.LLVMPY_DisposeNewModulePassManger(passes)
                    passes.detach()
            yield parsed

    def few_passes(self, level: int) -> Any:
        """Enough for code that is already vectorised, or that mostly makes calls.

        NewGVN is left out: on some loops it fails an assertion, which ends the process.
        """
        passes = self.binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        if level == QUICK:
            passes.add_instruction_combine_pass()
            passes.add_loop_rotate_pass()
            passes.add_simplify_cfg_pass()
        return passes

    def load(self, image: bytes, imports: dict[str, int], exports: Sequence[str]) -> Any:
        if self._linked % _LIBRARIES_PER_LINKER == 0:
            # JITLink puts a library's sections side by side, as the small code model needs.
            self._linker = self.binding.create_lljit_compiler(
                use_jit_link=True, suppress_errors=True
            )
        self._linked += 1
        builder = self.binding.JITLibraryBuilder().add_object_img(image).add_current_process()
        for name, address in imports.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        return builder.link(self._linker, f"pijit{self._linked}")


_only_host = functools.cache(_Host)


def _host() -> _Host:
    with _lock:
        return _only_host()


def exclusive() -> contextlib.AbstractContextManager[Any]:
    """The re-entrant lock that is held while compiling, and that `fork` waits for."""
    return _lock


def _affordable(module: llvm.Module, level: int) -> int:
    """Some of LLVM's passes take time that grows with the square of a function's length."""
    for function in module.functions.values():
        if len(function.lines) > MAX_OPTIMISED_LINES:
            if len(module.functions) == 1:  # No kernel needs the better code generator.
                return NONE
            function.skip_optimising()
        if len(function.lines) > MAX_FULL_LINES:
            level = min(level, QUICK)
    return level


def link(module: llvm.Module, exports: Sequence[str], level: int = FULL) -> Library:
    """Compile and load a module."""
    level = _affordable(module, level)
    text, imports = module.text(), module.imports()
    with _lock:
        host = _host()
        name = cache.key(host.identity, f"O{level}", text)
        image = cache.read(name)
        if image is None:
            with host.optimise(text, level) as parsed:
                image = host.machine(level).emit_object(parsed)
            cache.write(name, image)
        return Library(host.load(image, imports, exports), exports, list(module.owners))


def optimised(module: llvm.Module, level: int = FULL) -> str:
    """The IR after LLVM's passes."""
    level = _affordable(module, level)
    with _lock, _host().optimise(module.text(), level) as parsed:
        return str(parsed)


def assembly(module: llvm.Module, level: int = FULL) -> str:
    level = _affordable(module, level)
    with _lock, _host().optimise(module.text(), level) as parsed:
        return _host().machine(level).emit_assembly(parsed)


def cpu_name() -> str:
    return _host().cpu


def llvm_version() -> str:
    return ".".join(map(str, _host().binding.llvm_version_info))


def vector_bytes() -> int:
    """The width of the host's widest vector registers."""
    features = _host().features
    return 64 if features.get("avx512f") else 32 if features.get("avx2") else 16


def has_fma() -> bool:
    host = _host()
    return bool(host.features.get("fma")) or host.triple.startswith(("aarch64", "arm64"))


def is_x86() -> bool:
    return _host().triple.startswith("x86_64")
