"""What one run folder says. It takes no lock, so a run in progress can be read."""

import json
import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

from dqnkit.errors import FileError
from dqnkit.kernels import Array
from dqnkit.learning.scoreboard import WINDOW
from dqnkit.settings import yaml_io
from dqnkit.storage import tables
from dqnkit.storage.run_folder import BASELINES, CONFIG, TABLES

Places: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
Table: TypeAlias = dict[str, Array]
Metric: TypeAlias = Literal["final", "best", "average"]


@dataclass
class Record:
    """A run's config, and its tables by column."""

    folder: Path
    config: dict[str, Any]
    episodes: Table  # whole ones only: those that `patience` abandoned have no score
    metrics: Table
    evaluations: Table
    baselines: dict[str, float]  # measured
    reference: dict[str, float]  # quoted by the config

    @classmethod
    def read(cls, folder: Path) -> "Record":
        config = yaml_io.read_file(folder / CONFIG)
        read = {name: tables.read(folder / f"{name}.csv", TABLES[name]) for name in TABLES}
        whole = read["episodes"]["whole"] != 0
        read["episodes"] = {name: cells[whole] for name, cells in read["episodes"].items()}
        try:
            file = folder / BASELINES
            baselines = _scores(json.loads(file.read_bytes()) if file.exists() else {})
            reference = _scores(config.pop("reference", {}))
            config.pop("baselines", None)
        except (OSError, ValueError, TypeError, AttributeError) as error:
            raise FileError(f"{folder} holds a damaged run: {error}") from error
        return cls(folder, config, **read, baselines=baselines, reference=reference)

    @property
    def settings(self) -> dict[str, Any]:
        """The config, by dotted key."""
        return dict(flattened(self.config))

    def last(self, column: str) -> float:
        """How far the run has come, in `step` or `seconds`."""
        tables = (self.episodes, self.metrics, self.evaluations)
        return max(float(table[column].max(initial=0)) for table in tables)

    def score(self, metric: Metric = "final") -> float:
        """The last evaluation, the best, or their average over the budget of steps.

        A run that stopped early keeps its last score for the rest of the budget. With no
        evaluation, the score is the mean of the last 100 training episodes.
        """
        steps, means = self.evaluations["step"], self.evaluations["mean"]
        if not len(means):
            returns = self.episodes["return"][-WINDOW:]
            return float(returns.mean()) if len(returns) else math.nan
        if metric == "average":
            ends = [0, *steps[:-1], max(steps[-1], self.settings.get("train.steps", 0))]
            return float(np.average(means, weights=np.diff(ends)))
        return float(means.max() if metric == "best" else means[-1])


def read(*places: Places) -> list[Record]:
    """The runs in these folders, and in the folders below them."""
    folders: dict[Path, Path] = {}
    for place in places:
        for path in map(Path, [place] if isinstance(place, str | os.PathLike) else place):
            found = sorted(file.parent for file in path.rglob(CONFIG))
            if not (runs := [each for each in found if (each / "episodes.csv").exists()]):
                cause = "holds no run" if path.exists() else "does not exist"
                raise FileError(f"{path} {cause}: name a run folder, or a folder of runs")
            folders |= {folder.resolve(): folder for folder in runs}
    if not folders:
        raise FileError("there is no run to read: name a run folder, or a folder of runs")
    return [Record.read(folder) for folder in folders.values()]


def _scores(scores: dict[Any, Any]) -> dict[str, float]:
    return {str(name): float(score) for name, score in scores.items()}


def flattened(node: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in node.items():
        if isinstance(value, dict) and value:
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
