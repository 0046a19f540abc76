"""`start_from`: a new agent that begins with a saved one's weights and scales."""

from typing import Any

from dqnkit.agents.saving import POLICY_SETTINGS, find
from dqnkit.agents.settings import AgentSettings
from dqnkit.envs.lifecycle.attributes import Numbers
from dqnkit.envs.lifecycle.statistics import NORMALIZER
from dqnkit.envs.manager import EnvManager
from dqnkit.errors import SettingError
from dqnkit.rules.rule import Rule
from dqnkit.settings.describe import describe, has_user_code
from dqnkit.settings.validation import check, parameters
from dqnkit.spaces.actions import Actions
from dqnkit.spaces.encoding import Encoder
from dqnkit.spaces.saved import space_from_data
from dqnkit.storage.files import SavedFile
from dqnkit.storage.run_folder import BEST, CHECKPOINT


class Start:
    """Reads the source, and fills in the settings that shape its weights where none is given."""

    def __init__(self, kind: str, settings: AgentSettings) -> None:
        self.settings = settings
        with SavedFile(find(settings.start_from or "", BEST, CHECKPOINT)) as file:
            self.path, saved_kind, saved = file.path, file.tree["kind"], file.read("settings")
            self.spaces, self.weights = file.read("spaces"), file.read("weights")
            self.statistics: Numbers = file.read("statistics")
        if saved_kind != kind:
            raise self._misfit("an agent of kind", saved_kind, kind)
        declared = parameters(type(settings))
        self.shape = {name: saved[name] for name in POLICY_SETTINGS if name in declared}
        if has_user_code(self.shape.get("rule")):  # a loss has no part in acting
            del self.shape["rule"]
        for name, value in self.shape.items():
            if name in settings.given and getattr(settings, name) not in (None, "auto"):
                continue
            if has_user_code(value):
                raise SettingError(f"start_from: {self.path} has a {name} of yours: pass {name}=")
            setattr(settings, name, check(type(settings), {"env": None, name: value})[name])
        if settings.buttons is None:
            settings.buttons = self.spaces["buttons"]

    def weights_for(self, encoder: Encoder, actions: Actions) -> dict[str, Any]:
        """The weights, once it is checked that they mean the same to the new agent."""
        now = describe(self.settings.settings() | {"preprocess": encoder.preprocess})
        for name, was in self.shape.items():
            if name == "rule" and _is_plain(was) and _is_plain(self.settings.settings()[name]):
                continue
            if not has_user_code(was) and not _agree(name, was, now[name]):
                raise self._misfit(name, was, now[name])
        space = space_from_data(self.spaces["observation"])
        before = self.settings.encoder(space, encoder.preprocess)
        if (before.shapes, before.paths) != (encoder.shapes, encoder.paths):
            raise self._misfit("the observation space", space, encoder.space)
        chosen = Actions(space_from_data(self.spaces["action"]), self.spaces["buttons"])
        if chosen.count != actions.count:
            raise self._misfit("the action space", chosen.space, actions.space)
        return dict(self.weights)

    def pass_statistics(self, envs: EnvManager) -> None:
        """The weights mean nothing without the running statistics that they were trained under."""
        if self.statistics:
            envs.pool.each("set_statistics", self.statistics)
            envs.note_attributes()
        if NORMALIZER in self.statistics.keys() - envs.statistics().keys():
            envs.close()
            raise SettingError(
                f"start_from: {self.path} was trained under {NORMALIZER}: wrap this env in it too"
            )

    def _misfit(self, name: str, was: Any, now: Any) -> SettingError:
        return SettingError(f"start_from: {self.path} has {name} {was}, but this agent has {now}")


def _agree(name: str, was: Any, now: Any) -> bool:
    return bool(list(was) == list(now) if name == "hidden" and was and now else was == now)


def _is_plain(written: Any) -> bool:
    """Whether a rule's outputs are the Q-values themselves, whatever its loss."""
    rule = Rule.of(written)
    return rule.outputs_per_action == 1 and type(rule).q_values is Rule.q_values
