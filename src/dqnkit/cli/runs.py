"""`train`, `eval` and `configs`."""

import json
import math
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from dqnkit.experiments.shipped import shipped_configs

if TYPE_CHECKING:
    from dqnkit.experiments.saved import SavedPolicy
    from dqnkit.training.evaluation import Evaluation

ConfigName = Annotated[str, Argument(help="A shipped config's name, a YAML file, or a run folder.")]
RunName = Annotated[str, Argument(help="A run folder, a saved file, or a shipped policy's name.")]
Overrides = Annotated[
    list[str] | None, Argument(help="key=value, such as env.kwargs.level=2 or env.id=Other-v0.")
]
TrustCode = Annotated[
    bool, Option("--trust-code", help="Import the code, and read the variables, that a run names.")
]


def train(
    config: ConfigName,
    overrides: Annotated[
        list[str] | None, Argument(help="key=value, such as agent.lr=1e-4.")
    ] = None,
    out: Annotated[Path | None, Option(help="The run folder. Default: a new one in runs/.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on from the folder's checkpoint.")] = False,
    trust_code: TrustCode = False,
) -> None:
    """Train an agent from a config."""
    from dqnkit.cli.log import printed_log
    from dqnkit.cli.progress import follow
    from dqnkit.experiments.config import Config, parse_overrides
    from dqnkit.experiments.run import Run

    run = Run(Config.read(config, parse_overrides(overrides or [])), out, resume, trust_code)
    with printed_log() as console:
        follow(run, console)


def evaluate(
    run: RunName,
    overrides: Overrides = None,
    episodes: Annotated[int, Option(help="How many whole episodes to play.")] = 100,
    seed: Annotated[int | None, Option(help="Default: one that the run never used.")] = None,
    max_steps: Annotated[int | None, Option(help="Cut episodes here. Default: 27,000.")] = None,
    baselines: Annotated[
        bool,
        Option(
            "--baselines", help="Also score random play, constant play and the config's baselines."
        ),
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    trust_code: TrustCode = False,
) -> None:
    """Score a run's best policy."""
    from dqnkit.training.games.evaluation import GameEvaluation

    saved = open_policy(run, overrides, trust_code)
    policy, functions = saved.policy(), saved.baseline_functions() if baselines else {}
    with closing(saved.evaluator()) as evaluator:
        result = evaluator(policy.q_function.q_values, episodes, seed, max_steps)
        others = evaluator.baselines(episodes, seed, max_steps, functions) if baselines else {}
    for warning in result.warnings:
        typer.echo(f"warning: {warning}", err=True)
    if as_json:
        scores: dict[str, Any] = {"mean": result.mean, "median": result.median, "cut": result.cut}
        scores |= {
            name: getattr(result, name).tolist() for name in ("returns", "lengths", "action_shares")
        }
        finite = {name: mean for name, mean in result.info.items() if math.isfinite(mean)}
        scores |= {"stalled": result.stalled, "info": finite}
        scores |= {"steps": saved.steps, "baselines": {name: r.mean for name, r in others.items()}}
        typer.echo(json.dumps(scores))
        return
    typer.echo(f"{saved.file}, at step {saved.steps:,}, over {len(result.returns):,} episodes")
    if isinstance(result, GameEvaluation):
        typer.echo(result.table())
        for name, other in others.items():
            typer.echo(f"{name} would score {other.mean:.1%}")
    else:
        typer.echo(_table({"agent": result} | others))


def _table(results: "dict[str, Evaluation]") -> str:
    """A row for each player, with the means of the numbers in its episodes' last `info`."""
    infos = list(dict.fromkeys(name for each in results.values() for name in each.info))
    rows = [["", "mean", "median", "min", "max", *infos]]
    for name, each in results.items():
        numbers = [each.mean, each.median, each.returns.min(), each.returns.max()]
        cells = [f"{each.info[key]:,.2f}" if key in each.info else "-" for key in infos]
        rows.append([name, *(f"{number:,.2f}" for number in numbers), *cells])
    first, *widths = (max(12, 2 + max(map(len, column))) for column in zip(*rows, strict=True))
    return "\n".join(row[0].ljust(first) + "".join(map(str.rjust, row[1:], widths)) for row in rows)


def open_policy(run: str, overrides: list[str] | None, trust_code: bool) -> "SavedPolicy":
    from dqnkit.experiments.config import parse_overrides
    from dqnkit.experiments.saved import SavedPolicy

    return SavedPolicy(run, trust_code, parse_overrides(overrides or []))


def configs(name: Annotated[str | None, Argument(help="Print this config's YAML.")] = None) -> None:
    """List the shipped configs, or print one."""
    shipped = shipped_configs()
    if name is None:
        for each, file in shipped.items():
            typer.echo(f"{each:22}{file.read_text('utf-8').splitlines()[0].removeprefix('# ')}")
    elif name in shipped:
        typer.echo(shipped[name].read_bytes(), nl=False)
    else:
        from dqnkit.errors import SettingError
        from dqnkit.settings.validation import suggest

        raise SettingError(f"no shipped config is named {name!r}; {suggest(name, shipped)}")
