"""`python scripts/train.py CONFIG [key=value ...]` is `dqnkit train`."""

import sys

from dqnkit.cli import main

if __name__ == "__main__":
    sys.argv.insert(1, "train")
    main()
