"""Gymnasium spaces as saved data."""

import copy
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from dqnkit.errors import EnvError
from dqnkit.spaces.labels import Labels


class _SavedText(spaces.Text):
    """Stands for any space of text. Its sample is one that a user's preprocessing can read."""

    def __init__(self, example: str) -> None:
        super().__init__(1)
        self.example = example

    def sample(self, mask: Any = None, probability: Any = None) -> str:
        return self.example


def is_text(space: Space[Any]) -> bool:
    """`Text`, and its likes, such as MiniGrid's missions."""
    return space.dtype is not None and np.dtype(space.dtype).kind == "U"


def example_of(space: Space[Any]) -> Any:
    private = copy.deepcopy(space)  # sampling moves a space's own generator
    private.seed(0)
    return private.sample()


def space_to_data(space: Space[Any]) -> dict[str, Any]:
    """`space` as nested dicts and arrays, which `space_from_data` reads."""
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "spaces": [[k, space_to_data(v)] for k, v in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "spaces": [space_to_data(item) for item in space]}
    if isinstance(space, spaces.Box):
        low, high = (
            b.flat[0].item() if (b == b.flat[0]).all() else b for b in (space.low, space.high)
        )
        return {
            "type": "Box",
            "low": low,
            "high": high,
            "shape": space.shape,
            "dtype": space.dtype.name,
        }
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"type": "MultiDiscrete", "nvec": space.nvec, "start": space.start}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": space.shape}
    if isinstance(space, Labels):
        return {"type": "Labels", "labels": space.labels, "numbered": space.numbered}
    if is_text(space):
        return {"type": "Text", "example": str(example_of(space))}
    raise EnvError(
        f"the observation space {space} is not supported: use Box, Discrete, MultiDiscrete, "
        "MultiBinary, or a Tuple or Dict of those"
    )


def space_from_data(data: dict[str, Any]) -> Space[Any]:
    match data["type"]:
        case "Dict":
            return spaces.Dict({key: space_from_data(item) for key, item in data["spaces"]})
        case "Tuple":
            return spaces.Tuple(map(space_from_data, data["spaces"]))
        case "Box":
            shape, dtype = tuple(data["shape"]), np.dtype(data["dtype"])
            low, high = (np.full(shape, data[bound], dtype) for bound in ("low", "high"))
            return spaces.Box(low, high, shape, dtype.type)
        case "Labels":
            return Labels(data["labels"], data["numbered"])
        case "Text":
            return _SavedText(data["example"])
        case "Discrete":
            return spaces.Discrete(data["n"], start=data["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["nvec"], start=data["start"])
    return spaces.MultiBinary(data["n"])
