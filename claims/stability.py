"""The hypothesis-stability bound of Bousquet and Elisseeff (2002), for the linear classifier.

With probability 1−δ, risk ≤ leave-one-out error + √((1 + 6mβ)/(2mδ)). Here β is the probability
that removing one training point changes the 0-1 loss on a test point. Write vᵢ = yᵢx₂ᵢ, so that
w₂ = Σ vᵢ, and each point adds 1/m of the signal's margin.
"""

import numpy as np
from scipy.special import ndtr

from pytest_claims import cacheable

cacheable(__name__)

# The relative standard error of β is then 0.3%.
INTEGRATION_POINT_COUNT = 100_000


def compute_stability(problem, signal, rng):
    """Return β. Given a test point, the removed vᵢ and the sum of the others are Gaussians."""
    m, count = problem.m, INTEGRATION_POINT_COUNT
    spread = problem.sigma**2 * np.sqrt(rng.chisquare(problem.D, count))
    before, change = signal * (m - 1) / m, signal / m + spread * rng.standard_normal(count)
    risks = ndtr(-np.array([before + 0 * change, before + change]) / (spread * np.sqrt(m - 1)))
    return np.abs(risks[0] - risks[1]).mean()


def count_changed_losses(problem, test_size, rng):
    """Return β as counted on real vectors, over every removed point and `test_size` test points."""
    sample, test = problem.sample(rng), problem.sample(rng, test_size)
    terms = np.outer(test.y, sample.y) * (test.x @ sample.x.T)
    margins = terms.sum(axis=1, keepdims=True)
    return np.mean((margins <= 0) != (margins - terms <= 0))


def compute_leave_one_out_error(problem, run, rng):
    """Leaving point i out takes ‖vᵢ‖² from its margin: the part along w₂, and a χ² for the rest."""
    m = problem.m
    across = problem.sigma**2 * (1 - 1 / m) * rng.chisquare(problem.D - 1, m)
    squared_norms = (run.noise / run.w2_norm) ** 2 + across
    return np.mean(run.train - run.signal / m - squared_norms <= 0)


def compute_stability_bound(error, beta, m, delta):
    return error + np.sqrt((1 + 6 * m * beta) / (2 * m * delta))
