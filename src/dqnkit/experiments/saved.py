"""A saved policy together with its env, for the commands that score, show or export it."""

import dataclasses
import logging
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from dqnkit.agents.agent import PathLike
from dqnkit.agents.kinds import AGENTS
from dqnkit.agents.loading import is_code, load_policy
from dqnkit.agents.opponents import fixed_opponents
from dqnkit.agents.policy import Policy
from dqnkit.agents.saving import find
from dqnkit.envs.manager import EnvManager
from dqnkit.errors import EnvError, FileError, SettingError
from dqnkit.experiments.config import ENV_KEYS, Config, Train, paths_of
from dqnkit.settings.describe import has_user_code
from dqnkit.settings.validation import suggest
from dqnkit.storage.files import SavedFile
from dqnkit.storage.run_folder import BEST, CHECKPOINT, CONFIG
from dqnkit.training.evaluator import Evaluator
from dqnkit.training.games.evaluation import League

log = logging.getLogger("dqnkit")
_SHIPPED = Path(__file__).parents[1] / "policies"
# The rest of the settings shaped the weights, or matter only in training.
OVERRIDABLE = (
    "env.id", "env.kwargs", "env.wrappers", "env.preprocess", "env.reward", "agent.network",
    "agent.rule", "agent.n_envs", "agent.workers", "baselines", "eval_env",
    "agent.eval_opponents",
)  # fmt: skip


