"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import errno
import shlex
import signal
import sys

import typer

from dqnkit.cli import games, results, runs, sweeps
from dqnkit.errors import DqnkitError, UntrustedCode

app = typer.Typer(
    help="Train, score and watch Q-learning agents.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(runs.train)
app.command("eval")(runs.evaluate)
app.command()(results.watch)
app.command()(results.report)
app.command()(sweeps.sweep)
app.command()(results.export)
app.command()(runs.configs)
app.command()(games.play)
app.command()(games.check_env)


def main() -> None:
    # A script's background job starts with SIGINT ignored, yet a run stops for it: fail as usual.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, _exit)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, _exit)
    try:
        app(prog_name="dqnkit")
    except UntrustedCode as error:
        command = shlex.join(["dqnkit", *sys.argv[1:], "--trust-code"])
        sys.exit(f"error: {error}. If you trust it, run: {command}")
    except DqnkitError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        sys.exit(f"error: the disk is full: {error}")


def _exit(number: int, frame: object) -> None:
    sys.exit(128 + number)
