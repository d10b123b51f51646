"""Uniform convergence fails for the linear classifier

Negating the noise gives a mirror sample S′ that is as likely as S. There the memorized noise counts
against each point, whose margin is 4 − 32, so every bound that must cover S′ is near 1.

δ is the probability with which a bound may fail. The margin loss at γ is 1 for a margin up to 0,
and falls linearly to 0 at margin γ; at γ = 0 it is the error rate. Checks marked “exact sampler”
draw the margins from their known distribution, which allows sizes that real vectors do not.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri, ndtri

from pytest_claims import (
    at_least,
    at_most,
    cacheable,
    changed,
    claim,
    control,
    experiment,
    mean,
    near,
    proportion,
)
from unifconv.certificate import certificate, generalization_gap
from unifconv.linear import Linear, compute_margins, to_exact_sampler
from unifconv.problems.base import Gap, compute_margin_loss
from unifconv_fixtures.checks import (
    DEFAULT_DRAW_COUNT,
    measure_maximum,
    measure_minimum,
    verify_same_law,
)
from unifconv_fixtures.controls import DROP_W2, NoMirror, ShiftedNoise
from unifconv_fixtures.figures import estimate_density

cacheable(__name__)

DELTA = 0.25


@claim(
    "linear.mirror-margin",
    "The mean margin on the mirror sample S′ is 4 − 32.",
    control=control("a mirror that changes nothing", NoMirror),
)
def test_mirror_margin(linear, runs, verify):
    results = runs.draws(DEFAULT_DRAW_COUNT, linear.run)
    verify("mean margin on S′", mean(results.mirror.mean(axis=1)), near(-28, 0.5), paper=-28)


@claim(
    "linear.mirror-error",
    "With high probability, every point of S′ is misclassified, so that the margin loss on S′ is "
    "1 at every γ.",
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
        verify(f"fraction of samples with loss 1 on S′, {name}", fraction, at_least(0.99))


def predict_dimension(m, delta):
    return (32 / 28) ** 2 * m * ndtri((1 - delta) ** (1 / m)) ** 2


def is_mirror_all_wrong(problem, rng):
    return bool(problem.run(rng).mirror.max() <= 0)


def list_dimension_cases(linear):
    """Yield a description, a set-up and δ for each case."""
    for m, delta in ((3000, 0.25), (300, 0.25), (30, 0.25), (300, 0.05)):
        yield (
            f"m = {m:,}, δ = {delta}, exact sampler",
            to_exact_sampler(changed(linear, m=m)),
            delta,
        )
    yield "m = 30, δ = 0.25, real vectors", changed(linear, m=30), 0.25


@claim(
    "linear.mirror-dimension",
    "All of S′ is misclassified with probability 1−δ once D reaches (32/28)²·m·z², where m "
    "standard Gaussians all stay under z with probability 1−δ. That D grows like m·ln(m/δ).",
    control=control("noise variance 16/D", noise=16.0),
    origin="derived here",
)
def test_mirror_dimension(small_linear, runs, verify):
    for case, problem, delta in list_dimension_cases(small_linear):
        predicted = predict_dimension(problem.m, delta)
        # The probability rises with D, so these two checks enclose the smallest D.
        for factor, expected in ((1.1, at_least(1 - delta)), (0.9, at_most(1 - delta))):
            scaled = changed(problem, D=round(factor * predicted))
            rate = proportion(runs.draws(2500, is_mirror_all_wrong, scaled))
            verify(f"probability at {factor} times that D; {case}", rate, expected)


@claim(
    "linear.mirror-law",
    "S′ has the same distribution as S. The mirror preserves the density, mirroring twice gives S "
    "again, and a test that detects a planted change finds none.",
    control=control("noise whose mean is not 0", ShiftedNoise),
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
        "change in a point’s density under the mirror",
        measure_maximum(runs.draws(8, compute_density_change)),
        at_most(1e-9),
    )


def compute_gaps(problem, rng):
    """Return the margin loss on S, on S′ and on the whole distribution, by γ."""
    run, gaps = problem.run(rng), {}
    for gamma in (0, 1):
        # The loss is the mean, over thresholds from 0 to γ, of the rate of margins below them.
        thresholds = gamma * (np.arange(200) + 0.5) / 200
        risk = problem.compute_risk(run.signal - thresholds, run.w2_norm).mean()
        losses = (compute_margin_loss(margins, gamma) for margins in (run.train, run.mirror))
        gaps[gamma] = Gap(*losses, risk)
    return gaps


@claim(
    "linear.vacuous",
    "The main theorem: the classifier has training loss 0 and a generalization gap of at most ε, "
    "yet the best uniform-convergence bound, ε_unif-alg, is at least 1−ε. This holds for δ up to "
    "1/4, at γ = 0 and at γ = 1.",
    control=DROP_W2,
    headline=True,
)
def test_vacuous(linear, runs, verify):
    def build_exact_sampler(m):
        return to_exact_sampler(changed(linear, m=m, D=1000 * m))

    # In the example the risks are 0.0386 and 0.0625, and ε is the next round number.
    for case, problem, epsilons in (
        ("m = 100, D = 20,000", linear, (0.05, 0.07)),
        ("m = 16, D = 16,000", changed(linear, m=16, D=16_000), (0.001, 0.001)),
        ("m = 10⁴, exact sampler", build_exact_sampler(10**4), (0.001, 0.001)),
        ("m = 10⁶, exact sampler", build_exact_sampler(10**6), (0.001, 0.001)),
    ):
        for gamma, gaps in runs.draws(32, compute_gaps, problem).items():
            epsilon, label = epsilons[gamma], f"{case}, γ = {gamma}"
            # ε_unif-alg only grows as δ shrinks, so δ = 1/4 covers all smaller δ.
            floor = certificate(gaps, DELTA)
            verify(f"lower bound on ε_unif-alg; {label}", floor, at_least(1 - epsilon))
            verify(
                f"generalization gap; {label}", generalization_gap(gaps, DELTA), at_most(epsilon)
            )
            verify(
                f"training loss; {label}", measure_maximum(gaps.train_error), near(0, 0), paper=0
            )
    results = runs.draws(DEFAULT_DRAW_COUNT, linear.run)
    fresh = runs.draws(4, linear.fresh, 128).margins
    curves = (
        estimate_density("training sample S", results.train),
        estimate_density("test points", fresh),
        estimate_density("mirror sample S′", results.mirror),
    )
    verify.figure("margin", "density", *curves, axes="linear")


@dataclass(frozen=True)
class Regularized:
    """Least squares on the labels with a penalty of weight λ on the squared or the ℓ₁ norm."""

    linear: Linear
    penalty: str = "ridge"

    def compute_errors(self, rng):
        """Return the risk and the error on S′ for each of `RIDGE_WEIGHTS`."""
        problem = self.linear
        x, y = sample = problem.sample(rng)
        if self.penalty == "ridge":
            gram = x @ x.T
            solutions = [np.linalg.solve(gram + w * np.eye(len(y)), y) @ x for w in RIDGE_WEIGHTS]
        else:  # Soft thresholding, just above the largest weight that noise gives.
            threshold = problem.sigma * np.sqrt(2 * problem.m * np.log(problem.D))
            total = y @ x
            solutions = [total - np.clip(total, -threshold, threshold)] * len(RIDGE_WEIGHTS)
        mirror = problem.mirror(sample)
        mirror_errors = [compute_margin_loss(compute_margins(w, mirror)) for w in solutions]
        return [*map(problem.risk, solutions)], mirror_errors


RIDGE_WEIGHTS = (0, 1, 100, 10**4, 10**8)
regularized = experiment(quick=Regularized(Linear(m=100, D=20_000)))


@claim(
    "linear.ridge",
    "Weight decay does not help. For any weight λ of the penalty from 0 to 10⁸, ridge regression "
    "has a small risk and misclassifies all of S′.",
    control=control("an ℓ₁ penalty, which drops the noise", penalty="ℓ₁"),
    origin="derived here",
)
def test_ridge(regularized, runs, verify):
    risks, mirror_errors = runs.draws(DEFAULT_DRAW_COUNT, regularized.compute_errors)
    for index, weight in enumerate(RIDGE_WEIGHTS):
        verify(
            f"error on S′ at λ = {weight:,}", measure_minimum(mirror_errors[:, index]), near(1, 0)
        )
        verify(f"risk at λ = {weight:,}", measure_maximum(risks[:, index]), at_most(0.05))


@claim(
    "linear.truncated-class",
    "Restricting the classifiers does not help: with w₁ fixed and w₂ confined to any set of "
    "probability 1−δ, some classifier still has a gap near 1 on a typical sample.",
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
        ("a ball", squared_norm <= chdtri(problem.D, DELTA)),
        ("a half-space", coordinate >= ndtri(DELTA)),
        # The shortest w₂ have the least risk, and so the widest gap.
        ("a set without the shortest w₂", squared_norm >= chdtri(problem.D, 1 - DELTA)),
    ):
        # A hypothesis outside the class witnesses nothing.
        gaps = Gap(0, np.where(is_in_class, mirror_error, 0), risk)
        verify(
            f"lower bound on the largest gap in {name}", certificate(gaps, DELTA), at_least(0.95)
        )
        verify(f"probability of {name}", proportion(is_in_class), near(1 - DELTA, 0.1))
