"""The kinds of agent, by the names that configs and saved files use."""

from dqnkit.agents.dqn import DQN
from dqnkit.agents.q_learning import QLearning

AGENTS: dict[str, type[DQN | QLearning]] = {agent.kind: agent for agent in (DQN, QLearning)}
