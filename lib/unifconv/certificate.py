"""Confidence bounds on ε_unif-alg and ε_gen, for any problem that has a mirror.

Let G(S) be the error of h_S on φ(S) minus its risk. A set S_δ of mass ≥ 1−δ misses S with
probability ≤ δ, and misses φ(S) with probability ≤ δ, as φ keeps the law. So if
Pr[G ≥ g] > 2δ, some S has h_S in H_δ, φ(S) in S_δ and G ≥ g, and ε_unif-alg(δ) ≥ g.
This is the paper's union bound, with its two events on h_S counted as one. For a
randomized learner it holds with H_δ the set of all that the learner can return on S_δ.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr, ndtri, stdtrit

from unifconv.evaluation.binomial import compute_binomial_limits
from unifconv.problems.base import Gap

# A sound mirror is refused in at most this fraction of comparisons.
FALSE_REFUSAL_RATE = 1e-9
# The skewness of a squared Gaussian error is 2.8.
LOSS_SKEWNESS = 4.0


class MirrorError(ValueError):
    """The mirror visibly changes the law of the sample, so it can certify nothing."""


def require_no_drift(total: float, squares: float, points: int | None = None) -> None:
    """A model's loss on the mirror of an independent sample must agree with its risk.

    If φ keeps the law, each difference is as likely to have either sign, so by Hoeffding's
    inequality their sum exceeds t·√squares in size with probability ≤ 2·exp(−t²/2).
    """
    if total**2 > 2 * np.log(2 / FALSE_REFUSAL_RATE) * squares:
        amount = f" by {total / points:.3g}" if points else ", over all draws together"
        raise MirrorError(
            "the mirror changes what the model sees: its loss on the mirror of an independent "
            f"sample differs from its risk{amount}"
        )


def compute_risk_limits(gaps: Gap, alpha: float) -> tuple[np.ndarray, np.ndarray]:
    """Return limits on each counted risk, of which each side is wrong at rate `alpha` at most.

    They are Clopper and Pearson's for the 0-1 loss, and otherwise those of a skewed mean.
    """
    risk, spread = np.asarray(gaps.risk, float), gaps.spread
    fresh = np.broadcast_to(gaps.fresh, risk.shape)
    if not fresh.any():
        return risk, risk
    if np.isfinite(spread).all():
        points = np.maximum(fresh, 2)
        shift = LOSS_SKEWNESS * (2 * ndtri(alpha) ** 2 + 1) / (6 * points**0.5)
        half_width = (shift - stdtrit(points - 1, alpha)) * spread / points**0.5
        low, high = risk - half_width, risk + half_width
    else:
        if np.any((fresh > 0) & ((risk < 0) | (risk > 1))):
            raise ValueError("a counted risk outside [0, 1] needs its spread: use Learner(loss=…)")
        low, high = compute_binomial_limits(np.rint(risk * fresh), fresh, alpha)
    return np.where(fresh > 0, low, risk), np.where(fresh > 0, high, risk)


def compute_lower_limit(values: np.ndarray, q: float, alpha: float) -> float:
    """Return the largest order statistic that is over the q-quantile with probability ≤ α."""
    ranks = np.flatnonzero(bdtr(np.arange(len(values)), len(values), q) <= alpha)
    return float(np.sort(values)[ranks[-1]]) if len(ranks) else -np.inf


@dataclass(frozen=True)
class GapQuantile:
    """A quantile, over samples, of `offset + sign × risk`, cut off at `floor`."""

    gaps: Gap
    offset: np.ndarray
    sign: int
    q: float
    floor: float = -np.inf
    advice = "too few draws for a quantile"

    def __post_init__(self) -> None:
        if not 0 < self.q < 1:
            raise ValueError("delta must lie between 0 and 1, and under 1/2 for a certificate")
        if not all(np.isfinite(values).all() for values in (self.offset, self.gaps.risk)):
            raise ValueError("an error or a risk is NaN or infinite")

    @property
    def draws(self) -> int:
        return len(self.offset)

    @property
    def samples(self) -> tuple[np.ndarray]:
        return (self.offset + self.sign * self.gaps.risk,)

    @property
    def estimate(self) -> float:
        quantile = np.quantile(self.samples[0], self.q, method="inverted_cdf")
        return float(np.maximum(self.floor, quantile))

    def interval(self, alpha: float) -> tuple[float, float]:
        """The limits on counted risks miss in a fraction `miss_rate` of draws, which shifts q."""
        miss_rate = min(self.q, 1 - self.q) / 8 if np.any(self.gaps.fresh) else 0
        low, high = (
            self.offset + self.sign * limit for limit in compute_risk_limits(self.gaps, miss_rate)
        )
        ends = (
            compute_lower_limit(np.minimum(low, high), self.q - miss_rate, alpha / 2),
            -compute_lower_limit(-np.maximum(low, high), 1 - self.q - miss_rate, alpha / 2),
        )
        # Only a count of errors shows that the loss lies in [0, 1].
        is_count = np.all(self.gaps.fresh) and np.isnan(self.gaps.spread).all()
        limit = 1 if is_count and np.all(np.abs(self.offset) <= 1) else np.inf
        first, last = np.clip(ends, max(self.floor, -limit), limit)
        return float(first), float(last)


def certificate(gaps: Gap, delta: float = 0.25) -> GapQuantile:
    """Return what the mirror argument proves. The lower end is a lower bound on ε_unif-alg(δ).

    The upper end limits what this mirror can prove; it is no bound on ε_unif-alg.

    Args:
        gaps: The stacked draws of a problem's `gap`.
        delta: δ, under 1/2.
    """
    require_no_drift(np.sum(gaps.drift), np.sum(gaps.drift_squares))
    return GapQuantile(gaps, np.asarray(gaps.mirror_error, float), -1, 1 - 2 * delta, floor=0)


def generalization_gap(gaps: Gap, delta: float = 0.25) -> GapQuantile:
    """Return ε_gen(δ), the 1−δ quantile of risk − training error. See `certificate`."""
    return GapQuantile(gaps, -np.asarray(gaps.train_error, float), 1, 1 - delta)
