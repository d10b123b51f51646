"""Later work that answers the paper

These papers give further cases of the failure, and ways around it. Their texts were not at hand,
so the constants were derived and checked numerically here.

σ² is the variance of the noise in the labels. An interpolator is a model that fits its training
labels exactly.
"""

from dataclasses import dataclass

import numpy as np

from pytest_claims import (
    Curve,
    Sweep,
    at_least,
    at_most,
    cacheable,
    changed,
    claim,
    control,
    exact,
    experiment,
    exponent,
    mean,
    near,
    proportion,
)
from unifconv.certificate import certificate
from unifconv.learner import Learner
from unifconv.linear import Linear, compute_margins, to_exact_sampler
from unifconv.mirrors import negate, swap_spheres
from unifconv.spheres import Spheres
from unifconv_fixtures.checks import (
    DEFAULT_DRAW_COUNT,
    measure_average,
    measure_maximum,
    measure_median_exponent,
    measure_minimum,
    verify_certificate,
)

from . import stability
from .pick_to_learn import PickToLearn

cacheable(__name__)

linear_without_noise_term = experiment(quick=Linear(m=100, D=20_000, memory=0.0))


@claim(
    "followup.surrogate",
    "In the linear example, a surrogate classifier that forgets the memorized noise agrees with "
    "h_S on nearly all test points, and does not fail on the mirror sample.",
    control=control("the surrogate keeps the noise weights", memory=1.0),
    origin="after Negrea, Dziugaite and Roy 2020",
)
def test_surrogate(linear_without_noise_term, runs, verify):
    original = changed(linear_without_noise_term, memory=1.0)

    def compare_classifiers(rng):
        sample, fresh = original.sample(rng), original.sample(rng, 50)
        w, surrogate = original.learn(sample), linear_without_noise_term.learn(sample)
        differs = (compute_margins(w, fresh) > 0) != (compute_margins(surrogate, fresh) > 0)
        return differs

    gaps = runs.draws(16, linear_without_noise_term.gap)
    verify("gap that the mirror forces on the surrogate", certificate(gaps), at_most(0.01))
    # Twice the risk of h_S. The surrogate's own risk is 0, so this is no bound on that risk.
    differs = runs.draws(DEFAULT_DRAW_COUNT, compare_classifiers)
    disagreement = proportion(differs, assume="independent points")
    verify("rate at which it disagrees with h_S on test points", disagreement, at_most(0.08))


@dataclass(frozen=True)
class KernelNetwork:
    """Ridgeless regression with the tangent kernel of a ReLU network whose output has a bias."""

    bias: float = 1.0
    dimension: int = 100
    outer: float = 1.11

    def compute_kernel(self, x, z):
        norms = np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(z, axis=1))
        cos = np.clip(x @ z.T / norms, -1, 1)
        angular = np.sqrt(1 - cos**2) + 2 * (np.pi - np.arccos(cos)) * cos
        return norms * angular / np.pi + self.bias**2

    def learn(self, x, y, rng):
        x = x.astype(float)
        weights = np.linalg.solve(self.compute_kernel(x, x), 2.0 * y - 1)
        return lambda z: self.compute_kernel(z.astype(float), x) @ weights

    def build_learner(self, m):
        spheres = Spheres(dimension=self.dimension, outer=self.outer)
        return Learner(
            sampler=lambda points, rng: spheres.sample(rng, points),
            learn=self.learn,
            reflect=swap_spheres(1, self.outer),
            m=m,
            fresh=500,
        )


kernel_network = experiment(quick=KernelNetwork())


@claim(
    "followup.output-bias",
    "The infinitely wide ReLU network fails on the spheres’ mirror sample too. But as m grows its "
    "error on S′ steps from 1 through about ½ to 0, and a larger output bias brings the steps "
    "earlier.",
    control=control("no output bias", bias=0.0),
    origin="after Bachmann, Moosavi-Dezfooli and Hofmann 2021",
)
def test_output_bias(kernel_network, runs, verify):
    def draw_mirror_errors(network, m):
        return runs.draws(4, network.build_learner(m).gap).mirror_error

    errors = {m: draw_mirror_errors(kernel_network, m) for m in (256, 1024, 2048)}
    verify("error on S′ at m = 2,048", measure_maximum(errors[2048]), at_most(0.01))
    verify("error on S′ at m = 256", measure_minimum(errors[256]), at_least(0.99))
    # Nearer to ½ than to 0 or 1.
    verify(
        "distance of the error on S′ from ½ at m = 1,024",
        measure_maximum(np.abs(errors[1024] - 0.5)),
        at_most(0.25),
    )
    biased = draw_mirror_errors(changed(kernel_network, bias=4 * kernel_network.bias), 1024)
    verify(
        "error on S′ at m = 1,024 with four times the bias", measure_maximum(biased), at_most(0.25)
    )
    means = [group.mean() for group in errors.values()]
    verify.figure(
        "sample size m", "error on S′", Curve("measured", list(errors), means), axes="semilogx"
    )


