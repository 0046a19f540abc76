"""The update, written once for every rule and backend."""

import math
from typing import Any

import numpy as np
from gymnasium import Space

from dqnkit.backends.optimizers import Adam
from dqnkit.errors import DivergenceError
from dqnkit.kernels import Array, lean_kernel
from dqnkit.replay.batch import Batch
from dqnkit.rules.loss import Loss
from dqnkit.rules.rule import Rule
from dqnkit.rules.scalar import Scalar
from dqnkit.spaces.actions import Actions
from dqnkit.spaces.encoding import Encoder, Inputs


class Learner:
    """A Q-network, its target and its optimiser. The keywords are those of `DQN`.

    In your own loop, call `update` with a `Replay`'s batches, and `move_target` now and then.
    """

    def __init__(
        self,
        observation_space: Space[Any] | Encoder,
        action_space: Space[Any] | Actions,
        *,
        network: Any = None,
        hidden: Any = None,
        double: bool = True,
        dueling: bool | None = None,
        noisy: bool = False,
        layer_norm: bool | None = None,
        rule: Rule = Scalar(),
        optimizer: Any = Adam(),
        max_grad_norm: float | None = None,
        has_target: bool = True,
        device: str = "auto",
        precision: str = "auto",
        seed: int = 0,
    ) -> None:
        from dqnkit.backends.choose import choose_backend  # these import torch
        from dqnkit.networks.build import build_network, default_shape
        from dqnkit.networks.layers import NetworkOptions

        encoder, actions = Encoder.of(observation_space), Actions.of(action_space)
        self.rule, self.double, self.max_grad_norm = rule, double, max_grad_norm
        self.loss = math.nan  # of the last batch
        # Lifts the gradient of tiny rewards clear of the optimiser's epsilon. None until fitted.
        self.gain: float | None = None
        shape = (actions.count, rule.outputs_per_action)
        is_built_in = network is None or isinstance(network, str)
        dueling = is_built_in if dueling is None else dueling
        if is_built_in:
            network, hidden = default_shape(network, hidden, encoder)
        layer_norm = is_built_in and network != "nature" if layer_norm is None else layer_norm
        design = NetworkOptions(*shape, dueling, noisy, layer_norm)
        # Saved with the weights, so that a file does not depend on the defaults of its reader.
        self.resolved = {
            "network": network,
            "hidden": hidden,
            "dueling": dueling,
            "layer_norm": layer_norm,
        }
        self.network = build_network(network, hidden, encoder, design, seed)
        self.backend: Any = choose_backend(
            self.network, encoder, shape, optimizer=optimizer, has_target=has_target,
            needs_autograd=isinstance(rule, Loss) or not is_built_in,
            device=device, precision=precision, seed=seed,
        )  # fmt: skip

    def q_values(self, inputs: Inputs, explore: bool = False) -> Array:
        """(batch, actions) values for network inputs. Noisy layers are noisy only to `explore`."""
        return self.rule.q_values(self.backend.predict(inputs, explore))

    def update(self, batch: Batch, lr: float = 1e-3) -> tuple[Array, Array]:
        """One gradient step. Gives each transition's error and loss, for `Replay.update`."""
        backend = self.backend
        if isinstance(self.rule, Loss):
            losses = backend.forward_loss(self.rule.fn, batch)
            gradient, errors = np.ones((len(losses), 1, 1), np.float32), abs(losses)
        else:
            online, chooser, target = backend.forward(batch.obs, batch.next_obs, self.double)
            losses, gradient, errors = self.rule(online, chooser, target, batch)
        loss = _weigh(losses, gradient, batch.weight, self.gain or 1.0)
        if not math.isfinite(loss):
            raise _diverged(f"the loss is {loss}")
        backend.backward(gradient)
        if not backend.step(lr, self.max_grad_norm):
            raise _diverged(f"the loss is {loss:g} and its gradient is not finite")
        backend.draw_noise()
        self.loss = loss
        return errors, losses

    def move_target(self, tau: float = 1.0) -> None:
        self.backend.move_target(float(tau))


def _diverged(symptom: str) -> DivergenceError:
    return DivergenceError(
        f"training diverged: {symptom}. The update was not applied; lower lr, or scale the rewards"
    )


@lean_kernel
def _weigh(losses: Array, gradient: Array, weights: Array, gain: float) -> float:
    """The weighted mean loss. `gradient` becomes that mean's, times `gain`."""
    mean = 0.0
    for row in range(len(losses)):
        share = weights[row] / np.float32(len(losses))
        mean += share * losses[row]
        share *= np.float32(gain)
        for action in range(gradient.shape[1]):
            for atom in range(gradient.shape[2]):
                gradient[row, action, atom] *= share
    return mean
