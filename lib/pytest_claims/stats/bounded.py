"""An interval for the mean of bounded draws, which is valid for any distribution."""

from functools import partial

import numpy as np
from scipy.special import logsumexp

from pytest_claims.stats.measurements import Interval, Measurement

BET_SIZES = np.array([1, 0.75, *0.5 ** np.arange(1, 7)])
BISECTION_STEPS = 40


def compute_lower_limit(values: np.ndarray, counts: np.ndarray, alpha: float) -> float:
    """Return a lower limit on the mean of `values` in [0, 1], which were drawn `counts` times.

    Against a mean μ, a bet λ turns 1 into Π(1 − λ + λ·value/μ), whose expectation is 1 if μ is
    correct. By Markov's inequality, the average over the bets reaches 1/α with probability ≤ α.
    """
    rejected, accepted = 0.0, 1.0
    for _ in range(BISECTION_STEPS):
        middle = (rejected + accepted) / 2
        with np.errstate(divide="ignore"):
            log_gains = np.log1p(np.outer(BET_SIZES, values / middle - 1)) @ counts
        is_rejected = logsumexp(log_gains) - np.log(len(BET_SIZES)) >= np.log(1 / alpha)
        rejected, accepted = (middle, accepted) if is_rejected else (rejected, middle)
    return rejected


def measure_bounded_mean(sample: np.ndarray, low: float, high: float) -> Measurement:
    values, counts = np.unique((sample - low) / (high - low), return_counts=True)

    def compute_interval(alpha: float, factor: float) -> Interval:
        lower = compute_lower_limit(values, counts * factor, alpha / 2)
        upper = 1 - compute_lower_limit(1 - values, counts * factor, alpha / 2)
        return low + (high - low) * lower, low + (high - low) * upper

    return Measurement(
        float(sample.mean()),
        len(sample),
        partial(compute_interval, factor=1),
        projection=compute_interval,
        samples=(sample,),
    )
