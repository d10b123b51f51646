"""The PAC-Bayes KL bound, and its two derandomizations, for the linear classifier."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from scipy.special import ndtr, rel_entr

from unifconv.linear import Linear, Margins
from unifconv.problems.base import compute_margin_loss

# The derandomized bounds take their best noise level and margin from these, with no union bound.
SPREADS = np.geomspace(0.01, 100, 33)
GAMMAS = np.geomspace(1, 64, 13)


def kl(a: float | np.ndarray, b: float | np.ndarray) -> np.ndarray:
    """Return the KL divergence of a coin with bias a from one with bias b."""
    if not all(np.all((values >= 0) & (values <= 1)) for values in (a, b)):
        raise ValueError("kl needs a and b in [0, 1]")
    return rel_entr(a, b) + rel_entr(1 - a, 1 - b)


def find_min_split_constant() -> float:
    """Return the least c with a ≤ c·b + 2·kl(a‖b), over a grid of a and b that is fine near 0."""
    grid = np.concatenate([np.geomspace(1e-9, 1, 2000), np.linspace(1e-3, 1, 200)])
    return float(np.max((grid[:, None] - 2 * kl(grid[:, None], grid)) / grid))


def invert_kl(a: Any, budget: float) -> tuple[Any, Any]:
    """Return the least and the greatest b with kl(a‖b) ≤ budget, for a number or an array a."""
    if not np.all((a >= 0) & (a <= 1)):
        raise ValueError(f"invert_kl needs a loss a in [0, 1], not {a}")
    if not budget >= 0:
        raise ValueError(f"invert_kl needs a budget of 0 or more, not {budget}")
    # Bisection, as kl is infinite at the ends of the bracket.
    inside, outside = np.array([a, a], float), np.array([0 * a, 0 * a + 1], float)
    for _ in range(60):
        middle = (inside + outside) / 2
        is_inside = kl(a, middle) <= budget
        inside, outside = np.where(is_inside, middle, inside), np.where(is_inside, outside, middle)
    return outside[0], outside[1]


@dataclass(frozen=True)
class Gibbs:
    """The posterior Q = N(w₂, spread²·I) over w₂, against the prior P = N(0, spread²·I).

    w₁ is the same for every sample, so both hold it fixed and it costs nothing.
    """

    problem: Linear
    run: Margins
    spread: float

    def compute_divergence(self) -> float:
        """KL(Q‖P)"""
        return float((self.run.w2_norm / self.spread) ** 2) / 2

    def compute_budget(self, delta: float) -> float:
        """(KL(Q‖P) + ln(2m/δ))/(m−1)"""
        m = self.problem.m
        return float(self.compute_divergence() + np.log(2 * m / delta)) / (m - 1)

    @property
    def margin_spread(self) -> float:
        """The standard deviation of a margin under Q, with ‖x₂‖² at its mean: right to O(1/√D)."""
        return self.spread * float(np.sqrt(self.problem.noise))

    def compute_error(self, *, mirror: bool = False) -> float:
        """L̂(Q) on S, or on S′."""
        centres = self.run.signal + (-1 if mirror else 1) * self.run.noise
        return float(ndtr(-centres / self.margin_spread).mean())

    def compute_risk(self) -> float:
        """L_D(Q), with the squared norm of a drawn w₂ at its mean: right to O(1/D)."""
        norm = np.hypot(self.run.w2_norm, self.spread * np.sqrt(self.problem.D))
        return float(self.problem.compute_risk(self.run.signal, norm))


def compute_slack(empirical: float, budget: float) -> float:
    """Return the KL bound on the risk minus the empirical loss: √(2·L̂·budget) + 2·budget."""
    return float(np.sqrt(2 * empirical * budget)) + 2 * budget


def compute_perturbation_bound(problem: Linear, run: Margins, delta: float) -> float:
    """Type A: bound L_D(h) − L̂_S(h) by way of Q, adding each change from h to Q and back.

    The bound holds uniformly over typical samples, so the change on S′ counts as that on S does.
    """

    def compute_bound(q: Gibbs) -> float:
        on_samples = max(
            abs(q.compute_error() - compute_margin_loss(run.train)),
            abs(q.compute_error(mirror=True) - compute_margin_loss(run.mirror)),
        )
        return (
            abs(q.compute_risk() - run.risk)
            + on_samples
            + compute_slack(q.compute_error(), q.compute_budget(delta))
        )

    return min(compute_bound(Gibbs(problem, run, spread)) for spread in SPREADS)


def compute_sandwich_bound(problem: Linear, run: Margins, delta: float) -> float:
    """Type B: bound L_D(h) by Q's fraction of margins under γ/2, and that by h's under γ.

    Each of the two steps adds η, the probability that Q moves a margin by more than γ/2.
    """

    def compute_bound(q: Gibbs, gamma: float) -> float:
        eta = 2 * float(ndtr(-gamma / (2 * q.margin_spread)))
        empirical = float(np.mean(run.train < gamma)) + eta
        return empirical + compute_slack(empirical, q.compute_budget(delta)) + eta

    return min(
        compute_bound(Gibbs(problem, run, s), gamma) for s, gamma in product(SPREADS, GAMMAS)
    )
