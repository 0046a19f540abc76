"""Picks the backend, the device and the precision for a network."""

from typing import Any

import torch
from torch import nn

from dqnkit.backends.autograd import AutogradBackend
from dqnkit.backends.backend import Backend
from dqnkit.backends.dense import DenseBackend
from dqnkit.backends.optimizers import Adam, RMSProp
from dqnkit.errors import SettingError
from dqnkit.networks.cnn import CNN
from dqnkit.networks.mlp import MLP
from dqnkit.spaces.encoding import Encoder

SMALL_NETWORK = 500_000  # parameters; below this, calls cost more than arithmetic


def choose_backend(
    network: nn.Module,
    encoder: Encoder,
    shape: tuple[int, int],
    *,
    optimizer: Any,
    has_target: bool,
    needs_autograd: bool,
    device: str,
    precision: str,
    seed: int,
) -> Backend:
    sizes = (p.numel() for p in network.parameters() if not nn.parameter.is_lazy(p))
    is_small = not encoder.scales and sum(sizes) < SMALL_NETWORK
    place = _device("cpu" if device == "auto" and is_small else device)
    plain = place.type == "cpu" and precision != "bfloat16" and not needs_autograd
    if plain and is_small and type(network) is MLP and isinstance(optimizer, Adam | RMSProp):
        return DenseBackend(network, optimizer, has_target, seed)
    suits_bfloat16 = isinstance(network, CNN) and not needs_autograd and has_bfloat16(place)
    bfloat16 = precision == "bfloat16" or (precision == "auto" and suits_bfloat16)
    return AutogradBackend(
        network, optimizer, has_target, seed,
        encoder=encoder, shape=shape, device=place, bfloat16=bfloat16
    )  # fmt: skip


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def _device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0][:120]
        raise SettingError(f"device {name!r} cannot be used ({reason}): try auto or cpu") from error
