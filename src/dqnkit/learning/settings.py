"""The settings of learning. Each has its type, default and meaning here."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from dqnkit.backends.optimizers import Adam, Optimizer
from dqnkit.errors import SettingError
from dqnkit.learning.exploration import Exploration
from dqnkit.learning.schedules import Linear, Schedule
from dqnkit.replay.replay import GAMMA, NStep
from dqnkit.replay.samplers import Sampler, Uniform
from dqnkit.rules.munchausen import Munchausen
from dqnkit.rules.rule import Rule
from dqnkit.rules.scalar import Scalar
from dqnkit.settings.validation import (
    Count,
    Fraction,
    Function,
    NonNegative,
    Positive,
    Settings,
    Whole,
    Written,
)


@dataclass(kw_only=True)
class CoreSettings(Settings):
    """What deep and tabular learning share.

    Args:
        gamma: The discount.
        exploration: `Persistent`, `Novelty`, or your own function. Default: epsilon-greedy.
        break_loops: Where `act` and evaluation keep coming back to the same Q-values, play the next
            best action. For envs in which coming back means being stuck.
        seed: Fixes all of training. None draws one, which `agent.settings` then holds.
    """

    gamma: Fraction = GAMMA
    exploration: Exploration | Written | Function | None = None
    break_loops: bool = False
    seed: Whole | None = None


@dataclass(kw_only=True)
class LearnerSettings(Settings):
    """The network, and how one update changes it.

    Args:
        network: `mlp`, `nature`, `small`, `board`, `impala`, an `nn.Module` or a factory.
            Default: by the space.
        hidden: Widths of the hidden layers. Default: 128, 128 in an MLP.
        memory: The width of a recurrent state, for envs whose observations hide something.
        double: Let the online network pick the next action.
        dueling: Give the head a state value. Default: on for built-in networks.
        noisy: Explore with noisy layers. Usually goes with `epsilon=0`.
        layer_norm: Normalise each hidden layer. Default: on for built-in networks but `nature`.
        rule: `Scalar`, `Categorical`, `Quantile`, `Implicit`, `Loss` or your own `Rule`.
        munchausen: Widen the gap between the best action and the rest. True, or a `Munchausen`.
        optimizer: `Adam`, `RMSProp`, or any torch optimiser by name, class or factory.
        weight_decay: Each update shrinks the weights, but for biases and norms, by this times lr.
        max_grad_norm: Clip the gradient to this norm; None does not clip.
        device: A torch device. `auto` takes CUDA if there is one, except for small networks on
            vectors or boards.
        precision: Of the update. `auto` is bfloat16 for a built-in CNN on the autograd backend,
            where the hardware has it.
    """

    network: str | Function | None = None
    hidden: list[Count] | tuple[Count, ...] | None = None
    memory: Count | None = None
    double: bool = True
    dueling: bool | None = None
    noisy: bool = False
    layer_norm: bool | None = None
    rule: Rule | Written = field(default_factory=Scalar)
    munchausen: bool | Munchausen | Written = False
    optimizer: str | Optimizer | Written | Function = field(default_factory=Adam)
    weight_decay: NonNegative = 0.0
    max_grad_norm: Positive | None = None
    device: str = "auto"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"


@dataclass(kw_only=True)
class DeepSettings(LearnerSettings, CoreSettings):
    """The replay, and the timetable. Periods and schedules count steps.

    Args:
        normalize: Fit a built-in network's input and output scales to the data.
        n_step: Rewards in a return. `auto` takes 3, but stops before an exploring action.
        td_lambda: Below 1, the λ of λ-returns. `n_step` is their longest; `auto` then suits λ.
        late_credit: Learn what earns an episode's last reward, and pay it at those steps.
        sequence_length: With `memory`, the most steps that are learned from in one piece.
        random_shift: Move each sampled image by up to this many pixels.
        replay: `Uniform`, `Prioritized`, `Threshold` or your own `Sampler`. In a game the
            default is `Prioritized`.
        lr: The learning rate: a number, a schedule, or a function of the step.
        batch_size: Transitions in an update.
        warmup: Steps of random play before the first update.
        train_every: Steps between rounds of updates.
        gradient_steps: Updates in a round.
        target_every: Steps between moves of the target network; None has no target network.
        tau: How much of the way the target moves; 1 copies.
        epsilon: The chance of a random action: a number, a schedule, or a function of the step.
    """

    normalize: bool = True
    n_step: NStep = "auto"
    td_lambda: Fraction = 1.0
    late_credit: bool = False
    sequence_length: Annotated[int, Field(ge=2)] = 128
    random_shift: Whole = 0
    replay: Sampler | Written = field(default_factory=Uniform)
    lr: Positive | Schedule | Written | Function = field(
        default_factory=lambda: Linear(1e-3, 1e-4, 100_000)
    )
    batch_size: Count = 64
    warmup: Whole = 1000
    train_every: Count = 4
    gradient_steps: Count = 1
    target_every: Count | None = 400
    tau: Annotated[float, Field(gt=0, le=1)] = 1.0
    epsilon: Fraction | Schedule | Written | Function = field(
        default_factory=lambda: Linear(1.0, 0.03, 20_000)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.batch_size > (capacity := Sampler.of(self.replay).capacity):
            raise SettingError(
                f"batch_size ({self.batch_size:,}) is larger than replay.capacity ({capacity:,})"
            )
        if not self.memory and self.sequence_length != DeepSettings.sequence_length:
            raise SettingError("sequence_length needs memory")
        if self.target_every is None and self.tau < 1:
            raise SettingError(
                "tau moves the target network, but target_every is None, so there is none"
            )


@dataclass(kw_only=True)
class TableSettings(CoreSettings):
    """The table, and its schedules.

    Args:
        bins: Cells for each number in an observation: a count for all, or a list with a count or
            `(low, high, count)` for each. Default: one for each integer, and 10 for a float.
        initial: The value that every entry of the table starts at.
        lr: How far a value moves towards its target: a number up to 1, a schedule or a function.
        epsilon: The chance of a random action: a number, a schedule, or a function of the step.
    """

    bins: Count | Sequence[Count | tuple[float, float, Count] | None] | None = None
    initial: float = 0.0
    lr: Positive | Schedule | Written | Function = 0.2
    epsilon: Fraction | Schedule | Written | Function = field(
        default_factory=lambda: Linear(1.0, 0.05, 50_000)
    )
