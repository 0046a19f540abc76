"""Placing runs on a Ray cluster, which is a stand-in here."""

import os
import sys
import threading
from unittest.mock import MagicMock

import pytest

from dqnkit.errors import SettingError
from dqnkit.experiments.sweep import cluster
from dqnkit.experiments.sweep.workers import NoRoom
from dqnkit.processes.local_ray import loopback_only


def node(cpus, gpus=0, alive=True):
    return {"Alive": alive, "Resources": {"CPU": cpus, "GPU": gpus, "memory": 100}}


@pytest.fixture
def ray(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", ray := MagicMock())
    monkeypatch.setitem(sys.modules, "ray._private.runtime_env.packaging", MagicMock())
    ray.exceptions.RayError = ConnectionError
    ray.wait.return_value = (["placed"], [])
    return ray


def workers(cpus=1, gpus=0):
    return cluster.RayWorkers(None, cpus, gpus, threading.Event())


@pytest.mark.parametrize(("cpus", "gpus", "slots"), [(1, 0, 11), (2, 0, 5), (1, 0.4, 4), (1, 2, 1)])
def test_slots_are_counted_node_by_node(ray, cpus, gpus, slots):
    ray.nodes.return_value = [node(3), node(8, 2), node(64, 8, alive=False)]
    assert workers(cpus, gpus).slots == slots


def test_a_run_that_fits_only_the_clusters_total_does_not_wait_for_ever(ray, monkeypatch, caplog):
    monkeypatch.setattr(cluster, "GROW_SECONDS", 0.01)
    ray.nodes.return_value, ray.wait.return_value = [node(2), node(2)], ([], [])
    with pytest.raises(NoRoom, match="no Ray node has the 4 --cpus"), workers(4).lease(1):
        pass
    assert "waiting up to" in caplog.text and ray.kill.called
    ray.is_initialized.return_value = False  # a private Ray cannot grow
    with pytest.raises(SettingError, match="no Ray node has"):
        workers(4)


def test_an_idle_cluster_is_given_time_to_grow(ray):
    ray.nodes.return_value = [node(0)]
    ray.wait.side_effect = [([], []), ([], []), (["placed"], [])]
    with workers(2, 1).lease(1):
        assert ray.wait.call_count == 3


@pytest.mark.parametrize(("gpus", "hidden"), [(0, {"CUDA_VISIBLE_DEVICES": ""}), (0.5, {})])
def test_a_run_that_asks_for_no_gpu_sees_none(ray, gpus, hidden):
    ray.nodes.return_value = [node(2, 1)]
    with workers(gpus=gpus).lease(1):
        assert ray.remote().options.call_args.kwargs["runtime_env"].get("env_vars") == hidden


def test_the_real_ray_has_the_names_that_keep_it_to_this_machine():
    ray = pytest.importorskip("ray")
    before = dict(os.environ), ray._private.node.Node.start_api_server
    with loopback_only():  # nothing is started
        assert ray._private.ray_constants.ENABLE_RAY_CLUSTER is False
        assert ray._private.node.Node.start_api_server(None) is None
    assert (dict(os.environ), ray._private.node.Node.start_api_server) == before


def test_a_ray_without_those_names_is_not_started(ray):
    del ray._private.node.Node.start_api_server
    ray.__version__, ray.is_initialized.return_value = "9", False
    with pytest.raises(SettingError, match="cannot be kept to this machine"):
        workers()
    assert not ray.init.called
