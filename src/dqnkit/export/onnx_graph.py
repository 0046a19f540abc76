"""A whole policy as one torch module, for export: preprocessing, encoding, network and rule."""

import copy
import functools
import operator
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from dqnkit.agents.policy import Policy
from dqnkit.errors import SettingError, opencv
from dqnkit.export.onnx_masks import ObservedMask
from dqnkit.learning.network import QNetwork
from dqnkit.learning.table import Table
from dqnkit.networks.cnn import CNN
from dqnkit.networks.layers import BuiltIn
from dqnkit.rules.categorical import Categorical
from dqnkit.rules.quantile import Quantile
from dqnkit.rules.rule import Rule
from dqnkit.settings.describe import describe
from dqnkit.spaces import preprocess
from dqnkit.spaces.encoding import VECTOR, Leaf
from dqnkit.spaces.layout import Layout, is_image
from dqnkit.spaces.memory import MEMORY
from dqnkit.spaces.preprocess import ImageStep

STATE = "state"
_LAYOUTS = (preprocess.ChannelsFirst, preprocess.ChannelsLast, preprocess.Flatten)
_LUMA = (9798, 19235, 3735)  # OpenCV's weights for 8-bit images, in 32,768ths


class PolicyGraph(nn.Module):
    """Takes a tensor for each array in an observation: (batch, ...), or (batch, frames, ...).

    A step that the user wrote cannot be traced. It and the steps ahead of it stay outside, in
    `before`, along with those that act on the env.
    """

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.encoder = encoder = policy.encoder
        self.steps, outside = _split(encoder.steps)
        on_env = [
            s for s in encoder.preprocess if isinstance(s, preprocess.Skip | preprocess.MaxPool)
        ]
        chosen = [step for step in outside if any(step is each for each in encoder.preprocess)]
        self.before = describe(on_env + chosen)
        indices = np.arange(policy.actions.count)
        self.choices = policy.actions.many(indices)
        self.actions = torch.from_numpy(indices if self.choices.dtype.kind == "U" else self.choices)

        obs = copy.deepcopy(encoder.space).sample()
        for step in outside:
            obs = step(obs)
        lead = (2, encoder.depth) if encoder.depth > 1 else (2,)
        self.examples = {}
        for leaf in encoder.leaves:
            array = torch.tensor(np.array(functools.reduce(operator.getitem, leaf.path, obs)))
            name = ".".join(["obs", *map(str, leaf.path)])
            self.examples[name] = array.expand(*lead, *array.shape).contiguous()
        self.observed_mask = ObservedMask(encoder.space, policy.actions, encoder.depth)
        self.examples |= self.observed_mask.examples
        values = policy.q_function
        self.has_memory = isinstance(values, QNetwork) and bool(values.memory)
        if isinstance(values, QNetwork) and values.memory:
            self.examples[STATE] = torch.zeros(2, policy.actions.count + values.memory)
        self.values = (
            _Table(values) if isinstance(values, Table) else _Network(cast(QNetwork, values))
        )
        self.one_hot = not isinstance(values, Table)
        self.dtype = getattr(torch, encoder.dtype.name) if self.one_hot else torch.float64

    def forward(self, arrays: list[Tensor], mask: Tensor | None = None) -> tuple[Tensor, ...]:
        """Every action's Q-value, the best action that the masks allow, and any next state."""
        inputs = self._inputs(arrays[: len(self.encoder.leaves)])
        if self.has_memory:
            inputs[MEMORY] = nn.functional.pad(arrays[-1], (0, 1))
        q_values, *states = self.values.forward(inputs)
        allowed = torch.ones_like(q_values, dtype=torch.bool) if mask is None else mask
        allowed = self.observed_mask(dict(zip(self.examples, arrays, strict=True)), allowed)
        best = torch.where(allowed, q_values, -torch.inf).argmax(dim=1)
        taken = (best[:, None] == torch.arange(len(self.actions))).float()
        next_states = (torch.cat([taken, state], dim=1) for state in states)
        return q_values, self.actions.index_select(0, best), *next_states

    def _inputs(self, arrays: list[Tensor]) -> dict[str, Tensor]:
        encoder, parts, numbers = self.encoder, {}, []
        for leaf, array in zip(encoder.leaves, arrays, strict=True):
            frames = array.flatten(0, 1) if encoder.depth > 1 else array
            is_bytes = frames.dtype == torch.uint8
            if not leaf.is_category:
                frames = frames.to(torch.float32 if leaf.is_image else self.dtype)
            for step in self.steps:
                if isinstance(step, Layout):
                    frames = _laid_out(frames, step.axes.get(leaf.path))
                elif is_image(tuple(frames.shape[1:])) and not leaf.is_category:
                    frames = _apply(step, frames, is_bytes)
            if leaf.is_image:
                parts[leaf.name] = frames.permute(0, 3, 1, 2)
            else:
                numbers.append(self._numbers(leaf, frames.reshape(-1, leaf.size)))
        if numbers:
            parts[VECTOR] = torch.cat(numbers, dim=1)
        for name, part in parts.items():
            part = part.reshape(-1, encoder.depth, part.shape[1:].numel())
            if encoder.difference:
                part = part[:, 1:] - part[:, :-1]
            parts[name] = part.reshape(-1, *encoder.shapes[name])
        return parts

    def _numbers(self, leaf: Leaf, flat: Tensor) -> Tensor:
        if not (leaf.is_category and self.one_hot):
            return flat.to(self.dtype)
        members = [np.arange(low, high + 1) for low, high in zip(leaf.low, leaf.high, strict=True)]
        columns = np.repeat(np.arange(leaf.size), list(map(len, members)))
        wanted = torch.tensor(np.concatenate(members).astype(np.int64))
        return (flat.long().index_select(1, torch.tensor(columns)) == wanted).to(self.dtype)


