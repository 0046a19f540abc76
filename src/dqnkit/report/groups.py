"""Runs that share a config but for the seed, named by the settings that set them apart."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dqnkit.report.records import Metric, Record
from dqnkit.report.shown import short_names, shown_settings
from dqnkit.report.statistics import Estimate, estimate
from dqnkit.settings.validation import convert

# These change nothing that a run learns or scores.
IGNORED = (
    "seed",
    "train.log_every",
    "train.checkpoint_seconds",
    "train.report",
    "train.tensorboard",
)
GAME = (
    "env.id", "env.kwargs", "env.wrappers", "env.buttons", "eval_env", "agent.dataset",
    "agent.eval_opponents",
)  # fmt: skip
MAX_LABEL = 48


@dataclass
class Group:
    name: str  # from its folders
    settings: dict[str, str]  # as text
    differences: dict[str, str]  # the settings that some other group does not share
    runs: list[Record]
    score: Estimate

    @property
    def game(self) -> dict[str, str]:
        """The settings that can change what a baseline scores."""
        return {key: text for key, text in self.settings.items() if key.startswith(GAME)}

    @property
    def label(self) -> str:
        told = " ".join(
            f"{key.partition('.')[2] or key}={text}" for key, text in self.differences.items()
        )
        return told if 0 < len(told) <= MAX_LABEL else self.name


def group(runs: Sequence[Record], metric: Metric = "final") -> list[Group]:
    """Best first. Of two groups with one score, the one that took fewer steps is better.

    A repeat of a seed is no new sample, so it goes into a group of its own.
    """
    metric = convert(metric, Metric, "metric")
    members: dict[tuple[frozenset[tuple[str, str]], int], list[Record]] = {}
    values: dict[frozenset[tuple[str, str]], dict[str, Any]] = {}
    repeats: Counter[Any] = Counter()
    for run, shown in zip(runs, shown_settings(runs), strict=True):
        config, seed = frozenset(_as_texts(shown).items()), as_text(shown.get("seed"))
        repeats[config, seed] += 1
        members.setdefault((config, repeats[config, seed]), []).append(run)
        values[config] = shown
    shared = frozenset.intersection(*values)
    groups, names = [], _names([*members.values()])
    for name, ((config, _), alike) in zip(names, members.items(), strict=True):
        settings = _as_texts(values[config])
        differences = {
            key: f"{value:.5g}" if isinstance(value := values[config][key], float) else text
            for key, text in settings.items()
            if (key, text) not in shared
        }
        groups.append(Group(name, settings, differences, alike, score(alike, metric)))
    return sorted(groups, key=lambda each: rank(each.score, each.runs))


def score(runs: Sequence[Record], metric: Metric) -> Estimate:
    """Over the runs that have a score."""
    scores = [each for run in runs if math.isfinite(each := run.score(metric))]
    return estimate(np.array(scores or [math.nan]))


def rank(score: Estimate, runs: Sequence[Record]) -> tuple[float, float]:
    """A key that sorts the best first."""
    return -np.nan_to_num(score.middle, nan=-math.inf).item(), mean_last(runs, "step")


def mean_last(runs: Sequence[Record], column: str) -> float:
    return sum(run.last(column) for run in runs) / max(len(runs), 1)


def as_text(value: Any) -> str:
    """A setting as it would be typed."""
    if isinstance(value, float):
        return f"{value:.12g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def number(value: Any) -> str:
    """A score or a count, for a table."""
    if not math.isfinite(value):
        return "-"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _as_texts(settings: dict[str, Any]) -> dict[str, str]:
    return {key: as_text(value) for key, value in settings.items() if key not in IGNORED}


def _names(groups: list[list[Record]]) -> list[str]:
    """The folder that holds a group's runs and no others, or else its first run's."""
    held = Counter(run.folder.resolve().parent for runs in groups for run in runs)
    folders: list[Path] = []
    notes = []
    for first, *others in groups:
        parent = first.folder.resolve().parent
        is_theirs = held[parent] == len(others) + 1 and all(
            run.folder.resolve().parent == parent for run in others
        )
        has_home = others and is_theirs and len(groups) > 1
        folders.append(parent if has_home else first.folder)
        notes.append(f" and {len(others)} more" if others and not has_home else "")
    return [name + note for name, note in zip(short_names(folders), notes, strict=True)]
