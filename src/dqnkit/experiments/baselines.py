"""What random play, each constant action and a user's functions score on a run's env."""

import json
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from dqnkit.agents.agent import Agent
from dqnkit.agents.recording import estimate
from dqnkit.storage.atomic import write_text
from dqnkit.storage.run_folder import BASELINES
from dqnkit.training.evaluator import MAX_CONSTANT_BASELINES

log = logging.getLogger("dqnkit")
SHARE = 0.05  # of the steps that training took
MIN_STEPS, MAX_STEPS = 3_000, 100_000


def record_baselines(
    agent: Agent, folder: Path, episodes: int, functions: Mapping[str, Callable[..., Any]]
) -> None:
    """A function is measured in full each time, since its author may have changed it."""
    file = folder / BASELINES
    try:
        scores = json.loads(file.read_bytes()) if file.exists() else _built_in(agent, episodes)
        for name, function in functions.items():
            try:
                scores[name] = _score(agent, episodes, function)
            except Exception as error:
                scores.pop(name, None)
                log.warning("the baseline %s could not be measured: %r", name, error)
    except Exception as error:  # the run itself is whole, and saved
        log.warning("the baselines could not be measured: %s", error)
        return
    write_text(file, json.dumps(scores, indent=2) + "\n")


def _score(agent: Agent, episodes: int, function: Callable[..., Any]) -> float:
    if agent.envs is None:
        alike = {name: agent.settings[name] for name in ("gamma", "held_out")}
        return estimate(function, agent.datasets["dataset"], **alike).value
    return agent.baselines(episodes, functions={"": function}, built_in=False)[""].mean


def _built_in(agent: Agent, episodes: int) -> dict[str, float]:
    """In few steps. A player whose episodes are too long is left out."""
    if agent.envs is None:
        return {}
    logs = {f"the {name}": float(data.returns.mean()) for name, data in agent.datasets.items()}
    budget = min(max(int(SHARE * agent.steps), MIN_STEPS), MAX_STEPS)
    actions = agent.actions.count
    max_steps = budget // (1 + actions if actions <= MAX_CONSTANT_BASELINES else 1)
    played = agent.baselines(1, max_steps=max_steps)
    affordable = budget // sum(int(result.lengths[0]) for result in played.values())
    if (episodes := min(episodes, affordable)) > 1:
        played = agent.baselines(episodes, max_steps=max_steps)
    return logs | {name: result.mean for name, result in played.items() if not result.cut}
