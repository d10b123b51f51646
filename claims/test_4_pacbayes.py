"""PAC-Bayes bounds

A PAC-Bayes bound speaks of a stochastic classifier, which draws its weights from a posterior Q. It
grows with the KL divergence of Q from a prior P that has not seen the sample. Below, kl(a‖b) is
the KL divergence between two coins, and δ the probability with which a bound may fail.

To derandomize such a bound is to turn it into one on the deterministic classifier h_S. It then
inherits the failure of uniform convergence. Stochastic classifiers escape it. All these claims use
the linear classifier.
"""

from dataclasses import dataclass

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
    derived,
    exact,
    experiment,
    exponent,
    mean,
    near,
    proportion,
)
from unifconv.certificate import certificate, generalization_gap
from unifconv.evaluation.pacbayes import (
    Gibbs,
    compute_perturbation_bound,
    compute_sandwich_bound,
    find_min_split_constant,
    invert_kl,
    kl,
)
from unifconv.linear import Linear, to_exact_sampler
from unifconv_fixtures.checks import DEFAULT_DRAW_COUNT, measure_maximum, measure_minimum
from unifconv_fixtures.controls import DROP_W2

cacheable(__name__)

DELTA = 0.05
# The standard deviations of the weights that are tried, over √m. A union bound pays for the choice.
SPREADS = np.geomspace(0.02, 2, 21)
# The fractions of the memorized noise that the learner keeps.
MEMORIES = (1, 0.15, 0.1, 0.03, 0)
EXP_THREE_HALVES = np.exp(1.5)


@dataclass(frozen=True)
class NearPosterior:
    """Q = N(w₂, spread²·I), against a prior of the same spread at 0."""

    linear: Linear
    spread: float = 2.0
    kl_weight: float = 1.0


