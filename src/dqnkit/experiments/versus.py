"""A person plays a game against a saved policy, in the terminal."""

import itertools
import secrets
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np

from dqnkit.agents.opponents import fixed_opponents
from dqnkit.envs.manager import source_of
from dqnkit.envs.pools.local import LocalPool
from dqnkit.envs.pools.pool import EpisodeOptions
from dqnkit.envs.turns import SEEDS, Turns
from dqnkit.errors import SettingError
from dqnkit.experiments.saved import SavedPolicy
from dqnkit.settings.validation import suggest
from dqnkit.training.games.matches import DRAW, LOSS, WIN, Outcome
from dqnkit.training.games.seats import Board, Seat
from dqnkit.viewer.board_text import as_text

VERDICTS = {WIN: "You win.", DRAW: "A draw.", LOSS: "You lose."}
MOST_LISTED = 60  # moves


class _Quit(Exception):
    pass


def play_against(
    saved: SavedPolicy, seat: str | None, games: int | None, seed: int | None,
    say: Callable[[str], object],
) -> None:  # fmt: skip
    """The person takes `seat`, or else each seat in turn. The policy takes all the others."""
    policy, tally = saved.policy(), Counter[float]()
    seed = secrets.randbelow(SEEDS) if seed is None else seed
    with closing(_game_in(saved)) as turns:
        spaces = (turns.observation_space, turns.action_space)
        (agent,) = fixed_opponents(policy, spaces, str(saved.file))
        pool = LocalPool([turns], policy.encoder, policy.actions, EpisodeOptions(autoreset=False))
        (board,) = Board.all_in(pool)
        names = [str(name) for name in turns.seats]
        seats = [agent.seat(board, np.random.default_rng(seed), False) for _ in names]
        chosen = range(len(names)) if seat is None else [_seat_number(seat, names)]
        for game, own in enumerate(itertools.islice(itertools.cycle(chosen), games)):
            say(f"\nGame {game + 1}. You are {names[own]}. Type a move, or q to quit.")
            board.runner.start(seed + game)
            try:
                points = _one_game(board, seats, own, say).points
            except _Quit:
                break
            tally[points] += 1
            say(VERDICTS[points])
    say(f"You won {tally[WIN]}, drew {tally[DRAW]} and lost {tally[LOSS]}.")


def _one_game(board: Board, seats: list[Seat], own: int, say: Callable[[str], object]) -> Outcome:
    turns, outcome = board.turns, Outcome(own, [0.0] * len(seats))
    for seat in seats:
        seat.reset()
    while True:
        turn, index = turns.turn, None
        outcome.returns[turn.seat] += turn.reward
        if turn.seat == own:
            drawn = turns.render() if turns.render_mode == "ansi" else None
            say(f"\n{drawn or as_text(turn.obs, board.mask & (not turn.is_out))}")
            if turn.reward and not turn.is_out:
                say(f"You were paid {turn.reward:g}.")
        if not turn.is_out:
            index = _ask(board, say) if turn.seat == own else seats[turn.seat].move(board)
            if turn.seat != own:
                say(f"{turns.seats[turn.seat]} {_move_as_seen(board, index)}.")
        if board.play(index):
            return outcome


def _move_as_seen(board: Board, index: int) -> str:
    """Where all move at once, a move that was shown would give the game away."""
    is_secret = board.turns.metadata.get("is_parallelizable")
    return "has moved" if is_secret else f"plays {_spelt(board.batch.actions.choices[index])}"


def _ask(board: Board, say: Callable[[str], object]) -> int:
    choices = board.batch.actions.choices
    allowed = {_spelt(choices[index]): index for index in np.flatnonzero(board.mask).tolist()}
    listed = ", ".join([*allowed][:MOST_LISTED] + ["..."] * (len(allowed) > MOST_LISTED))
    while True:
        try:
            typed = " ".join(input(f"Your move ({listed}): ").replace(",", " ").lower().split())
        except EOFError:
            raise _Quit from None
        if typed in ("q", "quit", "exit"):
            raise _Quit
        if typed in allowed:
            return int(allowed[typed])
        say(f"{typed!r} is not one of the moves that you can make now.")


def _spelt(action: Any) -> str:
    return " ".join(map(str, np.ravel(action)))


def _seat_number(seat: str, names: list[str]) -> int:
    places = {str(place + 1): place for place in range(len(names))}
    known = places | {name: place for place, name in enumerate(names)}
    if seat not in known:
        raise SettingError(f"--seat cannot be {seat!r}; {suggest('', known)}")
    return known[seat]


def _game_in(saved: SavedPolicy) -> Turns:
    """It draws itself as text, if it can."""
    source = source_of(saved.env_settings())
    env = source.make()
    if not isinstance(env, Turns):
        env.close()
        raise SettingError(f"{saved.file} was not trained on a PettingZoo game: try dqnkit watch")
    if env.render_mode == "ansi" or "ansi" not in env.metadata.get("render_modes", ()):
        return env
    try:
        drawing: Turns = source.make(render_mode="ansi")
    except SettingError:  # a factory that takes no render_mode
        return env
    env.close()
    return drawing
