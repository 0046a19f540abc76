"""The `play` and `check-env` commands."""

import itertools
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dqnkit.cli.runs import Overrides, TrustCode, open_policy
from dqnkit.errors import SettingError

if TYPE_CHECKING:
    from dqnkit.viewer.window import Window

KEYS = {
    "grid": {"up": 0, "down": 1, "left": 2, "right": 3, "w": 0, "s": 1, "a": 2, "d": 3},
    "flappy": {"space": 1, "up": 1, "w": 1},
}
KEYS["banana"] = KEYS["grid"]
HINTS = {
    "grid": "Arrows or WASD move. Reach the blue goal and keep off the red enemy.",
    "flappy": "Space or the up arrow flaps, and the first flap starts the game.",
    "banana": "Hold the arrows or WASD to drive; time stops when you let go. Eat yellow, not blue.",
}
FPS = {"grid": 60, "flappy": 60, "banana": 50}


def play(
    game: Annotated[str, typer.Argument(help="grid, flappy or banana; or a run of self-play.")],
    overrides: Overrides = None,
    episodes: Annotated[int | None, typer.Option(min=1, help="Stop after this many.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Fixes the boards.")] = None,
    record: Annotated[
        Path | None, typer.Option(help="Add the games to this .safetensors dataset.")
    ] = None,
    seat: Annotated[
        str | None, typer.Option(help="Yours against a run: a name, or 1, 2... Default: by turns.")
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """Play a built-in game with the keyboard, or play against a run's agent in the terminal."""
    from dqnkit.envs.games import GAMES

    name = {id_: name for name, id_ in GAMES.items()}.get(game, game.lower())
    if name in GAMES:
        if seat or overrides:
            raise SettingError(f"--seat and overrides are for playing a run, not for {name}")
        _play_built_in(name, episodes, seed, record)
    elif not Path(game).exists():
        raise SettingError(
            f"{game!r} is not a game to play; choose from {', '.join(GAMES)}, or name a run"
        )
    elif record:
        raise SettingError("--record is for the built-in games, not for playing a run")
    else:
        from dqnkit.experiments.versus import play_against

        play_against(open_policy(game, overrides, trust_code), seat, episodes, seed, typer.echo)


def _play_built_in(name: str, episodes: int | None, seed: int | None, record: Path | None) -> None:
    import gymnasium as gym

    from dqnkit.envs.games import GAMES
    from dqnkit.storage.datasets.growing import GrowingFile
    from dqnkit.viewer.window import Window

    # A recording has the agent's steps, which may span several frames.
    env: Any = gym.make(GAMES[name], render_mode="rgb_array_list", frameskip=None if record else 1)
    file = record and GrowingFile(record, env.observation_space, env.action_space)
    with Window(f"dqnkit: {name}", FPS[name]) as window:
        typer.echo(f"{HINTS[name]} Escape quits.")
        for number in itertools.islice(itertools.count(1), episodes):
            obs, _ = env.reset(seed=seed if number == 1 else None)
            episode: dict[str, Any] = {"observations": [obs], "actions": [], "rewards": []}
            try:
                if not _play_episode(name, env, window, episode):
                    return
            finally:
                if file and episode["actions"]:
                    file.add(episode)
            typer.echo(f"Episode {number}: {sum(episode['rewards']):g}")
            pictures = env.render()
            if not all(map(window.show, pictures + pictures[-1:] * (FPS[name] // 2))):
                return


def _play_episode(game: str, env: Any, window: "Window", episode: dict[str, Any]) -> bool:
    """Adds each step to `episode`. False if the window was closed before its end."""
    pictures = env.render()
    while True:
        keys = []
        for picture in pictures:
            if not window.show(picture):
                return False
            keys += window.pressed
        keys += window.held if game == "banana" else []
        if (action := _chosen_action(game, keys, bool(episode["actions"]))) is None:
            del pictures[:-1]
            continue
        obs, reward, episode["terminated"], truncated, _ = env.step(action)
        for name, value in (("observations", obs), ("rewards", reward), ("actions", action)):
            episode[name].append(value)
        if episode["terminated"] or truncated:
            return True
        pictures = env.render()


def _chosen_action(game: str, keys: list[str], started: bool) -> int | None:
    """The latest key's action. With no key, a bird in flight glides and all else waits."""
    actions = [KEYS[game][key] for key in keys if key in KEYS[game]]
    if actions:
        return actions[-1]
    return 0 if game == "flappy" and started else None


def check_env(
    env: Annotated[str, typer.Argument(help="An env's id, module:Class or file.py:Class.")],
    episodes: Annotated[int, typer.Option(min=1, help="Random episodes to play, at most.")] = 50,
    max_steps: Annotated[int, typer.Option(min=1, help="An episode must end by then.")] = 10_000,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    skip: Annotated[
        list[str] | None, typer.Option(help="A check to leave out; repeatable.")
    ] = None,
) -> None:
    """Test an env over whole episodes, and print each fault with its fix."""
    from dqnkit import testing
    from dqnkit.settings.imports import import_object

    names_code = ":" in env and env.rpartition(":")[2].isidentifier()
    made = import_object(env) if names_code else env
    try:
        testing.check_env(made, episodes=episodes, max_steps=max_steps, seed=seed, skip=skip or ())
    except testing.EnvFaults as faults:
        typer.echo(faults)
        raise typer.Exit(1) from None
    typer.echo(f"{env}: no faults found.")
