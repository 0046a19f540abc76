"""`sweep`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from dqnkit.cli.results import Metric
from dqnkit.cli.runs import ConfigName, TrustCode


def sweep(
    config: ConfigName,
    space: Annotated[
        list[str] | None,
        Argument(
            help="key=value, key=a,b,c, and with --trials key=low..high or key=log:low..high."
        ),
    ] = None,
    seeds: Annotated[int, Option(help="Runs for each choice of settings.")] = 1,
    trials: Annotated[int | None, Option(help="Search with Optuna, in place of a grid.")] = None,
    metric: Metric = "final",
    prune: Annotated[bool, Option(help="In a search, stop trials that fall behind.")] = True,
    out: Annotated[Path | None, Option(help="The sweep's folder. Default: new, in runs/.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with a stopped sweep.")] = False,
    jobs: Annotated[int | None, Option(help="Runs at once. Default: as many as fit.")] = None,
    cpus: Annotated[int, Option(help="Cores for each run.")] = 1,
    gpus: Annotated[float, Option(help="On Ray, the share of a GPU for each run.")] = 0,
    ray: Annotated[bool, Option("--ray", help="Use a Ray on this machine.")] = False,
    address: Annotated[str | None, Option(help="Use the Ray cluster at this address.")] = None,
    trust_code: TrustCode = False,
) -> None:
    """Train with several seeds and settings, and rank them."""
    from dqnkit.cli.log import printed_log
    from dqnkit.experiments.sweep import parse_space, sweep

    with printed_log():
        result = sweep(
            config, parse_space(space or []), seeds=seeds, trials=trials, metric=metric,  # type: ignore[arg-type]
            prune=prune, out=out, resume=resume, jobs=jobs, cpus=cpus, gpus=gpus,
            ray=address or ray, trust_code=trust_code,
        )  # fmt: skip
    typer.echo(f"\n{result}\n\nreport: {result.report}")
    typer.echo(f"to train the best: dqnkit train {shlex.quote(str(result.best_config))}")
