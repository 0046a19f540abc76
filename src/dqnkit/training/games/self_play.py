"""The client of the core that plays a game against itself, its past selves or given opponents."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dqnkit.envs.lifecycle.isolation import own_randomness
from dqnkit.envs.manager import EnvManager
from dqnkit.envs.rewards import Shaper
from dqnkit.errors import SettingError
from dqnkit.kernels import Array, derived_seed
from dqnkit.learning.core import Core
from dqnkit.learning.scoreboard import NO_EPISODES
from dqnkit.processes.signals import HeldSignals
from dqnkit.settings.opponents import SELF
from dqnkit.spaces.step_batch import STARTED
from dqnkit.training.games.matches import Match
from dqnkit.training.games.open_game import OpenGame
from dqnkit.training.games.past import PastSelves
from dqnkit.training.games.seats import Board, Opponent
from dqnkit.training.games.settings import GameSettings
from dqnkit.training.loop import REPORT_EVERY, Loop
from dqnkit.training.players import Greedy

RATING_SHARE = 0.05  # the moves that rate a snapshot, for each step since the last one
MOST_RATING_GAMES = 100
LENGTH_MEMORY = 0.99  # of the running mean of games' lengths


class SelfPlay(Loop):
    """The games take turns. `opponents` may hold the names `self` and `past`."""

    def __init__(
        self,
        envs: EnvManager,
        core: Core,
        seed: int,
        settings: GameSettings,
        opponents: Sequence[Opponent | str],
    ) -> None:
        shaper = Shaper(envs.reward) if envs.reward else None
        if shaper and shaper.has_state:
            raise SettingError("reward: steps that keep state, or take obs, cannot shape a game")
        super().__init__(envs, core, seed)
        self.opponents, self.past = opponents, PastSelves(core, settings.past_selves)
        self.snapshot_every = settings.snapshot_every
        self.random_openings = settings.random_openings
        self.rng = np.random.default_rng(derived_seed(seed, "self-play"))
        self.games = [OpenGame(core, shaper, each, self.rng) for each in Board.all_in(self.pool)]
        self.turns = 0  # played in all games
        self.usual_length = 0.0  # of a game, in moves

    def _begin(self) -> None:
        for game, board in zip(self.games, Board.all_in(self.pool), strict=True):
            self._restart(game, board)

    def _steps(self, until: int, held: HeldSignals, each_episode: bool) -> Array:
        boards, counted = Board.all_in(self.pool), self.core.scoreboard
        snapshot_at = self.past.latest_step + self.snapshot_every
        finished = None
        for _ in range(REPORT_EVERY):
            game, board = self.games[self.turns % len(boards)], boards[self.turns % len(boards)]
            self.turns += 1
            if game.move(board):
                memory = LENGTH_MEMORY if self.usual_length else 0
                self.usual_length = memory * self.usual_length + (1 - memory) * game.moves
                self._deal(game, board)
            finished = game.see(board)
            if finished is not None and each_episode:
                break
            if counted.steps >= until or counted.steps >= snapshot_at or held.caught:
                break
        if counted.steps >= snapshot_at:
            self._take_snapshot()
        return NO_EPISODES if finished is None else finished

    def _restart(self, game: OpenGame, board: Board) -> None:
        game.abandon()
        self._deal(game, board)
        game.see(board)

    def _deal(self, game: OpenGame, board: Board) -> None:
        entry, member, seat, opens, length = self.rng.random(5).tolist()
        opponent: Opponent | str | None = self.opponents[int(entry * len(self.opponents))]
        if isinstance(opponent, str):
            pool = [] if opponent == SELF else self.past.members
            opponent = pool[int(member * len(pool))] if pool else None
        opening = 1 + int(length * self.usual_length) if opens < self.random_openings else 0
        game.deal(board, opponent, int(seat * len(game.learners)), opening)

    def _take_snapshot(self) -> None:
        """It is rated on a copy of the game, and with random numbers of its own."""
        seed = derived_seed(self.seed, "snapshot", self.past.taken)
        length = self.usual_length or self.snapshot_every
        games = int(np.clip(RATING_SHARE * self.snapshot_every / length, 1, MOST_RATING_GAMES))
        longest = 10 * length if self.usual_length else RATING_SHARE * length
        player = Greedy(self.core.q_function.q_values)
        self.envs.note_attributes()  # what has changed since is the game's doing, not the user's
        with own_randomness(seed), self.envs.evaluation(1, seed) as pool:
            rating = self.past.rate(Match(pool, player, int(longest), 1, seed), games)
        self.past.add(rating)

    def _episodes_state(self) -> dict[str, Any]:
        return {
            "games": [game.get_state() for game in self.games],
            "past": self.past.get_state(),
            "rng": self.rng.bit_generator.state,
            "turns": self.turns,
            "usual_length": self.usual_length,
        }

    def _resume(self, state: dict[str, Any]) -> int:
        self.past.set_state(state["past"])
        self.rng.bit_generator.state = state["rng"]
        self.turns, self.usual_length = state["turns"], state["usual_length"]
        fixed = [each for each in self.opponents if not isinstance(each, str)]
        named = {each.name: each for each in [*fixed, *self.past.members]}
        boards = Board.all_in(self.pool)
        for game, board, saved in zip(self.games, boards, state["games"], strict=True):
            opponent = named.get(saved["opponent"])
            game.set_state(saved, board, opponent)
            if not self.pool.has_episodes:
                continue
            if saved["opponent"] and not opponent:  # the settings have changed
                board.runner.start()
            if board.batch.events[board.row] & STARTED:
                self._restart(game, board)
        return sum(learner.is_open for game in self.games for learner in game.learners)
