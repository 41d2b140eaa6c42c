"""Traversal of records: nested tuples, lists and dicts whose leaves are arrays. None is empty."""

from collections.abc import Callable, Iterable
from typing import Any

Tree = Any


def map_leaves(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """Apply `function` to each leaf of `tree` and the matching entries of `others`.

    Where one of `others` has None in place of a subtree, `function` receives None.
    """
    if tree is None:
        return None
    if not isinstance(tree, (tuple, list, dict)):
        return function(tree, *others)
    keys = sorted(tree) if isinstance(tree, dict) else range(len(tree))
    children = [
        map_leaves(function, tree[key], *[None if x is None else x[key] for x in others])
        for key in keys
    ]
    if isinstance(tree, dict):
        return dict(zip(keys, children, strict=True))
    return type(tree)(*children) if hasattr(tree, "_fields") else type(tree)(children)


def flatten_like(structure: Tree, tree: Tree) -> list[Any]:
    """List the entry of `tree`, which may be None, for each leaf of `structure`."""
    leaves: list[Any] = []
    map_leaves(lambda _, leaf: leaves.append(leaf), structure, tree)
    return leaves


def flatten(tree: Tree) -> list[Any]:
    leaves: list[Any] = []
    map_leaves(leaves.append, tree)
    return leaves


def unflatten(structure: Tree, leaves: Iterable[Any]) -> Tree:
    remaining = iter(leaves)
    return map_leaves(lambda _: next(remaining), structure)


def get_structure(tree: Tree) -> Tree:
    """Return a copy of `tree` that references none of its arrays."""
    return map_leaves(lambda _: 0, tree)
