"""Intervals for quantiles, from order statistics."""

from functools import partial
from math import ceil

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtr

from pytest_claims.stats.means import to_sample
from pytest_claims.stats.measurements import (
    INDEPENDENT_POINTS,
    Assume,
    Interval,
    Measurement,
    create_invalid_measurement,
    parse_assumptions,
)


def quantile(values: ArrayLike, q: float, *, assume: Assume = ()) -> Measurement:
    """Return a quantile with an interval that is valid for any distribution.

    Args:
        values: One number for each independent draw.
        q: The level, between 0 and 1. The median is 0.5.
        assume: "independent points", if one run gives several of the values.
    """
    assumptions, sample = parse_assumptions(assume, INDEPENDENT_POINTS), to_sample(values)
    if not 0 < q < 1:
        return create_invalid_measurement(f"q must lie strictly between 0 and 1, not {q}")
    if sample.ndim != 1 or not len(sample):
        return create_invalid_measurement(
            f"a quantile needs one number for each draw, not the shape {sample.shape}"
        )
    if np.isnan(sample).any():
        return create_invalid_measurement("a draw is NaN or masked")
    ordered = np.sort(sample)

    def compute_lower_limit(ordered: np.ndarray, q: float, alpha: float, factor: float) -> float:
        count = ceil(len(ordered) * factor)
        rank = np.count_nonzero(bdtr(np.arange(count), count, q) <= alpha)
        return float(ordered[(rank - 1) * len(ordered) // count]) if rank else -np.inf

    def compute_interval(alpha: float, factor: float) -> Interval:
        low = compute_lower_limit(ordered, q, alpha / 2, factor)
        return low, -compute_lower_limit(-ordered[::-1], 1 - q, alpha / 2, factor)

    return Measurement(
        float(np.quantile(sample, q, method="inverted_cdf")),
        len(sample),
        partial(compute_interval, factor=1),
        assumptions=assumptions,
        projection=compute_interval,
        advice=f"too few draws for the quantile {q:g}",
        samples=() if assumptions else (sample,),
    )
