"""Uniform convergence fails for the linear classifier

Negating the noise gives a sample S′ that is as likely as S. There the memorized noise counts
against each point, whose margin is 4 − 32, so every bound that must cover S′ is near 1.
"""

import numpy as np
from scipy.special import chdtri, ndtri

from pytest_claims import (
    at_least,
    at_most,
    cacheable,
    changed,
    claim,
    control,
    mean,
    near,
    proportion,
)
from unifconv.certificate import certificate, generalization_gap
from unifconv.linear import ExactLinear, compute_margins, to_exact_sampler
from unifconv.problems.base import Gap, compute_margin_loss
from unifconv_fixtures.checks import (
    DEFAULT_DRAW_COUNT,
    measure_maximum,
    verify_same_law,
)
from unifconv_fixtures.controls import DROP_W2, NoMirror, ShiftedNoise
from unifconv_fixtures.figures import estimate_density

cacheable(__name__)

DELTA = 0.25


@claim(
    "linear.mirror-margin",
    "The mean margin on S′ is 4 − 32.",
    control=control("φ is the identity", NoMirror),
)
def test_mirror_margin(linear, runs, verify):
    results = runs.draws(DEFAULT_DRAW_COUNT, linear.run)
    verify("mean margin on S′", mean(results.mirror.mean(axis=1)), near(-28, 0.5))


@claim(
    "linear.mirror-error",
    "The loss on S′ is exactly 1, for every γ ≥ 0, in at least 99% of samples.",
    control=control("noise variance 2/D", noise=2.0),
)
def test_mirror_error(small_linear, runs, verify):
    def has_mirror_loss_one(problem, rng):
        # The loss can only grow with γ, so γ = 0 decides; the others guard the loss itself.
        mirror = problem.run(rng).mirror
        return all(compute_margin_loss(mirror, gamma) == 1 for gamma in (0, 1, 100))

    large = to_exact_sampler(changed(small_linear, m=1000, D=200_000))
    for name, problem in (("real vectors", small_linear), ("m = 1,000, exact sampler", large)):
        fraction = proportion(runs.draws(1200, has_mirror_loss_one, problem))
        verify(f"fraction of samples with loss 1 on S′: {name}", fraction, at_least(0.99))


def count_mirror_failures(problem, sample_count, rng):
    """Return the fraction of samples in which every point of S′ is misclassified."""
    if isinstance(problem, ExactLinear):
        margins = problem.run_many(sample_count, rng).mirror
    else:
        margins = np.array([problem.run(rng).mirror for _ in range(sample_count)])
    return np.mean(margins.max(axis=1) <= 0)


@claim(
    "linear.mirror-dimension",
    "The least D at which all of S′ is misclassified with probability 1−δ is (32/28)²·m·z² ± 10%, "
    "where Φ(z)^m = 1−δ. It therefore grows like m·ln(m/δ).",
    control=control("noise variance 16/D", noise=16.0),
    origin="derived here",
)
def test_mirror_dimension(small_linear, runs, verify):
    cases = [(m, 0.25, "exact sampler") for m in (3000, 300, 30)]
    for m, delta, method in [*cases, (300, 0.05, "exact sampler"), (30, 0.25, "real vectors")]:
        predicted = (32 / 28) ** 2 * m * ndtri((1 - delta) ** (1 / m)) ** 2
        # The probability rises with D, so these two checks enclose the least D.
        for factor, expected in ((1.1, at_least(1 - delta)), (0.9, at_most(1 - delta))):
            problem = changed(small_linear, m=m, D=round(factor * predicted))
            problem = to_exact_sampler(problem) if method == "exact sampler" else problem
            sample_count = 100 if delta == 0.25 else 250
            rates = runs.draws(DEFAULT_DRAW_COUNT, count_mirror_failures, problem, sample_count)
            name = f"Pr[error 1 on S′] at {factor} × the formula, m = {m:,}, δ = {delta}: {method}"
            verify(name, mean(rates), expected)


