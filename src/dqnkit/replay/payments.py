"""A model of an episode's last reward as payments on the way, and how it is fitted.

It is linear in two kinds of terms. A *cost* is paid at each step, as for stock that is held. A
*tally* is paid as it changes, like a score on the screen. Each term is a hinge, max(0, x − knot),
where x is one or two of a step's numbers; or else it is a tally of one pixel.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dqnkit.kernels import Array, kernel, lean_kernel

EARLY = 0.75  # of an episode; by then the payments must have told ...
EXPLAINED = 0.5  # ... this share of the last reward's variance, on episodes that were held out
USUAL = 0.75  # if the reward before leaves less of that variance, the last is just one more
HELD_OUT = 3  # one episode in so many
MOST_TERMS, MOST_HINGES, MOST_KNOTS, KNOT_STEPS = 48, 1024, 32, 1024
# What jitter costs a tally, beside the error that it saves: to be chosen, and then in its weight.
CHOOSING, WEIGHING = 0.03, 0.001
PAIR_FAVOUR = 0.1  # pairs are many, so one of them often fits a little better by chance
TOTAL, SO_FAR, JITTER = range(3)  # a term in all, and by `EARLY`; a tally's squared changes
ONE, OTHER, SIGN, KNOT = range(4)  # a hinge has x = numbers[ONE] + SIGN × numbers[OTHER]


class Episode(NamedTuple):
    steps: Array  # (steps + 1, numbers): see `step_numbers`. The first row is of the reset
    pixels: Array  # (3, pixels): `TOTAL`, `SO_FAR` and `JITTER`
    reward: float  # the last ...
    reward_before: float  # ... and the one before it


class Payments(NamedTuple):
    hinges: Array  # (hinges, 4)
    costs: Array  # the weight of each hinge as a cost ...
    tallies: Array  # ... and as a tally
    pixels: Array  # which are tallies ...
    pixel_weights: Array
    base: float  # the tally before anything has happened
    each_step: float

    def of(self, steps: Array, pixels: Array) -> tuple[Array, Array]:
        """For each step: its cost, and the tally after it. `pixels` has only those in use."""
        weights = self.costs, self.tallies, self.pixel_weights
        cost, tally = _pay(self.hinges, *weights, steps, pixels)
        return cost + self.each_step, tally + self.base


def step_numbers(before: Array, after: Array, actions: Array) -> Array:
    return np.concatenate([after, actions[:, None], before], axis=1, dtype=np.float32)


def fit(episodes: Sequence[Episode]) -> Payments | None:
    """None unless the last reward is late: that is, settled well before it is paid."""
    rewards = np.array([episode.reward for episode in episodes])
    held = np.arange(len(episodes)) % HELD_OUT == 0
    if not (rewards[held].var() and rewards[~held].var()):
        return None
    if np.var(rewards - [episode.reward_before for episode in episodes]) < USUAL * rewards.var():
        return None
    steps = np.concatenate([episode.steps for episode in episodes])
    sample = steps[np.linspace(0, len(steps) - 1, KNOT_STEPS).astype(int)]
    hinges = _hinges(np.vstack([sample, steps.min(axis=0)]))  # the lowest knot makes a line
    bounds = np.cumsum([0, *(len(episode.steps) for episode in episodes)])
    costs, tallies = _summarize(hinges, np.ascontiguousarray(steps.T), bounds)
    tallies[:, :, hinges[:, [ONE, OTHER]].max(axis=1) >= steps.shape[1] // 2] = 0  # not of a state
    pixels = np.stack([episode.pixels for episode in episodes], axis=1)
    terms = np.concatenate([costs, tallies, pixels], axis=2)

    trained = terms[:, ~held]
    favour = np.where(hinges[:, SIGN], PAIR_FAVOUR, 1)
    order = _choose(trained, rewards[~held], np.r_[favour, favour, np.ones(pixels.shape[2])])
    fits = [_weigh(trained[:, :, order[:count]], rewards[~held]) for count in range(len(order) + 1)]
    misses = [
        rewards[held] - (terms[:2, held][:, :, order[: len(w)]] * w).sum(axis=2) for w in fits
    ]
    errors = np.var(misses, axis=2)
    count = int(np.argmax(errors[:, TOTAL] <= 1.02 * errors[:, TOTAL].min()))
    if not errors[count, SO_FAR] <= (1 - EXPLAINED) * rewards[held].var():  # or is not a number
        return None

    chosen, weights = order[:count], np.zeros(terms.shape[2])
    weights[chosen] = _weigh(terms[:, :, chosen], rewards)
    base = (
        rewards.mean() - (terms[TOTAL][:, chosen].mean(axis=0, dtype=float) * weights[chosen]).sum()
    )
    cost, tally, pixel = np.split(weights, [len(hinges), 2 * len(hinges)])
    used, shown = np.flatnonzero((cost != 0) | (tally != 0)), np.flatnonzero(pixel)
    model = Payments(hinges[used], cost[used], tally[used], shown, pixel[shown], float(base), 0.0)
    if np.ptp(lengths := np.diff(bounds) - 1):
        return model
    # Episodes of one length cannot tell a cost that all steps share. So a usual step gets none.
    usual = float(np.median(model.of(sample, np.zeros((len(sample), len(shown)), np.float32))[0]))
    return model._replace(base=model.base + usual * int(lengths[0]), each_step=-usual)


def _hinges(steps: Array) -> Array:
    """Of each number that varies, and of sums and differences of two, as far as there is room."""
    varied = np.flatnonzero(np.ptp(steps, axis=0)).tolist()
    own = [column for column in varied if column <= steps.shape[1] // 2]  # not those from before
    groups = [[(column, column, 0) for column in own]]
    for columns in (varied, own):
        if len(columns) ** 2 <= MOST_HINGES:
            pairs = itertools.combinations(columns, 2)
            groups.append([(one, other, sign) for one, other in pairs for sign in (1, -1)])
            break
    hinges = [np.array([[0, 0, -1, -1.0]])]  # always 1, so as a cost it counts steps
    for group in filter(None, groups):
        one, other, sign = np.array(group).T
        values = np.sort(steps[:, one] + sign * steps[:, other], axis=0)
        count = min(max(MOST_HINGES // len(group), 1), MOST_KNOTS)
        places = (np.arange(count) + 0.5 * sign.any()) * len(values) // count
        for knots in (*values[places.astype(int)], np.clip(0, values[0], values[-1])):
            hinges.append(np.stack([one, other, sign, knots], axis=1)[knots < values[-1]])
    return np.unique(np.concatenate(hinges), axis=0)


def _choose(terms: Array, rewards: Array, favour: Array) -> list[int]:
    """Forward selection: next comes the term that saves most error, given those before it."""
    centred = terms[TOTAL] - terms[TOTAL].mean(axis=0, dtype=float)
    whole = np.einsum("ij,ij->j", centred, centred) + CHOOSING * terms[JITTER].sum(axis=0)
    room, pull = whole.copy(), np.einsum("ij,i->j", centred, rewards - rewards.mean())
    order, factors = list[int](), np.zeros((MOST_TERMS, len(room)))  # Cholesky's
    for count in range(min(MOST_TERMS, len(rewards) // 2)):
        gains = np.divide(pull**2, room, out=np.zeros_like(room), where=room > 1e-6 * whole)
        if gains[best := int((gains * favour).argmax())] < 1e-9 * len(rewards) * rewards.var():
            break
        products = np.einsum("ij,i->j", centred, centred[:, best])
        factors[count] = products - np.einsum("ij,i->j", factors[:count], factors[:count, best])
        factors[count] /= np.sqrt(room[best])
        pull -= factors[count] * pull[best] / np.sqrt(room[best])
        room -= factors[count] ** 2
        room[best] = 0
        order.append(best)
    return order


def _weigh(terms: Array, rewards: Array) -> Array:
    centred = terms[TOTAL] - terms[TOTAL].mean(axis=0, dtype=float)
    products = np.einsum("ij,ik->jk", centred, centred)
    products += np.diag(WEIGHING * terms[JITTER].sum(axis=0) + 1e-9 * products.diagonal())
    return np.linalg.solve(products, np.einsum("ij,i->j", centred, rewards - rewards.mean()))


@lean_kernel
def _hinge(one: np.float32, other: np.float32, sign: float, knot: float) -> float:
    return max(float(one) + sign * float(other) - knot, 0.0)


@kernel
def _summarize(hinges: Array, numbers: Array, bounds: Array) -> Array:
    """Each hinge as a cost and as a tally: (2, 3, episodes, hinges). `numbers` is by column."""
    terms = np.zeros((2, 3, len(bounds) - 1, len(hinges)), np.float32)
    values = np.empty(numbers.shape[1])
    for index in range(len(hinges)):
        one, other = numbers[int(hinges[index, ONE])], numbers[int(hinges[index, OTHER])]
        sign, knot = hinges[index, SIGN], hinges[index, KNOT]
        for step in range(len(values)):
            values[step] = _hinge(one[step], other[step], sign, knot)
        for episode in range(len(bounds) - 1):
            own = values[bounds[episode] : bounds[episode + 1]]
            early = int(EARLY * (len(own) - 1))
            total = so_far = changes = 0.0
            for step in range(len(own) - 1):
                value = own[step + 1]
                total, so_far = total + value, so_far + value * (step < early)
                changes += (value - own[step]) ** 2
            for part, both in enumerate(((total, own[-1]), (so_far, own[early]), (0.0, changes))):
                terms[0, part, episode, index], terms[1, part, episode, index] = both
    return terms


@kernel
def _pay(
    hinges: Array, costs: Array, tallies: Array, weights: Array, steps: Array, pixels: Array
) -> tuple[Array, Array]:
    cost, tally = np.zeros(len(steps)), np.zeros(len(steps))
    for step, numbers in enumerate(steps):
        for index, hinge in enumerate(hinges):
            one, other = numbers[int(hinge[ONE])], numbers[int(hinge[OTHER])]
            value = _hinge(one, other, hinge[SIGN], hinge[KNOT])
            cost[step] += costs[index] * value
            tally[step] += tallies[index] * value
        for index, weight in enumerate(weights):
            tally[step] += weight * pixels[step, index]
    return cost, tally
