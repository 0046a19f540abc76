"""Opens saved agents and policies. Nothing that a file names is imported or run."""

import copy
import re
from pathlib import Path
from typing import Any

from dqnkit.agents import dqn, q_learning  # noqa: F401  # the kinds of agent
from dqnkit.agents.agent import Agent, PathLike
from dqnkit.agents.policy import Policy
from dqnkit.errors import FileError, SettingError
from dqnkit.settings.validation import (
    USER_CODE,
    check,
    describe,
    has_user_code,
    parameters,
    reject_unknown,
)
from dqnkit.spaces.actions import Actions, space_from_data, space_to_data
from dqnkit.spaces.encoding import Encoder
from dqnkit.storage.files import SavedFile
from dqnkit.storage.run_folder import BEST, CHECKPOINT

# What may differ when training goes on. The rest shaped the weights, the replay or the scores.
CHANGEABLE = {
    "double", "gamma", "lr", "batch_size", "max_grad_norm", "warmup", "train_every",
    "gradient_steps", "target_every", "tau", "epsilon", "exploration", "patience", "workers",
    "device", "precision",
}  # fmt: skip
POLICY_SETTINGS = (
    "preprocess",
    "network",
    "hidden",
    "dueling",
    "noisy",
    "layer_norm",
    "rule",
    "bins",
)


def load(path: PathLike, **changes: Any) -> Agent:
    """The agent in a save or a run folder, ready to go on.

    Pass the parts that you wrote (`env=`, `network=`, ...), and any settings to change.
    """
    with SavedFile(find(path, CHECKPOINT)) as file:
        kind, saved = Agent.kinds()[file.tree["kind"]], file.read("settings")
        if "method" not in file.tree:
            raise FileError(f"{file.path} holds a policy alone: open it with load_policy")
        agent = kind(**_with_user_code(file, list(saved), changes))
        try:
            _refuse_changes(agent, file)
            agent.budget = file.tree["budget"]
            agent.method.set_weights(file.read("weights"))
            into = {f"method/{name}": array for name, array in agent.method.large_arrays().items()}
            agent.method.set_state(file.read("method", into))
            agent.loop.set_state(file.read("loop"))
        except BaseException:
            agent.close()
            raise
    return agent


def load_policy(path: PathLike, **parts: Any) -> Policy:
    """The policy in an exported file or a save; for a run folder its best, or else its last.

    Pass `network=` or `preprocess=` if you wrote them. It runs on the CPU unless given `device=`.
    """
    with SavedFile(find(path, BEST, CHECKPOINT)) as file:
        kind, saved = Agent.kinds()[file.tree["kind"]], file.read("settings")
        needed = [name for name in POLICY_SETTINGS if name in saved]
        if saved.get("rule", {}).get("kind") == "loss":  # it has no part in acting
            needed.remove("rule")
        given = _with_user_code(file, needed, parts)
        if hasattr(given.get("network"), "state_dict"):  # an agent may still be training it
            given["network"] = copy.deepcopy(given["network"])
        settings = {"device": "cpu"} | check(kind, given | {"env": None})
        spaces = file.read("spaces")
        encoder = Encoder(
            space_from_data(spaces["observation"]), settings["preprocess"], kind.one_hot
        )
        _require_same("preprocess", saved["preprocess"], encoder.preprocess, file)
        actions = Actions(space_from_data(spaces["action"]), spaces["buttons"])
        values = kind.values_type(encoder, actions, settings)
        values.set_weights(file.read("weights"))
    return Policy(encoder, actions, values, saved)


def find(path: PathLike, *names: str) -> Path:
    """`path` if it is a file, or else the first of `names` that the folder holds."""
    place = Path(path)
    for file in [place, *(place / name for name in names)]:
        if file.is_file():
            return file
    raise FileError(
        f"{place} holds no {' or '.join(names)}" if place.exists() else f"{place} does not exist"
    )


def is_code(name: str, value: Any) -> bool:
    """Whether a saved setting stands for code. Gymnasium imports the module in `module:Env-v0`."""
    return has_user_code(value) or (name == "env" and ":" in str(value))


def _with_user_code(file: SavedFile, names: list[str], given: dict[str, Any]) -> dict[str, Any]:
    saved = file.read("settings")
    reject_unknown(given, parameters(Agent.kinds()[file.tree["kind"]]), "")
    if missing := [name for name in names if is_code(name, saved[name]) and name not in given]:
        raise FileError(
            f"{file.path} was made with code that it does not hold; pass "
            + ", ".join(f"{name}= (it was {_shown(saved[name])})" for name in missing)
        )
    if saved.get("device", "cpu") != "cpu":  # this machine may lack it
        saved["device"] = "auto"
    return {name: saved[name] for name in names} | given


def _shown(described: Any) -> str:
    return re.sub(rf"{{'{USER_CODE}': ('[^']*')}}", r"\1", repr(described))


def _matches(saved: Any, now: Any) -> bool:
    """Equal, but for users' code, which a file knows only by name."""
    if isinstance(saved, dict) and USER_CODE in saved:
        return now is not None
    if isinstance(saved, dict) and isinstance(now, dict):
        return saved.keys() == now.keys() and all(_matches(saved[key], now[key]) for key in saved)
    if isinstance(saved, list | tuple) and isinstance(now, list | tuple):
        return len(saved) == len(now) and all(map(_matches, saved, now))
    return bool(saved == now)


def _require_same(name: str, saved: Any, now: Any, file: SavedFile) -> None:
    if not _matches(saved, now := describe(now)):
        raise SettingError(
            f"{name} cannot change: it is {_shown(saved)} in {file.path}, not {_shown(now)}"
        )


def _refuse_changes(agent: Agent, file: SavedFile) -> None:
    saved, now = file.read("settings"), agent.settings
    fixed = set(saved) - CHANGEABLE
    if None in (saved.get("target_every", 1), now.get("target_every", 1)):
        fixed.add("target_every")
    if not isinstance(now["env"], str):  # the user's own build of the same env
        fixed -= {"env", "env_kwargs"} if isinstance(saved["env"], str) else {"env"}
    for name in sorted(fixed):
        _require_same(name, saved[name], now[name], file)
    spaces = file.read("spaces")
    for role, space in (
        ("observation", agent.task.encoder.space),
        ("action", agent.task.actions.space),
    ):
        if space_from_data(space_to_data(space)) != (was := space_from_data(spaces[role])):
            raise SettingError(
                f"env: its {role} space is {space}, but {file.path} was trained on {was}"
            )
