"""Estimates that can give a confidence interval at any error rate.

Invalid evidence does not raise here. It becomes a measurement that `verify` records as an error,
so that no `try` in a claim can hide it.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from typing import Any, Protocol, cast, runtime_checkable

import numpy as np

Interval = tuple[float, float]
Assume = str | Iterable[str]
UNBOUNDED = -np.inf, np.inf
NORMAL = "normal noise"
EQUAL_VARIANCES = "equal variances"
INDEPENDENT_POINTS = "independent points"
# What a mean assumes if the claim states nothing.
LIMITED_SKEWNESS = "skewness up to 1"


@runtime_checkable
class SupportsInterval(Protocol):
    """Anything that `verify` accepts. It may have any other attribute of `Measurement` too."""

    @property
    def estimate(self) -> float: ...

    @property
    def draws(self) -> int: ...

    def interval(self, alpha: float, /) -> Interval:
        """Return an interval that misses the true value with probability ≤ alpha."""


@dataclass(frozen=True)
class Measurement:
    """An estimate from `draws` draws, with `interval(alpha)`, which may be unbounded.

    Attributes:
        witness: The input behind an extreme value, shown when a check fails.
        statistic: For an exact value, how it summarizes its draws, such as "minimum".
        projection: `projection(alpha, factor)` is the interval that `factor` times as many draws
            would give, if they resembled these.
        advice: Why the interval may be unbounded.
        is_count: Whether the estimate is a count of hits divided by `draws`.
        samples: The groups whose values the interval treats as independent runs. Values that are
            known only by their count are NaN.
    """

    estimate: float
    draws: int
    interval: Callable[[float], Interval]
    witness: str | None = None
    assumptions: tuple[str, ...] = ()
    projection: Callable[[float, float], Interval] | None = None
    advice: str | None = None
    is_count: bool = False
    statistic: str | None = None
    samples: tuple[np.ndarray, ...] = field(default=(), repr=False, compare=False)

    def project_interval(self, alpha: float, factor: float) -> Interval:
        """Without a `projection`, an interval shrinks with the square root of the draws."""
        if factor == 1:
            return self.interval(alpha)
        if self.projection:
            return self.projection(alpha, factor)
        low, high = self.estimate + (np.array(self.interval(alpha)) - self.estimate) / factor**0.5
        return low, high


def to_measurement(evidence: SupportsInterval) -> Measurement:
    if isinstance(evidence, Measurement):
        return evidence
    if not isinstance(evidence, SupportsInterval):
        raise TypeError(
            f"{evidence!r:.60} is not a measurement; wrap the number in exact(), or its draws in "
            "mean(), proportion(), quantile() or exponent()"
        )
    names = [field.name for field in fields(Measurement) if hasattr(evidence, field.name)]
    # Without `samples`, it is taken to come from the points of one run.
    values = {"samples": (np.empty(0),)} | {name: getattr(evidence, name) for name in names}
    return Measurement(**cast(Any, values))


def create_invalid_measurement(reason: str) -> Measurement:
    def raise_error(alpha: float) -> Interval:
        raise ValueError(reason)

    return Measurement(np.nan, 0, raise_error)


def exact(
    value: float, draws: int = 1, witness: str | None = None, statistic: str | None = None
) -> Measurement:
    """Return a computed value, which has no sampling error.

    Args:
        value: The number.
        draws: The number of runs or cases behind it. It describes only those.
        witness: The input that gave the value, for the message of a failure.
        statistic: How the value summarizes the draws, as in "1.00 (minimum over 8 runs)".
    """
    if draws < 1:
        return create_invalid_measurement("the sample is empty")
    ends = float(value), float(value)
    return Measurement(ends[0], draws, lambda alpha: ends, witness, statistic=statistic)


def parse_assumptions(assume: Assume, *allowed: str) -> tuple[str, ...]:
    """Return the assumptions in the order of `allowed`. "normal" is short for "normal noise"."""
    words = [word.strip() for word in (assume.split(",") if isinstance(assume, str) else assume)]
    given = {NORMAL if word == "normal" else word for word in words} - {"", LIMITED_SKEWNESS}
    if unknown := given - {*allowed}:
        raise ValueError(f"assume= takes {' or '.join(map(repr, allowed))}, not {unknown.pop()!r}")
    if EQUAL_VARIANCES in given:  # Pooling the variances relies on normal noise too.
        given.add(NORMAL)
    return tuple(assumption for assumption in allowed if assumption in given)
