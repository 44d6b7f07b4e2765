"""Lowers a graph to LLVM. One adapter for each op says what code it becomes."""

import importlib
import pkgutil

# Each module adds its adapters to the table when it is imported.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
