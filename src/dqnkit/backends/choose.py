"""Picks the backend, the device and the precision for a network."""

import math

from torch import nn

from dqnkit.backends.autograd import AutogradBackend
from dqnkit.backends.backend import Backend
from dqnkit.backends.dense import DenseBackend
from dqnkit.backends.devices import find_device, has_bfloat16
from dqnkit.backends.optimizers import Adam, RMSProp
from dqnkit.networks.cnn import CNN
from dqnkit.spaces.encoding import Encoder

# Below both of these, a GPU's calls cost more than the CPU's arithmetic.
SMALL_NETWORK, SMALL_IMAGE = 500_000, 24 * 24  # parameters; pixels


def choose_backend(
    network: nn.Module,
    encoder: Encoder,
    shape: tuple[int, int],
    *,
    optimizer: object,
    has_target: bool,
    needs_autograd: bool,
    device: str,
    precision: str,
    seed: int,
) -> Backend:
    """The dense backend wherever it can do the work, and otherwise autograd."""
    place = find_device("cpu" if device == "auto" and _is_small(network, encoder) else device)
    plain = place.type == "cpu" and precision != "bfloat16" and not needs_autograd
    if plain and DenseBackend.takes(network) and isinstance(optimizer, Adam | RMSProp):
        return DenseBackend(network, optimizer, has_target, seed, encoder.shapes)
    suits_bfloat16 = isinstance(network, CNN) and not needs_autograd and has_bfloat16(place)
    bfloat16 = precision == "bfloat16" or (precision == "auto" and suits_bfloat16)
    return AutogradBackend(network, optimizer, has_target, seed, encoder, shape, place, bfloat16)


def _is_small(network: nn.Module, encoder: Encoder) -> bool:
    parameters = sum(p.numel() for p in network.parameters() if not nn.parameter.is_lazy(p))
    pixels = sum(math.prod(encoder.shapes[image][1:]) for image in encoder.scales)
    return parameters < SMALL_NETWORK and pixels < SMALL_IMAGE
