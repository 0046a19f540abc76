"""Brings the trees of older files up to the present format."""

from typing import Any

import numpy as np

Tree = dict[str, Any]


def from_format_1(tree: Tree) -> Tree:
    _add_input_limit(tree["weights"])
    if "backend" in tree.get("method", {}):
        _add_input_limit(tree["method"]["backend"]["target"] or {})
    return tree


def _add_input_limit(weights: Tree) -> None:
    if {"rescale.gain", "head.scale"} <= weights.keys():
        weights["rescale.limit"] = np.full(1, np.finfo(np.float32).max)
