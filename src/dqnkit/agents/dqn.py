"""`DQN`: every setting, with its type and default. Configs are checked against this signature."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import Field

from dqnkit.agents.agent import Agent
from dqnkit.backends.optimizers import Adam, Optimizer
from dqnkit.errors import SettingError
from dqnkit.learning.deep import DeepMethod, DeepValues
from dqnkit.learning.exploration import Persistent
from dqnkit.learning.schedules import Linear, Schedule
from dqnkit.replay.ring import MAX_SPAN
from dqnkit.replay.samplers import Sampler, Uniform
from dqnkit.rules import categorical, loss, quantile  # noqa: F401  # the kinds of rule
from dqnkit.rules.rule import Rule
from dqnkit.rules.scalar import Scalar
from dqnkit.settings.validation import Count, Fraction, Positive, Whole

Function = Callable[..., Any]
Lanes = Annotated[int, Field(ge=1, le=65_536)]


class DQN(Agent):
    """Deep Q-learning. Periods and schedules count steps: real transitions of one env.

    Args:
        env: A Gymnasium id, a class, a factory or an instance; of an `Env` or a `VectorEnv`.
        env_kwargs: Arguments for the id, class or factory.
        wrappers: Functions from env to env, innermost first; or `time_limit`, `noop_start`.
        preprocess: Observation steps, saved with the policy. Atari ids get the usual ones.
        reward: Reward steps, for training only. Scores stay raw.
        buttons: For `MultiBinary` actions, the combinations to choose among.
        life_loss: Treat a fall in `info["lives"]` as terminal for learning; the game goes on.
        patience: Give up a training episode after this many steps with no positive reward.
        network: `mlp`, `nature`, `small`, an `nn.Module` or a factory. Default: by the space.
        hidden: Widths of the hidden layers. Default: 128, 128 in an MLP.
        double: Let the online network pick the next action.
        dueling: Give the head a state value. Default: on for built-in networks.
        noisy: Explore with noisy layers. Usually goes with `epsilon=0`.
        layer_norm: Normalise each hidden layer. Default: on for `mlp` and `small`.
        normalize: Fit a built-in network's input and output scales to the data.
        rule: `Scalar`, `Categorical`, `Quantile` or `Loss`.
        n_step: Rewards in a return. `auto` takes 3, but stops before an exploring action.
        gamma: The discount.
        replay: `Uniform`, `Prioritized`, `Threshold` or your own `Sampler`.
        optimizer: `Adam`, `RMSProp`, or any torch optimiser by name, class or factory.
        lr: The learning rate: a number, a schedule, or a function of the step.
        batch_size: Transitions in an update.
        max_grad_norm: Clip the gradient to this norm; None does not clip.
        warmup: Steps of random play before the first update.
        train_every: Steps between rounds of updates.
        gradient_steps: Updates in a round.
        target_every: Steps between moves of the target network; None has no target network.
        tau: How much of the way the target moves; 1 copies.
        epsilon: The chance of a random action: a number, a schedule, or a function of the step.
        exploration: `Persistent`, or your own function. Default: epsilon-greedy.
        n_envs: Envs stepped side by side.
        workers: Processes that share the envs, and step them during updates; 0 uses none.
        seed: Fixes all of training. None draws one, which `agent.settings` then holds.
        device: A torch device. `auto` takes CUDA if there is one, except for small MLPs.
        precision: Of the update. `auto` is bfloat16 for built-in CNNs where hardware has it.
    """

    kind = "dqn"
    method_type, values_type, one_hot = DeepMethod, DeepValues, True

    def __init__(
        self,
        env: Any,
        *,
        env_kwargs: dict[str, Any] | None = None,
        wrappers: Any = (),
        preprocess: Any = None,
        reward: Any = (),
        buttons: list[list[int | str]] | None = None,
        life_loss: bool = False,
        patience: Count | None = None,
        network: str | Function | None = None,
        hidden: list[Count] | tuple[Count, ...] | None = None,
        double: bool = True,
        dueling: bool | None = None,
        noisy: bool = False,
        layer_norm: bool | None = None,
        normalize: bool = True,
        rule: Rule = Scalar(),
        n_step: Annotated[int, Field(ge=1, le=MAX_SPAN)] | Literal["auto"] = "auto",
        gamma: Fraction = 0.99,
        replay: Sampler = Uniform(100_000),
        optimizer: str | Optimizer | Function = Adam(),
        lr: Positive | Schedule | Function = Linear(1e-3, 1e-4, 100_000),
        batch_size: Count = 64,
        max_grad_norm: Positive | None = None,
        warmup: Whole = 1000,
        train_every: Count = 4,
        gradient_steps: Count = 1,
        target_every: Count | None = 400,
        tau: Annotated[float, Field(gt=0, le=1)] = 1.0,
        epsilon: Fraction | Schedule | Function = Linear(1.0, 0.03, 20_000),
        exploration: Persistent | Function | None = None,
        n_envs: Lanes = 1,
        workers: Whole = 0,
        seed: Whole | None = None,
        device: str = "auto",
        precision: Literal["auto", "float32", "bfloat16"] = "auto",
    ) -> None:
        self._assemble(locals())

    @classmethod
    def check_together(cls, settings: dict[str, Any]) -> None:
        if (batch := settings["batch_size"]) > (capacity := settings["replay"].capacity):
            raise SettingError(
                f"batch_size ({batch:,}) is larger than replay.capacity ({capacity:,})"
            )
        if settings["target_every"] is None and settings["tau"] < 1:
            raise SettingError(
                "tau moves the target network, but target_every is None, so there is none"
            )

    @property
    def network(self) -> Any:
        """The online `nn.Module`."""
        return self.method.learner.network

    @property
    def backend(self) -> str:
        """`"dense"` or `"autograd"`."""
        return self.method.learner.backend.name
