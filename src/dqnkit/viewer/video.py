"""Streams frames into an mp4 or a gif, through ffmpeg. It needs no display."""

import itertools
import subprocess
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from dqnkit.errors import FileError, SettingError, require
from dqnkit.kernels import Array
from dqnkit.storage.atomic import replacing

MAX_GIF_FPS = 25  # browsers slow a faster one down


def write_video(frames: Iterable[Array], path: Path, fps: float, colours: int = 128) -> int:
    """Write RGB frames of one even size, and count them. A gif gets that many `colours`."""
    if (suffix := path.suffix.lower()) not in (".mp4", ".gif"):
        raise SettingError(f"{path} must end in .mp4 or .gif")
    with replacing(path) as partial:
        if suffix == ".mp4":
            options = ["-preset", "veryfast", "-crf", "20", "-movflags", "+faststart"]
            return _encode(frames, partial, fps, "libx264", "yuv420p", options)
        # The palette needs a pass of its own. A lossless file spares holding every frame for it.
        film, palette = partial.with_suffix(".mkv"), partial.with_suffix(".png")
        options = ["-preset", "ultrafast", "-qp", "0"]
        count = _encode(frames, film, fps, "libx264rgb", "rgb24", options)
        _ffmpeg("-i", film, "-vf", f"palettegen={colours}", palette)
        thinned = f"fps={min(fps, MAX_GIF_FPS)}:eof_action=pass[x];[x][1]paletteuse=dither=none"
        _ffmpeg("-i", film, "-i", palette, "-lavfi", thinned, partial)
        return count


def _encode(
    frames: Iterable[Array], path: Path, fps: float, codec: str, pixels: str, options: list[str]
) -> int:
    ffmpeg, rest = require("imageio_ffmpeg", "video"), iter(frames)
    first, count = next(rest), 0
    writer = ffmpeg.write_frames(
        str(path.absolute()), first.shape[1::-1], fps=fps, codec=codec, pix_fmt_out=pixels,
        quality=None, macro_block_size=2, ffmpeg_log_level="error", output_params=options,
    )  # fmt: skip
    with closing(writer):
        writer.send(None)
        for frame in itertools.chain([first], rest):
            writer.send(frame.tobytes())
            count += 1
    return count


def _ffmpeg(*arguments: str | Path) -> None:
    program = require("imageio_ffmpeg", "video").get_ffmpeg_exe()
    given = [each.absolute() if isinstance(each, Path) else each for each in arguments]
    done = subprocess.run(
        [program, "-nostdin", "-v", "error", *given], capture_output=True, text=True
    )
    if done.returncode:
        raise FileError(f"ffmpeg could not write the gif: {' '.join(done.stderr.split())}")
