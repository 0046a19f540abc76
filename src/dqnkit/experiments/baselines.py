"""What random play and each constant action score on a run's env, for its report."""

import json
import logging
from pathlib import Path

from dqnkit.agents.agent import Agent
from dqnkit.storage.atomic import write_text
from dqnkit.storage.run_folder import BASELINES
from dqnkit.training.evaluator import MAX_CONSTANT_BASELINES

log = logging.getLogger("dqnkit")
SHARE = 0.05  # of the steps that training took
MIN_STEPS, MAX_STEPS = 3_000, 100_000


def record_baselines(agent: Agent, folder: Path, episodes: int) -> None:
    """Once for a run, and in few steps. A player whose episodes are too long is left out."""
    if (folder / BASELINES).exists():
        return
    budget = min(max(int(SHARE * agent.steps), MIN_STEPS), MAX_STEPS)
    actions = agent.actions.count
    max_steps = budget // (1 + actions if actions <= MAX_CONSTANT_BASELINES else 1)
    try:
        played = agent.baselines(1, max_steps=max_steps)
        affordable = budget // sum(int(result.lengths[0]) for result in played.values())
        if (episodes := min(episodes, affordable)) > 1:
            played = agent.baselines(episodes, max_steps=max_steps)
    except Exception as error:  # the run itself is whole, and saved
        log.warning("the baselines could not be measured: %s", error)
        return
    scores = {name: result.mean for name, result in played.items() if not result.cut}
    write_text(folder / BASELINES, json.dumps(scores, indent=2) + "\n")
