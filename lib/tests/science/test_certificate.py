from fractions import Fraction
from itertools import chain, combinations

import numpy as np
import pytest
from hypothesis import given, settings
from scipy import stats

from unifconv.certificate import (
    MirrorError,
    certificate,
    compute_lower_limit,
    compute_risk_limits,
    generalization_gap,
    require_no_drift,
)
from unifconv.problems.base import Gap
from unifconv.problems.finite import FiniteProblem
from unifconv_fixtures.small_problems import SmallProblems

seeded = settings(max_examples=60, derandomize=True, deadline=None, database=None)
cases = SmallProblems(rare_accidents=False).generate_cases()


@seeded
@given(cases.filter(lambda case: len(case.problem.samples) <= 8))
def test_enumeration_against_definition_written_out(case):
    problem = case.problem
    probability = [Fraction(int(w), int(problem.weights.sum())) for w in problem.weights]
    points = range(len(probability))

    def compute_gap(source, target):
        losses = problem.losses[problem.learner[source]].tolist()
        return sum(p * loss for p, loss in zip(probability, losses, strict=True)) - losses[target]

    subsets = chain.from_iterable(combinations(points, size + 1) for size in points)
    likely_sets = [
        subset for subset in subsets if sum(probability[s] for s in subset) >= 1 - problem.delta
    ]
    assert problem.compute_eps_unif_alg() == min(
        max(abs(compute_gap(a, b)) for a in subset for b in subset) for subset in likely_sets
    )
    assert problem.compute_eps_gen() == min(
        max(compute_gap(s, s) for s in subset) for subset in likely_sets
    )
    assert problem.compute_eps_unif(problem.learner) == min(
        max(abs(compute_gap(a, b)) for a in points for b in subset) for subset in likely_sets
    )


def count_overestimates(problem, rng, alpha, trials, fresh=0):
    """How often the certificate exceeds the brute-force ε_unif-alg."""
    truth, count = problem.compute_eps_unif_alg(), 0
    for _ in range(trials):
        samples = rng.choice(len(problem.masses), 16, p=problem.masses / problem.masses.sum())
        risks = problem.risks[problem.learner][samples] / problem.unit
        risks = rng.binomial(fresh, risks) / fresh if fresh else risks
        gaps = Gap(0, problem.mirror_errors[samples] / problem.unit, risks, fresh)
        count += certificate(gaps, float(problem.delta)).interval(alpha)[0] > truth + 1e-12
    return count


@seeded
@given(cases)
def test_certificate_against_brute_force(case):
    # A large error rate, so that too many errors can be seen. The lower end spends half of it.
    count = count_overestimates(case.problem, np.random.default_rng(0), alpha=0.2, trials=50)
    assert count <= stats.binom.ppf(1 - 1e-6, 50, 0.1)


@pytest.mark.parametrize("fresh", [0, 200])
def test_certificate_where_union_bound_is_tight(fresh, rng):
    # Witnesses have mass 2δ exactly, and dropping mass δ separates each from its mirror.
    losses = np.zeros((4, 4), int)
    losses[2, 3] = losses[3, 2] = 1
    problem = FiniteProblem(
        np.ones(4, int), 1, losses, np.arange(4), np.arange(4) ^ 1, Fraction(1, 4)
    )
    assert problem.compute_eps_unif_alg() == Fraction(1, 4)
    count = count_overestimates(problem, rng, alpha=0.2, trials=1000, fresh=fresh)
    assert count <= 100
    assert count > 0 or fresh


def test_limits_against_scipy(rng):
    values = rng.normal(size=60)
    expected = stats.quantile_test(values, p=0.3, alternative="greater").confidence_interval(0.99)
    assert compute_lower_limit(values, 0.3, 0.01) == expected.low
    low, high = compute_risk_limits(Gap(0, 0, np.array([0.07]), 100), 0.005)
    assert (low[0], high[0]) == pytest.approx(stats.binomtest(7, 100).proportion_ci(0.99))


def test_too_few_draws_certify_nothing():
    def compute_lower_end(draws):
        return certificate(Gap(0, np.ones(draws), np.full(draws, 0.1))).interval(0.001)[0]

    assert compute_lower_end(10) == 0
    assert compute_lower_end(11) == pytest.approx(0.9)


