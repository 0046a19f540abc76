"""Writes agents and policies to files, and never over work that is not theirs to replace."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dqnkit.agents.policy import Policy
from dqnkit.envs.layers import UNWRAPPED
from dqnkit.envs.lifecycle.fingerprint import Fingerprint
from dqnkit.errors import FileError, SettingError
from dqnkit.kernels import Array
from dqnkit.settings.describe import describe
from dqnkit.settings.sharing import shareable
from dqnkit.spaces.pair import Spaces
from dqnkit.spaces.saved import space_from_data, space_to_data
from dqnkit.storage import files, run_folder
from dqnkit.storage.atomic import newest

if TYPE_CHECKING:
    from dqnkit.agents.agent import Agent

log = logging.getLogger("dqnkit")
PathLike = str | os.PathLike[str]
# The settings that give weights their meaning.
POLICY_SETTINGS = (
    "preprocess", "network", "hidden", "dueling", "noisy", "layer_norm", "rule", "bins",
    "encoding", "memory",
)  # fmt: skip
TRAINING_BRANCHES = (
    "state",
    "datasets",
    "subclass",
    "task",
    "run",
    "score",
)  # an exported policy has the others


def save(agent: "Agent", folder: PathLike) -> None:
    if run_folder.holds_run(Path(folder)):
        raise FileError(
            f"{folder} holds a run, whose checkpoint this would replace: save elsewhere"
        )
    path = Path(folder, run_folder.CHECKPOINT)
    with run_folder.locked(Path(folder)):
        tree = checkpoint(agent)
        if _has_contents(path) and path.resolve() != agent.loaded_from:
            _require_same_task(tree, path)
        files.write(path, tree, spare=True)


def export(agent: "Agent", path: PathLike) -> None:
    if Path(path).suffix.lower() == ".onnx":
        write_onnx(agent.policy, Path(path))
    else:
        write_policy(policy_tree(agent), Path(path))


def write_policy(tree: dict[str, Any], path: Path) -> None:
    _require_not_a_runs(path)
    if _has_contents(path):
        with _opened_to_replace(path) as file:
            if "state" in file.tree:
                raise FileError(f"{path} is a checkpoint, not a policy: export to another name")
    files.write(path, tree | {"settings": shareable(tree["settings"])})


def write_onnx(policy: Policy, path: Path) -> None:
    from dqnkit.export.onnx_file import export_onnx, is_exported_policy

    _require_not_a_runs(path)
    if _has_contents(path) and not is_exported_policy(path):
        raise _not_ours(path)
    export_onnx(policy, path)
    if policy.breaks_loops:
        log.warning("an ONNX graph has no memory, so it is plainly greedy: break_loops is left out")


def policy_tree(agent: "Agent") -> dict[str, Any]:
    """Fit for sharing."""
    return {
        "kind": agent.kind,
        "settings": shareable(_described_settings(agent)),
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
    is_built_in = type(agent).__module__.startswith("dqnkit.")
    return policy_tree(agent) | {
        "settings": _described_settings(agent),
        "subclass": None if is_built_in else type(agent).__name__,
        "task": agent.envs and _env_identity(agent.envs.fingerprint),
        "state": agent.get_state(),
        "datasets": {name: data.to_data() for name, data in agent.datasets.items()},
    }


def checkpoint_bytes(agent: "Agent", steps: int) -> int:
    """About how large a checkpoint is by `steps`."""
    weights = sum(getattr(array, "nbytes", 0) for array in agent.get_weights().values())
    rows = sum(array[: 2 * steps].nbytes for array in _arrays_in(agent.large_arrays()))
    rows += sum(2 * data.nbytes for data in agent.datasets.values())  # a replay holds one again
    return 4 * weights + rows  # with a target and two moments; an episode adds a last row


def find(path: PathLike, *names: str) -> Path:
    """`path` if it is a file, or else the first of `names` that the folder holds."""
    place = Path(path)
    for file in [place, *(newest(place / name) for name in names)]:
        if file.is_file():
            return file
    raise FileError(
        f"{place} holds no {' or '.join(names)}" if place.exists() else f"{place} does not exist"
    )


def _described_settings(agent: "Agent") -> dict[str, Any]:
    env = agent.settings["env"]
    return dict(describe(agent.settings | {"env": None if isinstance(env, Spaces) else env}))


def _has_contents(path: Path) -> bool:
    """An empty file, such as `tempfile` makes, is nobody's work."""
    return path.exists() and (path.is_dir() or path.stat().st_size > 0)


def _require_not_a_runs(path: Path) -> None:
    folder, names = path.resolve().parent, (run_folder.BEST, run_folder.CHECKPOINT)
    is_in_use = run_folder.holds_run(folder) or (folder / run_folder.CHECKPOINT).exists()
    if is_in_use and path.resolve().name.lower().replace(".new.", ".") in names:
        raise SettingError(f"{path} belongs to a run or a save: export to another name")


def _require_same_task(tree: dict[str, Any], path: Path) -> None:
    with _opened_to_replace(path) as file:
        if "state" not in file.tree or "run" in file.tree:
            raise FileError(f"{path} was not written by save: save elsewhere, or delete it")
        was = _task({name: file.read(name) for name in ("kind", "settings", "spaces", "task")})
    for name, now in _task(tree).items():
        if was.get(name, now) != now:
            raise FileError(
                f"{path.parent} holds a save with another {name}: save elsewhere, or delete it"
            )


def _task(tree: dict[str, Any]) -> dict[str, Any]:
    """What a script keeps while its author tunes it. Format 1 has no branch `task`."""
    settings, spaces = tree["settings"], tree["spaces"]
    return {
        "kind of agent": tree["kind"],
        "env": settings["env"],
        "dataset": settings.get("dataset"),  # a table has no such setting
        "env_kwargs": (settings["env_kwargs"] or {}) | {"render_mode": None},
        "observation space": space_from_data(spaces["observation"]),
        "action space": space_from_data(spaces["action"]),
        **(tree["task"] or {}),
    }


def _env_identity(fingerprint: Fingerprint) -> dict[str, str]:
    """It tells apart envs whose factories have one name, as all lambdas do."""
    numbers = fingerprint.numbers.items()
    own = {label: repr(value) for label, value in numbers if label.startswith(f"{UNWRAPPED}.")}
    return {"env class": fingerprint.env_class, **own}


@contextmanager
def _opened_to_replace(path: Path) -> Iterator[files.SavedFile]:
    with ExitStack() as stack:
        try:
            file = stack.enter_context(files.SavedFile(path))
        except FileError as error:
            raise _not_ours(path) from error
        yield file


def _not_ours(path: Path) -> FileError:
    return FileError(f"{path} exists, and dqnkit cannot read it as its own: move or delete it")


def _arrays_in(tree: dict[str, Any]) -> Iterator[Array]:
    for node in tree.values():
        yield from _arrays_in(node) if isinstance(node, dict) else [node]
