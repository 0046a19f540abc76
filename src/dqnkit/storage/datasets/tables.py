"""Makes a dataset from a table with one row for each step."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from gymnasium import spaces

from dqnkit.errors import FileError, SettingError
from dqnkit.kernels import Array
from dqnkit.processes.memory import require_room
from dqnkit.spaces.actions import MAX_ACTIONS, Actions
from dqnkit.spaces.encoding import Leaf
from dqnkit.spaces.labels import Labels
from dqnkit.storage.datasets.cells import FALSE, TRUE, Cells
from dqnkit.storage.datasets.columns import Columns
from dqnkit.storage.datasets.dataset import GAP, STOPPED, TERMINATED, TRUNCATED, Dataset
from dqnkit.storage.datasets.logged_actions import as_space, numbered
from dqnkit.storage.datasets.table_files import BLOCK_ROWS, Block, open_table

ROW_BYTES = 32  # beside the observations, while the rows are put in order
BLUR = 1e-4  # of a column's range: where float32 rounds by more, float64 is kept
_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def read_table(path: Path, columns: Columns) -> Dataset:
    try:
        rows = _Rows(path, columns, np.float32)
        if rows.is_blurred():
            del rows
            rows = _Rows(path, columns, np.float64)
    except (OSError, EOFError, UnicodeError, pa.ArrowException) as error:
        raise FileError(f"{path} cannot be read as a table: {error}") from error
    return rows.dataset()


class _Rows:
    """Reads a table straight into arrays of the final size."""

    def __init__(self, path: Path, columns: Columns, floats: type[np.floating[Any]]) -> None:
        self.path, self.columns = path, columns
        self.action_space = as_space(columns.action_space)
        self._actions: dict[str, tuple[int, int]] = {}  # each text's code, and its first row
        self._episodes: list[pa.Array] = []  # the names in each block
        self._low, self._high = np.array(np.inf), np.array(-np.inf)  # of each observed column

        file = open_table(path, columns.names, columns.encoding)
        self.cells = Cells(path, columns.decimal, file.delimiter == ";")
        blocks = (b for b in map(self.cells.without_filler, file.blocks()) if len(b.rows))
        if (first := next(blocks, None)) is None:
            raise FileError(f"{path} has no rows below its header")
        self._find_decimal(first)
        self.widths = [self.cells.numbers(first, name).shape[1] for name in columns.now]
        self.space = self._observation_space(sum(self.widths), floats)
        self.leaf = Leaf((), self.space, 0, False)
        frames = self.leaf.bytes.stop * (3 if columns.next else 2)
        require_room(file.about_rows * (frames + ROW_BYTES), str(path))
        require_room((size := file.most_rows()) * (frames + ROW_BYTES), str(path))

        self.arrays: dict[str, Array] = {}
        count = 0
        for block in itertools.chain([first], blocks):
            if count + len(block.rows) > size:
                raise FileError(f"{path} grew while it was read: read a copy of it")
            for name, values in self._converted(block).items():
                if not count:
                    self.arrays[name] = np.empty((size, *values.shape[1:]), values.dtype)
                self.arrays[name][count : count + len(values)] = values
            count += len(block.rows)
        self.arrays = {name: array[:count] for name, array in self.arrays.items()}
        pa.default_memory_pool().release_unused()

    def is_blurred(self) -> bool:
        """Whether a column moves little beside its size, as a position on Earth does."""
        rounding = np.maximum(abs(self._low), abs(self._high)) * np.finfo(np.float32).eps
        reach = self._high - self._low
        is_inferred = self.columns.observation_space is None
        return is_inferred and bool(np.any((reach > 0) & (rounding > BLUR * reach)))

    def dataset(self) -> Dataset:
        arrays = self.arrays
        actions, indices = self._numbered_actions()
        _renumber(arrays["action"], indices)
        is_last = self._group_episodes()
        observations, endings = arrays["observation"], arrays["ending"]
        endings[is_last & (endings == GAP)] = TRUNCATED
        if (following := arrays.get("next")) is None:
            endings[endings == TRUNCATED] = STOPPED
            stops = np.flatnonzero(endings)
        else:
            is_broken = np.append((following[:-1] != observations[1:]).any(axis=1), False)
            if not self.columns.episode:
                endings[is_broken & (endings == GAP)] = TRUNCATED
            stops = np.flatnonzero(is_broken | (endings != GAP))
        last = (observations if following is None else following)[stops]
        shape = (-1, *self.leaf.shape)
        return Dataset(
            self.space, actions, observations.reshape(shape), arrays["action"], arrays["reward"],
            None, last.reshape(shape), None, np.diff(stops, prepend=-1), endings[stops],
        )  # fmt: skip

    def _observation_space(self, width: int, floats: type[np.floating[Any]]) -> Any:
        if (space := as_space(self.columns.observation_space)) is None:
            return spaces.Box(-np.inf, np.inf, (width,), floats)
        if not isinstance(space, _SPACES) or math.prod(space.shape or ()) != width:
            raise SettingError(
                f"observation_space must be a Box, Discrete, MultiDiscrete or MultiBinary of the "
                f"{width} numbers that the columns hold, not {space}"
            )
        return space

    def _find_decimal(self, block: Block) -> None:
        columns = self.columns
        self.cells.find_decimal(block, [*columns.now, *columns.next, columns.reward])

    def _converted(self, block: Block) -> dict[str, Array]:
        columns, cells = self.columns, self.cells
        self._find_decimal(block)
        converted = {"observation": self._observations(block, columns.now)}
        rewards = cells.numbers(block, columns.reward)
        cells.require(block, columns.reward, np.array([rewards.shape[1] == 1]), "is not one number")
        endings = np.full(len(rewards), GAP, np.uint8)
        for name, ending in ((columns.truncated, TRUNCATED), (columns.terminated, TERMINATED)):
            if name:
                endings[cells.flags(block, name)] = ending
        if columns.next:
            is_seen = endings != TERMINATED  # what follows an end may well be left blank
            converted["next"] = converted["observation"].copy()
            if len((seen := block.only(is_seen)).rows):
                converted["next"][is_seen] = self._observations(seen, columns.next)
        if columns.episode:
            names, indices = cells.texts(block, columns.episode, [])
            converted["episode"] = indices + sum(map(len, self._episodes))
            self._episodes.append(names)
        rest: dict[str, Array] = {"reward": rewards[:, 0].astype(np.float32), "ending": endings}
        return converted | rest | {"action": self._action_codes(block)}

    def _observations(self, block: Block, names: list[str]) -> Array:
        leaf, parts, at = self.leaf, [], 0
        for name, width in zip(names, self.widths, strict=True):
            values = self.cells.numbers(block, name)
            is_as_wide = np.array([values.shape[1] == width])
            self.cells.require(block, name, is_as_wide, f"is not {width} numbers")
            if leaf.dtype.kind != "f":
                low, high = leaf.low[at : at + width], leaf.high[at : at + width]
                is_inside = (low <= values) & (values <= high) & (values % 1 == 0)
                self.cells.require(block, name, is_inside, f"is not in {self.space}")
            parts.append(values.T)
            at += width
        by_column = np.concatenate(parts)
        self._low = np.minimum(self._low, by_column.min(axis=1))
        self._high = np.maximum(self._high, by_column.max(axis=1))
        return by_column.T.astype(self.space.dtype)

    def _action_codes(self, block: Block) -> Array:
        name, known = self.columns.action, self._actions
        labels = self.action_space.labels if isinstance(self.action_space, Labels) else []
        texts, indices = self.cells.texts(block, name, [str(each).casefold() for each in labels])
        codes = []
        for index, text in enumerate(texts.to_pylist()):
            if text not in known:
                known[text] = len(known), int(block.rows[(indices == index).argmax()])
            if len(known) > MAX_ACTIONS // 16:
                reason = "is one of thousands, but DQN needs a few distinct actions: round them"
                raise self.cells.fault(known[text][1], name, text, reason)
            codes.append(known[text][0])
        return np.array(codes, np.uint16)[indices]

    def _numbered_actions(self) -> tuple[Actions, Array]:
        texts, space, name = list(self._actions), self.action_space, self.columns.action

        def fault(at: int, reason: str) -> FileError:
            return self.cells.fault(self._actions[texts[at]][1], name, texts[at], reason)

        if isinstance(space, Labels) and space.are_texts:
            return numbered(texts, space, fault)
        first_rows = np.array([row for _, row in self._actions.values()])
        self.cells.find_decimal(Block({name: pa.array(texts)}, first_rows), [name])
        numbers = self.cells.parsed(pa.array(texts), TRUE, FALSE)
        if (is_number := np.isfinite(numbers)).all():
            return numbered(numbers.tolist(), space, fault)
        if is_number.any():
            reason = "is not a number, as other actions are; action_space=[...] lists labels"
            raise fault(int(is_number.argmin()), reason)
        return numbered(texts, space, fault)

    def _group_episodes(self) -> Array:
        """Bring each episode's rows together. Gives whether each row is the last of its name.

        Names are sorted, with `9` before `10`, so that it does not matter how rows were mixed.
        """
        arrays = self.arrays
        is_last = np.zeros(len(arrays["reward"]), bool)
        is_last[-1] = True
        if not self._episodes:
            return is_last
        coded = pc.dictionary_encode(pa.concat_arrays(self._episodes))
        names = pa.table({"length": pc.utf8_length(coded.dictionary), "name": coded.dictionary})
        by_name = pc.sort_indices(names, [("length", "ascending"), ("name", "ascending")])
        ranks = np.argsort(by_name.to_numpy()).astype(np.int32)[coded.indices.to_numpy()]
        _renumber(episodes := arrays.pop("episode"), ranks)
        self._episodes.clear()
        counts = np.zeros(len(names), np.int64)
        for part in _parts(episodes):
            np.add.at(counts, episodes[part], 1)
        is_last[counts.cumsum() - 1] = True
        if (episodes[1:] < episodes[:-1]).any():
            places = _places(episodes, counts.cumsum() - counts)
            for array in arrays.values():
                for column in array.T if array.ndim > 1 else [array]:
                    _move(column, places)
        return is_last


def _parts(array: Array) -> Iterator[slice]:
    """Indexing by a whole column would take eight more bytes for each row."""
    return (slice(start, start + BLOCK_ROWS) for start in range(0, len(array), BLOCK_ROWS))


def _renumber(codes: Array, numbers: Array) -> None:
    for part in _parts(codes):
        codes[part] = numbers[codes[part]]


def _places(episodes: Array, free: Array) -> Array:
    """Overwrites each row's episode with its place. `free` holds each episode's first place."""
    for part in _parts(episodes):
        order = np.argsort(episodes[part], kind="stable")
        in_order = episodes[part][order]
        earlier = np.arange(len(order)) - np.searchsorted(in_order, in_order)
        episodes[part][order] = free[in_order] + earlier
        np.add.at(free, in_order, 1)
    return episodes


def _move(column: Array, places: Array) -> None:
    values = column.copy()
    for part in _parts(column):
        column[places[part]] = values[part]
