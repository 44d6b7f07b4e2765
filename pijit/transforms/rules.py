"""A table of rules, which a decorator fills.

RULES: Rules[Op, Rule] = Rules()

@RULES.add(ops.MAP, ops.IOTA)
def elementwise(...): ...
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

Key = TypeVar("Key")
Rule = TypeVar("Rule")


class Rules(dict[Key, Rule]):
    def add(self, *keys: Key) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            self.update(dict.fromkeys(keys, rule))
            return rule

        return register
