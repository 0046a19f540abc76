"""A config: YAML whose keys are an agent's keywords, and the rules for stopping and evaluating."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from dqnkit.agents.agent import Agent, PathLike
from dqnkit.agents.dqn import DQN
from dqnkit.agents.kinds import AGENTS
from dqnkit.agents.logs import settings_for_dataset
from dqnkit.agents.saving import POLICY_SETTINGS
from dqnkit.envs.manager import STEP_LISTS
from dqnkit.envs.source import EnvSource
from dqnkit.errors import SettingError, UntrustedCode
from dqnkit.experiments import code, typos
from dqnkit.experiments.shipped import shipped_configs
from dqnkit.learning.budget import BUDGETED, settings_for
from dqnkit.processes.cluster import is_elsewhere
from dqnkit.settings import opponents, variables, yaml_io
from dqnkit.settings.describe import describe, has_user_code
from dqnkit.settings.sources import SOURCES, path_of, with_path
from dqnkit.settings.validation import (
    Component,
    Count,
    NonNegative,
    Positive,
    build_steps,
    check,
    convert,
    parameters,
    reject_unknown,
    suggest,
)
from dqnkit.storage.run_folder import CONFIG, holds_run

SECTIONS = ("seed", "env", "eval_env", "agent", "train", "baselines", "reference")
# Keys of the `env` section, and the keywords that they stand for.
ENV_KEYS = {"id": "env", "kwargs": "env_kwargs"} | {
    name: name for name in (*STEP_LISTS, "buttons", "life_loss", "patience")
}
_AS_WRITTEN = (
    "env_kwargs",
    "eval_env",
    "start_from",
)  # an agent has them filled in, or out of date

_PATHS = ("start_from", *SOURCES)


@dataclass
class Train:
    """The `train` section. A run stops at the first limit that it reaches.

    Args:
        steps: The steps to train for. A new run also takes them as its `agent.budget`.
        episodes: A limit on training episodes.
        seconds: A limit on time, over all resumes.
        stop_at: A score that ends the run.
        stop_on: What must reach `stop_at`: an `evaluation`, the mean of the last 100 `training`
            episodes, or in a game the `rating`.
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
    stop_on: Literal["evaluation", "training", "rating"] = "evaluation"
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
    baselines: dict[str, Any]  # a user's functions from observation to action, as written
    reference: dict[str, float]  # known scores, for reports

    @classmethod
    def read(
        cls, source: PathLike | Mapping[str, Any], overrides: Mapping[str, Any] | None = None
    ) -> "Config":
        """From a shipped name, a file, a run folder or a mapping. Override keys are dotted."""
        if isinstance(source, Mapping):
            data, name, folder, is_a_runs = dict(source), "run", Path(), False
        else:
            file = _find(source)
            is_a_runs = file.name == CONFIG and holds_run(file.parent)
            is_a_runs = is_a_runs or Path(source) == file.parent
            name = file.resolve().parent.name if is_a_runs else file.stem
            data, folder = yaml_io.read_file(file, doubt=True), file.parent
        data = _section((typos.words_as_text(data) if is_a_runs else data) or None, "the config")
        for key, value in (overrides or {}).items():
            data = overridden(data, key, value)

        def checked(data: dict[str, Any]) -> Config:
            return cls._from_data(data, name, folder, is_a_runs)

        return checked(typos.settled(data, checked))

    @classmethod
    def _from_data(cls, data: dict[str, Any], name: str, folder: Path, is_a_runs: bool) -> "Config":
        for key in set(data) - set(SECTIONS):
            homes = paths_of(DQN) | {name: f"train.{name}" for name in parameters(Train)}
            if key in homes:
                raise SettingError(f"{key} is not a setting; did you mean {homes[key]}?")
        reject_unknown(data, SECTIONS, "")
        env = data.get("env")
        env = {"id": env} if isinstance(env, str) else _section(env, "env")
        agent = _section(data.get("agent"), "agent")
        if not isinstance(kind := agent.pop("kind", "dqn"), str) or kind not in AGENTS:
            raise SettingError(f"agent.kind cannot be {kind!r}; {suggest(kind, AGENTS)}")
        paths = paths_of(AGENTS[kind])
        _reject_misplaced("env", env, paths)
        _reject_misplaced("agent", agent, paths)
        if env.get("id") is None and agent.get("dataset") is None:
            raise SettingError("env.id is required: a Gymnasium id, or file.py:Class")
        if env.get("id") is None and data.get("eval_env") is not None:  # it is the only env
            env |= _eval_env_section(data["eval_env"])
            data = data | {"eval_env": None}

        settings = {"env": None} | {ENV_KEYS[key]: value for key, value in env.items()} | agent
        settings["seed"] = data.get("seed", 0)
        if data.get("eval_env") is not None:
            settings["eval_env"] = _eval_env_section(data["eval_env"])
        settings = {key: code.anchored(key, value, folder) for key, value in settings.items()}
        for key in settings.keys() & _PATHS:  # a resumed run does not need them to exist
            settings[key] = with_path(
                settings[key],
                lambda path: str(code.located(path, folder) or (folder / path).resolve()),
            )
        for key in settings.keys() & opponents.SETTINGS:
            settings[key] = opponents.with_paths(
                settings[key], lambda path: str(code.located(path, folder) or path)
            )
        train = Train(**check(Train, _section(data.get("train"), "train"), "train."))
        reference = convert(data.get("reference") or {}, dict[str, float], "reference")
        baselines = code.anchored("baselines", _baselines(data.get("baselines")), folder)
        config = cls(name, folder, is_a_runs, AGENTS[kind], settings, train, baselines, reference)
        for key, value in settings.items():
            if key != "eval_env" and not code.code_in(key, value) and not has_user_code(value):
                config._converted(key, value)
        return config

    def keywords(
        self, trust_code: bool = False, only: Iterable[str] | None = None
    ) -> dict[str, Any]:
        """The agent's keywords, or `only` some, with defaults filled in and code imported."""
        defaults = self._defaults()
        names = [name for name in (defaults if only is None else only) if name in defaults]
        written = {name: self.settings[name] for name in names if name in self.settings}
        self.require_trust(written, trust_code)
        return {name: defaults[name] for name in names} | {
            name: self._eval_env(value, trust_code) if name == "eval_env" else self._built(name)
            for name, value in written.items()
        }

    def budgeted_keywords(self, budget: int | None, trust_code: bool = False) -> dict[str, Any]:
        """Those that follow from the budget, with `budget` in place of `train.steps`."""
        config = dataclasses.replace(self, settings={"budget": budget} | self.settings)
        return config.keywords(trust_code, ["budget", *BUDGETED])

    def baseline_functions(self, trust_code: bool = False) -> dict[str, Callable[..., Any]]:
        """By name. Those that were given in Python are not in a run's config to be found."""
        written = {name: each for name, each in self.baselines.items() if not has_user_code(each)}
        self.require_trust(["baselines"], trust_code)
        functions: dict[str, Any] = self._imported("baselines", written, "baselines")
        for name, function in functions.items():
            if not callable(function):
                raise SettingError(f"baselines.{name} must be a function, such as rules.py:play")
        return functions

    def training_keywords(self, trust_code: bool = False) -> dict[str, Any]:
        """All the keywords, once it is checked that they make a run together."""
        keywords = self.keywords(trust_code)
        # The agent settles these itself: by its kind of env, and from the source of its weights.
        unwritten = {"replay", *(POLICY_SETTINGS if keywords["start_from"] else ())}
        unwritten -= set(self.settings)
        keywords = {name: value for name, value in keywords.items() if name not in unwritten}
        self.kind.settings_type(**keywords)
        counts_episodes = self.train.episodes or self.train.stop_on == "training"
        if counts_episodes and keywords.get("dataset") is not None:
            raise SettingError(
                "train.episodes and stop_on: training cannot combine with a dataset: "
                "nothing is played"
            )
        if (warmup := keywords.get("warmup", 0)) >= self.train.steps:
            raise SettingError(
                f"agent.warmup ({warmup:,}) is not less than train.steps ({self.train.steps:,}), "
                "so nothing would be learned"
            )
        return keywords

    def data(
        self, settings: Mapping[str, Any] | None = None, folder: Path | None = None
    ) -> dict[str, Any]:
        """As plain data. With an agent's `settings`, every default is spelled out.

        Paths are absolute, or else as a config in `folder` would name them.
        """

        def plain(name: str, value: Any) -> Any:
            if folder and name in _PATHS:
                value = with_path(value, functools.partial(code.as_seen_from, folder))
            if folder and name in opponents.SETTINGS:
                value = opponents.with_paths(value, functools.partial(code.as_seen_from, folder))
            return code.relative(name, describe(value), folder) if folder else describe(value)

        data: dict[str, Any] = {"seed": None, "env": {}, "agent": {"kind": self.kind.kind}}
        paths = paths_of(self.kind)
        for name, value in (settings or self.settings).items():
            written = self.settings.get(name)
            section, _, key = paths[name].rpartition(".")
            as_written = code.code_in(name, written) or (name in _AS_WRITTEN and written)
            as_written = as_written or (name in SOURCES and path_of(written))
            data.get(section, data)[key] = plain(name, written if as_written else value)
        extras = {"baselines": plain("baselines", self.baselines), "reference": self.reference}
        data["train"] = dataclasses.asdict(self.train)
        return data | {name: section for name, section in extras.items() if section}

    def require_trust(self, names: Iterable[str], trust_code: bool) -> None:
        """Refuse a run's settings that name code, or a variable, which an env could send on."""
        everything = self.settings | {"baselines": self.baselines}
        written = {name: everything[name] for name in names if name in everything}
        needs = [path for name, value in written.items() for path in code.code_in(name, value)]
        needs += [f"the variable {name}" for name in variables.names_in(written)]
        if is_elsewhere(written.get("ray")):
            needs.append(f"the Ray cluster at {written['ray']}")
        if needs and self.is_a_runs and not trust_code:
            raise UntrustedCode(f"{self.folder} needs its own code: {', '.join(needs)}")

    def _defaults(self) -> dict[str, Any]:
        """The value of each keyword if it is not written. Some follow from the budget."""
        defaults = {name: each.default for name, each in parameters(self.kind).items()}
        if "budget" not in defaults:
            return defaults
        budget = self.settings.get("budget", self.train.steps)
        budget = convert(budget, Count | None, "agent.budget")
        # A schedule that is written in part takes the rest from the budget's.
        given = {k: v for k, v in self.settings.items() if k not in ("lr", "epsilon")}
        choose = settings_for if self.settings.get("dataset") is None else settings_for_dataset
        return defaults | choose(budget, given) | {"budget": budget}

    def _built(self, name: str) -> Any:
        path = paths_of(self.kind)[name]
        return self._converted(name, self._imported(name, self.settings[name], path))

    def _eval_env(self, section: dict[str, Any], trust_code: bool) -> Any:
        """With no `id`, it is the training env, and its `kwargs` change that env's."""
        if has_user_code(section):
            raise SettingError("eval_env was given in Python: set eval_env=null, or name it anew")
        kwargs = self._imported("env_kwargs", section.get("kwargs") or {}, "eval_env.kwargs")
        if section.get("id") is None:
            training = self.keywords(trust_code, ["env", "env_kwargs"])
            env, kwargs = training["env"], (training["env_kwargs"] or {}) | kwargs
        else:
            env = self._imported("env", section["id"], "eval_env.id")
        return functools.partial(_make_env, env, **kwargs) if kwargs else env

    def _imported(self, name: str, value: Any, path: str) -> Any:
        def fill(at: str, each: Any, is_argument: bool) -> Any:
            return variables.filled(each, at) if is_argument and type(each) is str else each

        return code.imported(name, code.map_values(value, fill, path), self.folder)

    def _converted(self, name: str, value: Any) -> Any:
        path, declared = paths_of(self.kind)[name], parameters(self.kind)[name]
        if has_user_code(value):
            raise SettingError(f"{path} was given in Python, so it needs dq.load or dq.load_policy")
        if name in STEP_LISTS and value is not None:
            return build_steps(value, STEP_LISTS[name], path)
        if (
            isinstance(value, dict)
            and "kind" not in value
            and isinstance(declared.default, Component)
        ):
            default, fields = describe(self._defaults()[name]), parameters(type(declared.default))
            required = [key for key, field in fields.items() if field.default is field.empty]
            value = {key: default[key] for key in ["kind", *required]} | value
        return convert(value, declared.annotation, path)


