"""Trains the policies that ship in the wheel, or those named, each from its config."""

import shutil
import sys
import tempfile
from pathlib import Path

import dqnkit as dq
from dqnkit.envs.games import GAMES
from dqnkit.storage.run_folder import BEST

POLICIES = Path(__file__).parents[2] / "src" / "dqnkit" / "policies"


def main() -> None:
    POLICIES.mkdir(exist_ok=True)
    for name in sys.argv[1:] or GAMES:
        with tempfile.TemporaryDirectory() as folder:
            run = dq.run(name, {"train.report": False}, Path(folder, name))
            shutil.copyfile(run.folder / BEST, POLICIES / f"{name}.safetensors")
            print(f"{name}: best evaluation {run.best:g}, in {run.seconds:.1f} s", flush=True)


if __name__ == "__main__":
    main()