def test_generalization_gap_is_upper_quantile():
    gaps = Gap(np.full(2000, 0.1), 0, np.linspace(0.1, 0.5, 2000))
    low, high = generalization_gap(gaps, 0.25).interval(0.001)
    assert 0.28 < low < 0.3 < high < 0.32


def test_enumeration_past_its_limit_is_refused():
    with pytest.raises(ValueError, match="125 samples are too many"):
        FiniteProblem(np.ones(5, int), 3, *[np.zeros(1)] * 3, Fraction(1, 4))


def test_nothing_is_clipped_unless_loss_is_count():
    assert certificate(Gap(0, np.full(40, 13.0), np.full(40, 4.0))).interval(0.001) == (9, 9)
    assert certificate(Gap(0, np.ones(3), np.zeros(3))).interval(0.001) == (0, np.inf)
    assert certificate(Gap(0, np.ones(3), np.zeros(3), 100)).interval(0.001) == (0, 1)
    assert generalization_gap(Gap(np.full(40, 0.5), 0, np.zeros(40))).estimate == -0.5


def test_counted_risks_move_quantile_as_worked_by_hand():
    # At δ = 1/4 each limit misses at rate 1/16, so the lower end is a limit for the 7/16-quantile.
    # (9/16)^13 = 0.00056 is over α/2, and (9/16)^14 = 0.00032 is under it.
    def compute_lower_end(draws):
        return certificate(Gap(0, np.ones(draws), np.zeros(draws), 100)).interval(0.001)[0]

    assert compute_lower_end(13) == 0
    assert compute_lower_end(14) == pytest.approx((1 / 16) ** (1 / 100))


def test_limits_on_unbounded_risk_are_those_of_mean():
    gaps = Gap(0, 0, np.array([3.0]), 10_000, np.array([2.0]), 0, 0)
    # 0.02 × (1.9602 + 4 × (2 × 1.96² + 1) / 600)
    assert np.ravel(compute_risk_limits(gaps, 0.025)) == pytest.approx([2.95964, 3.04036], abs=1e-5)
    # Three points, for which Student's quantile with 2 degrees of freedom is 4.3027.
    gaps = Gap(0, 0, np.array([0.0]), 3, np.array([3**0.5]), 0, 0)
    assert compute_risk_limits(gaps, 0.025)[1] == pytest.approx(4.3027 + 3.3421, abs=1e-3)


def test_upper_end_with_counted_risks_as_worked_by_hand():
    # Each limit misses at rate 1/32. (25/32)^30 = 0.00061 is over α/2, and (25/32)^31 is under it.
    def compute_upper_end(draws):
        return generalization_gap(Gap(np.zeros(draws), 0, np.zeros(draws), 100)).interval(0.001)[1]

    assert compute_upper_end(30) == 1
    assert compute_upper_end(31) == pytest.approx(1 - (1 / 32) ** (1 / 100))


def test_certificate_estimates_mirror_error_minus_risk():
    assert certificate(Gap(0, np.full(40, 0.9), np.full(40, 0.2))).estimate == pytest.approx(0.7)


def test_drift_limit_is_hoeffdings():
    # √(2 × ln(2·10⁹) × 100) = 65.45
    require_no_drift(65.4, 100)
    with pytest.raises(MirrorError, match=r"by 0\.655"):
        require_no_drift(65.5, 100, points=100)


def test_steps_of_mirror_argument_as_worked_by_hand():
    # Samples 2 and 3 have risk 1/4 and error 1 on their mirrors. The others have no errors.
    losses = np.zeros((4, 4), int)
    losses[2, 3] = losses[3, 2] = 1
    problem = FiniteProblem(
        np.ones(4, int), 1, losses, np.arange(4), np.arange(4) ^ 1, Fraction(1, 8)
    )
    assert problem.is_witness(Fraction(1, 4)).tolist() == [False, False, True, True]
    assert problem.compute_min_witness_excess(Fraction(1, 4)) == Fraction(3, 4)
    assert problem.compute_one_sided_supremum() == Fraction(1, 4)
    assert problem.compute_union_bound() == Fraction(1, 8)
