import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from unifconv.evaluation import pacbayes
from unifconv.evaluation.pacbayes import (
    Gibbs,
    compute_perturbation_bound,
    compute_sandwich_bound,
    compute_slack,
    find_min_split_constant,
    invert_kl,
    kl,
)
from unifconv.evaluation.two_sample import compute_kolmogorov_distance
from unifconv.linear import (
    ExactLinear,
    Linear,
    Margins,
    compute_margins,
    solve_min_norm_interpolant,
)
from unifconv.problems.base import compute_margin_loss
from unifconv.problems.search import find_min_dimension

DRAWS = 6000


def summarize_runs(runs):
    train, mirror = np.array([r.train for r in runs]), np.array([r.mirror for r in runs])
    norms, risks = np.array([(r.w2_norm, r.risk) for r in runs]).T
    return [
        train[:, 0],
        train.min(1),
        train.std(1),
        mirror.max(1),
        norms,
        risks,
        train[:, 0] / norms,
    ]


@pytest.mark.parametrize(
    "shape", [{"m": 3, "D": 4}, {"m": 12, "D": 150, "signal": 2, "memory": 0.5}]
)
def test_exact_sampler_against_real_vectors(shape, rng):
    real, exact, nearby = (
        summarize_runs([problem.run(rng) for _ in range(DRAWS)])
        for problem in (Linear(**shape), ExactLinear(**shape), ExactLinear(**shape, noise=40))
    )
    # Equal laws stay under 0.04 except with probability 10⁻⁴; a 25% change in the noise does not.
    assert max(map(compute_kolmogorov_distance, real, exact)) < 0.04
    assert max(map(compute_kolmogorov_distance, real, nearby)) > 0.08


def test_risk_against_counted_errors(rng):
    problem = Linear(m=10, D=100)
    w = rng.normal(size=105) + np.r_[np.ones(5), np.zeros(100)]
    counted = compute_margin_loss(compute_margins(w, problem.sample(rng, 40_000)))
    assert counted == pytest.approx(problem.risk(w), abs=0.01)


def test_mirror_negates_noise_alone(rng):
    problem = Linear(m=4, D=6, K=2)
    sample = problem.sample(rng)
    x, y = problem.mirror(sample)
    assert_allclose(x, np.c_[sample.x[:, :2], -sample.x[:, 2:]])
    assert_allclose(y, sample.y)
    assert_allclose(np.linalg.norm(x[:, :2], axis=1), 2 / np.sqrt(4))


def test_interpolant_against_least_squares(rng):
    sample = Linear(m=6, D=20).sample(rng)
    assert_allclose(solve_min_norm_interpolant(sample), np.linalg.lstsq(*sample)[0])


def test_margin_loss_is_ramp():
    values = np.array([-1.0, 0.0, 1.0, 4.0])
    assert compute_margin_loss(values) == 0.5
    assert compute_margin_loss(values, gamma=4) == (1 + 1 + 0.75) / 4
    with pytest.raises(FloatingPointError):
        compute_margin_loss(np.array([np.nan]))


@pytest.mark.parametrize("threshold", [1, 2, 256, 257, 70_001])
def test_least_dimension(threshold, rng):
    assert find_min_dimension(lambda dimension, rng: dimension >= threshold, rng) == threshold


def test_sample_beyond_memory_is_refused(rng):
    with pytest.raises(MemoryError, match="GiB"):
        Linear(m=10**6, D=10**10).sample(rng)


def test_kl_against_scipy_and_its_inverse():
    assert kl(0.2, 0.5) == pytest.approx(stats.entropy([0.2, 0.8], [0.5, 0.5]))
    low, high = invert_kl(0.2, 0.1)
    assert low < 0.2 < high
    assert_allclose([kl(0.2, low), kl(0.2, high)], 0.1)
    assert_allclose(invert_kl(0, 0.1), [0, 1 - np.exp(-0.1)], atol=1e-12)


def test_gibbs_against_classifiers_drawn_from_posterior(rng):
    problem, spread = Linear(m=8, D=800, memory=0.3), 1.5
    sample = problem.sample(np.random.default_rng(1))
    q = Gibbs(problem, problem.run(np.random.default_rng(1)), spread)
    w = problem.learn(sample)
    samples = np.tile(w, (4000, 1))
    samples[:, 5:] = w[5:] + spread * rng.normal(size=(4000, 800))
    for points, mirror in ((sample, False), (problem.mirror(sample), True)):
        wrong = np.mean(points.y * (samples @ points.x.T) <= 0)
        assert q.compute_error(mirror=mirror) == pytest.approx(wrong, abs=0.01)
    assert q.compute_risk() == pytest.approx(
        np.mean([problem.risk(weights) for weights in samples]), abs=0.001
    )
    log_q, log_p = (
        stats.norm.logpdf(samples[:, 5:], *law) for law in ((w[5:], spread), (0, spread))
    )
    assert q.compute_divergence() == pytest.approx((log_q - log_p).sum(axis=1).mean(), abs=0.3)
    assert q.compute_budget(0.05) == pytest.approx((q.compute_divergence() + np.log(320)) / 7)