@claim(
    "linear.mirror-law",
    "S′ has the law of S: φ is an involution that keeps the density, and a two-sample comparison "
    "that can see a planted change finds none.",
    control=control("noise with a mean", ShiftedNoise),
)
def test_mirror_law(small_linear, runs, verify):
    problem = changed(small_linear, m=500, D=20)
    verify_same_law(verify, runs, problem)

    def compute_density_change(rng):
        sample = problem.sample(rng)
        # The density is 0 unless x₁ = 2y·u, and otherwise a function of ‖x₂‖.
        before, after = (
            np.c_[x[:, : problem.K] - 2 * np.outer(y, problem.u), np.sum(x[:, problem.K :] ** 2, 1)]
            for x, y in (sample, problem.mirror(sample))
        )
        return np.abs(after - before).max()

    verify(
        "change in the density",
        measure_maximum(runs.draws(8, compute_density_change)),
        at_most(1e-9),
    )


@claim(
    "linear.vacuous",
    "The training loss is 0 for γ ≤ 1 and ε_gen ≤ ε, yet ε_unif-alg ≥ 1−ε for δ ≤ 1/4.",
    control=DROP_W2,
    headline=True,
)
def test_vacuous(linear, runs, verify):
    def build_exact_sampler(m):
        return to_exact_sampler(changed(linear, m=m, D=1000 * m))

    for name, problem, epsilon in (
        ("in the example", linear, 0.05),
        ("at D/m = 1,000", changed(linear, m=16, D=16_000), 0.001),
        ("at m = 10⁴, exact sampler", build_exact_sampler(10**4), 0.001),
        ("at m = 10⁶, exact sampler", build_exact_sampler(10**6), 0.001),
    ):
        # ε_unif-alg only grows as δ shrinks, so δ = 1/4 covers all smaller δ.
        gaps = runs.draws(32, problem.gap)
        verify(f"certified ε_unif-alg {name}", certificate(gaps, DELTA), at_least(1 - epsilon))
        verify(f"ε_gen {name}", generalization_gap(gaps, DELTA), at_most(epsilon))
        verify(f"training loss at γ = 1 {name}", measure_maximum(gaps.train_error), near(0, 0))
    results = runs.draws(DEFAULT_DRAW_COUNT, linear.run)
    fresh = runs.draws(4, linear.fresh, 128).margins
    curves = (
        estimate_density("S", results.train),
        estimate_density("fresh points", fresh),
        estimate_density("S′", results.mirror),
    )
    verify.figure("margin", "density", *curves, axes="linear")


@claim(
    "linear.truncated-class",
    "Fixing w₁ and keeping only a set of w₂ of mass 1−δ leaves the gap ≥ 1−ε.",
    control=DROP_W2,
)
def test_truncated_class(small_linear, runs, verify):
    problem = small_linear

    def draw_hypothesis(rng):
        sample = problem.sample(rng)
        w = problem.learn(sample)
        noise_sum = (sample.y @ sample.x)[problem.K :] / (problem.sigma * np.sqrt(problem.m))
        mirror_error = compute_margin_loss(compute_margins(w, problem.mirror(sample)))
        return mirror_error, problem.risk(w), noise_sum @ noise_sum, noise_sum[0]

    mirror_error, risk, squared_norm, coordinate = runs.draws(1000, draw_hypothesis)
    for name, is_in_class in (
        ("a norm ball", squared_norm <= chdtri(problem.D, DELTA)),
        ("a half-space", coordinate >= ndtri(DELTA)),
        # The shortest w₂ have the least risk, and so the widest gap.
        ("a set without the best witnesses", squared_norm >= chdtri(problem.D, 1 - DELTA)),
    ):
        # A hypothesis outside the class witnesses nothing.
        gaps = Gap(0, np.where(is_in_class, mirror_error, 0), risk)
        verify(f"certified gap in {name}", certificate(gaps, DELTA), at_least(0.95))
        verify(f"mass of {name}", proportion(is_in_class), near(1 - DELTA, 0.1))
