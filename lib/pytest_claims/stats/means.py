"""Intervals for means, and for weighted sums of them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtr, ndtri, stdtrit

from pytest_claims.stats.bounded import measure_bounded_mean
from pytest_claims.stats.measurements import (
    EQUAL_VARIANCES,
    INDEPENDENT_POINTS,
    LIMITED_SKEWNESS,
    NORMAL,
    Assume,
    Interval,
    Measurement,
    create_invalid_measurement,
    parse_assumptions,
)

# Means keep their error rate up to skewness 1. The allowance is of first order, hence higher.
SKEWNESS_ALLOWANCE = 1.25
# Noise with two sharp modes has skewness 1 when the rarer mode has this probability.
RARE_MODE_PROBABILITY = (1 - 5**-0.5) / 2
# From this number of draws, the skewness allowance covers two modes as well.
LARGE_SAMPLE_SIZE = 2000
# Two groups that share this many distinct values, in order, are the same draws.
MIN_COPIED_VALUES = 5
TOO_FEW_DRAWS = (
    f"too few draws to rule out a second mode, unless the claim states assume={NORMAL!r}"
)


@cache
def compute_bimodal_quantile(count: int, alpha: float) -> float:
    """Return the 1−α quantile of |t| for the worst two-valued noise with skewness up to 1.

    It is infinite while all `count` draws can take one value with probability over α.
    """
    hits = np.arange(count + 1)
    probabilities = np.linspace(RARE_MODE_PROBABILITY, 0.5, 100)[:, None]
    rates = hits / count
    with np.errstate(divide="ignore"):
        t = np.abs(rates - probabilities) / np.sqrt(rates * (1 - rates) / (count - 1))
    order = np.argsort(-t, axis=1)
    masses = np.diff(bdtr(hits, count, probabilities), prepend=0)
    exceeds_alpha = np.take_along_axis(masses, order, axis=1).cumsum(axis=1) > alpha
    return float(np.take_along_axis(t, order, axis=1)[exceeds_alpha].max())


def compute_critical_value(count: int, alpha: float, *, is_normal: bool) -> float:
    """Return the half-width, in standard errors, of the interval for a mean of `count` draws."""
    student = -float(stdtrit(count - 1, alpha / 2))
    if is_normal:
        return student
    # The shift of the quantile at skewness 1, by the Cornish–Fisher expansion.
    skewed = student + SKEWNESS_ALLOWANCE * (2 * ndtri(alpha / 2) ** 2 + 1) / (6 * count**0.5)
    return (
        skewed
        if count >= LARGE_SAMPLE_SIZE
        else max(skewed, compute_bimodal_quantile(count, alpha))
    )


def mean(draws: ArrayLike, *, assume: Assume = (), within: Interval | None = None) -> Measurement:
    """Return the mean with Student's interval, widened for skewness and for two modes.

    Args:
        draws: One number for each independent draw.
        assume: "normal", "independent points", or both.
        within: Limits that no draw can exceed. The interval is then valid for any distribution,
            unless the claim assumes normal noise.
    """
    measurement, sample = contrast([draws], [1.0], assume=assume), to_sample(draws)
    if within is None or sample.ndim != 1 or len(sample) < 2 or np.isnan(sample).any():
        return measurement
    if sample.min() < within[0] or sample.max() > within[1]:
        return create_invalid_measurement(
            f"the draws range from {sample.min()} to {sample.max()}, not within={within}"
        )
    if NORMAL in measurement.assumptions:
        return replace(
            measurement, interval=lambda a: tuple(np.clip(measurement.interval(a), *within))
        )
    bounded = measure_bounded_mean(sample, *within)
    if INDEPENDENT_POINTS in parse_assumptions(assume, NORMAL, EQUAL_VARIANCES, INDEPENDENT_POINTS):
        return replace(bounded, assumptions=(INDEPENDENT_POINTS,), samples=())
    return bounded


def contrast(
    groups: Sequence[ArrayLike], weights: ArrayLike, *, assume: Assume = ()
) -> Measurement:
    """Return Σ weight × mean over independent groups.

    The interval is Banerjee's, in which each group has its own quantile. Welch's pools the degrees
    of freedom, and misses too often when a small group has a small variance by chance.

    Args:
        groups: For each group, one number for each independent draw.
        weights: One for each group.
        assume: Any of "normal", "equal variances" and "independent points".
    """
    assumptions = parse_assumptions(assume, NORMAL, EQUAL_VARIANCES, INDEPENDENT_POINTS)
    samples, weights = [to_sample(group) for group in groups], np.asarray(weights, float)
    if reason := validate_samples(samples, weights):
        return create_invalid_measurement(reason)
    counts = np.array([len(sample) for sample in samples])
    variances = np.array([sample.var(ddof=1) for sample in samples])
    estimate = float(weights @ [sample.mean() for sample in samples])
    # The middle size of a fit has no weight, apart from rounding.
    has_weight = np.abs(weights) > 1e-9 * np.abs(weights).max()

    def compute_interval(alpha: float, factor: float) -> Interval:
        sizes = np.ceil(counts * factor).astype(int)
        if EQUAL_VARIANCES in assumptions:
            error = np.sqrt(np.average(variances, weights=counts - 1) * sum(weights**2 / sizes))
            half_width = error * compute_critical_value(sum(sizes - 1) + 1, alpha, is_normal=True)
        else:
            critical_values = [
                compute_critical_value(size, alpha, is_normal=NORMAL in assumptions)
                for size in sizes[has_weight]
            ]
            errors = (weights * np.sqrt(variances / sizes))[has_weight]
            is_bounded = np.isfinite(critical_values).all()
            half_width = np.linalg.norm(errors * critical_values) if is_bounded else np.inf
        return estimate - float(half_width), estimate + float(half_width)

    return Measurement(
        estimate,
        int(counts.sum()),
        partial(compute_interval, factor=1),
        assumptions=assumptions if NORMAL in assumptions else (*assumptions, LIMITED_SKEWNESS),
        projection=compute_interval,
        advice=TOO_FEW_DRAWS,
        samples=() if INDEPENDENT_POINTS in assumptions else tuple(samples),
    )


def to_sample(values: ArrayLike) -> np.ndarray:
    """Return a float copy. A masked value becomes NaN, so that it is refused and not used."""
    return np.ma.array(values, float, copy=True).filled(np.nan)


def validate_samples(samples: list[np.ndarray], weights: np.ndarray) -> str | None:
    """Return why these samples cannot give an interval, if they cannot."""
    if any(sample.ndim != 1 for sample in samples):
        return "each independent draw must give one number; average within a draw first"
    if not samples or min(map(len, samples)) < 2:
        return "a sample is empty or has a single draw, so its variance is unknown"
    if weights.shape != (len(samples),) or not weights.any():
        return f"{len(samples)} groups need as many weights, not all of them 0"
    if not all(np.isfinite(sample).all() for sample in samples):
        return "a draw is NaN, masked or infinite"
    # Equal values that went through different arithmetic differ in their last bits.
    if not any(
        np.ptp(sample) > 4 * np.spacing(np.abs(sample).max())
        for sample, weight in zip(samples, weights, strict=True)
        if weight
    ):
        return "all draws are equal, so they show no variance; use exact() or proportion()"
    for first, second in combinations(samples, 2):
        prefix = first[: len(second)]
        is_shared = np.array_equal(prefix, second[: len(first)])
        if is_shared and len(np.unique(prefix)) >= MIN_COPIED_VALUES:
            return "two groups are copies of each other; draw the second with group=..."
    return None
