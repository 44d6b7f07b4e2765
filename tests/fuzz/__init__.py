"""Random programs, run decorated and undecorated: `python -m fuzz --help`, from `tests/`."""
