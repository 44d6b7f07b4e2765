"""Captures the functions that `grad`, `vmap` and the other transforms return."""
