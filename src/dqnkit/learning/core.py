"""The core takes experience and gives actions. It knows no env.

A client fills a `StepBatch`, keeps `OpenEpisodes` for it, and repeats three calls:

    actions = core.choose(episodes)    # explores
    core.learn(steps)                  # does the updates that are due
    finished = core.observe(episodes)  # stores what the actions led to, once the batch shows it
"""

from typing import TypeAlias

from dqnkit.learning.deep import DeepCore
from dqnkit.learning.table import TableCore

Core: TypeAlias = DeepCore | TableCore
