"""`report`, `watch` and `export`."""

import itertools
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from dqnkit.cli.runs import Overrides, RunName, TrustCode, open_policy
from dqnkit.errors import SettingError

Metric = Annotated[str, Option(help="A run's score: its final, best or average evaluation.")]
VIDEO_SECONDS = 120


def report(
    runs: Annotated[list[Path], Argument(help="Run folders, or folders that hold runs.")],
    out: Annotated[
        Path | None, Option(help="Default: report.html, in the folder if only one is named.")
    ] = None,
    metric: Metric = "final",
) -> None:
    """Draw runs, finished or not, in one HTML file."""
    from dqnkit.report import write
    from dqnkit.storage.run_folder import REPORT

    default = runs[0] / REPORT if len(runs) == 1 else Path(REPORT)
    typer.echo(f"wrote {write(runs, out or default, metric)}")  # type: ignore[arg-type]


def watch(
    run: RunName,
    overrides: Overrides = None,
    video: Annotated[Path | None, Option(help="Write an .mp4 or .gif, with no window.")] = None,
    episodes: Annotated[int | None, Option(min=1, help="Default: 1 in a video.")] = None,
    seconds: Annotated[
        float | None, Option(min=0, max=1e6, help=f"Default: {VIDEO_SECONDS} in a video.")
    ] = None,
    seed: Annotated[int | None, Option(min=0, help="Default: that of eval.")] = None,
    fps: Annotated[float | None, Option(min=1, max=1000, help="Default: real time.")] = None,
    trust_code: TrustCode = False,
) -> None:
    """Show a run's best policy at play, with its Q-values."""
    from dqnkit.experiments.watch import Performance
    from dqnkit.viewer.video import write_video
    from dqnkit.viewer.window import Window

    if video:
        episodes, seconds = episodes or 1, VIDEO_SECONDS if seconds is None else seconds
    if seconds is not None and not seconds > 0:
        raise SettingError("--seconds must be more than 0")
    with closing(Performance(open_policy(run, overrides, trust_code))) as performance:
        fps = fps or performance.fps
        limit = None if seconds is None else max(round(seconds * fps), 1)
        played = performance.frames(episodes, seed, lambda score: typer.echo(f"score {score:g}"))
        frames = itertools.islice(played, limit)
        if video:
            count = write_video(frames, video, fps)
            note = "; --seconds cut it short" * (count == limit)
            typer.echo(f"wrote {video}, {count / fps:.1f} s long{note}")
        else:
            with Window(f"dqnkit: {run}", fps) as window:
                all(map(window.show, frames))


def export(
    run: RunName,
    file: Annotated[Path, Argument(help="An .onnx or a .safetensors file.")],
    overrides: Overrides = None,
    trust_code: TrustCode = False,
) -> None:
    """Write a run's best policy alone."""
    from dqnkit.experiments.export import export

    export(open_policy(run, overrides, trust_code), file)
    typer.echo(f"wrote {file}, {file.stat().st_size / 1024:,.0f} KiB")
