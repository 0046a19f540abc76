"""The kernels' cache, and the clock that leaves compiling out."""

import json
import os
import subprocess
import sys

OUTER = """
from dqnkit.kernels import kernel
from toy import middle

@kernel
def answer():
    return middle.doubled()
"""
MIDDLE = """
from dqnkit.kernels import kernel
from toy.inner import NUMBER

@kernel
def doubled():
    return 2 * NUMBER
"""
MAIN = """
import json, logging, time
from dqnkit.kernels import compiling, working_time
from toy.outer import answer

logging.basicConfig(level=logging.INFO)
wall, working = time.monotonic(), working_time()
result = answer()
left_out = time.monotonic() - wall - (working_time() - working)
print(json.dumps([result, compiling.seconds, left_out, compiling.is_active]))
"""


def test_a_kernel_is_compiled_once_and_again_when_a_file_that_it_draws_on_changes(tmp_path):
    def run():
        env = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
        command = [sys.executable, "-c", MAIN]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        result, seconds, left_out, is_active = json.loads(done.stdout)
        assert abs(left_out - seconds) < 0.05 and not is_active
        assert done.stderr.count("compiling kernels") == (seconds > 0)
        return result, seconds > 0

    (package := tmp_path / "toy").mkdir()
    for name, text in {"outer": OUTER, "middle": MIDDLE, "inner": "NUMBER = 1"}.items():
        (package / f"{name}.py").write_text(text)
    assert run() == (2, True)
    assert run() == (2, False)
    (package / "inner.py").write_text("NUMBER = 21")
    assert run() == (42, True)
