"""Shows a run as it goes: a live bar in a terminal, and plain lines in a pipe."""

import math
from collections import deque
from contextlib import closing
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from dqnkit.cli.log import log
from dqnkit.experiments.run import Run

LINE_SECONDS = 5.0  # between plain lines
SPEED_SAMPLES = 25


def follow(run: Run, console: Console) -> None:
    columns = (BarColumn(16), TaskProgressColumn(), TextColumn("{task.description}", markup=False))
    bar = Progress(
        *columns,
        console=console,
        auto_refresh=False,
        transient=True,
        disable=not console.is_terminal,
    )
    samples: deque[tuple[float, int]] = deque(maxlen=SPEED_SAMPLES)
    next_line = 0.0
    with bar, closing(iter(run)) as steps:
        task = bar.add_task("starting", total=run.train.steps)
        for _ in steps:
            samples.append((run.seconds, run.agent.steps))
            if console.is_terminal:
                bar.update(
                    task, completed=run.agent.steps, description=_status(run, samples), refresh=True
                )
            elif run.seconds >= next_line and len(samples) > 1:
                log.info("%s", _status(run, samples))
                next_line = run.seconds + LINE_SECONDS
    best = "" if run.best is None else f"; best evaluation {run.best:g}"
    log.info(
        "%s",
        f"reached train.{run.reason} at step {run.agent.steps:,}, after {run.state.seconds:.1f} s "
        f"({run.agent.steps / run.state.seconds:,.0f} steps/s){best}; saved in {run.folder}",
    )


def _status(run: Run, samples: deque[tuple[float, int]]) -> str:
    (then, earlier), (now, steps) = samples[0], samples[-1]
    speed = (steps - earlier) / (now - then) if now > then else 0.0
    left = max(run.train.steps - steps, 0) / speed if speed else math.inf
    left = min(left, (run.train.seconds or math.inf) - now)
    mean = run.agent.progress().mean_return
    return "  ".join(
        [
            f"step {steps:,}",
            f"{speed:,.0f} steps/s",
            f"{timedelta(seconds=max(round(left), 0)) if left < 1e9 else '?'} left",
            f"return {'-' if math.isnan(mean) else f'{mean:,.5g}'}",
        ]
    )
