"""A Q-network: a module, the backend that runs it, and the rule that reads its outputs."""

from typing import TYPE_CHECKING, Any

import numpy as np

from dqnkit.errors import SettingError
from dqnkit.kernels import Array
from dqnkit.learning.actor import Actor
from dqnkit.learning.settings import LearnerSettings
from dqnkit.networks.scaling import Scales
from dqnkit.rules.implicit import Implicit
from dqnkit.rules.loss import Loss
from dqnkit.rules.rule import Rule
from dqnkit.spaces.actions import Actions
from dqnkit.spaces.encoding import Encoder, FrameWriter, Inputs
from dqnkit.spaces.memory import with_memory

if TYPE_CHECKING:
    from dqnkit.backends.backend import Backend


class QNetwork:
    """A network as a `QFunction`."""

    def __init__(
        self,
        encoder: Encoder,
        actions: Actions,
        settings: LearnerSettings,
        has_target: bool = False,
        seed: int = 0,
    ) -> None:
        from dqnkit.backends.choose import choose_backend  # these import torch
        from dqnkit.networks.build import build_network, default_shape
        from dqnkit.networks.layers import NetworkOptions

        self.encoder = encoder
        self._view: tuple[Array | None, Inputs] = (None, {})
        self.rule, self.memory = Rule.of(settings.rule), settings.memory or 0
        self.gradient_gain = 1.0  # multiplies the gradient; it comes with the fitted scales
        network, hidden = settings.network, settings.hidden
        self.is_built_in = not callable(network)
        if not callable(network):
            network, hidden = default_shape(network, hidden, encoder)
        dueling = self.is_built_in if settings.dueling is None else settings.dueling
        layer_norm = settings.layer_norm
        if layer_norm is None:
            layer_norm = self.is_built_in and network != "nature"
        # Saved with the weights, so that a file does not depend on the defaults of its reader.
        self.resolved = {
            "network": network, "hidden": hidden, "dueling": dueling, "layer_norm": layer_norm,
        }  # fmt: skip
        shape = (actions.count, self.rule.outputs_per_action)
        is_implicit = isinstance(self.rule, Implicit)
        options = NetworkOptions(
            *shape, dueling, settings.noisy, layer_norm, is_implicit, self.memory
        )
        self.module = build_network(network, hidden, encoder, options, seed)
        self.backend: Backend = choose_backend(
            self.module, encoder, shape, optimizer=settings.optimizer, has_target=has_target,
            needs_autograd=isinstance(self.rule, Loss) or not self.is_built_in,
            device=settings.device, precision=settings.precision, seed=seed,
        )  # fmt: skip

    def q_values(self, actor: Actor) -> Array:
        return self.rule.q_values(self.backend.predict(self._inputs(actor)))

    def for_actor(self, actor: Actor) -> Array:
        """The Q-values to explore by. A view of an actor's stacks stays true, so it is kept."""
        stacks = actor.stacks
        if stacks is not self._view[0] or not self.encoder.is_view or self.memory:
            self._view = stacks, self._inputs(actor)
        return self.rule.q_values(self.backend.predict(self._view[1], True))

    def _inputs(self, actor: Actor) -> Inputs:
        inputs = self.encoder.inputs(actor.stacks)
        if self.memory:
            return with_memory(inputs, self.encoder, actor.recall(self.memory))
        return inputs

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_view": (None, {})}  # a copy of a view is not one

    @property
    def reward_unit(self) -> float:
        """The output scale of a built-in network: about the size of a reward."""
        return Scales(self.module).of_outputs() if self.is_built_in else 1.0

    def inputs_for(self, obs: Any) -> Inputs:
        """A batch of raw observations as network inputs. What has their shapes is left as it is."""
        encoder = self.encoder
        if self.memory:
            raise SettingError("memory needs whole episodes: in your own loop, use ask and tell")
        if isinstance(obs, np.ndarray) and obs.shape[1:] == encoder.shape:
            if encoder.scales or obs.dtype == encoder.dtype:
                return np.ascontiguousarray(obs)
        elif isinstance(obs, dict) and encoder.shape == {
            name: np.shape(part)[1:] for name, part in obs.items()
        }:
            return obs
        size = encoder.batch_size(obs)
        frames = np.zeros((size or 1, encoder.frame_bytes), np.uint8)
        FrameWriter(encoder, frames).write_any(obs, size)
        return encoder.inputs(np.tile(frames, encoder.depth))

    def get_weights(self) -> dict[str, Any]:
        return self.backend.get_weights()

    def set_weights(self, weights: dict[str, Any]) -> None:
        self.backend.set_weights(weights)
