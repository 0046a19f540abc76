"""Runs the built-in networks on the CPU, as programs of compiled routines."""

import functools
import math
import operator
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeGuard

import numpy as np
from torch import Tensor, nn

from dqnkit.backends import routines
from dqnkit.backends.backend import (
    ONLINE,
    Networks,
    State,
    from_sequences,
    load_weights,
    weights_of,
)
from dqnkit.backends.flat import FlatNetwork
from dqnkit.backends.flat_optimizer import COST, FlatOptimizer
from dqnkit.backends.noisy_weights import NoisyWeights
from dqnkit.backends.optimizers import Adam, RMSProp
from dqnkit.backends.passes import Architecture, Pass, forward
from dqnkit.backends.program import LINE, Program, shares, zeros
from dqnkit.errors import SettingError
from dqnkit.kernels import Array
from dqnkit.networks.cnn import CNN
from dqnkit.networks.mlp import MLP
from dqnkit.replay.batch import Batch
from dqnkit.spaces.encoding import VECTOR, Inputs
from dqnkit.spaces.memory import MEMORY, ROWS, blank_memory, leave_states

# All that a program assumes of its inputs: an array's shape and dtype, or each one's of a dict.
Form: TypeAlias = tuple[Any, ...]
PREDICTED_FLOATS = 2**18  # a batch with more activations than this is predicted in pieces
_requires_grad = operator.attrgetter("requires_grad")


class Update(NamedTuple):
    """The forward passes of an update, recorded for one form of batch."""

    obs: Inputs
    next_obs: Inputs
    program: Program
    online: Pass
    outputs: tuple[Array, ...]


