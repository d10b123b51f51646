"""The linear classifier generalizes

Each input has a signal part x₁ = 2y·u, which tells its label y, and a noise part x₂ of dimension D,
which does not. The learned weights w have the same two parts, w₁ and w₂. A margin is the label
times the output, and is positive where the classifier is right.

Gradient descent memorizes the noise of each training point, which gives it a margin of 4 + 32. A
test point gets only the signal's 4, and that is enough.
"""

import numpy as np
from scipy.special import ndtr

from pytest_claims import (
    Curve,
    at_least,
    at_most,
    cacheable,
    changed,
    claim,
    control,
    exponent,
    mean,
    near,
    proportion,
    slope,
)
from unifconv.linear import compute_margins, solve_min_norm_interpolant
from unifconv.problems.base import compute_margin_loss
from unifconv.problems.search import find_min_dimension
from unifconv_fixtures.checks import DEFAULT_DRAW_COUNT, measure_minimum
from unifconv_fixtures.controls import (
    ReusedNoise,
    SlowlyShrinkingNoise,
    SubspaceNoise,
    TwoPasses,
    UnitSignal,
)
from unifconv_fixtures.small_problems import generate_shapes

cacheable(__name__)

ROUNDING = at_most(1e-9)
SUBSPACE = control("noise confined to a fixed subspace", SubspaceNoise)
# 64 samples × 2,000 fresh points give the mean fresh margin to 0.2% and the error count to 2%.
SAMPLE_COUNT, FRESH_POINT_COUNT = 64, 2000


@claim(
    "linear.gradient-descent",
    "One epoch of gradient descent at learning rate 1, in any order and any batches, adds up the "
    "points: w = Σ yᵢxᵢ, so w₁ = 2m·u.",
    control=control("two epochs", TwoPasses),
)
def test_gradient_descent(linear, runs, verify):
    def compute_errors(shape):
        problem, seed = shape
        rng = np.random.default_rng(seed)
        sample = problem.sample(rng)
        batches = np.array_split(rng.permutation(problem.m), rng.integers(problem.m) + 1)
        w = problem.descend(sample, batches)
        return {
            "w": np.abs(w - problem.learn(sample)).max(),
            "w1": np.abs(w[: problem.K] - 2 * problem.m * problem.u).max(),
        }

    examples = runs.examples(100, lambda: generate_shapes(linear), compute_errors)
    verify("largest entry of w − Σ yᵢxᵢ", examples.largest("w"), ROUNDING)
    verify("largest entry of w₁ − 2m·u", examples.largest("w1"), ROUNDING)


@claim(
    "linear.margin-identity",
    "A training point’s margin is 4, plus the squared norm of its noise, plus a term from the "
    "other points’ noise. For its mirror point, the last two change their sign.",
    control=control("a signal twice as strong", signal=2.0),
)
def test_margin_identity(linear, runs, verify):
    def compute_errors(shape):
        problem, seed = shape
        sample = problem.sample(np.random.default_rng(seed))
        w, noise = problem.learn(sample), sample.y[:, None] * sample.x[:, problem.K :]
        own = np.square(noise).sum(axis=1)
        cross = (noise @ noise.T).sum(axis=1, where=~np.eye(problem.m, dtype=bool))
        return {
            "S": np.abs(compute_margins(w, sample) - (4 + own + cross)).max(),
            "S′": np.abs(compute_margins(w, problem.mirror(sample)) - (4 - own - cross)).max(),
        }

    examples = runs.examples(100, lambda: generate_shapes(linear), compute_errors)
    verify("deviation from the formula on S", examples.largest("S"), ROUNDING)
    verify("deviation from the formula on S′", examples.largest("S′"), ROUNDING)


@claim(
    "linear.margin",
    "The mean training margin is 4 + 32: the signal’s part plus the point’s own noise.",
    control=control("noise variance 16/D", noise=16.0),
)
def test_margin(linear, runs, verify):
    results = runs.draws(DEFAULT_DRAW_COUNT, linear.run)
    verify("mean training margin", mean(results.train.mean(axis=1)), near(36, 0.5), paper=36)


