"""The `play` and `check-env` commands."""

import itertools
from typing import TYPE_CHECKING, Annotated, Any

import typer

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
    game: Annotated[str, typer.Argument(help="grid, flappy or banana.")],
    episodes: Annotated[int | None, typer.Option(min=1, help="Stop after this many.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Fixes the boards.")] = None,
) -> None:
    """Play a built-in game with the keyboard."""
    import gymnasium as gym

    from dqnkit.envs.games import GAMES
    from dqnkit.viewer.window import Window

    name = {id_: name for name, id_ in GAMES.items()}.get(game, game.lower())
    if name not in GAMES:
        raise SettingError(f"{game!r} is not a game to play; choose from {', '.join(GAMES)}")
    env: Any = gym.make(GAMES[name], render_mode="rgb_array", frameskip=1)
    with Window(f"dqnkit: {name}", FPS[name]) as window:
        typer.echo(f"{HINTS[name]} Escape quits.")
        for episode in itertools.islice(itertools.count(1), episodes):
            env.reset(seed=seed if episode == 1 else None)
            score, started, over = 0.0, False, False
            while not over:
                if not window.show(env.render()):
                    return
                if (action := _chosen_action(name, window, started)) is not None:
                    _, reward, terminated, truncated, _ = env.step(action)
                    score, started, over = score + float(reward), True, terminated or truncated
            typer.echo(f"Episode {episode}: {score:g}")
            last_frame = env.render()
            if not all(window.show(last_frame) for _ in range(FPS[name] // 2)):
                return


def _chosen_action(game: str, window: "Window", started: bool) -> int | None:
    """The latest key's action. With no key, a bird in flight glides and all else waits."""
    keys = window.pressed + window.held if game == "banana" else window.pressed
    actions = [KEYS[game][key] for key in keys if key in KEYS[game]]
    if actions:
        return actions[-1]
    return 0 if game == "flappy" and started else None


def check_env(
    env: Annotated[str, typer.Argument(help="A Gymnasium id, module:Class or file.py:Class.")],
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
