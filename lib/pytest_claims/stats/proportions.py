"""Intervals for rates: over independent trials, or over runs that each test many points."""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from pytest_claims.stats.bounded import measure_bounded_mean
from pytest_claims.stats.means import mean, to_sample
from pytest_claims.stats.measurements import (
    INDEPENDENT_POINTS,
    NORMAL,
    Assume,
    Interval,
    Measurement,
    create_invalid_measurement,
    parse_assumptions,
)


def proportion(hits: ArrayLike, trials: int | None = None, *, assume: Assume = ()) -> Measurement:
    """Return a rate. The points of one run count as one draw, since they may fail together.

    Args:
        hits: Booleans, by trial or as runs × points. With `trials`, a count, or one for each run.
        trials: The number of trials behind each count.
        assume: "independent points" counts every point as a trial. "normal" applies to the rates
            of the runs.
    """
    assumptions, counts = parse_assumptions(assume, NORMAL, INDEPENDENT_POINTS), to_sample(hits)
    outcomes = None
    if trials is None:
        if not np.isin(counts, (0, 1)).all():
            return create_invalid_measurement("a proportion needs outcomes that are true or false")
        if counts.size in (0, len(np.atleast_1d(counts))):
            outcomes, counts, trials = counts.ravel(), counts.sum(), counts.size
        else:
            counts, trials = counts.reshape(len(counts), -1).sum(axis=1), counts[0].size
    is_single_count, counts = np.ndim(counts) == 0, np.ravel(counts)
    if trials < 1 or not counts.size:
        return create_invalid_measurement("the sample is empty")
    for count in counts:
        if not (0 <= count <= trials and count.is_integer()):
            return create_invalid_measurement(f"{count} is not a count of hits in {trials} trials")
    if not (is_single_count or INDEPENDENT_POINTS in assumptions):
        rates = counts / trials
        return mean(rates, assume=NORMAL) if assumptions else measure_bounded_mean(rates, 0, 1)
    measurement = measure_binomial(counts.sum(), int(trials) * counts.size)
    if INDEPENDENT_POINTS in assumptions:
        return replace(measurement, assumptions=(INDEPENDENT_POINTS,))
    if outcomes is None:
        outcome = measurement.estimate if measurement.estimate in (0, 1) else np.nan
        outcomes = np.broadcast_to(outcome, int(trials))
    return replace(measurement, samples=(outcomes,))


def measure_binomial(hit_count: float, trial_count: int) -> Measurement:
    """Return a rate with Clopper and Pearson's exact interval."""

    def compute_interval(alpha: float, factor: float) -> Interval:
        hits, misses = hit_count * factor, (trial_count - hit_count) * factor
        low = betaincinv(hits, misses + 1, alpha / 2) if hits else 0
        return float(low), float(betaincinv(hits + 1, misses, 1 - alpha / 2) if misses else 1)

    return Measurement(
        float(hit_count / trial_count),
        trial_count,
        partial(compute_interval, factor=1),
        projection=compute_interval,
        is_count=True,
    )