def parse_overrides(
    pairs: Iterable[str], parse: Callable[[str, str], Any] | None = None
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
        overrides[key] = (parse or _parse_value)(text, key)
    return overrides


def overridden(data: dict[str, Any], key: str, value: Any) -> dict[str, Any]:
    """A config's data, with `value` at the dotted `key`."""
    return dict(_overridden(data, key.split("."), value, key))


def _parse_value(text: str, key: str) -> Any:
    return yaml_io.parse(text, key, doubt=True) if text.strip() else yaml_io.Doubtful()


def _eval_env_section(value: Any) -> dict[str, Any]:
    section = dict(value) if isinstance(value, dict) else {"id": value}
    reject_unknown(section, ("id", "kwargs"), "eval_env.")
    convert(section.get("kwargs"), dict[str, Any] | None, "eval_env.kwargs")
    return section


def _make_env(env: Any, /, **kwargs: Any) -> Any:
    return EnvSource(env, kwargs).make_bare()


def _baselines(value: Any) -> dict[str, Any]:
    """By name. In a list, or alone, a function goes by its own."""
    if isinstance(value, dict | None):
        return {str(name): each for name, each in (value or {}).items()}
    listed = value if isinstance(value, list | tuple) else [value]
    return {getattr(each, "__name__", str(each).rpartition(":")[2]): each for each in listed}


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


def paths_of(kind: type[Agent]) -> dict[str, str]:
    """Where each keyword stands in a config."""
    in_env = {name: f"env.{key}" for key, name in ENV_KEYS.items()}
    on_top = {"seed": "seed", "eval_env": "eval_env"}
    return {name: f"agent.{name}" for name in parameters(kind)} | in_env | on_top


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
    if isinstance(node, str) and node:  # short for {id: ...} or {kind: ...}
        node = {"id" if path.split(".")[: -len(keys)] in (["env"], ["eval_env"]) else "kind": node}
    if isinstance(node, list):
        raise SettingError(f"{path} reaches into a list: override the whole list")
    node = node if isinstance(node, dict) else {}
    return node | {keys[0]: _overridden(node.get(keys[0]), keys[1:], value, path)}