class DenseBackend:
    """A `Backend`. Each program is recorded when it is first needed."""

    name = "dense"

    @staticmethod
    def takes(network: nn.Module) -> TypeGuard[MLP | CNN]:
        return type(network) in (MLP, CNN)

    def __init__(
        self, network: MLP | CNN, optimizer: Adam | RMSProp, has_target: bool, seed: int,
        shapes: dict[str, tuple[int, ...]],
    ) -> None:  # fmt: skip
        self._arguments = (network, optimizer, has_target, seed, shapes)
        self.networks = Networks(network, has_target, seed)
        self.online, self.target = self.networks.online, self.networks.target
        self.architecture = Architecture(network, shapes)
        options = self.architecture.options
        memory = blank_memory(0, options.actions, options.memory).shape[1:]
        self.shapes = shapes | {MEMORY: memory} if options.memory else shapes
        layout = self.architecture.layout
        self.flats = [FlatNetwork(each, layout) for each in self.networks.distinct]
        self.noisy = [
            NoisyWeights(flat.weights, noise, self.networks.noise_places)
            for flat, noise in zip(self.flats, self.networks.noise, strict=False)
        ]
        self.optimizer = FlatOptimizer(optimizer, layout)
        self._parameters = list(network.parameters())
        self._tau, self.levels = zeros(1), zeros(0, 0)
        self._most_rows = max(PREDICTED_FLOATS // self.architecture.floats, 1)
        self._predicting = threading.Lock()
        self._actors_inputs: Inputs | None = None
        self._prediction = functools.lru_cache(16)(self._record_prediction)
        self._forward = functools.lru_cache(2)(self._record_forward)
        self._backward_is_for: tuple[Pass | None, list[bool]] = (None, [])
        self.draw_noise()

    def __str__(self) -> str:
        return f"{self.name} backend"

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle is built anew, since it could not share memory as we do."""
        return type(self), self._arguments, self.get_state()

    def __setstate__(self, state: State) -> None:
        self.set_state(state)

    def predict(self, inputs: Inputs, noisy: bool = False) -> Array:
        if noisy:  # in training, whose updates gather, and which has one thread
            if inputs is not self._actors_inputs:  # an actor brings the same array at each step
                self._actors_inputs, self._explore = inputs, self._prediction(_form(inputs), True)
            return self._explore(inputs)
        with self._predicting:
            self.flats[ONLINE].gather()
            return self._prediction(_form(inputs), False)(inputs).copy()

    def forward(
        self, obs: Inputs, next_obs: Inputs, double: bool, target_now: bool = False
    ) -> tuple[Array, ...]:
        self.flats[ONLINE].gather()
        if isinstance(next_obs, dict) and ROWS in next_obs:
            return self._unroll(obs, next_obs[ROWS], double, target_now)
        self._update = update = self._forward(_form(obs), _form(next_obs), double, target_now)
        _fill(update.next_obs, next_obs)
        return self._run(update, obs)

    def _unroll(
        self, obs: Inputs, following: Array, double: bool, target_now: bool
    ) -> tuple[Array, ...]:
        self._update = update = self._forward(_form(obs), None, False, False)
        online, _, target = self._run(update, obs)
        leave_states(obs, update.online.states)
        return from_sequences(online, target, following, double, target_now)

    def _run(self, update: Update, obs: Inputs) -> tuple[Array, ...]:
        _fill(update.obs, obs)
        if self.networks.embedding:
            self.levels = self.networks.draw_levels(update.online.rows)
            update.online.set_levels(self.levels)
        update.program.run()
        return update.outputs

    def forward_loss(self, loss: Callable[..., Tensor], batch: Batch) -> Array:
        raise SettingError("rule: a Loss needs autograd, so give it when the learner is made")

    def backward(self, gradient: Array) -> None:
        update = self._update
        needed = (update.online, list(map(_requires_grad, self._parameters)))
        if needed != self._backward_is_for:
            self._backward, self._backward_is_for = self._record_backward(update), needed
        update.online.output_gradient[...] = gradient
        self._backward.run()

    def step(self, lr: float, max_grad_norm: float | None, weight_decay: float = 0.0) -> bool:
        return self.optimizer.step(lr, max_grad_norm, weight_decay)

    def draw_noise(self) -> None:
        if self.networks.noise_places:
            self.networks.draw_noise()
            self._apply_noise()

    def restart_optimizer(self) -> None:
        self.optimizer.restart()

    def move_target(self, tau: float) -> None:
        if tau == 1:  # soft moves come with updates, which gather
            self.flats[ONLINE].gather()
        self._tau[0] = tau
        self._blend.run()

    def edit(self, change: Callable[[nn.Module], None]) -> None:
        self.networks.edit(change)
        self._apply_noise()

    def get_weights(self) -> State:
        return weights_of(self.online)

    def set_weights(self, weights: State) -> None:
        load_weights(self.online, weights)
        self._apply_noise()

    def get_state(self) -> State:
        return self.networks.get_state() | {"optimizer": self.optimizer.get_moments()}

    def set_state(self, state: State) -> None:
        self.networks.set_state(state)
        self.optimizer.set_moments(state["optimizer"])
        self._apply_noise()

    def _record_prediction(self, form: Form, noisy: bool) -> Callable[[Inputs], Array]:
        rows = form[0][1][0] if isinstance(form[0][0], str) else form[0][0]
        if rows > self._most_rows:
            return functools.partial(self._predict_in_pieces, rows, noisy)
        buffers, named = self._new_inputs(form)
        only = Pass(self.architecture, (self.noisy if noisy else self.flats)[ONLINE].weights, named)
        program = Program(forward([only]) if rows else [])

        outputs, has_memory = only.outputs, MEMORY in named

        def predict(inputs: Inputs) -> Array:
            _fill(buffers, inputs)
            program.run()
            if has_memory:
                leave_states(inputs, only.states)
            return outputs

        return predict

    def _predict_in_pieces(self, rows: int, noisy: bool, inputs: Inputs) -> Array:
        starts = range(0, rows, self._most_rows)
        pieces = (_take(inputs, slice(start, start + self._most_rows)) for start in starts)
        return np.concatenate([self._prediction(_form(x), noisy)(x).copy() for x in pieces])

    def _record_forward(
        self, form: Form, next_form: Form | None, double: bool, target_now: bool
    ) -> Update:
        obs, inputs = self._new_inputs(form)
        online = Pass(self.architecture, self.noisy[ONLINE].weights, inputs, goes_back=True)
        next_obs, following = (
            self._new_inputs(next_form, online.rows) if next_form else (obs, inputs)
        )
        others = [self.noisy[ONLINE], self.noisy[-1]] if double else [self.noisy[-1]]
        passes = [online, *(Pass(self.architecture, n.weights, following) for n in others)]
        outputs = [online.outputs, passes[1].outputs, passes[-1].outputs]
        if target_now:
            passes.append(Pass(self.architecture, self.noisy[-1].weights, inputs))
            outputs.append(passes[-1].outputs)
        program = Program(forward(passes))
        return Update(obs, next_obs, program, online, tuple(outputs))

    def _record_backward(self, update: Update) -> Program:
        frozen = {name for name, p in self.online.named_parameters() if not p.requires_grad}
        parameters = self.architecture.layout.split(self.flats[ONLINE].vector)
        self.optimizer.train({n: each for n, each in parameters.items() if n not in frozen})
        stages = update.online.backward(self.optimizer.gradient, frozen)
        gradient = self.architecture.layout.split(self.optimizer.gradient)
        return Program([*stages, self.noisy[ONLINE].backward(gradient)])

    def _new_inputs(self, form: Form, rows: int | None = None) -> tuple[Inputs, dict[str, Array]]:
        """Arrays to copy inputs of this form into: in that form, and by name."""
        is_dict = isinstance(form[0][0], str)
        forms = {key: rest for key, *rest in form} if is_dict else {next(iter(self.shapes)): form}
        if forms.keys() != self.shapes.keys():
            raise SettingError(f"network takes the inputs {list(self.shapes)}, not {list(forms)}")
        arrays = {}
        for key, (shape, dtype) in forms.items():
            rows, expected = shape[0] if rows is None else rows, self.shapes[key]
            if key == VECTOR:
                fits = math.prod(shape[1:]) == math.prod(expected)
                dtype = self.flats[ONLINE].buffers["rescale.shift"].dtype
            else:
                fits = shape[1:] == expected
                dtype = np.uint8 if dtype in (np.uint8, bool) else np.float32
            if shape[0] != rows or not fits:
                sizes = " × ".join(map(str, (rows, *expected)))
                raise SettingError(f"network takes {sizes} numbers, not the shape {shape}")
            arrays[key] = np.zeros(shape, dtype)
        return arrays if is_dict else arrays[key], arrays

    @functools.cached_property
    def _blend(self) -> Program:
        online, target = self.flats[ONLINE].vector, self.flats[-1].vector
        stage = [
            [routines.blend(target[share], online[share], self._tau, len(online[share]))]
            for share in shares(len(online), COST // 4, unit=LINE)
        ]
        whole = np.ones(1, np.float32)
        for name, buffer in self.flats[-1].buffers.items():  # copied, as words of four bytes
            pair = [
                b.reshape(-1).view(np.float32) for b in (buffer, self.flats[ONLINE].buffers[name])
            ]
            stage[0].append(routines.blend(*pair, whole, len(pair[0])))
        return Program([stage, self.noisy[-1].refresh()])

    @functools.cached_property
    def _refresh(self) -> Program:
        return Program([noisy.refresh() for noisy in self.noisy])

    def _apply_noise(self) -> None:
        for flat in self.flats:
            flat.gather()
        if self.networks.noise_places:
            self._refresh.run()


def _form(inputs: Inputs) -> Form:
    if isinstance(inputs, dict):
        return tuple((key, array.shape, array.dtype) for key, array in inputs.items())
    return inputs.shape, inputs.dtype


def _fill(buffers: Any, inputs: Inputs) -> None:
    if isinstance(inputs, dict):
        for key, array in inputs.items():
            buffers[key][...] = array
    else:
        buffers[...] = inputs


def _take(inputs: Inputs, rows: slice) -> Inputs:
    return {k: v[rows] for k, v in inputs.items()} if isinstance(inputs, dict) else inputs[rows]