@dataclass(frozen=True)
class LearnedPosterior:
    """The prior knows nothing of the signal: on w₁ it is N(0, s²·I), and Q is N(w₁, s²·I).

    Both draw w₂ from its distribution. Without `redraws_noise`, they treat w₂ as they treat w₁.
    """

    linear: Linear
    redraws_noise: bool = True

    def compute_bound(self, m, rng):
        """Return the best bound over `SPREADS`, with its KL term and the risk that it limits."""
        problem = to_exact_sampler(changed(self.linear, m=m, D=self.linear.D * m // self.linear.m))
        run, squared_signal = problem.run(rng), 4 * problem.u @ problem.u
        squared_noise = problem.sigma**2 * rng.chisquare(problem.D, m)
        squared_weights = run.signal**2 / squared_signal
        results = []
        for spread in SPREADS * np.sqrt(m):
            if self.redraws_noise:
                margins, noise_variance, norm = run.signal, m * problem.sigma**2, 0
            else:
                margins, noise_variance, norm = run.train, spread**2, run.w2_norm
            variances = spread**2 * squared_signal + noise_variance * squared_noise
            error = ndtr(-margins / np.sqrt(variances)).mean()
            divergence = (squared_weights + norm**2) / (2 * spread**2)
            budget = (divergence + np.log(2 * m * len(SPREADS) / DELTA)) / (m - 1)
            results.append((invert_kl(error, budget)[1], divergence, spread))
        return dict(zip(("bound", "divergence", "spread"), min(results), strict=True))

    def draw_risk(self, spread, rng):
        """Return the exact risk of one classifier that is drawn from Q, with real vectors."""
        problem = self.linear
        w = problem.learn(problem.sample(rng))
        if self.redraws_noise:
            w[problem.K :] = np.sqrt(problem.m) * problem.draw_noise(1, rng)[0]
        count = problem.K if self.redraws_noise else len(w)
        w[:count] += spread * rng.standard_normal(count)
        return problem.risk(w)


@dataclass(frozen=True)
class Split:
    constant: float = float(EXP_THREE_HALVES)


near_posterior = experiment(quick=NearPosterior(Linear(m=16, D=3200)))
learned_posterior = experiment(quick=LearnedPosterior(Linear(m=50, D=20_000)))
split = experiment(quick=Split())


@claim(
    "pacbayes.kl-bound",
    "With probability 1−δ, kl(error ‖ risk) is at most (KL(Q‖P) + ln(2m/δ))/(m−1), which limits "
    "the risk from both sides. For a posterior near h_S, evaluated on S′, only the lower limit "
    "says anything.",
    control=control("the KL term is omitted", kl_weight=0.0),
)
def test_kl_bound(near_posterior, runs, verify):
    def compute_limits(problem, spread, mirror, rng):
        q = Gibbs(problem, problem.run(rng), spread)
        omitted_divergence = (1 - near_posterior.kl_weight) * q.compute_divergence()
        budget = q.compute_budget(DELTA) - omitted_divergence / (problem.m - 1)
        error, risk = q.compute_error(mirror=mirror), q.compute_risk()
        low, high = invert_kl(error, budget)
        holds = kl(error, risk) <= budget and low <= risk <= high
        return {"holds": holds, "low": low, "high": high, "error": error, "risk": risk}

    linear, spread, coverage = near_posterior.linear, near_posterior.spread, at_least(1 - DELTA)
    on_mirror = runs.draws(240, compute_limits, linear, spread, True)
    verify(
        "fraction of mirror samples on which the bound holds",
        proportion(on_mirror["holds"]),
        coverage,
        paper=1 - DELTA,
    )
    verify("error on S′ − risk", mean(on_mirror["error"] - on_mirror["risk"]), at_least(0.5))
    verify("lower limit on the risk, from S′", mean(on_mirror["low"]), at_least(0.001))
    verify("upper limit on the risk, from S′", measure_minimum(on_mirror["high"]), at_least(0.999))
    # On S, only a wider Q and more points give an upper limit that comes near the risk.
    large = to_exact_sampler(changed(linear, m=64 * linear.m, D=64 * linear.D))
    on_sample = runs.draws(240, compute_limits, large, 4 * spread, False)
    verify(
        "fraction of training samples on which it holds, at m = 1,024",
        proportion(on_sample["holds"]),
        coverage,
        paper=1 - DELTA,
    )
    verify(
        "upper limit from S − risk, at m = 1,024",
        mean(on_sample["high"] - on_sample["risk"]),
        at_most(0.15),
    )


@claim(
    "pacbayes.split",
    "For all a and b from 0 to 1, a ≤ e^{3/2}·b + 2·kl(a‖b). This is where the constant e^{3/2} "
    "in the next two claims comes from.",
    control=control("the constant 1.2", constant=1.2),
    origin="derived here",
)
def test_split(split, verify):
    min_constant = exact(find_min_split_constant())
    verify("smallest constant that could replace e^{3/2}", min_constant, at_most(split.constant))


def measure_floor(runs, problem, floor):
    """`floor(ε_unif-alg, ε)` on the measured certificate and the measured ε_gen."""
    gaps = runs.draws(40, problem.gap)
    epsilon = generalization_gap(gaps)
    return derived(floor, certificate(gaps), epsilon), epsilon


def verify_inequality(verify, runs, problem, compute_bound, compute_floor):
    """A concrete bound stays at or above the measured floor as the learner keeps less noise."""
    large = to_exact_sampler(changed(problem, m=1000 * problem.m, D=1000 * problem.D))

    def draw_bound(learner, rng):
        return compute_bound(learner, learner.run(rng), DELTA)

    bounds, floors = {}, {}
    for memory in MEMORIES:
        learner = changed(large, memory=memory * large.memory)
        floors[memory] = measure_floor(runs, learner, compute_floor)[0]
        bounds[memory] = runs.draws(4, draw_bound, learner)
        excess = derived(np.subtract, measure_minimum(bounds[memory]), floors[memory])
        name = f"concrete bound − floor, keeping {memory:.0%} of the noise weights"
        verify(name, excess, at_least(0), paper=0)
    # Otherwise a bound that is always 1 would pass.
    verify("concrete bound, keeping none of them", measure_maximum(bounds[0]), at_most(0.01))
    verify.figure(
        "fraction of the noise weights that the learner keeps",
        f"value at m = {large.m:,}",
        Curve("concrete bound", MEMORIES, [values.mean() for values in bounds.values()], "points"),
        Curve("floor", MEMORIES, [floor.estimate for floor in floors.values()], "points"),
        axes="linear",
    )


@claim(
    "pacbayes.type-a",
    "A bound that is derandomized by adding how much the noise changes each error has a floor: "
    "e^{−3/2}·ε_unif-alg − (1−e^{−3/2})·ε, where ε is the generalization gap. For small ε that is "
    "0.22. A concrete bound of this type is small only where the floor is.",
    control=DROP_W2,
)
def test_type_a(low_risk_linear, runs, verify):
    def compute_floor(unif_alg, epsilon):
        return unif_alg / EXP_THREE_HALVES - (1 - 1 / EXP_THREE_HALVES) * epsilon

    value, epsilon = measure_floor(runs, low_risk_linear, compute_floor)
    verify("floor", value, near(0.22, 0.005), paper=0.22)
    verify("generalization gap ε", epsilon, at_most(0.001))
    example = changed(low_risk_linear, D=200 * low_risk_linear.m)
    verify(
        "floor when the risk is 4%",
        measure_floor(runs, example, compute_floor)[0],
        near(0.18, 0.01),
    )
    verify_inequality(verify, runs, low_risk_linear, compute_perturbation_bound, compute_floor)


@claim(
    "pacbayes.type-b",
    "A bound that is derandomized by giving up some margin has the floor ε_unif-alg − "
    "(e^{3/2}−1)·ε, where ε is the generalization gap. For small ε that is near 1. A concrete "
    "bound of this type is small only where the floor is.",
    control=DROP_W2,
)
def test_type_b(low_risk_linear, runs, verify):
    def compute_floor(unif_alg, epsilon):
        return unif_alg - (EXP_THREE_HALVES - 1) * epsilon

    value, epsilon = measure_floor(runs, low_risk_linear, compute_floor)
    verify("floor", value, at_least(0.99))
    verify("generalization gap ε", epsilon, at_most(0.001))
    verify_inequality(verify, runs, low_risk_linear, compute_sandwich_bound, compute_floor)


@claim(
    "pacbayes.stochastic",
    "Stochastic classifiers escape. From a prior that knows nothing of the signal, a posterior "
    "that learns the signal weights and redraws the noise weights gets a small bound on its risk, "
    "which falls with m.",
    control=control("the same Gaussian noise on all weights of h_S", redraws_noise=False),
)
def test_stochastic(learned_posterior, runs, verify):
    posterior, sizes = learned_posterior, (1000, 10_000, 100_000)
    results = {m: runs.draws(8, posterior.compute_bound, m) for m in sizes}
    for m in sizes[:0:-1]:
        # The risk is 0.6% at best; 0.05 is far from vacuous.
        verify(f"bound at m = {m:,}", measure_maximum(results[m]["bound"]), at_most(0.05))
    divergences = np.concatenate([result["divergence"] for result in results.values()])
    verify(
        "KL divergence of the posterior from the prior", measure_minimum(divergences), at_least(1)
    )
    fit = exponent({m: result["bound"] for m, result in results.items()}, assume="normal")
    verify("exponent of the bound in m", fit, at_most(-0.1))
    small = runs.once(posterior.compute_bound, posterior.linear.m)
    risks = runs.draws(DEFAULT_DRAW_COUNT, posterior.draw_risk, small["spread"])
    slack = mean(small["bound"] - risks)
    verify(
        f"bound − risk of drawn classifiers, real vectors at m = {posterior.linear.m}",
        slack,
        at_least(0),
    )
    verify.figure("sample size m", "bound on the risk", fit.curve("measured"))
