"""Opens saved agents and policies. Nothing that a file names is imported or run."""

from pathlib import Path
from typing import Any

from dqnkit.agents import dqn, q_learning  # noqa: F401  # the kinds of agent
from dqnkit.agents.agent import Agent, PathLike
from dqnkit.agents.policy import Policy
from dqnkit.envs.encoding import Encoder
from dqnkit.envs.spaces import Actions, space_from_data, space_to_data
from dqnkit.errors import FileError, SettingError
from dqnkit.parts import USER_CODE, check, describe, has_user_code, parameters, reject_unknown
from dqnkit.training.files import SavedFile
from dqnkit.training.run_folder import BEST, CHECKPOINT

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
        kind, saved = Agent.kinds()[file.tree["kind"]], file.tree["settings"]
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
        kind, saved = Agent.kinds()[file.tree["kind"]], file.tree["settings"]
        needed = [name for name in POLICY_SETTINGS if name in saved]
        if saved.get("rule", {}).get("kind") == "loss":  # it has no part in acting
            needed.remove("rule")
        given = _with_user_code(file, needed, parts)
        settings = {"device": "cpu"} | check(kind, given | {"env": None})
        spaces = file.read("spaces")
        encoder = Encoder(
            space_from_data(spaces["observation"]), settings["preprocess"], kind.one_hot
        )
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
    saved = file.tree["settings"]
    reject_unknown(given, parameters(Agent.kinds()[file.tree["kind"]]), "")
    if missing := [name for name in names if is_code(name, saved[name]) and name not in given]:
        raise FileError(
            f"{file.path} was made with code that it does not hold; pass "
            + ", ".join(f"{name}= (it was {_names_in(saved[name])})" for name in missing)
        )
    settings = {name: saved[name] for name in names} | given
    return (
        settings | {"device": given.get("device", "auto")}
        if settings.get("device", "cpu") != "cpu"
        else settings
    )


def _names_in(described: Any) -> str:
    if isinstance(described, dict | list):
        items = described.values() if isinstance(described, dict) else described
        if isinstance(described, dict) and USER_CODE in described:
            return repr(described[USER_CODE])
        return " and ".join(_names_in(item) for item in items if has_user_code(item))
    return repr(described)


def _refuse_changes(agent: Agent, file: SavedFile) -> None:
    saved, now = file.tree["settings"], describe(agent.settings)
    fixed = set(saved) - CHANGEABLE
    if None in (saved.get("target_every", 1), now.get("target_every", 1)):
        fixed.add("target_every")
    if has_user_code(now["env"]):  # the user's own build of the same env
        fixed -= {"env", "env_kwargs"}
    for name in sorted(fixed):
        if now[name] != saved[name] and not (
            is_code(name, saved[name]) and is_code(name, now[name])
        ):
            raise SettingError(
                f"{name} cannot change when training goes on: "
                f"it is {saved[name]} in {file.path}, not {now[name]}"
            )
    spaces = file.read("spaces")
    for role, space in (
        ("observation", agent.task.encoder.space),
        ("action", agent.task.actions.space),
    ):
        if space_from_data(space_to_data(space)) != (was := space_from_data(spaces[role])):
            raise SettingError(
                f"env: its {role} space is {space}, but {file.path} was trained on {was}"
            )
