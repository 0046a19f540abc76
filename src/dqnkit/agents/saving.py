"""Writes agents and policies to files."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dqnkit.errors import FileError
from dqnkit.kernels import Array
from dqnkit.settings.describe import describe
from dqnkit.spaces.pair import Spaces
from dqnkit.spaces.saved import space_to_data
from dqnkit.storage import files, run_folder

if TYPE_CHECKING:
    from dqnkit.agents.agent import Agent

PathLike = str | os.PathLike[str]
# The settings that give weights their meaning.
POLICY_SETTINGS = (
    "preprocess", "network", "hidden", "dueling", "noisy", "layer_norm", "rule", "bins",
    "encoding",
)  # fmt: skip


def save(agent: "Agent", folder: PathLike) -> None:
    if run_folder.holds_run(Path(folder)):
        raise FileError(
            f"{folder} holds a run, whose checkpoint this would replace: save elsewhere"
        )
    with run_folder.locked(Path(folder)):
        files.write(Path(folder) / run_folder.CHECKPOINT, checkpoint(agent))


def export(agent: "Agent", path: PathLike) -> None:
    if Path(path).suffix.lower() == ".onnx":
        from dqnkit.export.onnx_file import export_onnx

        export_onnx(agent.policy, Path(path))
    else:
        files.write(Path(path), policy_tree(agent))


def policy_tree(agent: "Agent") -> dict[str, Any]:
    env = agent.settings["env"]
    return {
        "kind": agent.kind,
        "settings": describe(agent.settings | {"env": None if isinstance(env, Spaces) else env}),
        "spaces": {
            "observation": space_to_data(agent.observation_space),
            "action": space_to_data(agent.action_space),
            "buttons": agent.actions.buttons,
        },
        "statistics": agent.policy.statistics,
        "steps": agent.steps,
        "weights": agent.get_weights(),
    }


def checkpoint(agent: "Agent") -> dict[str, Any]:
    return policy_tree(agent) | {"state": agent.get_state()}


def checkpoint_bytes(agent: "Agent", steps: int) -> int:
    """About how large a checkpoint is by `steps`."""
    weights = sum(getattr(array, "nbytes", 0) for array in agent.get_weights().values())
    rows = sum(array[: 2 * steps].nbytes for array in _arrays_in(agent.large_arrays()))
    return 4 * weights + rows  # with a target and two moments; an episode adds a last row


def find(path: PathLike, *names: str) -> Path:
    """`path` if it is a file, or else the first of `names` that the folder holds."""
    place = Path(path)
    for file in [place, *(place / name for name in names)]:
        if file.is_file():
            return file
    raise FileError(
        f"{place} holds no {' or '.join(names)}" if place.exists() else f"{place} does not exist"
    )


def _arrays_in(tree: dict[str, Any]) -> Iterator[Array]:
    for node in tree.values():
        yield from _arrays_in(node) if isinstance(node, dict) else [node]
