"""Answers "did it speed up?", "what fell back?", "why did it compile again?" and "is it right?".

Nothing here is imported until it is asked for, and nothing in the compiler depends on it.
"""
