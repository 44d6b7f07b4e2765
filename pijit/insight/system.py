"""The machine, versions and settings, for `pijit info` and for bug reports."""

from __future__ import annotations

import importlib.metadata
import os
import platform
from collections.abc import Mapping
from typing import Any

from pijit import config
from pijit.ge import cache, threads, toolchain


def version_of(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def describe() -> dict[str, Any]:
    return {
        "pijit": version_of("pijit"),
        "python": platform.python_version(),
        **{package: version_of(package) for package in ("numpy", "llvmlite", "bytecode")},
        "llvm": toolchain.llvm_version(),
        "platform": platform.platform(),
        "cpu": toolchain.cpu_name(),
        "vector_bits": 8 * toolchain.vector_bytes(),
        "fma": toolchain.has_fma(),
        "cores": os.cpu_count(),
        "threads": threads.count(),
        "jit_syntax_level": config.current_level().name,
        "disabled": config.switch("PIJIT_DISABLE"),
        "cache": cache.directory(),
    }


def aligned(facts: Mapping[str, Any]) -> str:
    width = max(map(len, facts))
    return "\n".join(f"{name:<{width}}  {value}" for name, value in facts.items())