class SavedPolicy:
    """A run folder, a save, an exported file, or a shipped policy's name.

    What the file does not hold, such as a user's code, comes from the dotted `overrides` or from
    the run's config. Code that the user has not just named is imported only if `trust_code`.
    """

    def __init__(
        self, path: PathLike, trust_code: bool = False, overrides: Mapping[str, Any] | None = None
    ) -> None:
        shipped = _SHIPPED / f"{path}.safetensors"
        is_shipped = not Path(path).exists() and shipped.is_file()
        self.file = shipped if is_shipped else find(path, BEST, CHECKPOINT)
        self.trust_code = trust_code
        self.overrides = {"env.id" if k == "env" else k: v for k, v in (overrides or {}).items()}
        for key in self.overrides:
            if not any(_is_under(key, allowed) for allowed in OVERRIDABLE):
                raise SettingError(
                    f"{key} cannot change after training; {suggest(key, OVERRIDABLE)}"
                )
        if any(v is not None for k, v in self.overrides.items() if _is_under(k, "eval_env")):
            raise SettingError("name another env as env.id; eval_env can only be set to null")
        with SavedFile(self.file) as file:
            self.kind = AGENTS[file.tree["kind"]]
            self.settings: dict[str, Any] = file.read("settings")
            self.steps: int = file.tree["steps"]

    def policy(self) -> Policy:
        is_loss = self.settings.get("rule", {}).get("kind") == "loss"  # it has no part in acting
        names = ["preprocess", "network", *["rule"] * (not is_loss)]
        return load_policy(self.file, **self._supplied(names))

    def env_settings(self) -> dict[str, Any]:
        """The agent's settings, with all that its env needs."""
        settings = self.settings | self._supplied([*ENV_KEYS.values(), "n_envs", "workers"])
        if settings["env"] is None:
            raise SettingError(f"{self.file} was trained with no env: name one, as env.id=...")
        return {name: value for name, value in settings.items() if not has_user_code(value)}

    def evaluator(self) -> Evaluator:
        """On the run's `eval_env`, unless the overrides name an env, or else on its own env."""
        settings = self.env_settings() | {"eval_env": self._eval_env()}
        policy = self.policy()
        envs = EnvManager(self.kind.settings_type(**settings))
        try:
            _require_fit(policy, envs)
            envs.start_for_scoring(policy.statistics)
            written = self.settings | self._supplied(["eval_opponents"])
            spaces = (envs.encoder.space, envs.actions.space)
            opponents = fixed_opponents(written["eval_opponents"], spaces, "agent.eval_opponents")
        except BaseException:
            envs.close()
            raise
        gamma, seed = self.settings["gamma"], self.settings["seed"]
        return Evaluator(
            envs.encoder, envs.actions, gamma, seed, envs,
            breaks_loops=self.settings["break_loops"],
            league=League(opponents, is_given="agent.eval_opponents" in self.overrides),
        )  # fmt: skip

    def baseline_functions(self) -> dict[str, Callable[..., Any]]:
        run = self._runs_config()
        typed = {key: value for key, value in self.overrides.items() if _is_under(key, "baselines")}
        functions = run.baseline_functions(self.trust_code) if run else {}
        return functions | Config.read({"env": "any"}, typed).baseline_functions()

    def _eval_env(self) -> Any:
        saved, replacing = self.settings["eval_env"], ("eval_env", "env.id", "env.kwargs")
        if saved is None or any(_is_under(k, path) for k in self.overrides for path in replacing):
            return None
        config = self._runs_config() if has_user_code(saved) else None
        config = config or self._config_for({"eval_env": {"id": saved}})
        if has_user_code(config.settings.get("eval_env", saved)):
            log.warning("%s does not hold its eval_env, so the training env is played", self.file)
            return None
        return config.keywords(self.trust_code, ["eval_env"])["eval_env"]

    def _supplied(self, names: Iterable[str]) -> dict[str, Any]:
        """Those of these settings that are overridden, or that the file only names."""
        paths = paths_of(self.kind)
        supplied: dict[str, Any] = {}
        for name in (name for name in names if name in self.settings):
            typed = {k: v for k, v in self.overrides.items() if _is_under(k, paths[name])}
            if not typed and not is_code(name, self.settings[name]):
                continue
            saved = self._config_for({} if paths[name] in typed else {name: self._written(name)})
            saved.require_trust([name], self.trust_code)
            data = saved.data()
            data["env"].setdefault("id", "any")
            config = dataclasses.replace(Config.read(data, typed), folder=saved.folder)
            self._require_whole(paths[name], config.settings[name])
            supplied |= config.keywords(only=[name])
        return supplied

    def _written(self, name: str) -> Any:
        """A saved setting, with the parts that the file lacks taken from the run's config."""
        saved = self.settings[name]
        if not has_user_code(saved) or not (run := self._runs_config()):
            return saved
        if name != "env_kwargs":
            return run.settings.get(name, saved)
        kwargs = run.settings.get(name) or {}
        return {k: kwargs.get(k, v) if has_user_code(v) else v for k, v in saved.items()}

    def _require_whole(self, path: str, value: Any) -> None:
        parts = {path: value}
        if path.endswith(".kwargs") and isinstance(value, dict):
            parts = {f"{path}.{key}": item for key, item in value.items()}
        if lacking := [key for key, part in parts.items() if has_user_code(part)]:
            raise FileError(
                f"{self.file} holds none of its author's code or text, and no {CONFIG} beside it "
                f"does: add {' '.join(f'{key}=...' for key in lacking)}, or open it from Python"
            )

    def _config_for(self, settings: dict[str, Any]) -> Config:
        return Config("", self.file.parent, True, self.kind, settings, Train(), {}, {})

    def _runs_config(self) -> Config | None:
        if not (file := self.file.parent / CONFIG).exists():
            return None
        return dataclasses.replace(Config.read(file), is_a_runs=True)


def _require_fit(policy: Policy, envs: EnvManager) -> None:
    mine, theirs = policy.encoder, envs.encoder
    was, now = ((each.shapes, each.paths, each.frame_bytes) for each in (mine, theirs))
    if was != now:
        raise EnvError(f"this env's observations are {theirs.space}, not the policy's {mine.space}")
    actions = policy.actions.on(space := envs.actions.space)
    if (space, envs.actions.count) != (actions.space, actions.count):
        raise EnvError(f"this env's actions are {space}, not the policy's {policy.actions.space}")


def _is_under(key: str, path: str) -> bool:
    return key == path or key.startswith(f"{path}.")
