"""What a sweep is to run: its base config, its space and its seeds."""

import dataclasses
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from dqnkit.agents.agent import PathLike
from dqnkit.errors import SettingError
from dqnkit.experiments.config import Config
from dqnkit.experiments.sweep.space import MAX_RUNS, Point, Range, Space
from dqnkit.settings.describe import describe
from dqnkit.settings.validation import Count, Whole, convert


class SweepPlan:
    """The configs of a sweep. The file is read once, so editing it later changes nothing."""

    def __init__(
        self,
        config: PathLike | Mapping[str, Any],
        space: Mapping[str, Any],
        seeds: int | Iterable[int],
        trials: int | None,
        trust_code: bool,
    ) -> None:
        self.space = Space(space)
        self.base = Config.read(config)
        if self.base.is_a_runs:
            self.base.keywords(trust_code)
        self._data = config if isinstance(config, Mapping) else self.base.data()
        if "seed" in self.space.axes:
            if seeds != 1 or isinstance(listed := self.space.axes.pop("seed"), Range):
                raise SettingError("give either a count with --seeds 3, or a list as seed=1,2,3")
            seeds = [Config.read(self._data, {"seed": seed}).settings["seed"] for seed in listed]
        if not isinstance(seeds, Iterable):
            first = convert(
                self.space.fixed.get("seed", self._data.get("seed")) or 0, Whole, "seed"
            )
            seeds = range(first, first + min(convert(seeds, Count, "seeds"), MAX_RUNS + 1))
        self.seeds = list(dict.fromkeys(convert(seed, Whole, "seed") for seed in seeds))
        self.is_search = trials is not None
        if self.is_search and not self.space.axes:
            raise SettingError(
                "--trials needs something to search, such as agent.lr=log:1e-4..1e-2"
            )
        self.points = self.space.corners() if self.is_search else self.space.grid()
        if not 0 < (count := (trials or len(self.points)) * len(self.seeds)) <= MAX_RUNS:
            raise SettingError(f"a sweep holds from 1 to {MAX_RUNS:,} runs, not {count:,}")
        self.example = self._first_valid()

    def config(self, point: Point, seed: int) -> Config:
        overrides = self.space.fixed | self.space.values(point) | {"seed": seed}
        config = Config.read(self._data, overrides)
        return dataclasses.replace(config, folder=self.base.folder.resolve())

    def identity(self) -> dict[str, Any]:
        axes = {k: vars(a) if isinstance(a, Range) else a for k, a in self.space.axes.items()}
        return {
            "config": describe(dict(self._data)),
            "space": describe({"fixed": self.space.fixed, "axes": axes, "search": self.is_search}),
        }

    def _first_valid(self) -> Config:
        """A misspelt key spoils every point, and is refused before anything runs."""

        def checked(point: Point) -> Config:
            config = self.config(point, self.seeds[0])
            config.training_keywords()
            return config

        for point in self.points[:-1]:
            with suppress(SettingError):
                return checked(point)
        return checked(self.points[-1])