@dataclass(frozen=True)
class Junk:
    """y = x₁ + N(0, 1), beside `junk` features of total variance λ. So σ² is 1."""

    n: int = 100
    junk: int = 4000
    lam: float = 10.0
    uses_junk: bool = True

    def sample(self, points, rng):
        x = rng.standard_normal((points, 1 + self.junk), np.float32)
        x[:, 1:] *= (self.lam / self.junk) ** 0.5
        return x, x[:, 0] + rng.standard_normal(points)

    def learn(self, x, y, rng):
        if self.uses_junk:
            w = np.linalg.solve(x @ x.T, y) @ x
        else:
            w = np.r_[x[:, 0] @ y / (x[:, 0] @ x[:, 0] + self.lam), np.zeros(self.junk)]
        return Regression(w.astype(np.float32))

    def risk(self, model):
        return 1 + (model.w[0] - 1) ** 2 + self.lam / self.junk * model.w[1:] @ model.w[1:]


@dataclass(frozen=True)
class Regression:
    w: np.ndarray

    def predict(self, x):
        return x @ self.w


junk = experiment(quick=Junk())
ZHOU = "after Zhou, Sutherland and Srebro 2020"


@claim(
    "followup.junk-features",
    "In regression with many junk features, which are pure noise, the interpolator of least norm "
    "has the best possible risk, σ². Yet every uniform-convergence bound on its squared loss is "
    "about 3σ² or more.",
    control=control("ridge regression on the signal alone", uses_junk=False),
    origin=ZHOU,
)
def test_junk_features(junk, runs, verify):
    mirror = negate(slice(1, None))
    problem = Learner(junk.sample, junk.learn, mirror, junk.n, 100, junk.risk, loss="squared")
    gaps = runs.draws(160, problem.gap)
    verify("lower bound on ε_unif-alg ÷ σ²", certificate(gaps), near(3, 0.45))
    verify("risk ÷ σ²", mean(gaps.risk), near(1, 0.1))


@dataclass(frozen=True)
class JunkLimit:
    """With infinitely many junk features, an interpolator is known by its weight w on the signal.

    Its squared norm is w² + ‖y − x·w‖²/λ, and its risk is 1 + (w − 1)².
    """

    n: int = 100_000
    lam: float = 316.0

    def compute_worst_risk(self, alpha, rng):
        x = rng.standard_normal(self.n)
        y = x + rng.standard_normal(self.n)
        squared_norm = np.polynomial.Polynomial([y @ y, -2 * x @ y, x @ x + self.lam]) / self.lam
        minimum = squared_norm(squared_norm.deriv().roots()[0])
        ends = (squared_norm - alpha**2 * minimum).roots().real
        return 1 + np.max((ends - 1) ** 2)


junk_limit = experiment(quick=JunkLimit())


@claim(
    "followup.interpolators",
    "Uniform convergence over interpolators alone does work. Among those whose norm is at most α "
    "times the least, the worst risk is α²σ², in the limit of many junk features.",
    control=control("junk variance as large as the sample size", lam=100_000.0),
    origin=ZHOU,
)
def test_interpolators(junk_limit, runs, verify):
    for alpha in (2, 1):
        ratio = mean(
            runs.draws(DEFAULT_DRAW_COUNT, junk_limit.compute_worst_risk, alpha) / alpha**2
        )
        verify(f"worst risk ÷ α²σ² at α = {alpha}", ratio, near(1, 0.1))


@dataclass(frozen=True)
class Threshold:
    """x = y·μ + ξ, with ξ on a sphere of radius σ√(d−1) orthogonal to μ, and κ = n/(dσ²)."""

    n: int = 50
    d: int = 20_000

    def draw_signed_points(self, kappa, rng):
        """Each yᵢxᵢ, with μ as the first axis."""
        noise = rng.standard_normal((self.n, self.d - 1), np.float32)
        radius = np.sqrt(self.n / (self.d * kappa) * (self.d - 1))
        return np.c_[np.ones(self.n), radius * noise / np.linalg.norm(noise, axis=1)[:, None]]

    def count_errors(self, kappa, rng):
        from scipy.optimize import nnls

        points, fresh = (self.draw_signed_points(kappa, rng) for _ in range(2))
        # The dual of the max-margin problem is a non-negative least-squares problem.
        root = np.linalg.cholesky(points @ points.T)
        w = nnls(root.T, np.linalg.solve(root, np.ones(self.n)))[0] @ points
        mirrored, _ = negate(slice(1, None))(points, None)
        return np.mean(mirrored @ w <= 0), fresh @ w <= 0


threshold = experiment(quick=Threshold())


