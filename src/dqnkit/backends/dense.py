"""Runs the built-in MLP with compiled kernels, on parameters that are views of one flat vector."""

import math
from typing import Any

import numpy as np
import torch
from torch import nn

from dqnkit.backends import dense_kernels as kernels
from dqnkit.backends.backend import Backend
from dqnkit.backends.dense_kernels import CHOOSER, LAYER, ONLINE, TARGET
from dqnkit.backends.optimizers import Adam, RMSProp
from dqnkit.backends.threads import Plan
from dqnkit.errors import SettingError
from dqnkit.kernels import Array
from dqnkit.networks.mlp import MLP

LINE = 16  # floats in a cache line


class DenseBackend(Backend):
    name = "dense"

    def __init__(
        self, network: MLP, optimizer: Adam | RMSProp, has_target: bool, seed: int
    ) -> None:
        super().__init__(network, has_target, seed)
        self.arguments = (network, optimizer, has_target, seed)
        self.optimizer = optimizer
        self.steps = 0
        self.design = design = network.head.design
        self.layers, self.offsets, self.sigmas = _lay_out(network)
        self.shape = (design.actions, design.atoms)
        self.columns = int(self.layers[-1]["column"] + self.layers[-1]["outputs"])
        size = self.sigmas * (1 + design.noisy)  # the sigmas mirror the layout of the means
        self.parameters, self.moments = _aligned(2, size), _aligned(2, size)
        self.gradient = _aligned(1, size)[0]
        self.largest = int((self.layers["inputs"] * self.layers["outputs"]).max())
        self._spare = _aligned(1, self.largest)[0]  # room for one transposed matrix
        self.width = len(network.rescale.shift)
        # Each network's buffers: its input shifts; and its input gains, limit and output scale.
        self.shifts = np.zeros((1 + has_target, self.width), network.rescale.shift.numpy().dtype)
        self.fixed = np.zeros((1 + has_target, self.width + 2), np.float32)
        if has_target:
            self._bind(self.target, TARGET)
        self._bind(self.online, ONLINE)

        self.spread = _aligned(2, self.sigmas * design.noisy)
        weights = _aligned(2, self.sigmas) if design.noisy else self.parameters
        self.means, self.weights = self.parameters[ONLINE], weights[ONLINE]
        self.target_weights = weights[TARGET if has_target else ONLINE]
        self._prepare(1)
        self.draw_noise()

    def predict(self, inputs: Any, noisy: bool = False) -> Array:
        rows, weights = len(inputs), self.weights if noisy else self.means
        work = self.deltas  # free between updates
        if rows > self.batch:
            work = np.empty(rows * self.columns, np.float32)
        outputs = np.empty((rows, *self.shape), np.float32)
        inputs = self._rows(inputs, rows)
        kernels.predict(weights, self.layers, self.shifts, self.fixed, inputs, work, outputs)
        return outputs

    def forward(self, obs: Any, next_obs: Any, double: bool) -> tuple[Array, Array, Array]:
        if len(obs) != self.batch:
            self._prepare(len(obs))
        self.plan.forward(
            self.weights, self.target_weights, self.layers, self.shifts, self.fixed,
            self._rows(obs, self.batch), self._rows(next_obs, self.batch),
            self.work, self.outputs, 2 + double, self.plan.block,
        )  # fmt: skip
        return self._results[double]

    def backward(self, gradient: Array) -> None:
        self.plan.backward(
            self.weights, self.layers, self.fixed, self._online_work, self.deltas,
            gradient, self.gradient, self._spare,
        )  # fmt: skip
        if self.design.noisy:
            np.multiply(
                self.gradient[: self.sigmas], self.spread[ONLINE], self.gradient[self.sigmas :]
            )

    def step(self, lr: float, max_grad_norm: float | None) -> bool:
        optimizer, steps = self.optimizer, self.steps + 1
        if isinstance(optimizer, Adam):
            beta1, beta2 = optimizer.beta1, optimizer.beta2
            rate, correction = lr / (1 - beta1**steps), (1 - beta2**steps) ** -0.5
        else:
            beta1, beta2, rate, correction = 0.0, optimizer.alpha, lr, 1.0
        applied = self.plan.optimize(
            self.means, self.gradient, self.moments, max_grad_norm or math.inf,
            rate, beta1, beta2, correction, optimizer.eps,
        )  # fmt: skip
        self.steps += applied
        return applied

    def restart_optimizer(self) -> None:
        self.moments[:], self.steps = 0, 0

    def move_target(self, tau: float) -> None:
        kernels.blend(self.parameters[TARGET], self.means, tau)
        self.shifts[-1], self.fixed[-1] = self.shifts[ONLINE], self.fixed[ONLINE]
        if self.design.noisy:
            self._perturb(TARGET)

    def _rows(self, inputs: Array, count: int) -> Array:
        """As a matrix of the right size, which the kernels do not check."""
        if inputs.shape == (count, self.width):
            return inputs
        if len(inputs) != count or inputs.size != count * self.width:
            raise SettingError(
                f"network takes {count} × {self.width} numbers, not the shape {inputs.shape}"
            )
        return inputs.reshape(count, self.width)

    def _prepare(self, batch: int) -> None:
        self.batch = batch
        self.plan = Plan(batch, self.largest)
        size = batch * self.columns
        self.work, self.deltas = _aligned(3, size), _aligned(1, size)[0]
        self._online_work = self.work[ONLINE]
        self.outputs = out = np.zeros((3, batch, *self.shape), np.float32)
        self._results = [(out[ONLINE], out[chooser], out[TARGET]) for chooser in (TARGET, CHOOSER)]

    def _bind(self, network: Any, which: int) -> None:
        """Move the network's numbers into our arrays, and leave it views of them."""
        names = ("rescale.gain", "rescale.limit", "head.scale")
        homes = dict(zip(names, np.split(self.fixed[which], [-2, -1]), strict=True))
        homes |= {"rescale.shift": self.shifts[which]} | self._by_name(self.parameters[which])
        for name, tensor in network.state_dict(keep_vars=True).items():
            tensor.data = torch.from_numpy(homes[name]).copy_(tensor.data)

    def _by_name(self, flat: Array) -> dict[str, Array]:
        """Each parameter's part of `flat`, in torch's shape. We keep matrices transposed."""
        return {
            name: flat[self.offsets[name] :][: parameter.numel()].reshape(parameter.shape[::-1]).T
            for name, parameter in self.online.named_parameters()
        }

    def _apply_noise(self) -> None:
        if self.design.noisy:
            self._perturb(ONLINE)
            self._perturb(TARGET)

    def _perturb(self, which: int) -> None:
        if which == ONLINE or self.target is not self.online:
            noisy = self.target_weights if which == TARGET else self.weights
            kernels.perturb(
                self.parameters[which],
                self.layers,
                self.noise[which],
                self.sigmas,
                self.spread[which],
                noisy,
            )

    def _moment_views(self) -> dict[str, dict[str, Any]]:
        kinds = (
            {"exp_avg": 0, "exp_avg_sq": 1}
            if isinstance(self.optimizer, Adam)
            else {"square_avg": 1}
        )
        views = {kind: self._by_name(self.moments[row]) for kind, row in kinds.items()}
        return {name: {kind: views[kind][name] for kind in kinds} for name in self.offsets}

    def _get_moments(self) -> dict[str, dict[str, Any]]:
        step = {"step": np.array(float(self.steps))}
        return {name: views | step for name, views in self._moment_views().items()}

    def _set_moments(self, moments: dict[str, dict[str, Any]]) -> None:
        views = self._moment_views()
        for name, saved in moments.items():
            self.steps = int(saved["step"])
            for kind, view in views[name].items():
                view[...] = saved[kind]


