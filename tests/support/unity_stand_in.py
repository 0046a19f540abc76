"""A stand-in for a Unity player: a program that dials Python and speaks API-4.

python tests/support/unity_stand_in.py FILE     writes an executable that serves dqnkit/Banana-v0
"""

import argparse
import shlex
import sys
import time
from pathlib import Path

BRAIN = "BananaBrain"
HELLO = {
    "name": BRAIN,
    "observation_size": 37,
    "stack": 1,
    "action_size": 4,
    "observation_type": 1,
    "type": 2,
}


def install(path, *options):
    """Write an executable that starts this program with the options."""
    command = shlex.join([sys.executable, str(Path(__file__).resolve()), *map(str, options)])
    path = Path(path)
    path.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    path.chmod(0o755)
    return path


def recite(exchange, script):
    """Send the file's messages, one in hex a line, and write the replies beside it."""
    with script.with_suffix(".replies").open("w", buffering=1) as replies:
        for line in script.read_text().split():
            print(exchange(bytes.fromhex(line)).hex(), file=replies)


def serve_banana(exchange):
    import gymnasium as gym

    from dqnkit.envs.unity.protocol import CLOSE, OK, RESET, message_class

    def say(**output):
        message = message_class()(header={"status": OK}, output=output)
        reply = message_class().FromString(exchange(message.SerializeToString()))
        if reply.header.status == CLOSE:
            sys.exit()
        return reply.input

    seed = say(hello={"name": "Academy", "version": "API-4", "brains": [HELLO]}).setup.seed
    order = say().rl
    env = gym.make("dqnkit/Banana-v0")
    env.reset(seed=seed)
    while True:
        if order.command == RESET:
            obs, reward, done = env.reset()[0], 0.0, False
        else:
            action = int(order.brains[0].value.actions[0].vector[0])
            obs, reward, _, done, _ = env.step(action)
            if done:  # as Unity does, before it reports the end
                obs = env.reset()[0]
        agent = {"observation": obs, "reward": reward, "done": done, "max_step_reached": done}
        order = say(rl={"brains": [{"key": BRAIN, "value": {"agents": [agent]}}]}).rl


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("install", nargs="?")
    parser.add_argument("--port", type=int)
    parser.add_argument("--recite", type=Path)
    parser.add_argument("--then-hang", action="store_true")
    parser.add_argument("-nographics", action="store_true")
    parser.add_argument("-batchmode", action="store_true")
    options = parser.parse_args()
    if options.install:
        install(options.install)
        return

    import grpc

    channel = grpc.insecure_channel(f"127.0.0.1:{options.port}")
    exchange = channel.unary_unary("/communicator_objects.UnityToExternal/Exchange")
    if options.recite:
        recite(exchange, options.recite)
        time.sleep(600 * options.then_hang)
    else:
        serve_banana(exchange)


if __name__ == "__main__":
    main()
