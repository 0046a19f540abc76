"""The choice of a device and the care for a GPU's randomness, with stand-ins for the GPU."""

import pytest
import torch
from learners import learner_on, pixels

from dqnkit.backends import devices
from dqnkit.errors import SettingError

SECOND_GPU = torch.device("cuda:1")


@pytest.fixture
def gpu_without_kernels(monkeypatch):
    ones = torch.ones

    def failing(*shape, device=None, **options):
        if str(device).startswith("cuda"):
            raise RuntimeError("CUDA error: no kernel image is available\nfor more, see ...")
        return ones(*shape, device=device, **options)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", failing)


def test_auto_leaves_a_gpu_that_torch_cannot_use_and_says_why(gpu_without_kernels, caplog):
    learner_on("dense", pixels(10, 10, 4), device="auto")
    assert not caplog.text  # a board is not worth a GPU anyway
    learner_on("dense", pixels(40, 40, 1), device="auto")
    assert "running on the CPU" in caplog.text and "no kernel image" in caplog.text


def test_such_a_gpu_is_refused_when_it_is_asked_for(gpu_without_kernels):
    with pytest.raises(SettingError, match=r"'cuda:1' cannot be used \(CUDA error: no kernel"):
        devices.find_device("cuda:1")


def test_bfloat16_goes_by_the_gpu_that_is_used(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda d: [(7, 5), (8, 6)][d.index])
    assert [devices.has_bfloat16(torch.device("cuda", index)) for index in (0, 1)] == [False, True]


def test_a_gpus_generator_follows_the_saved_state_and_is_put_back(monkeypatch):
    generators = torch.Generator(), torch.Generator()
    monkeypatch.setattr(torch.cuda, "default_generators", generators)
    hosts = [each.get_state() for each in (*generators, torch.default_generator)]

    def draw(stream):
        with stream.in_use():
            return torch.rand(1, generator=generators[1]).item()

    stream, resumed = devices.RandomStream(0, SECOND_GPU), devices.RandomStream(1, SECOND_GPU)
    first = draw(stream)
    assert first == draw(devices.RandomStream(0, SECOND_GPU)) != draw(resumed)
    resumed.state = stream.state
    assert draw(stream) == draw(resumed) != first
    for generator, state in zip((*generators, torch.default_generator), hosts, strict=True):
        assert torch.equal(generator.get_state(), state)


def test_cudnn_is_deterministic_and_without_tf32_only_in_our_passes():
    def flags():
        return torch.backends.cudnn.deterministic, torch.backends.cudnn.allow_tf32

    before = flags()
    with devices.repeatable(SECOND_GPU):
        assert flags() == (True, False)
    assert flags() == before == (False, True)
