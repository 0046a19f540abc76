"""Self-play: what it learns, and how fast it steps.

python scripts/benchmarks/self_play.py tictactoe --seeds 1 2 3 4 5
python scripts/benchmarks/self_play.py connect-four runs/connect-four
python scripts/benchmarks/self_play.py speed
"""

import argparse
import copy
import logging
import time
from collections.abc import Callable
from typing import Any

import pettingzoo

import dqnkit as dq

TICTACTOE, CONNECT_FOUR = "classic/tictactoe_v3", "classic/connect_four_v3"
HIDDEN, BATCH, TRAIN_EVERY, WARMUP, CAPACITY = [128, 128], 64, 4, 1000, 100_000


def lines_of_play(agent: dq.DQN, game: Any, seat: str) -> tuple[int, int]:
    """How many lines the agent loses from here, and how many there are, over all replies."""
    obs, reward, is_over, _, _ = game.last()
    if is_over:
        return int(reward < 0 if game.agent_selection == seat else reward > 0), 1
    moves = [agent.act(obs)] if game.agent_selection == seat else obs["action_mask"].nonzero()[0]
    lost = lines = 0
    for move in moves:
        after = copy.copy(game)
        shared = ("action_spaces", "observation_spaces")
        vars(after).update(copy.deepcopy({k: v for k, v in vars(game).items() if k not in shared}))
        after.step(move)
        more_lost, more_lines = lines_of_play(agent, after, seat)
        lost, lines = lost + more_lost, lines + more_lines
    return lost, lines


def tictactoe(seeds: list[int], steps: int) -> None:
    for seed in seeds:
        began = time.process_time()
        agent = dq.DQN(TICTACTOE, seed=seed).learn(steps)
        took = time.process_time() - began
        game = pettingzoo.make("aec", TICTACTOE).unwrapped
        game.reset()
        walked = (lines_of_play(agent, game, seat) for seat in game.possible_agents)
        lost = " and ".join(f"{lost} of {lines}" for lost, lines in walked)
        print(f"seed {seed}: loses {lost} lines from the two seats; {took:.0f} s of CPU time")


def connect_four(run: str, games: int) -> None:
    opponents = ["random", "connect-four-minimax"]
    print(dq.evaluate(dq.load_policy(run), CONNECT_FOUR, games, opponents=opponents).table())


def ours(game: str) -> Callable[[int], object]:
    agent = dq.DQN(
        game, preprocess=[{"drop": "action_mask"}, "flatten"], hidden=HIDDEN, double=True,
        dueling=False, layer_norm=False, n_step=1, batch_size=BATCH, train_every=TRAIN_EVERY,
        warmup=WARMUP, replay=dq.Uniform(CAPACITY), epsilon=0.1, opponents="self",
        random_openings=0, seed=0,
    )  # fmt: skip
    return agent.learn(WARMUP + 1).learn


def tianshou(game: str) -> Callable[[int], object]:
    """Its multi-agent DQN with one learner in both seats, driven without its trainer's logging."""
    from tianshou.algorithm import DQN
    from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
    from tianshou.algorithm.multiagent.marl import MultiAgentOffPolicyAlgorithm
    from tianshou.algorithm.optim import AdamOptimizerFactory
    from tianshou.data import Collector, VectorReplayBuffer
    from tianshou.env import DummyVectorEnv, PettingZooEnv
    from tianshou.utils.net.common import Net
    from tianshou.utils.torch_utils import policy_within_training_step

    logging.getLogger("tianshou").setLevel(logging.ERROR)  # it warns after each game of two
    env = PettingZooEnv(pettingzoo.make("aec", game).unwrapped)  # as dqnkit plays it
    shape = env.observation_space["observation"].shape
    network = Net(state_shape=shape, action_shape=env.action_space.n, hidden_sizes=HIDDEN)
    policy = DiscreteQLearningPolicy(model=network, action_space=env.action_space, eps_training=0.1)
    learner = DQN(policy=policy, optim=AdamOptimizerFactory(lr=1e-3), target_update_freq=100)
    algorithm = MultiAgentOffPolicyAlgorithm(algorithms=[learner, learner], env=env)
    buffer = VectorReplayBuffer(CAPACITY, 1)
    collector = Collector(algorithm, DummyVectorEnv([lambda: env]), buffer, exploration_noise=True)
    collector.reset()
    collector.collect(n_step=WARMUP)

    def learn(steps: int) -> None:
        """An update splits its batch by seat, and takes a gradient step on each part."""
        with policy_within_training_step(algorithm.policy):
            for _ in range(steps // (2 * TRAIN_EVERY)):
                collector.collect(n_step=2 * TRAIN_EVERY)
                algorithm.update(buffer, 2 * BATCH)

    return learn


def speed(seconds: float) -> None:
    """The libraries take turns, and each one's figure is the median of three."""
    for game in (TICTACTOE, CONNECT_FOUR):
        learners = {"dqnkit": ours(game), "Tianshou": tianshou(game)}
        rates: dict[str, list[float]] = {name: [] for name in learners}
        for _ in range(4):
            for name, learn in learners.items():
                began, steps = time.process_time(), 0
                while (took := time.process_time() - began) < seconds:
                    learn(80)
                    steps += 80
                rates[name].append(steps / took)
        first, second = (sorted(each[1:])[1] for each in rates.values())  # after a warm-up
        print(f"{game}: {first:,.0f} against {second:,.0f} steps/s, {first / second:.1f} times")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    (command := commands.add_parser("tictactoe")).set_defaults(do=tictactoe)
    command.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    command.add_argument("--steps", type=int, default=300_000)
    (command := commands.add_parser("connect-four")).set_defaults(do=connect_four)
    command.add_argument("run")
    command.add_argument("--games", type=int, default=2000)
    (command := commands.add_parser("speed")).set_defaults(do=speed)
    command.add_argument("--seconds", type=float, default=1.0)
    arguments = vars(parser.parse_args())
    arguments.pop("do")(**arguments)


if __name__ == "__main__":
    main()