class _Network(nn.Module):
    def __init__(self, values: QNetwork) -> None:
        super().__init__()
        self.network = copy.deepcopy(values.module).cpu()
        self.rule: Any = values.rule
        self.reads = getattr(self.rule.q_values, "__func__", None)
        if self.reads not in (Rule.q_values, Quantile.q_values, Categorical.q_values):
            raise SettingError(
                f"{type(self.rule).__name__} has a q_values of its own, which ONNX cannot hold: "
                "export to .safetensors"
            )
        self.scales = {} if isinstance(self.network, CNN) else values.encoder.scales

    def forward(self, parts: dict[str, Tensor]) -> tuple[Tensor, ...]:
        parts = parts | {name: parts[name] * scale for name, scale in self.scales.items()}
        if MEMORY in parts:
            outputs, states = cast(BuiltIn, self.network).unroll(parts)
            return self._q_values(outputs), states
        return (
            self._q_values(self.network(parts if len(parts) > 1 else next(iter(parts.values())))),
        )

    def _q_values(self, outputs: Tensor) -> Tensor:
        outputs = outputs.flatten(1).unflatten(1, (-1, self.rule.outputs_per_action))
        if self.reads is Categorical.q_values:
            return (outputs.softmax(dim=2) * torch.tensor(self.rule.support)).sum(dim=2)
        return outputs.mean(dim=2) if self.reads is Quantile.q_values else outputs[:, :, 0]


class _Table(nn.Module):
    def __init__(self, values: Table) -> None:
        super().__init__()
        self.table = torch.tensor(values.table)
        self.low, self.density, counts = (torch.tensor(column) for column in values.axes.T)
        self.last = counts - 1
        self.strides = (counts.flip(0).cumprod(0).flip(0) / counts).long()
        self.nudge = torch.full_like(counts, 1e-9)  # a value on an edge goes above it

    def forward(self, parts: dict[str, Tensor]) -> tuple[Tensor, ...]:
        places = (parts[VECTOR].flatten(1).double() - self.low) * self.density + self.nudge
        places = places.maximum(torch.zeros_like(self.last)).minimum(self.last).long()
        return (self.table.index_select(0, (places * self.strides).sum(dim=1)),)


def _split(steps: list[Any]) -> tuple[list[ImageStep | Layout], list[Any]]:
    """The built-in steps at the end, and the rest."""
    ours = (preprocess.__name__, Layout.__module__)
    own = [i for i, step in enumerate(steps) if type(step).__module__ not in ours]
    cut = own[-1] + 1 if own else 0
    return [step for step in steps[cut:] if not isinstance(step, preprocess.Drop)], steps[:cut]


def _laid_out(images: Tensor, axes: tuple[int, ...] | None) -> Tensor:
    if axes is None:
        return images
    images = images.permute(0, *(axis + 1 for axis in axes))
    return images.flatten(3) if len(axes) > 2 else images.unsqueeze(3)


def _apply(step: ImageStep, images: Tensor, is_bytes: bool) -> Tensor:
    """`step` on a batch of floats. Where they stand for bytes, it rounds as OpenCV does."""
    match step:
        case preprocess.Crop():
            return images[:, step.top : step.bottom, step.left : step.right]
        case preprocess.Background():
            return ((images - step.level).abs() * step.gain).round().clamp(max=255)
        case preprocess.Channel():
            return images[..., step.index, None]
        case preprocess.DarkerThan():
            return 255 * (images < step.level).float()
        case preprocess.Grey():
            if images.shape[3] == 1:
                return images
            grey = (images[..., :3] * torch.tensor(_LUMA) / 2**15).sum(dim=3, keepdim=True)
            return (grey + 0.5).floor() if is_bytes else grey
        case preprocess.Resize():
            return _resized(images, step.height, step.width, is_bytes)
    assert isinstance(step, _LAYOUTS), step
    shape = step.apply(np.zeros(images.shape[1:])).shape
    if isinstance(step, preprocess.ChannelsFirst) and images.ndim == 4:
        return images.permute(0, 2, 3, 1)
    return images.reshape(-1, *shape)


def _resized(images: Tensor, height: int, width: int, is_bytes: bool) -> Tensor:
    """Resizing is linear, so OpenCV itself gives the matrices: it resizes identities."""
    cv2, (rows, columns) = opencv(), images.shape[1:3]
    grows = height > rows or width > columns  # on either axis, and OpenCV interpolates on both

    def matrix(old: int, new: int) -> Tensor:
        size = (old * (1 + grows), new)
        resized = cv2.resize(np.eye(old, dtype=np.float32), size, interpolation=cv2.INTER_AREA)
        return torch.tensor(resized[:, :: 1 + grows])

    planes = matrix(rows, height) @ images.permute(0, 3, 1, 2) @ matrix(columns, width).T
    if is_bytes:
        is_halved = (rows, columns) == (2 * height, 2 * width)
        planes = (planes + 0.5).floor() if is_halved else planes.round()
    return planes.permute(0, 2, 3, 1)
