"""The one pipeline that every graph passes."""

from pijit.rewrite.pipeline import PASSES, rewrite

__all__ = ["PASSES", "rewrite"]
