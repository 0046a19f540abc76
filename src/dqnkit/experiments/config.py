"""A config: YAML whose keys are an agent's keywords, and the rules for stopping and evaluating."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from dqnkit.agents import dqn, q_learning  # noqa: F401  # the kinds of agent
from dqnkit.agents.agent import Agent, PathLike
from dqnkit.envs.task import STEP_LISTS
from dqnkit.errors import SettingError, UntrustedCode
from dqnkit.experiments import code
from dqnkit.experiments.shipped import shipped_configs
from dqnkit.settings import yaml_io
from dqnkit.settings.validation import (
    Component,
    Count,
    NonNegative,
    Positive,
    build_steps,
    check,
    convert,
    describe,
    has_user_code,
    parameters,
    reject_unknown,
    suggest,
)
from dqnkit.storage.run_folder import CONFIG, holds_run

SECTIONS = ("seed", "env", "agent", "train", "reference")
# Keys of the `env` section, and the keywords that they stand for.
ENV_KEYS = {"id": "env", "kwargs": "env_kwargs"} | {
    name: name for name in (*STEP_LISTS, "buttons", "life_loss", "patience")
}


@dataclass
class Train:
    """The `train` section. A run stops at the first limit that it reaches.

    Args:
        steps: The budget of steps.
        episodes: A limit on training episodes.
        seconds: A limit on time, over all resumes.
        stop_at: A score that ends the run.
        stop_on: What must reach `stop_at`: an `evaluation`, or the mean of the last 100
            `training` episodes.
        eval_every: Steps between evaluations, which keep the best policy; null makes none.
        eval_episodes: Episodes in an evaluation.
        log_every: Steps between rows of `metrics.csv`. Default: a 200th of `steps`.
        checkpoint_seconds: Time between checkpoints. Default: 30, or 20 times what one takes.
        report: Write `report.html` when the run finishes.
        tensorboard: Also write the metrics for TensorBoard.
    """

    steps: Count = 100_000
    episodes: Count | None = None
    seconds: Positive | None = None
    stop_at: float | None = None
    stop_on: Literal["evaluation", "training"] = "evaluation"
    eval_every: Count | None = 10_000
    eval_episodes: Count = 10
    log_every: Count | None = None
    checkpoint_seconds: NonNegative | None = None
    report: bool = True
    tensorboard: bool = False


@dataclass
class Config:
    """Read and checked as far as can be without importing the user's code."""

    name: str
    folder: Path  # where its code is looked for
    is_a_runs: bool  # read from a run folder, which may be a stranger's
    kind: type[Agent]
    settings: dict[str, Any]  # the agent's keywords, as they were written
    train: Train
    reference: dict[str, float]  # known scores, for reports

    @classmethod
    def read(
        cls, source: PathLike | Mapping[str, Any], overrides: Mapping[str, Any] | None = None
    ) -> "Config":
        """From a shipped name, a file, a run folder or a mapping. Override keys are dotted."""
        if isinstance(source, Mapping):
            return cls._from_data(dict(source), overrides or {}, "run", Path(), False)
        file = _find(source)
        is_a_runs = file.name == CONFIG and holds_run(file.parent)
        is_a_runs = is_a_runs or Path(source) == file.parent
        name = file.resolve().parent.name if is_a_runs else file.stem
        return cls._from_data(
            yaml_io.read_file(file), overrides or {}, name, file.parent, is_a_runs
        )

    @classmethod
    def _from_data(
        cls, data: Any, overrides: Mapping[str, Any], name: str, folder: Path, is_a_runs: bool
    ) -> "Config":
        data = _section(data, "the config")
        for key, value in overrides.items():
            data = _overridden(data, key.split("."), value, key)
        for key in set(data) - set(SECTIONS):
            homes = _paths(dqn.DQN) | {name: f"train.{name}" for name in parameters(Train)}
            if key in homes:
                raise SettingError(f"{key} is not a setting; did you mean {homes[key]}?")
        reject_unknown(data, SECTIONS, "")
        env = data.get("env")
        env = {"id": env} if isinstance(env, str) else _section(env, "env")
        agent = _section(data.get("agent"), "agent")
        kinds = Agent.kinds()
        if not isinstance(kind := agent.pop("kind", "dqn"), str) or kind not in kinds:
            raise SettingError(f"agent.kind cannot be {kind!r}; {suggest(kind, kinds)}")
        paths = _paths(kinds[kind])
        _reject_misplaced("env", env, paths)
        _reject_misplaced("agent", agent, paths)
        if env.get("id") is None:
            raise SettingError("env.id is required: a Gymnasium id, or file.py:Class")

        settings = {ENV_KEYS[key]: value for key, value in env.items()} | agent
        settings["seed"] = data.get("seed", 0)
        settings = {key: code.anchored(key, value, folder) for key, value in settings.items()}
        train = Train(**check(Train, _section(data.get("train"), "train"), "train."))
        reference = convert(data.get("reference") or {}, dict[str, float], "reference")
        config = cls(name, folder, is_a_runs, kinds[kind], settings, train, reference)
        for key, value in settings.items():
            if not code.code_in(key, value) and not has_user_code(value):
                config._converted(key, value)
        return config

    def keywords(
        self, trust_code: bool = False, only: Iterable[str] | None = None
    ) -> dict[str, Any]:
        """The agent's keywords, or `only` some, with defaults filled in and code imported."""
        declared = parameters(self.kind)
        names = [name for name in (declared if only is None else only) if name in declared]
        written = {name: self.settings[name] for name in names if name in self.settings}
        paths = [path for name, value in written.items() for path in code.code_in(name, value)]
        if paths and self.is_a_runs and not trust_code:
            raise UntrustedCode(f"{self.folder} needs its own code: {', '.join(paths)}")
        return {name: declared[name].default for name in names} | {
            name: self._converted(name, code.imported(name, value, self.folder))
            for name, value in written.items()
        }

    def training_keywords(self, trust_code: bool = False) -> dict[str, Any]:
        """All the keywords, once it is checked that they make a run together."""
        keywords = self.keywords(trust_code)
        self.kind.check_together(keywords)
        if (warmup := keywords.get("warmup", 0)) >= self.train.steps:
            raise SettingError(
                f"agent.warmup ({warmup:,}) is not less than train.steps ({self.train.steps:,}), "
                "so nothing would be learned"
            )
        return keywords

    def data(self, settings: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """As plain data. With an agent's `settings`, every default is spelled out."""
        data: dict[str, Any] = {"seed": None, "env": {}, "agent": {"kind": self.kind.kind}}
        paths = _paths(self.kind)
        for name, value in (settings or self.settings).items():
            written = self.settings.get(name)
            section, _, key = paths[name].rpartition(".")
            data.get(section, data)[key] = describe(
                written if code.code_in(name, written) else value
            )
        extras = {"reference": self.reference} if self.reference else {}
        return data | {"train": dataclasses.asdict(self.train)} | extras

    def _converted(self, name: str, value: Any) -> Any:
        path, declared = _paths(self.kind)[name], parameters(self.kind)[name]
        if has_user_code(value):
            raise SettingError(f"{path} was given in Python, so it needs dq.load or dq.load_policy")
        if name in STEP_LISTS and value is not None:
            return build_steps(value, STEP_LISTS[name], path)
        if (
            isinstance(value, dict)
            and "kind" not in value
            and isinstance(declared.default, Component)
        ):
            default, fields = describe(declared.default), parameters(type(declared.default))
            required = [key for key, field in fields.items() if field.default is field.empty]
            value = {key: default[key] for key in ["kind", *required]} | value
        return convert(value, declared.annotation, path)


def parse_overrides(
    pairs: Iterable[str], parse: Callable[[str, str], Any] = yaml_io.parse
) -> dict[str, Any]:
    """`key=value` texts. `parse(value, key)` reads a value; by default, as YAML."""
    overrides = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not (key and equals):
            raise SettingError(
                f"{pair!r} is not an override: write key=value, such as agent.lr=1e-4"
            )
        if key in overrides:
            raise SettingError(f"{key} is repeated among the overrides")
        overrides[key] = parse(text, key)
    return overrides


def _find(source: PathLike) -> Path:
    path, shipped = Path(source), shipped_configs()
    if path.is_file():
        return path
    if str(source) in shipped:
        return shipped[str(source)]
    if (path / CONFIG).is_file():
        return path / CONFIG
    raise SettingError(
        f"{source} is neither a file, a run nor a shipped config; {suggest(source, shipped)}"
    )


def _paths(kind: type[Agent]) -> dict[str, str]:
    """Where each keyword stands in a config."""
    in_env = {name: f"env.{key}" for key, name in ENV_KEYS.items()}
    return {name: f"agent.{name}" for name in parameters(kind)} | in_env | {"seed": "seed"}


def _reject_misplaced(section: str, values: dict[str, Any], paths: dict[str, str]) -> None:
    for key in values:
        if key in paths and paths[key] != f"{section}.{key}":
            raise SettingError(f"{section}.{key} is not a setting; did you mean {paths[key]}?")
    keys = [
        path.removeprefix(f"{section}.")
        for path in paths.values()
        if path.startswith(f"{section}.")
    ]
    reject_unknown(values, [*keys, "kind"] if section == "agent" else keys, f"{section}.")


def _section(value: Any, name: str) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise SettingError(f"{name} must be a mapping of keys to values, not {value!r:.60}")
    return dict(value or {})


def _overridden(node: Any, keys: list[str], value: Any, path: str) -> Any:
    if not keys:
        return value
    if isinstance(node, Component):
        node = describe(node)
    if isinstance(node, str):  # short for {id: ...} or {kind: ...}
        node = {"id" if path.split(".")[: -len(keys)] == ["env"] else "kind": node}
    if isinstance(node, list):
        raise SettingError(f"{path} reaches into a list: override the whole list")
    node = node if isinstance(node, dict) else {}
    return node | {keys[0]: _overridden(node.get(keys[0]), keys[1:], value, path)}
