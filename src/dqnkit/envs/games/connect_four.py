"""A minimax player for PettingZoo's Connect Four, to score agents against."""

from typing import Any

import numpy as np

from dqnkit.errors import SettingError
from dqnkit.kernels import Array

ROWS, COLUMNS = 6, 7
DEEPEST = 7  # it holds all 7 ** depth positions at once
ILLEGAL = -99
# A board is a number, with seven bits for each column from the bottom up. The seventh stays empty.
_BOTTOMS = 1 << (ROWS + 1) * np.arange(COLUMNS, dtype=np.int64)
_COLUMNS = _BOTTOMS * (2**ROWS - 1)
_CELLS = _BOTTOMS << np.arange(ROWS)[::-1, None]


class Minimax:
    """Looks `depth` moves ahead, counting both sides', and values nothing but wins and losses.

    It takes the quickest win, puts off a loss, and chooses among equal moves at random.
    """

    def __init__(self, depth: int = 4) -> None:
        if depth not in range(1, DEEPEST + 1):
            raise SettingError(f"depth is a whole number from 1 to {DEEPEST}, not {depth!r}")
        self.depth, self.__name__ = depth, f"minimax-{depth}"

    def __call__(self, obs: Any, rng: np.random.Generator | None = None) -> int:
        values = self.values(obs)
        best = np.flatnonzero(values == values.max())
        return int(best[int((rng or np.random).random() * len(best))])

    def values(self, obs: Any) -> Array:
        """For each column: above 0 for a win, below 0 for a loss, and `ILLEGAL` if it is full."""
        board: Any = obs.get("observation") if isinstance(obs, dict) else obs
        if np.shape(board) != (ROWS, COLUMNS, 2):
            raise SettingError(
                f"this minimax plays Connect Four, whose board is {ROWS}×{COLUMNS}×2, but the "
                f"observation has the shape {np.shape(board)}"
            )
        mine, theirs = (_CELLS[plane > 0].sum(keepdims=True) for plane in np.moveaxis(board, 2, 0))
        values: Array = _search(mine, theirs, self.depth)[0]
        return values


def _search(mine: Array, theirs: Array, depth: int) -> Array:
    """(boards, columns) values for the side to move."""
    pieces = ((mine | theirs)[:, None] + _BOTTOMS) & _COLUMNS  # 0 in a full column
    after = mine[:, None] | pieces
    replies = np.zeros(1, int)
    if depth > 1:
        replies = _search(theirs.repeat(COLUMNS), after.ravel(), depth - 1).max(axis=1)
        replies = np.where(replies == ILLEGAL, 0, replies).reshape(after.shape)  # a full board
    return np.where(pieces == 0, ILLEGAL, np.where(_has_four(after), depth, -replies))


def _has_four(boards: Array) -> Array:
    fours = np.zeros_like(boards)
    for shift in (1, ROWS, ROWS + 1, ROWS + 2):  # up, one diagonal, across, the other diagonal
        pairs = boards & boards >> shift
        fours |= pairs & pairs >> 2 * shift
    return fours.astype(bool)
