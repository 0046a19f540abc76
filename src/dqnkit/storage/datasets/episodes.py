"""Makes a dataset from each episode's own arrays."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from dqnkit.errors import EnvError, SettingError
from dqnkit.kernels import Array
from dqnkit.settings.validation import reject_unknown
from dqnkit.spaces.actions import Actions
from dqnkit.spaces.masks import mask_key, newest
from dqnkit.spaces.saved import is_text
from dqnkit.spaces.step_batch import MAX_REWARD
from dqnkit.storage.datasets.dataset import STOPPED, TERMINATED, TRUNCATED, ActionSpace, Dataset
from dqnkit.storage.datasets.logged_actions import as_space, numbered
from dqnkit.storage.datasets.trees import Tree, arrays_in, joined, mapped, row_count, take

REQUIRED = ("observations", "actions", "rewards")
# Some are Minari's names. Whatever has not terminated counts as truncated.
OPTIONAL = ("terminated", "truncated", "terminations", "truncations", "masks")


class _Episode(NamedTuple):
    observations: Tree
    actions: Array
    rewards: Array
    masks: Any
    ending: int


def from_episodes(
    given: Iterable[Mapping[str, Any]],
    observation_space: Space[Any] | None,
    action_space: ActionSpace | Actions,
) -> Dataset:
    episodes: list[_Episode] = []
    for number, arrays in enumerate(given):
        try:
            _require_keys(arrays)
            if observation_space is None:
                observation_space = _space_of(_stacked(arrays["observations"]))
            episodes.append(_checked(arrays, observation_space))
        except (ValueError, TypeError, LookupError) as error:  # numpy's too, for ragged lists
            raise SettingError(f"episode {number}: {error}") from None
    if observation_space is None or not episodes:
        raise SettingError("a dataset needs at least one episode")
    lengths = np.array([len(episode.rewards) for episode in episodes])
    actions, indices = _numbered(episodes, lengths, action_space)
    observations, last_observations = _split([each.observations for each in episodes], lengths)
    masks: Any = (None, None)
    key = mask_key(observation_space, actions.space)
    if key or any(episode.masks is not None for episode in episodes):
        masks = _split([_masks(n, each, key, actions) for n, each in enumerate(episodes)], lengths)
        if len(forbidden := np.flatnonzero(~masks[0][np.arange(len(indices)), indices])):
            raise SettingError(f"{_place(forbidden[0], lengths)}: the mask forbids the action")
    return Dataset(
        observation_space, actions, observations, indices,
        np.concatenate([episode.rewards for episode in episodes]), masks[0], last_observations,
        masks[1], lengths, np.array([episode.ending for episode in episodes], np.uint8),
    )  # fmt: skip


def _require_keys(arrays: object) -> None:
    if not isinstance(arrays, Mapping):
        raise TypeError(f"it must be a dict with {', '.join(REQUIRED)}, not {arrays!r:.60}")
    reject_unknown(arrays, REQUIRED + OPTIONAL, "")
    if missing := [name for name in REQUIRED if name not in arrays]:
        raise ValueError(f"it has no {missing[0]}")


def _checked(arrays: Mapping[str, Any], space: Space[Any]) -> _Episode:
    observations = _fitted(arrays["observations"], space)
    actions, rewards = np.array([*arrays["actions"]]), np.asarray(arrays["rewards"], float).ravel()
    seen = {len(array) for array in arrays_in(observations)}
    if not len(actions) or len(rewards) != len(actions):
        raise ValueError(f"it has {len(actions)} actions and {len(rewards)} rewards")
    if seen not in ({len(actions)}, {len(actions) + 1}):
        raise ValueError(
            f"it has {max(seen)} observations for {len(actions)} actions: give as many, or one more"
        )
    _require_all(abs(rewards) < MAX_REWARD, "the reward is missing, or not finite")
    if actions.dtype.kind != "U":
        _require_all(np.isfinite(actions.astype(float)), "the action is missing")
    flags = np.asarray(arrays.get("terminated", arrays.get("terminations", False))).ravel()
    if len(flags) not in (1, len(actions)) or not np.isin(flags, (0, 1)).all() or flags[:-1].any():
        raise ValueError("terminated is True or False, or has a flag for each step, true only last")
    ending = TERMINATED if flags[-1] else STOPPED if seen == {len(actions)} else TRUNCATED
    return _Episode(observations, actions, rewards.astype(np.float32), arrays.get("masks"), ending)


def _stacked(observations: Any) -> Tree:
    """A list of observations as a tree. Tuples of plain numbers are vectors."""
    first = observations[0] if isinstance(observations, list) and observations else None
    if isinstance(first, dict) or (isinstance(first, tuple) and any(map(np.ndim, first))):
        return mapped(lambda *values: np.array(values), *observations)
    return mapped(np.asarray, observations)


def _space_of(tree: Tree) -> Space[Any]:
    if isinstance(tree, dict):
        return spaces.Dict({key: _space_of(item) for key, item in tree.items()})
    if isinstance(tree, tuple):
        return spaces.Tuple(map(_space_of, tree))
    shape = tree.shape[1:] or (1,)
    if tree.dtype in (np.uint8, bool):
        return spaces.Box(0, 1 if tree.dtype == bool else 255, shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, shape, np.float32 if tree.dtype == "f4" else np.float64)


def _fitted(values: Any, space: Any) -> Tree:
    """An episode's observations in the shapes and dtypes of `space`."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        keys: list[Any] = list(
            space.keys() if isinstance(space, spaces.Dict) else range(len(space))
        )
        is_tree = isinstance(values, dict | tuple)
        parts = {
            key: _fitted(values[key] if is_tree else [each[key] for each in values], space[key])
            for key in keys
        }
        return parts if isinstance(space, spaces.Dict) else tuple(parts.values())
    if is_text(space):
        return np.asarray(values, str)
    given = np.asarray(values)
    if given.dtype.kind not in "biuf":
        given = given.astype(float)
    if given.shape[1:] != space.shape and not given[:1].size == 1 == np.prod(space.shape):
        raise ValueError(f"its observations have the shape {given.shape[1:]}, not {space.shape}")
    with np.errstate(invalid="ignore", over="ignore"):
        array = given.astype(space.dtype, copy=False)
    is_kept = np.isfinite(array) if array.dtype.kind == "f" else array == given
    _require_all(is_kept, f"the observation has a value that is missing, or no {array.dtype}")
    return array.reshape(-1, *space.shape)


