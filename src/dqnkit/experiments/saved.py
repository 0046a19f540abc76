"""A saved policy together with its env, for the commands that score, show or export it."""

from pathlib import Path
from typing import Any

from dqnkit.agents.agent import PathLike
from dqnkit.agents.kinds import AGENTS
from dqnkit.agents.loading import is_code, load_policy
from dqnkit.agents.policy import Policy
from dqnkit.agents.saving import POLICY_SETTINGS, find
from dqnkit.envs.manager import EnvManager
from dqnkit.errors import FileError
from dqnkit.experiments.config import ENV_KEYS, Config
from dqnkit.settings.describe import has_user_code
from dqnkit.storage.files import SavedFile
from dqnkit.storage.run_folder import BEST, CHECKPOINT, CONFIG
from dqnkit.training.evaluator import Evaluator

_SHIPPED = Path(__file__).parents[1] / "policies"


class SavedPolicy:
    """A run folder, a save, an exported file, or a shipped policy's name.

    Code that the policy or its env needs is found through the run's config, if `trust_code`.
    """

    def __init__(self, path: PathLike, trust_code: bool = False) -> None:
        shipped = _SHIPPED / f"{path}.safetensors"
        is_shipped = not Path(path).exists() and shipped.is_file()
        self.file = shipped if is_shipped else find(path, BEST, CHECKPOINT)
        self.trust_code = trust_code
        with SavedFile(self.file) as file:
            self.kind = AGENTS[file.tree["kind"]]
            self.settings, self.steps = file.read("settings"), file.tree["steps"]

    def policy(self) -> Policy:
        return load_policy(self.file, **self._code([n for n in POLICY_SETTINGS if n != "rule"]))

    def task_settings(self) -> dict[str, Any]:
        """The agent's settings, with the code that its env needs."""
        return self.settings | self._code(list(ENV_KEYS.values()))

    def evaluator(self) -> Evaluator:
        settings = {k: v for k, v in self.task_settings().items() if not has_user_code(v)}
        envs = EnvManager(self.kind.settings_type(**settings))
        with SavedFile(self.file) as file:
            envs.start_for_scoring(file.read("statistics"))
        gamma, seed = self.settings["gamma"], self.settings["seed"]
        return Evaluator(envs.encoder, envs.actions, gamma, seed, envs)

    def _code(self, names: list[str]) -> dict[str, Any]:
        needed = [name for name in names if is_code(name, self.settings.get(name))]
        if not needed:
            return {}
        if not (self.file.parent / CONFIG).exists():
            raise FileError(
                f"{self.file} needs its author's code for {', '.join(needed)}, and has no "
                f"{CONFIG} beside it that names the code: open it from Python"
            )
        config = Config.read(self.file.parent / CONFIG)
        config.is_a_runs = True
        return config.keywords(self.trust_code, needed)
