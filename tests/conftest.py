import logging
import os

import pytest

# Tests run in parallel processes, whose thread pools would fight.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def logger_is_left_as_found():
    """A command that kept its handler would print into whichever test came next."""
    yield
    log = logging.getLogger("dqnkit")
    assert (log.handlers, log.propagate) == ([], True)