def _require_all(is_right: Array, fault: str) -> None:
    if not is_right.all():
        raise ValueError(f"at step {np.argwhere(~is_right)[0, 0]}, {fault}")


def _numbered(
    episodes: list[_Episode], lengths: Array, space: ActionSpace | Actions
) -> tuple[Actions, Array]:
    if len({(each.actions.dtype.kind == "U", each.actions[0].size) for each in episodes}) > 1:
        raise SettingError("the episodes' actions are not all of one kind and shape")
    logged = np.concatenate([each.actions.reshape(len(each.actions), -1) for each in episodes])
    logged = logged[:, 0] if logged.shape[1] == 1 else logged
    values, first, places = np.unique(logged, True, True, axis=0)

    def fault(at: int, reason: str) -> SettingError:
        return SettingError(f"{_place(first[at], lengths)}: the action {values[at]} {reason}")

    if isinstance(space, Actions):
        return space, np.array([space.index(value) for value in values], np.uint16)[places]
    actions, indices = numbered(values.tolist(), as_space(space), fault)
    return actions, indices[places]


def _masks(number: int, episode: _Episode, key: str | None, actions: Actions) -> Array:
    count, given = row_count(episode.observations), episode.masks
    if given is None and key and isinstance(episode.observations, dict):
        given = [newest(mask, actions.space) for mask in episode.observations[key]]
    if given is None:
        return np.ones((count, actions.count), bool)
    if len(given) != count:
        raise SettingError(f"episode {number}: it has {len(given)} masks for {count} observations")
    try:
        return np.array([actions.mask(mask) for mask in given])
    except EnvError as error:
        raise SettingError(f"episode {number}: {error}") from None


def _split(trees: list[Any], lengths: Array) -> tuple[Tree, Tree]:
    """The rows of all steps, and the last row of each episode."""
    steps = (take(tree, slice(length)) for tree, length in zip(trees, lengths, strict=True))
    return joined(*steps), joined(*(take(tree, slice(-1, None)) for tree in trees))


def _place(step: int, lengths: Array) -> str:
    episode = int(np.searchsorted(lengths.cumsum(), step, "right"))
    return f"episode {episode}, step {step - lengths[:episode].sum()}"
