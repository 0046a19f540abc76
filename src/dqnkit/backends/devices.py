"""Finds the device to run on, and makes a GPU's arithmetic repeatable."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

from dqnkit.backends.vectors import FEATURES
from dqnkit.errors import SettingError

log = logging.getLogger("dqnkit")
CPU = torch.device("cpu")
_NOTHING = nullcontext()


def find_device(name: str) -> torch.device:
    """The device of that name, with its index. `auto` is a GPU that works, or else the CPU."""
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return CPU
    try:  # torch finds out only in a kernel that it has none for this GPU
        probe = torch.ones(1, device="cuda" if name == "auto" else name)
        (probe + probe).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0][:120]
        if name != "auto":
            raise SettingError(
                f"device {name!r} cannot be used ({reason}): try auto or cpu"
            ) from error
        log.warning("running on the CPU, since this build of torch cannot use the GPU: %s", reason)
        return CPU
    return probe.device


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and "+avx512bf16" in FEATURES


def repeatable(device: torch.device) -> AbstractContextManager[object]:
    """cuDNN's deterministic algorithms, in true float32 and not in TF32."""
    if device.type != "cuda":
        return _NOTHING
    cudnn = torch.backends.cudnn
    return cudnn.flags(cudnn.enabled, benchmark=False, deterministic=True, allow_tf32=False)


class RandomStream:
    """A network's own random numbers, as for dropout. The host's generators are left as they are.

    A GPU's generator is seeded from the CPU's at each use, so `state` is all there is to save.
    """

    def __init__(self, seed: int, device: torch.device) -> None:
        self.state, self.device = torch.Generator().manual_seed(seed).get_state(), device

    @contextmanager
    def in_use(self) -> Iterator[None]:
        cpu = torch.default_generator
        hosts = [(cpu, cpu.get_state())]
        try:
            cpu.set_state(self.state)
            if self.device.type == "cuda":
                gpu = torch.cuda.default_generators[self.device.index]
                hosts.append((gpu, gpu.get_state()))
                gpu.manual_seed(int(torch.randint(2**62, ())))
            yield
        finally:
            self.state = cpu.get_state()
            for generator, state in hosts:
                generator.set_state(state)