def _lay_out(network: MLP) -> tuple[Array, dict[str, int], int]:
    """The layer table, each parameter's offset, and the length of the vector without sigmas."""
    table: list[list[int]] = []
    offsets: dict[str, int] = {}
    end = source = 0
    column = len(network.rescale.shift)
    for name, module in network.named_modules():
        if not isinstance(module, nn.Linear | nn.LayerNorm):
            continue
        offsets |= {f"{name}.weight": end, f"{name}.bias": end + module.weight.numel()}
        if isinstance(module, nn.Linear):
            table.append([module.in_features, module.out_features, end, 0, source, column])
            source = column
            column += module.out_features
        else:
            table[-1][3] = end
            column += module.weight.numel() + 1
        end += _whole_lines(module.weight.numel() + module.bias.numel())
    for name, _ in network.named_parameters():
        if name.endswith("_sigma"):
            offsets[name] = end + offsets[name.removesuffix("_sigma")]
    return np.array([tuple(row) for row in table], LAYER), offsets, end


def _whole_lines(count: int) -> int:
    return -(-count // LINE) * LINE


def _aligned(rows: int, columns: int) -> Array:
    """Zeros whose rows start on cache lines: faster, and rounded alike in every process."""
    size = rows * _whole_lines(columns)
    raw = np.zeros(size + LINE, np.float32)
    start = -raw.ctypes.data % (4 * LINE) // 4
    return raw[start : start + size].reshape(rows, -1 if size else 0)
