"""Action masks in an exported graph: an optional input, and an entry of a `Dict` observation."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from dqnkit.errors import SettingError
from dqnkit.spaces.actions import Actions
from dqnkit.spaces.masks import is_stacked, mask_key

MASK = "mask"


class ObservedMask(nn.Module):
    """The actions that an observation's own mask allows. `examples` is empty if it has none."""

    def __init__(self, observations: Space[Any], actions: Actions, depth: int) -> None:
        super().__init__()
        self.depth = depth
        self.examples: dict[str, Tensor] = {}
        key = mask_key(observations, actions.space)
        if key is None or not isinstance(observations, spaces.Dict):
            return
        entry, lead = observations[key], (2, depth) if depth > 1 else (2,)
        parts = {f"obs.{key}": entry}
        if isinstance(entry, spaces.Tuple):  # a mask for each dimension of a `MultiDiscrete`
            parts = {f"obs.{key}.{index}": part for index, part in enumerate(entry)}
        shapes = {name: part.shape or () for name, part in parts.items()}
        self.is_stacked = is_stacked(entry.shape, actions.space)
        if not self.is_stacked and math.prod(map(math.prod, shapes.values())) != actions.count:
            raise SettingError(f"the observation's {key} must hold a flag for each action")
        for name, part in parts.items():
            self.examples[name] = torch.tensor(np.ones((*lead, *shapes[name]), part.dtype))

    def forward(self, inputs: dict[str, Tensor], allowed: Tensor) -> Tensor:
        latest = [inputs[name][:, -1] if self.depth > 1 else inputs[name] for name in self.examples]
        if not latest:
            return allowed
        flags = (latest[0][:, -1] if self.is_stacked else latest[0]).flatten(1).bool()
        for dimension in latest[1:]:
            flags = (flags[:, :, None] & dimension.bool()[:, None, :]).flatten(1)
        return allowed & flags


def make_optional(onnx: Any, model: Any, actions: int) -> None:
    """An input that also has a value may be left out. This one then allows every action.

    The mask is traced as one row, so that the graph never takes the batch size from it.
    """
    (mask,) = (each for each in model.graph.input if each.name == MASK)
    mask.type.tensor_type.shape.dim[0].dim_param = "masks"  # one, or one for each observation
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((1, actions), bool), MASK))
    del model.graph.value_info[:]  # shapes that were worked out for one row
