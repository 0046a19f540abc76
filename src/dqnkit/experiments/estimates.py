"""A run with a dataset and no env records estimates in place of evaluations."""

import math

import numpy as np

from dqnkit.report.logs import LOG_VALUE, UNCOVERED
from dqnkit.training.estimation import Estimate
from dqnkit.training.evaluation import Evaluation


def as_evaluation(estimate: Estimate) -> Evaluation:
    info = {LOG_VALUE: estimate.log_value, UNCOVERED: estimate.uncovered}
    value, horizon = np.array([estimate.value]), np.array([estimate.horizon])
    return Evaluation(value, horizon, 0, np.ones(1), math.nan, math.nan, info=info)
