"""Many observations as one array, or as dicts and tuples of arrays, with a row for each."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from dqnkit.kernels import Array

Tree: TypeAlias = "Array | dict[Any, Tree] | tuple[Tree, ...]"


def mapped(function: Callable[..., Any], *trees: Any) -> Tree:
    """The tree of what `function` makes of the arrays that are at the same place in `trees`."""
    if isinstance(first := trees[0], dict):
        return {key: mapped(function, *(tree[key] for tree in trees)) for key in first}
    if isinstance(first, tuple):
        return tuple(mapped(function, *items) for items in zip(*trees, strict=True))
    result: Tree = function(*trees)
    return result


def take(tree: Tree, rows: int | slice | Array) -> Tree:
    return mapped(lambda array: array[rows], tree)


def joined(*trees: Any) -> Tree:
    return mapped(lambda *arrays: np.concatenate(arrays), *trees)


def arrays_in(tree: Tree) -> Iterator[Array]:
    if isinstance(tree, dict | tuple):
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from arrays_in(item)
    else:
        yield tree


def row_count(tree: Tree) -> int:
    return len(next(arrays_in(tree)))
