"""The client of the core for users who own the loop: they ask for actions, and tell the results."""

import logging
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from dqnkit.envs.rewards import Shaper
from dqnkit.errors import EnvError, FileError, SettingError
from dqnkit.learning.core import Core
from dqnkit.learning.episodes import OpenEpisodes
from dqnkit.spaces.masks import MASK_KEYS
from dqnkit.spaces.step_batch import (
    CUT,
    ENDED,
    STARTED,
    STEPPED,
    TERMINAL,
    StepBatch,
    finite_reward,
    numbers_in,
)
from dqnkit.storage import files

log = logging.getLogger("dqnkit")


class AskTell:
    """Keeps one open episode for each key. A call that fails its checks changes nothing."""

    def __init__(self, core: Core, reward: Sequence[Any] = ()) -> None:
        self.core = core
        self.shaper = Shaper(reward) if reward else None
        self.open: dict[Hashable, OpenEpisodes] = {}
        self.asked: set[Hashable] = set()  # the keys whose actions await their results
        # New episodes take over ended ones, and any random action that they hold, as in an env.
        self._spare: list[OpenEpisodes] = []
        self._shown = StepBatch(core.encoder, core.actions, 1)  # what `ask` was last shown
        self._has_warned = False

    def ask(self, obs: Any, mask: Any, key: Hashable) -> Any:
        episode = self._find(key)
        if key in self.asked:
            raise EnvError(
                f"ask came twice for the episode {key!r}: call tell with the result of the first "
                "action, or abandon(key) to drop the episode"
            )
        if self.shaper and self.shaper.has_state:
            raise SettingError(
                "reward: steps that keep state, or take obs, need an env. Shape the reward in "
                "your own loop, and tell that"
            )
        shown = self._shown
        shown.observe(0, obs, mask)
        if episode is None or not self._goes_on(episode.batch, mask is not None, key):
            episode = self._start(episode, key)
        index = self.core.choose(episode)[0]
        self.asked.add(key)
        return self.core.actions.one(index)

    def tell(
        self, score: Any, next_obs: Any, terminated: Any, truncated: Any, mask: Any,
        key: Hashable, info: Mapping[str, Any] | None,
    ) -> None:  # fmt: skip
        if (episode := self._find(key)) is None or key not in self.asked:
            raise EnvError(
                f"tell came without an ask for the episode {key!r}: each action that ask gives "
                "is followed by one tell, with the same key"
            )
        if not (isinstance(terminated, _FLAGS) and isinstance(truncated, _FLAGS)):
            terminated, truncated = _flag(terminated, "terminated"), _flag(truncated, "truncated")
        core, batch, ended = self.core, episode.batch, bool(terminated or truncated)
        reward = score = finite_reward(score)
        if self.shaper:
            reward = self.shaper(
                score, action=core.actions.one(episode.actor.actions[0]), next_obs=next_obs,
                terminated=terminated, truncated=truncated, info=info or {},
            )  # fmt: skip
            reward = finite_reward(reward, "the training reward")
        if mask is None and info:
            mask = next((info[name] for name in MASK_KEYS if name in info), None)
        batch.observe(0, next_obs, mask, ended)
        numbers = numbers_in(info) if ended and info else None

        core.learn(core.scoreboard.steps + 1)
        batch.scores[0], batch.rewards[0] = score, reward
        batch.events[0] = STEPPED | ENDED * ended | TERMINAL * bool(terminated)
        if numbers:
            batch.final_info[0] = numbers
        core.observe(episode)
        self.asked.remove(key)
        if ended:
            self._spare.append(self.open.pop(key))

    def abandon(self, key: Hashable) -> None:
        if (episode := self._find(key)) is not None:
            episode.batch.events[0] = CUT
            self.core.observe(episode)
            self.asked.discard(key)
            self._spare.append(self.open.pop(key))

    def get_state(self) -> dict[str, Any]:
        episodes = [
            {
                "key": key,
                "asked": key in self.asked,
                "batch": episode.batch.get_state(),
                "episode": episode.get_state(),
            }
            for key, episode in self.open.items()
        ]
        return {"open": episodes, "spare": [episode.get_state() for episode in self._spare]}

    def set_state(self, state: dict[str, Any]) -> None:
        self._spare = [self._restored(saved) for saved in state["spare"]]
        for saved in state["open"]:
            self.open[saved["key"]] = episode = self._restored(saved["episode"])
            episode.batch.set_state(saved["batch"])
            episode.batch.events[0] = 0
            self.core.observe(episode)
            if saved["asked"]:
                self.asked.add(saved["key"])

    def _restored(self, state: dict[str, Any]) -> OpenEpisodes:
        episode = self._blank()
        episode.set_state(state)
        return episode

    def _find(self, key: Hashable) -> OpenEpisodes | None:
        try:
            return self.open.get(key)
        except TypeError:
            raise _bad_key(key) from None

    def _goes_on(self, told: StepBatch, has_mask: bool, key: Hashable) -> bool:
        """Whether `ask` was shown what `tell` was. If not, the env was reset in between."""
        if told.frames.data != self._shown.frames.data:
            if not self._has_warned:
                log.warning(
                    "ask got another observation than the last tell for the episode %r, so a new "
                    "episode starts. Tell truncated=True, or call abandon, before a reset.",
                    key,
                )
            self._has_warned = True
            return False
        if has_mask and told.masks.data != self._shown.masks.data:
            raise EnvError(
                "ask got another mask than tell did for this observation: pass the mask to tell "
                "too, since the learning target needs it"
            )
        return True

    def _start(self, episode: OpenEpisodes | None, key: Hashable) -> OpenEpisodes:
        if episode is None:
            try:
                files.require_savable(key, "key")
            except FileError:
                raise _bad_key(key) from None
            self.open[key] = episode = self._spare.pop() if self._spare else self._blank()
        episode.batch.set_state(self._shown.get_state())
        episode.batch.events[0] = STARTED
        self.core.observe(episode)
        return episode

    def _blank(self) -> OpenEpisodes:
        encoder = self.core.encoder
        return OpenEpisodes(StepBatch(encoder, self.core.actions, 1), encoder)


_FLAGS = (bool, np.bool_)


def _flag(value: Any, name: str) -> bool:
    if np.shape(value) not in ((), (1,)) or value not in (0, 1):
        raise EnvError(f"{name} is {value!r:.60}, not True or False")
    return bool(value)


def _bad_key(key: Any) -> SettingError:
    return SettingError(f"key is a number, a string or a tuple of those, not {key!r:.60}")
