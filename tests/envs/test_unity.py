import json
import socket
import sys
from importlib.util import find_spec
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest
from children import all_end
from unity_stand_in import HELLO, install

from dqnkit.envs.unity import UnityEnv
from dqnkit.envs.unity.protocol import message_class
from dqnkit.errors import EnvError, MissingExtra

pytestmark = unity = pytest.mark.skipif(
    not find_spec("grpc") or sys.platform == "win32", reason="needs the unity extra and a shell"
)

# One exchange, encoded by Unity's own message classes from made-up values.
RECORDED = json.loads((Path(__file__).parents[1] / "data/unity-api4-messages.json").read_text())
SAID = {
    side: [message["hex"] for message in RECORDED if message["from"] == side]
    for side in ("player", "python")
}


def reciting(tmp_path, messages, *options):
    (tmp_path / "script").write_text("\n".join(messages))
    return install(tmp_path / "my player", "--recite", tmp_path / "script", *options)


def shell_player(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def encode(status=200, **output):
    return message_class()(header={"status": status}, output=output).SerializeToString().hex()


def hello(version="API-4", count=1, **changes):
    return encode(hello={"version": version, "brains": [HELLO | changes] * count})


def agents(*agents, global_done=False):
    brains = [{"key": HELLO["name"], "value": {"agents": agents}}]
    return encode(rl={"brains": brains, "global_done": global_done})


def test_the_recorded_exchange_is_read_and_written_byte_for_byte(tmp_path):
    before = set(psutil.Process().children(recursive=True))
    with UnityEnv(reciting(tmp_path, SAID["player"])) as env:
        ours = set(psutil.Process().children(recursive=True)) - before
        ends = [end for process in ours for end in process.net_connections()]
        listening = [end.laddr.ip for end in ends if end.status == psutil.CONN_LISTEN]
        assert listening in (["127.0.0.1"], ["::ffff:127.0.0.1"])
        assert env.observation_space.shape == (37,)
        assert env.action_space == gym.spaces.Discrete(4)
        assert np.array_equal(env.reset(seed=7)[0], np.arange(37) / 64)
        obs, *rest = env.step(2)
        assert obs in env.observation_space
        assert (obs.tolist(), rest) == ([0.5] * 37, [-1, False, False, {}])
        assert env.step(0)[1:] == (1, False, True, {"cut": True})
    assert (tmp_path / "script.replies").read_text().split() == SAID["python"]
    assert all_end(ours)


def test_each_kind_of_ending(tmp_path):
    endings = [agents({"done": True}), agents({"done": True}, global_done=True), agents({}, {})]
    with UnityEnv(reciting(tmp_path, [*SAID["player"][:3], *endings, encode(400)])) as env:
        env.reset()
        with pytest.raises(EnvError, match=r"action 4 is not in .*Discrete\(4\)"):
            env.step(4)
        assert env.step(0)[2:] == (True, False, {})
        assert env.step(0)[2:] == (False, True, {"cut": True})
        with pytest.raises(EnvError, match="has 2 agents"):
            env.step(0)
        with pytest.raises(EnvError, match="quit"):
            env.step(0)


def test_the_player_does_not_dial_through_a_proxy(tmp_path, monkeypatch):
    with socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))  # it refuses every call
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        with UnityEnv(reciting(tmp_path, SAID["player"])) as env:
            assert env.action_space.n == 4


@pytest.mark.parametrize(
    ("greeting", "message"),
    [
        (lambda: hello("API-13"), r"speaks 'API-13'.*ML-Agents 0\.4"),
        (lambda: hello(count=2), "2 external brains"),
        (lambda: hello(action_type=1), "continuous actions"),
        (lambda: hello(observation_size=0), "VisualBanana"),
        (lambda: "ff", "does not speak API-4"),
    ],
)
def test_an_unsuitable_player_is_refused(tmp_path, greeting, message):
    with pytest.raises(EnvError, match=message):
        UnityEnv(reciting(tmp_path, [greeting()]))


def test_a_missing_player_is_explained(tmp_path):
    with pytest.raises(EnvError, match=r"env\.kwargs\.player=PATH"):
        UnityEnv()
    with pytest.raises(EnvError, match="no Unity player at"):
        UnityEnv(tmp_path / "absent")
    (tmp_path / "plain").touch()
    with pytest.raises(EnvError, match=r"chmod \+x"):
        UnityEnv(tmp_path / "plain")


def test_a_player_that_ends_at_launch_is_reported_with_its_exit_code(tmp_path):
    folder = tmp_path / "Banana.app/Contents/MacOS"
    folder.mkdir(parents=True)
    shell_player(folder / "banana", '[ "$1 $2 $3" = "-nographics -batchmode --port" ] && exit 5')
    with pytest.raises(EnvError, match=r"ended \(exit code 5\)"):
        UnityEnv(tmp_path / "Banana.app")


def test_a_player_that_never_calls_is_killed(tmp_path):
    player = shell_player(tmp_path / "player", f"echo $$ > '{tmp_path}/pid'; exec sleep 600")
    with pytest.raises(EnvError, match=r"silent for 2 s.*speaks API-4"):
        UnityEnv(player, timeout=2)
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


def test_a_missing_extra_gives_the_install_command(tmp_path, monkeypatch):
    (tmp_path / "grpc.py").write_text("raise ImportError('absent')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(MissingExtra, match=r"pip install .*\[unity\]"):
        UnityEnv(shell_player(tmp_path / "player", ""))