@claim(
    "linear.margin-spread",
    "The training margins have the standard deviation 32·√(m/D).",
    control=SUBSPACE,
)
def test_margin_spread(linear, runs, verify):
    for m, D in ((20, 400), (20, 8000), (80, 1000), (150, 3000)):
        spreads = runs.draws(6000 // m, changed(linear, m=m, D=D).run).train.std(axis=1, ddof=1)
        ratio = mean(spreads / (32 * np.sqrt(m / D)))
        verify(
            f"standard deviation of the margins ÷ 32√(m/D) at m = {m}, D = {D}",
            ratio,
            near(1, 0.1),
            paper=1,
        )


@claim(
    "linear.memorization",
    "The memorized noise supplies 32/36 of the training margin, and none of the mean test margin.",
    control=control("noise variance 4/D", noise=4.0),
)
def test_memorization(small_linear, runs, verify):
    results = runs.draws(128, small_linear.run)
    fraction = results.noise.mean(axis=1) / results.train.mean(axis=1)
    verify(
        "fraction of the training margin that comes from the noise",
        mean(fraction),
        near(32 / 36, 0.01),
        paper=32 / 36,
    )
    fresh = runs.draws(SAMPLE_COUNT, small_linear.fresh, FRESH_POINT_COUNT)
    fraction = 1 - fresh.signal / fresh.margins.mean(axis=1)
    verify("that fraction of the mean test margin", mean(fraction), near(0, 0.01), paper=0)


@claim(
    "linear.gram",
    "The noise vectors are nearly orthogonal: their matrix of inner products is near 32 times the "
    "identity. Its relative deviation, in the spectral norm, shrinks like √(m/D).",
    control=SUBSPACE,
)
def test_gram(linear, runs, verify):
    def compute_deviation(m, D, rng):
        noise = changed(linear, m=m, D=D).sample(rng).x[:, linear.K :]
        return np.abs(np.linalg.eigvalsh(noise @ noise.T / 32) - 1).max()

    by_d = {
        D: runs.draws(DEFAULT_DRAW_COUNT, compute_deviation, 32, D) for D in (1000, 4000, 16_000)
    }
    by_m = {m: runs.draws(DEFAULT_DRAW_COUNT, compute_deviation, m, 4000) for m in (32, 64, 128)}
    # The largest eigenvalue nears its limit as m^(−2/3), which steepens the fit by about 0.08.
    verify("exponent of the deviation in D", exponent(by_d), near(-0.5, 0.1), paper=-0.5)
    verify("exponent of the deviation in m", exponent(by_m), near(0.5, 0.2), paper=0.5)
    # The Marchenko–Pastur edge lies at 2√(m/D) + m/D.
    verify("deviation ÷ √(m/D) at m = 128", mean(by_m[128] / np.sqrt(128 / 4000)), near(2.2, 0.3))


@claim(
    "linear.fresh-output",
    "For a trained classifier, the margin of a test point is Gaussian with mean 4 and variance "
    "32‖w₂‖²/D, which is about 1024·m/D.",
    control=control("test points reuse the training noise", ReusedNoise),
)
def test_fresh_output(small_linear, runs, verify):
    m, D = small_linear.m, small_linear.D
    fresh = runs.draws(SAMPLE_COUNT, small_linear.fresh, FRESH_POINT_COUNT)
    variances, predicted = fresh.margins.var(axis=1, ddof=1), 32 * fresh.w2_norm**2 / D
    verify("mean test margin", mean(fresh.margins.mean(axis=1)), near(4, 0.2), paper=4)
    verify("variance ÷ (32‖w₂‖²/D)", mean(variances / predicted), near(1, 0.05), paper=1)
    verify("variance ÷ (1024·m/D)", mean(variances / (1024 * m / D)), near(1, 0.05), paper=1)
    standard = (fresh.margins - 4) / np.sqrt(predicted)[:, None]
    # A uniform or a Laplace law of the same variance misses one of these by 0.02 or more.
    for z in (-2, -1, 0, 1, 2):
        fraction = proportion(standard <= z, assume="independent points")
        verify(
            f"fraction of test margins below the mean {z:+} standard deviations",
            fraction,
            near(ndtr(z), 0.0125),
        )


@claim(
    "linear.test-error",
    "The risk is the probability that a standard Gaussian exceeds √(D/m)/8.",
    control=control("a signal 0.8 times as strong", signal=0.8),
)
def test_test_error(small_linear, runs, verify):
    ratios, risks = np.array([25, 50, 100, 200, 400]), []
    predicted = ndtr(-np.sqrt(ratios) / 8)
    for ratio, formula in zip(ratios, predicted, strict=True):
        risk = runs.draws(
            DEFAULT_DRAW_COUNT, changed(small_linear, D=int(ratio * small_linear.m)).run
        ).risk
        verify(f"risk ÷ formula at D/m = {ratio}", mean(risk / formula), near(1, 0.1), paper=1)
        risks.append(risk.mean())
    for problem in (small_linear, changed(small_linear, D=small_linear.D // 8)):
        fresh = runs.draws(SAMPLE_COUNT, problem.fresh, FRESH_POINT_COUNT)
        counted = (fresh.margins <= 0).mean(axis=1) / fresh.risk
        verify(f"counted errors ÷ exact risk at D = {problem.D:,}", mean(counted), near(1, 0.1))
    curves = (
        Curve("measured", ratios, risks, "points"),
        Curve("the paper’s formula", ratios, predicted),
    )
    verify.figure("D/m", "risk", *curves)


@claim(
    "linear.dimension",
    "The smallest noise dimension D that gives a risk of at most ε is linear in m and, for small "
    "ε, in ln(1/ε), with a slope near 128·m.",
    control=control("noise variance that shrinks more slowly than 1/D", SlowlyShrinkingNoise),
)
def test_dimension(exact_linear, runs, verify):
    def find_least_dimension(m, epsilon, rng):
        return find_min_dimension(
            lambda D, rng: changed(exact_linear, m=m, D=D).run(rng).risk <= epsilon, rng
        )

    by_m = {
        m: runs.draws(DEFAULT_DRAW_COUNT, find_least_dimension, m, 0.01) for m in (30, 300, 3000)
    }
    verify("exponent of the smallest sufficient D in m", exponent(by_m), near(1, 0.03), paper=1)
    m = exact_linear.m
    fit = slope(
        {
            log: runs.draws(DEFAULT_DRAW_COUNT, find_least_dimension, m, np.exp(-log)) / m
            for log in (15, 25, 35)
        }
    )
    # The Gaussian tail's prefactor lowers the slope by 64/ln(1/ε): about 3 here.
    for (start, end), step in fit.steps().items():
        verify(f"slope of D/m in ln(1/ε), from {start:g} to {end:g}", step, near(128, 6.4))
    for m, epsilon in ((2, 0.1), (4, 0.05)):
        dimensions = runs.draws(DEFAULT_DRAW_COUNT, find_least_dimension, m, epsilon)
        problem = changed(exact_linear, m=m, D=round(dimensions.mean()))
        margins = runs.draws(DEFAULT_DRAW_COUNT, problem.fresh, 2 * FRESH_POINT_COUNT).margins
        counted = mean(np.mean(margins <= 0, axis=1) / epsilon)
        # A D that is 15% off would move these risks by 16% and by 24%.
        verify(f"error counted at that D ÷ ε, at m = {m}, ε = {epsilon}", counted, near(1, 0.15))


def compare_with_interpolant(problem, rng):
    sample = problem.sample(rng)
    w, interpolant = problem.learn(sample), solve_min_norm_interpolant(sample)
    norms = np.linalg.norm([w, interpolant], axis=1)
    return {
        "cosine": w @ interpolant / norms.prod(),
        "norm ratio": norms[0] / norms[1],
        "risks": [problem.risk(w), problem.risk(interpolant)],
        "mirror errors": [
            compute_margin_loss(compute_margins(v, problem.mirror(sample)))
            for v in (w, interpolant)
        ],
    }


@claim(
    "linear.min-norm",
    "The learned w points nearly in the direction of the interpolant, the shortest weight vector "
    "that fits the labels exactly. Their cosine tends to 1 as D/m grows, and w is 36 times as "
    "long.",
    control=control("D near m", D=40),
)
def test_min_norm(small_linear, runs, verify):
    results = {
        D: runs.draws(48, compare_with_interpolant, changed(small_linear, D=D))
        for D in (small_linear.D // 2, small_linear.D, 4 * small_linear.D)
    }
    verify(
        "‖w‖ ÷ the interpolant’s norm",
        mean(results[small_linear.D]["norm ratio"]),
        near(36, 1),
        paper=36,
    )
    # Margins scatter by √(m/D) of their size, so 1 − cosine is of order m/D.
    gaps = {D: 1 - result["cosine"] for D, result in results.items()}
    verify("exponent of 1 − cosine in D", exponent(gaps), near(-1, 0.3))
    verify("cosine at the largest D", mean(results[max(results)]["cosine"]), at_least(0.999))


@claim(
    "linear.example",
    "With m = 100 and D = 20,000, w and the shortest weight vector that fits the labels have "
    "cosine 0.997. Both have a risk of 4%, and misclassify all of S′.",
    control=control("D = 2,000", D=2000),
    origin="worked example, not in the paper",
)
def test_example(linear, runs, verify):
    results = runs.draws(DEFAULT_DRAW_COUNT, compare_with_interpolant, linear)
    verify("cosine of w and the interpolant", mean(results["cosine"]), near(0.997, 0.002))
    for index, name in enumerate(["w", "the interpolant"]):
        verify(f"risk of {name}", mean(results["risks"][:, index]), near(0.04, 0.005))
        verify(
            f"error of {name} on S′",
            measure_minimum(results["mirror errors"][:, index]),
            near(1, 0),
        )


@claim(
    "linear.norm-growth",
    "The norm ‖w‖ grows like √m, so the usual margin bound ‖w‖/(γ√m), at margin γ, does not fall "
    "with m.",
    control=control("a signal that does not shrink with m", UnitSignal),
    origin="derived here",
)
def test_norm_growth(small_linear, runs, verify):
    def compute_norm_and_bound(m, rng):
        problem = changed(small_linear, m=m, D=small_linear.D * m // small_linear.m)
        sample = problem.sample(rng)
        w = problem.learn(sample)
        return np.linalg.norm(w) / np.array([1, np.median(compute_margins(w, sample)) * np.sqrt(m)])

    results = {
        m: runs.draws(DEFAULT_DRAW_COUNT, compute_norm_and_bound, m) for m in (8, 16, 32, 64)
    }
    norm, bound = (exponent({m: result[:, k] for m, result in results.items()}) for k in range(2))
    verify("exponent of ‖w‖ in m", norm, near(0.5, 0.03))
    verify("exponent of ‖w‖/(γ√m), γ the median margin", bound, at_least(-0.03))
    verify.figure("sample size m", "‖w‖", norm.curve("measured"))
