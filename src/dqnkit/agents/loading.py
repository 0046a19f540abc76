"""Opens saved agents and policies. Nothing that a file names is imported or run."""

import copy
import inspect
import logging
import re
from pathlib import Path
from typing import Any, TypeVar, overload

from dqnkit.agents.agent import Agent
from dqnkit.agents.dqn import DQN
from dqnkit.agents.kinds import AGENTS
from dqnkit.agents.policy import Policy
from dqnkit.agents.q_learning import QLearning
from dqnkit.agents.saving import POLICY_SETTINGS, PathLike, find
from dqnkit.errors import FileError, SettingError
from dqnkit.processes.cluster import is_elsewhere
from dqnkit.settings.describe import USER_CODE, describe, has_user_code
from dqnkit.settings.sources import SOURCES, path_of
from dqnkit.settings.validation import parameters, reject_unknown
from dqnkit.spaces.actions import Actions
from dqnkit.spaces.pair import Spaces
from dqnkit.spaces.saved import space_from_data, space_to_data
from dqnkit.storage.datasets.dataset import Dataset
from dqnkit.storage.files import SavedFile
from dqnkit.storage.run_folder import BEST, CHECKPOINT

log = logging.getLogger("dqnkit")
Subclass = TypeVar("Subclass", bound=Agent)
# What may differ when training goes on. The rest shaped the weights, the replay or the scores.
CHANGEABLE = {
    "double", "gamma", "lr", "batch_size", "max_grad_norm", "warmup", "train_every",
    "gradient_steps", "target_every", "tau", "epsilon", "exploration", "patience", "workers",
    "device", "precision", "eval_env", "munchausen", "weight_decay", "random_shift",
    "break_loops", "opponents", "eval_opponents", "snapshot_every", "random_openings",
    "conservatism", "guidance", "actors", "ray", "actor_cpus",
}  # fmt: skip

# What these values leave to the defaults was settled when training began.
LEFT_OPEN = {"encoding": "auto", "network": None, "hidden": None, "layer_norm": None}


@overload
def load(path: PathLike, *, agent_class: type[Subclass], **changes: Any) -> Subclass: ...
@overload
def load(path: PathLike, **changes: Any) -> DQN | QLearning: ...
def load(path: PathLike, *, agent_class: type[Agent] | None = None, **changes: Any) -> Agent:
    """The agent in a save or a run folder, ready to go on.

    Pass the parts that you wrote (`env=`, `network=`, ...), and any settings to change. If the
    agent was of a subclass of yours, pass that as `agent_class`, with any arguments of its own.
    """
    with SavedFile(find(path, CHECKPOINT)) as file:
        kind, saved = AGENTS[file.tree["kind"]], file.read("settings")
        if "state" not in file.tree:
            raise FileError(f"{file.path} holds a policy alone: open it with load_policy")
        if agent_class and not (isinstance(agent_class, type) and issubclass(agent_class, kind)):
            raise SettingError(f"agent_class must be a subclass of {kind.__name__}")
        is_subclass = agent_class not in (None, kind)
        own = {k: changes.pop(k) for k in list(changes) if is_subclass and k not in saved}
        lacking = {} if agent_class else {"agent_class": file.tree["subclass"]}
        keywords = _with_user_code(file, list(saved), changes, lacking)
        if "device" in saved and "device" not in changes and not _is_here(saved["device"]):
            log.warning("this machine has no device %s, so it is now auto", saved["device"])
            keywords["device"] = "auto"
        keywords |= {"start_from": None} | _saved_datasets(file, saved, keywords)
        if keywords["env"] is None:
            spaces = file.read("spaces")
            keywords["env"] = Spaces(
                *(space_from_data(spaces[n]) for n in ("observation", "action"))
            )
        agent = _build(agent_class, kind, keywords, own) if is_subclass else kind(**keywords)
        agent.loaded_from = file.path.resolve()
        agent.settings["start_from"] = saved["start_from"]
        try:
            _refuse_changes(agent, file)
            agent.set_state(file.read("weights"), file.read("state", agent.large_arrays()))
        except BaseException:
            agent.close()
            raise
    return agent


