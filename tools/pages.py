"""The command line that the writers of pages share."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"


def write_or_check(name: str, page: Callable[[], str]) -> None:
    path = DOCS / name
    parser = argparse.ArgumentParser(description=f"Writes docs/{name}.")
    parser.add_argument("--check", action="store_true", help="fail if the page is out of date")
    if not parser.parse_args().check:
        path.write_text(page(), encoding="utf-8")
    elif path.read_text(encoding="utf-8") != page():
        sys.exit(f"{path} is out of date: run python {sys.argv[0]}")
