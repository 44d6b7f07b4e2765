"""Entries for SciPy. Each waits until the user has imported its module."""