def load_policy(path: PathLike, **parts: Any) -> Policy:
    """The policy in an exported file or a save; for a run folder its best, or else its last.

    Pass `network=` or `preprocess=` if you wrote them. It runs on the CPU unless given `device=`.
    """
    with SavedFile(find(path, BEST, CHECKPOINT)) as file:
        kind, saved = AGENTS[file.tree["kind"]], file.read("settings")
        needed = [name for name in POLICY_SETTINGS if name in saved]
        if saved.get("rule", {}).get("kind") == "loss":  # it has no part in acting
            needed.remove("rule")
        given = _with_user_code(file, needed, parts, {})
        if hasattr(given.get("network"), "state_dict"):  # an agent may still be training it
            given["network"] = copy.deepcopy(given["network"])
        if "device" in saved:
            given.setdefault("device", "cpu")
        settings = kind.settings_type(given.pop("env", None), **given)
        spaces = file.read("spaces")
        encoder = settings.encoder(space_from_data(spaces["observation"]), settings.preprocess)
        _require_same("preprocess", saved["preprocess"], encoder.preprocess, file)
        actions = Actions(space_from_data(spaces["action"]), spaces["buttons"])
        values = settings.q_function(encoder, actions)
        values.set_weights(file.read("weights"))
        saved["break_loops"] = given.get("break_loops", saved["break_loops"])
        return Policy(encoder, actions, values, saved, file.read("statistics"))


def is_code(name: str, value: Any) -> bool:
    """Whether a saved setting stands for code. Gymnasium imports the module in `module:Env-v0`."""
    if name == "ray":
        return is_elsewhere(value)
    return has_user_code(value) or (name in ("env", "eval_env") and ":" in str(value))


def _with_user_code(
    file: SavedFile, names: list[str], given: dict[str, Any], lacking: dict[str, Any]
) -> dict[str, Any]:
    """The saved settings `names`, and those `given`. One error lists all that must be passed."""
    saved = file.read("settings")
    reject_unknown(given, parameters(AGENTS[file.tree["kind"]]), "")
    missing = {name: saved[name] for name in names if is_code(name, saved[name])} | lacking
    if missing := {name: was for name, was in missing.items() if was and name not in given}:
        raise FileError(
            f"{file.path} was made with code that it does not hold; pass "
            + ", ".join(f"{name}= (it was {_shown(was)})" for name, was in missing.items())
        )
    settled = {
        name: saved[name]
        for name, is_open in LEFT_OPEN.items()
        if name in given and given[name] == is_open and not is_code(name, saved[name])
    }
    return {name: saved[name] for name in names} | given | settled


def _saved_datasets(
    file: SavedFile, saved: dict[str, Any], keywords: dict[str, Any]
) -> dict[str, Dataset]:
    """The file's own copies, in place of those that are not given or whose paths are gone."""
    copies = {}
    for name in filter(saved.get, SOURCES):
        path = path_of(keywords[name])
        if is_gone := path is not None and not Path(path).expanduser().exists():
            log.warning("%s does not exist, so its copy in %s is used", path, file.path)
        if is_gone or keywords[name] == saved[name]:
            copies[name] = Dataset.from_data(file.read("datasets")[name])
    return copies


def _build(subclass: Any, kind: Any, keywords: dict[str, Any], own: dict[str, Any]) -> Agent:
    """Run the subclass's constructor, but give its parent the saved settings.

    They cannot simply be passed in, since the constructor may fix some, or take none.
    """

    class Restored(kind):
        def __init__(self, *_: object, **__: object) -> None:
            super().__init__(**keywords)

    named = {k: v for k, v in keywords.items() if k in inspect.signature(subclass).parameters}
    agent: Agent = type(subclass.__name__, (subclass, Restored), {})(**named, **own)
    agent.__class__ = subclass
    return agent


def _is_here(device: str) -> bool:
    if device in ("auto", "cpu"):
        return True
    from dqnkit.backends.devices import find_device  # it imports torch

    try:
        find_device(device)
    except SettingError:
        return False
    return True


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
    if not isinstance(now["env"], str) or saved["env"] is None:  # the user's own build of it
        fixed -= {"env", "env_kwargs"} if isinstance(saved["env"], str) else {"env"}
    for name in sorted(fixed):
        _require_same(name, saved[name], now[name], file)
    spaces = file.read("spaces")
    for role, space in (
        ("observation", agent.observation_space),
        ("action", agent.action_space),
    ):
        if space_from_data(space_to_data(space)) != (was := space_from_data(spaces[role])):
            raise SettingError(
                f"env: its {role} space is {space}, but {file.path} was trained on {was}"
            )
