"""Makes a failing program smaller, for as long as it fails in the same way."""

import ast
import copy
import dataclasses

from fuzz import processes
from fuzz.conditions import Conditions

_AT_ONCE = 40  # edits that one child tries


def _edits(tree):
    """Remove a statement, or put a part of a node in its place. The largest come first."""
    makers = [each for each in tree.body if getattr(each, "name", "").startswith("call")]
    fixed = {inner for maker in makers for inner in ast.walk(maker)}
    for number, node in enumerate(ast.walk(tree)):
        for field, value in () if node in fixed else ast.iter_fields(node):
            for position, child in enumerate(value if isinstance(value, list) else [value]):
                at = position if isinstance(value, list) else None
                for replacement in _replacements(node, child, at is not None and len(value) > 1):
                    yield number, field, at, replacement


def _replacements(parent, node, has_siblings):
    if isinstance(node, ast.stmt) and not isinstance(node, ast.Global | ast.Pass):
        yield [] if has_siblings else [ast.Pass()]
        if hasattr(node, "body") and not isinstance(node, ast.FunctionDef):
            yield node.body
    elif isinstance(parent, ast.Tuple) and isinstance(node, ast.Name) and has_siblings:
        yield []
    elif isinstance(node, ast.BinOp | ast.Call | ast.IfExp | ast.BoolOp | ast.UnaryOp):
        parts = [part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)]
        yield from ([part] for part in parts[isinstance(node, ast.Call) :])


def _edited(tree, number, field, at, replacement):
    trial = copy.deepcopy(tree)
    node = list(ast.walk(trial))[number]
    if at is None:
        setattr(node, field, replacement[0])
    else:
        getattr(node, field)[at : at + 1] = replacement
    return ast.unparse(trial)


def shrink(source, conditions, verdict):
    """The smallest source found, the plainest conditions, and their verdict."""

    def first_failing(candidates):
        nonlocal verdict
        for found in processes.verdicts(range(len(candidates)), candidates.__getitem__):
            if found.kind == verdict.kind:
                verdict = found
                return found.label
        return None

    for field in dataclasses.fields(Conditions):
        plainer = dataclasses.replace(conditions, **{field.name: field.default})
        if plainer != conditions and first_failing([(source, plainer)]) is not None:
            conditions = plainer
    skipped = 0
    while edits := list(_edits(tree := ast.parse(source)))[skipped : skipped + _AT_ONCE]:
        sources = [_edited(tree, *edit) for edit in edits]
        found = first_failing([(each, conditions) for each in sources])
        skipped += len(edits) if found is None else found
        source = source if found is None else sources[found]
    return source, conditions, verdict