@claim(
    "followup.threshold",
    "Let κ be the sample size over the total variance of the noise. The classifier of maximum "
    "margin generalizes on both sides of κ = 1, but its error on S′ steps there from 1 to 0.",
    control=control("a dimension near the sample size", d=60),
    origin="after Glasgow, Wei, Wootters and Ma 2022",
)
def test_threshold(threshold, runs, verify):
    for kappa, expected in ((0.8, at_least(0.99)), (1.25, at_most(0.01))):
        on_mirror, wrong = runs.draws(20, threshold.count_errors, kappa)
        verify(f"error on S′ at κ = {kappa}", measure_average(on_mirror), expected)
        verify(
            f"risk at κ = {kappa}", proportion(wrong, assume="independent points"), at_most(0.01)
        )


@dataclass(frozen=True)
class StabilityBound:
    linear: Linear
    leaves_one_out: bool = True

    def compute_bound(self, m, rng):
        problem = to_exact_sampler(changed(self.linear, m=m, D=self.linear.D * m // self.linear.m))
        run = problem.run(rng)
        error = stability.compute_leave_one_out_error(problem, run, rng)
        error = error if self.leaves_one_out else np.mean(run.train <= 0)
        beta = stability.compute_stability(problem, run.signal, rng)
        bound = stability.compute_stability_bound(error, beta, m, delta=0.05)
        mirror_error = np.mean(run.mirror <= 0)
        return {
            "bound": bound,
            "beta": beta,
            "error": error,
            "risk": run.risk,
            "mirror": mirror_error,
        }


stable_linear = experiment(quick=StabilityBound(Linear(m=16, D=3200)))


@claim(
    "followup.stability",
    "In the linear example, a bound from stability holds for h_S itself. It adds to the "
    "leave-one-out error a term for how much one training point matters. It falls with m and ends "
    "far under 1, while nearly all of S′ is misclassified.",
    control=control(
        "the training error for the leave-one-out error, at D = 50m", leaves_one_out=False, D=800
    ),
    origin="after Bousquet and Elisseeff 2002",
)
def test_stability(stable_linear, runs, verify):
    sizes = {100: DEFAULT_DRAW_COUNT, 10**4: 4, 10**6: 14}
    results = {m: runs.draws(count, stable_linear.compute_bound, m) for m, count in sizes.items()}
    slack = np.concatenate([result["bound"] - result["risk"] for result in results.values()])
    verify("bound − risk", measure_minimum(slack), at_least(0))
    last = results[10**6]
    verify("bound at m = 10⁶", measure_maximum(last["bound"]), at_most(0.15))
    verify("error on S′ at m = 10⁶", measure_minimum(last["mirror"]), at_least(0.99))
    bounds = {m: result["bound"] for m, result in results.items()}
    verify("exponent of the median bound in m", measure_median_exponent(bounds), at_most(-0.1))
    # The bound's two inputs come from the exact sampler, so each is compared with another source.
    deviations = np.abs(last["error"] / last["risk"] - 1)
    verify(
        "relative distance of the leave-one-out error from the risk",
        measure_maximum(deviations),
        at_most(0.05),
    )
    problem = stable_linear.linear
    counted = runs.draws(DEFAULT_DRAW_COUNT, stability.count_changed_losses, problem, 1000)
    ratio = mean(counted / runs.once(stable_linear.compute_bound, problem.m)["beta"])
    verify("effect of one point, counted on real vectors ÷ computed", ratio, near(1, 0.25))
    fit = exponent(bounds)
    verify.series(m=fit.x, bound=fit.means)
    risks = [result["risk"].mean() for result in results.values()]
    verify.figure("sample size m", "error", fit.curve("bound"), Curve("risk", list(sizes), risks))


pick_to_learn = experiment(
    quick=Sweep(PickToLearn(width=128, depth=1), (256, 1024, 4096), {256: 8, 1024: 2, 4096: 5}),
    slow=Sweep(
        PickToLearn(width=128, depth=1, dataset="mnist-60000"),
        (3750, 15_000, 60_000),
        {3750: 6, 15_000: 2, 60_000: 5},
    ),
)


@claim(
    "followup.compression",
    "A network that trains only on the images that it picks, its worst mistakes, has a bound on "
    "its risk from how few it picks. On MNIST that bound is valid, falls with m, and ends far "
    "under 1. This changes the learner, and certifies nothing about h_S.",
    control=control("selection stops while images are still misclassified", max_rounds=3),
    origin="after Paccagnan, Campi and Garatti 2023",
)
def test_compression(pick_to_learn, sweep, runs, verify):
    trained = sweep(pick_to_learn)
    bounds, errors = trained.of(lambda run: run["bound"]), trained.of(lambda run: run["test_error"])
    verify_certificate(verify, bounds, errors)
    limit = at_most(0.065 if max(bounds) == 60_000 else 0.2)
    verify("bound at the largest m", measure_maximum(bounds[max(bounds)]), limit)
    # The bound needs a learner that gives the same network on the picked images alone.
    change = runs.once(trained.configurations[0].setup.compare_with_selection)
    verify("change in the weights if the other images are removed", exact(change), at_most(0))