@pytest.mark.parametrize("bound", [compute_perturbation_bound, compute_sandwich_bound])
def test_derandomized_bounds_are_small_without_memorization(bound, rng):
    problem = ExactLinear(m=20_000, D=4_000_000, memory=0.0)
    assert 0 < bound(problem, problem.run(rng), 0.05) < 0.01


@pytest.mark.parametrize(("a", "budget"), [(0.1, np.nan), (0.1, -1), (np.nan, 1), (10, 1)])
def test_invert_kl_refuses_invalid_arguments(a, budget):
    with pytest.raises(ValueError, match="invert_kl needs"):
        invert_kl(a, budget)


def test_both_inverses_of_kl_spend_budget():
    low, high = pacbayes.invert_kl(0.7, 0.1)
    assert low < 0.7 < high
    for limit in (low, high):
        assert stats.entropy([0.7, 0.3], [limit, 1 - limit]) == pytest.approx(0.1)


def test_slack_and_split_against_values_worked_by_hand():
    assert compute_slack(0.02, 0.04) == pytest.approx(0.04 + 0.08)
    assert find_min_split_constant() == pytest.approx(2 * (np.e**0.5 - 1), rel=1e-4)


@pytest.fixture
def single_posterior(monkeypatch):
    """m = 101, noise 4, spread ½: a margin has standard deviation 1 under Q, and KL = 2‖w₂‖²."""
    monkeypatch.setattr(pacbayes, "SPREADS", [0.5])
    monkeypatch.setattr(pacbayes, "GAMMAS", [4.0])
    train = np.array([-1.0, 3.0, 4.0, 6.0])
    run = Margins(train, 2 - train, w2_norm=1.5, risk=0.2)
    return Linear(m=101, D=16, noise=4.0), run, (4.5 + np.log(202 / 0.1)) / 100


@pytest.mark.parametrize(("noise", "deviation"), [(4.0, 1), (16.0, 2)])
def test_sandwich_bound_against_its_formula(noise, deviation, single_posterior):
    _, run, budget = single_posterior
    problem = Linear(m=101, D=16, noise=noise)
    eta = 2 * stats.norm.sf(2 / deviation)
    empirical = 0.5 + eta
    expected = empirical + np.sqrt(2 * empirical * budget) + 2 * budget + eta
    assert compute_sandwich_bound(problem, run, 0.1) == pytest.approx(expected)


@pytest.mark.parametrize("sign", [1, -1])
def test_perturbation_bound_against_its_formula(sign, single_posterior):
    problem, run, budget = single_posterior
    run = run._replace(
        train=1 + sign * (run.train - 1) - 0.5, mirror=1 - sign * (run.train - 1) - 0.5
    )
    errors = [stats.norm.sf(margins).mean() for margins in (run.train, run.mirror)]
    change = max(
        abs(errors[0] - np.mean(run.train <= 0)), abs(errors[1] - np.mean(run.mirror <= 0))
    )
    # The signal is ½, σ is ½, and a drawn w₂ has the norm √(1.5² + 16/4) = 2.5.
    expected = abs(stats.norm.sf(0.4) - 0.2) + change + np.sqrt(2 * errors[0] * budget) + 2 * budget
    assert compute_perturbation_bound(problem, run, 0.1) == pytest.approx(expected)


def test_linear_problem_against_constants_of_paper(rng):
    problem = Linear(m=20, D=40_000)
    run, fresh, gap = problem.run(rng), problem.fresh(70, rng), problem.gap(rng)
    assert (run.signal, fresh.signal, len(fresh.margins)) == pytest.approx((4, 4, 70))
    assert (run.noise.mean(), run.w2_norm**2, fresh.w2_norm**2) == pytest.approx(
        (32, 640, 640), rel=0.03
    )
    assert (gap.train_error, gap.mirror_error, gap.fresh) == (0, 1, 0)
    assert gap.risk < 1e-6
    assert problem.sample(rng, 50).y.mean() == pytest.approx(0, abs=0.5)


def test_gradient_ascent_against_sum_of_signed_points(rng):
    sample = (problem := Linear(m=5, D=3)).sample(rng)
    assert_allclose(problem.descend(sample, [[0, 1], [2, 3, 4]]), sample.y @ sample.x)
