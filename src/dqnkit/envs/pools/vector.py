"""A pool over a Gymnasium `VectorEnv`, in any autoreset mode."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from dqnkit.envs import state as env_state
from dqnkit.envs.pools.runner import EpisodeOptions
from dqnkit.envs.rewards import Shaper
from dqnkit.errors import EnvError, SettingError
from dqnkit.kernels import Array, kernel
from dqnkit.spaces.actions import Actions
from dqnkit.spaces.encoding import Encoder
from dqnkit.spaces.step_batch import ENDED, IDLE, MAX_REWARD, STARTED, STEPPED, TERMINAL, StepBatch


class VectorPool:
    def __init__(
        self,
        env: VectorEnv[Any, Any, Any],
        encoder: Encoder,
        actions: Actions,
        terms: EpisodeOptions,
    ) -> None:
        self.shaper = Shaper(terms.reward)
        if terms.life_loss or terms.patience or self.shaper.has_state:
            raise SettingError(
                "life_loss, patience, and reward steps that keep state need single envs: "
                "pass a factory and n_envs in place of the VectorEnv"
            )
        self.env = env
        self.batch = StepBatch(encoder, actions, env.num_envs)
        self.live = env.num_envs
        # The attribute comes first: some envs share one metadata dict between their instances.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self.mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
        self._resetting = np.zeros(env.num_envs, bool)  # whose next step is only a reset
        self._chosen = np.zeros(env.num_envs, np.int64)

    def reset(self, seed: int | None) -> None:
        self._observe(*self.env.reset(seed=seed))
        self.batch.events[:] = STARTED
        self._resetting[:] = False
        self.live = self.env.num_envs

    def send(self, actions: Array) -> None:
        if actions.min() == IDLE:  # none can stay idle here, so it plays any allowed action
            actions = np.where(actions == IDLE, self.batch.masks.argmax(axis=1), actions)
        self._chosen = self.batch.actions.many(actions)

    def receive(self) -> None:
        batch = self.batch
        obs, batch.scores[:], terminated, truncated, info = self.env.step(self._chosen)
        terminated, truncated = np.asarray(terminated, bool), np.asarray(truncated, bool)
        batch.rewards[:] = self.shaper(
            batch.scores, action=self._chosen, next_obs=obs, info=info,
            terminated=terminated, truncated=truncated,
        )  # fmt: skip
        ends = _mark_events(
            terminated, truncated, self._resetting, batch.rewards, batch.scores, batch.events
        )
        if ends < 0:
            both = np.concatenate([batch.scores, batch.rewards])
            raise EnvError(
                f"the reward is {both[~(abs(both) < MAX_REWARD)][0]}, not a finite number"
            )
        ended = self._resetting
        self._observe(obs, info, ended if self.mode != AutoresetMode.SAME_STEP else None)

        if self.mode == AutoresetMode.SAME_STEP:
            for row in np.flatnonzero(ended):
                mask = _entry(info["final_info"], row)
                batch.observe(int(row), info["final_obs"][row], mask, last=True)
        elif ends:
            batch.last_frames[:], batch.last_masks[:] = batch.frames, batch.masks
            if self.mode == AutoresetMode.DISABLED:
                self._observe(*self.env.reset(options={"reset_mask": ended.copy()}), only=ended)
        if self.mode == AutoresetMode.NEXT_STEP:
            self.live = len(ended) - ends
        else:
            batch.events[ended] |= STARTED
            ended[:] = False

    def get_state(self) -> Any:
        if not env_state.can_save(self.env):
            return None
        return {"env": env_state.get_state(self.env), "resetting": self._resetting}

    def set_state(self, state: Any, batch: dict[str, Array], seed: int) -> int:
        self.reset(seed)
        if not (isinstance(state, dict) and env_state.can_save(self.env)):
            return self.env.num_envs
        env_state.set_state(self.env, state["env"])
        self.batch.set_state(batch)
        self.batch.events[:] = 0
        self._resetting[:] = state["resetting"]
        self.live -= int(self._resetting.sum())
        return 0

    def close(self) -> None:
        self.env.close()

    def _observe(
        self, obs: Any, info: Any, over: Array | None = None, only: Array | None = None
    ) -> None:
        batch = self.batch
        batch.writer.write_all(obs)
        if "action_mask" in info or batch.has_masks:
            for row in range(len(batch.masks)) if only is None else np.flatnonzero(only).tolist():
                batch.masks[row] = batch.checked_mask(
                    _entry(info, row), over is not None and over[row]
                )


def _entry(info: dict[str, Any], row: Any) -> Any:
    """One env's mask in a vector env's info, or None."""
    has_mask = "action_mask" in info and ("_action_mask" not in info or info["_action_mask"][row])
    return info["action_mask"][row] if has_mask else None


@kernel
def _mark_events(
    terminated: Array,
    truncated: Array,
    resetting: Array,
    rewards: Array,
    scores: Array,
    events: Array,
) -> int:
    """Leaves in `resetting` which episodes ended, and counts them; −1 if a reward is not finite."""
    ends = 0
    for row in range(len(events)):
        if resetting[row]:
            events[row], resetting[row] = STARTED, False
            continue
        if not (abs(rewards[row]) < MAX_REWARD and abs(scores[row]) < MAX_REWARD):
            return -1
        resetting[row] = terminated[row] or truncated[row]
        events[row] = STEPPED | TERMINAL * terminated[row] | ENDED * resetting[row]
        ends += resetting[row]
    return ends
