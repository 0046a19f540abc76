"""The built-in games. Importing this package registers them with Gymnasium, and loads no game."""

import gymnasium

GAMES = {"grid": "dqnkit/Grid-v0", "flappy": "dqnkit/Flappy-v0", "banana": "dqnkit/Banana-v0"}

for _name, _id in GAMES.items():
    # Each game ends its own episodes, so no wrapper slows a step or holds part of the state.
    gymnasium.register(
        _id,
        entry_point=f"{__name__}.adapters:GameEnv",
        vector_entry_point=f"{__name__}.adapters:GameVectorEnv",
        kwargs={"game": _name},
        order_enforce=False,
        disable_env_checker=True,
    )
