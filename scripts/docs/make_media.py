"""Makes the README's pictures in docs/media, from the shipped policies and a real sweep.

python scripts/docs/make_media.py playing [POLICY ...]    needs the video extra
python scripts/docs/make_media.py learning                needs Chromium; trains for a minute
"""

import argparse
import getpass
import itertools
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np

import dqnkit as dq
from dqnkit.experiments.saved import SavedPolicy
from dqnkit.experiments.watch import Performance
from dqnkit.kernels import Array
from dqnkit.viewer.panel import PANEL_WIDTH
from dqnkit.viewer.video import write_video

MEDIA = Path(__file__).parents[2] / "docs" / "media"
SECONDS, FPS, HEIGHT, GAP = 8, 20, 280, 6
CHART_WIDTH, CHART_HEIGHT = 520, 300


def film(policy: str, with_q_values: bool) -> Iterator[Array]:
    """The policy's first episodes, on the default seed, in real time."""
    with closing(Performance(SavedPolicy(policy))) as performance:
        shown = 0
        for count, frame in enumerate(performance.frames(), 1):
            if shown >= (due := int(count * FPS / performance.fps)):
                continue
            frame = frame if with_q_values else frame[:, :-PANEL_WIDTH]
            size = (2 * round(frame.shape[1] * HEIGHT / len(frame) / 2), HEIGHT)
            small = cv2.resize(frame, size, interpolation=cv2.INTER_AREA)
            yield from [small] * (due - shown)
            shown = due


def playing(policies: list[str]) -> None:
    films = [film(policy, with_q_values=policy == "flappy") for policy in policies]
    gap = np.full((HEIGHT, GAP, 3), 255, np.uint8)
    frames = (
        np.hstack([part for frame in row for part in (gap, frame)][1:])
        for row in zip(*films, strict=True)
    )
    write_video(itertools.islice(frames, SECONDS * FPS), MEDIA / "playing.gif", FPS)


def learning() -> None:
    titles = {"returns": "Banana, 5 seeds: training return", "evaluations": "Evaluation score"}
    with tempfile.TemporaryDirectory() as scratch:
        result = dq.sweep("banana", seeds=5, out=Path(scratch, "sweep"))
        print(result)
        figures = dq.report.figures(result.folder)
        page = '<!doctype html><meta charset="utf-8"><body style="margin:0;display:flex">'
        for index, (name, title) in enumerate(titles.items()):
            figure = figures[name].update_traces(showlegend=False, selector={"legendgroup": "0"})
            figure.update_layout(title_text=title, width=CHART_WIDTH, height=CHART_HEIGHT)
            page += figure.to_html(
                {"staticPlot": True}, include_plotlyjs=not index, full_html=False
            )
        (file := Path(scratch, "charts.html")).write_text(page, "utf-8")
        command = [
            "chromium", "--headless", "--hide-scrollbars",
            *["--no-sandbox"] * (getpass.getuser() == "root"),
            "--host-resolver-rules=MAP * ~NOTFOUND", "--force-device-scale-factor=2",
            f"--window-size={2 * CHART_WIDTH},{2 * CHART_HEIGHT}",
            f"--screenshot={scratch}/charts.png", file.as_uri(),
        ]  # fmt: skip
        subprocess.run(command, check=True, capture_output=True)
        picture = cv2.imread(f"{scratch}/charts.png")
    assert picture is not None
    options = [cv2.IMWRITE_PNG_COMPRESSION, 9]
    cv2.imwrite(str(MEDIA / "learning.png"), picture[: 2 * CHART_HEIGHT], options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("picture", choices=["playing", "learning"])
    parser.add_argument("policies", nargs="*", default=["grid", "flappy", "banana"])
    arguments = parser.parse_args()
    MEDIA.mkdir(parents=True, exist_ok=True)
    if arguments.picture == "playing":
        playing(arguments.policies)
    else:
        learning()
