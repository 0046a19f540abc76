"""Pinned transfers and CUDA graphs."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn


def send(tensor: Tensor, device: torch.device) -> Tensor:
    if device.type != "cuda":
        return tensor.to(device)
    return tensor.pin_memory().to(device, non_blocking=True)


class Graphed:
    """Replays a network's kernels from a CUDA graph: one for each batch size and grad mode.

    Only for networks with no dropout, statistics or control flow. The next call overwrites the
    result.
    """

    def __init__(self, network: nn.Module) -> None:
        self.network = network
        self.graphs: dict[tuple[int, bool], Callable[..., Tensor]] = {}

    def __call__(self, inputs: Tensor | dict[str, Tensor]) -> Tensor:
        names = list(inputs) if isinstance(inputs, dict) else None
        tensors = tuple(inputs.values()) if isinstance(inputs, dict) else (inputs,)
        key = (len(tensors[0]), torch.is_grad_enabled())
        if key not in self.graphs:
            capture: Any = torch.cuda.make_graphed_callables if key[1] else _capture_forward
            examples = tuple(tensor.clone() for tensor in tensors)
            self.graphs[key] = capture(_Positional(self.network, names), examples)
        return self.graphs[key](*tensors)


class _Positional(nn.Module):
    """Takes tensors by position, as graphs need; and is the module that torch patches."""

    def __init__(self, network: nn.Module, names: list[str] | None) -> None:
        super().__init__()
        self.network, self.names = network, names

    def forward(self, *tensors: Tensor) -> Tensor:
        return self.network(
            dict(zip(self.names, tensors, strict=True)) if self.names else tensors[0]
        )


def _capture_forward(network: nn.Module, static: tuple[Tensor, ...]) -> Any:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):  # libraries must set themselves up outside the capture
        for _ in range(3):
            network(*static)
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = network(*static)

    def replay(*tensors: Tensor) -> Tensor:
        for destination, tensor in zip(static, tensors, strict=True):
            destination.copy_(tensor)
        graph.replay()
        return outputs

    return replay
