"""Everything that stays Python: syntax levels, PyExecute stubs, and resuming in CPython."""
