"""PAC-Bayes bounds

A PAC-Bayes bound that is turned into one on a deterministic classifier is two-sided too, and
inherits the failure. Stochastic classifiers escape it.
"""

from dataclasses import dataclass

import numpy as np

from pytest_claims import (
    at_least,
    at_most,
    cacheable,
    changed,
    claim,
    control,
    derived,
    exact,
    experiment,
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
from unifconv.linear import ExactLinear, Linear, to_exact_sampler
from unifconv_fixtures.checks import measure_maximum, measure_minimum
from unifconv_fixtures.controls import DROP_W2

cacheable(__name__)

DELTA = 0.05
EXP_THREE_HALVES = np.exp(1.5)


@dataclass(frozen=True)
class NearPosterior:
    """Q = N(w₂, spread²·I), against a prior of the same spread at 0."""

    linear: Linear
    spread: float = 2.0
    kl_weight: float = 1.0


@dataclass(frozen=True)
class RedrawingPosterior:
    """Q keeps the fraction `keep` of w₂ and redraws the rest. The prior is the law of w₂."""

    linear: ExactLinear
    keep: float = 0.0


@dataclass(frozen=True)
class Split:
    constant: float = float(EXP_THREE_HALVES)


near_posterior = experiment(quick=NearPosterior(Linear(m=16, D=3200)))
redrawing = experiment(quick=RedrawingPosterior(ExactLinear(m=10_000, D=4_000_000)))
split = experiment(quick=Split())


@claim(
    "pacbayes.kl-bound",
    "kl(L̂_S(Q) ‖ L_D(Q)) ≤ (KL(Q‖P) + ln(2m/δ))/(m−1) holds at rate ≥ 1−δ, and limits L_D on "
    "both sides. For Q near h_S, on S′, it is the lower side that binds.",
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
    verify("rate at which the bound holds on S′", proportion(on_mirror["holds"]), coverage)
    verify("on S′, L̂ − L_D", mean(on_mirror["error"] - on_mirror["risk"]), at_least(0.5))
    verify("on S′, the lower limit on L_D", mean(on_mirror["low"]), at_least(0.001))
    verify(
        "on S′, the least upper limit on L_D", measure_minimum(on_mirror["high"]), at_least(0.999)
    )
    # On S, only a wider Q and more points give an upper limit that comes near the risk.
    large = to_exact_sampler(changed(linear, m=64 * linear.m, D=64 * linear.D))
    on_sample = runs.draws(240, compute_limits, large, 4 * spread, False)
    verify("rate at which it holds on S, exact sampler", proportion(on_sample["holds"]), coverage)
    verify("there, upper limit − L_D", mean(on_sample["high"] - on_sample["risk"]), at_most(0.15))


@claim(
    "pacbayes.split",
    "For all a and b in [0, 1], a ≤ e^{3/2}·b + 2·kl(a‖b). This is where e^{3/2} comes from.",
    control=control("the constant 1.2", constant=1.2),
    origin="derived here",
)
def test_split(split, verify):
    min_constant = exact(find_min_split_constant())
    verify(
        "least constant that would do in place of e^{3/2}", min_constant, at_most(split.constant)
    )


def measure_floor(runs, problem, floor):
    """`floor(ε_unif-alg, ε)` on the measured certificate and the measured ε_gen."""
    gaps = runs.draws(40, problem.gap)
    epsilon = generalization_gap(gaps)
    return derived(floor, certificate(gaps), epsilon), epsilon


def verify_concrete_bound(verify, runs, problem, compute_bound, floor):
    """A real derandomized bound, at its best settings, stays above the floor at large m."""
    large = to_exact_sampler(changed(problem, m=1000 * problem.m, D=1000 * problem.D))
    bounds = runs.draws(4, lambda rng: compute_bound(large, large.run(rng), DELTA))
    verify(
        f"least concrete bound at m = {large.m:,}, exact sampler",
        measure_minimum(bounds),
        at_least(floor),
    )


@claim(
    "pacbayes.type-a",
    "A bound derandomized by perturbation terms is at least e^{−3/2}·ε_unif-alg − (1−e^{−3/2})·ε, "
    "which is 0.22 for ε ≤ 0.001 and 0.18 in the 4% example.",
    control=DROP_W2,
)
def test_type_a(low_risk_linear, runs, verify):
    def compute_floor(unif_alg, epsilon):
        return unif_alg / EXP_THREE_HALVES - (1 - 1 / EXP_THREE_HALVES) * epsilon

    value, epsilon = measure_floor(runs, low_risk_linear, compute_floor)
    verify("floor on the bound", value, near(0.22, 0.005), paper=0.22)
    verify("ε_gen", epsilon, at_most(0.001))
    example = changed(low_risk_linear, D=200 * low_risk_linear.m)
    verify("floor at 4% risk", measure_floor(runs, example, compute_floor)[0], near(0.18, 0.01))
    verify_concrete_bound(verify, runs, low_risk_linear, compute_perturbation_bound, 0.22)


@claim(
    "pacbayes.type-b",
    "A bound derandomized by the margin sandwich is at least ε_unif-alg − (e^{3/2}−1)·ε, that is "
    "1 − e^{3/2}·ε, which is ≥ 0.99 for ε ≤ 0.001.",
    control=DROP_W2,
)
def test_type_b(low_risk_linear, runs, verify):
    def compute_floor(unif_alg, epsilon):
        return unif_alg - (EXP_THREE_HALVES - 1) * epsilon

    value, epsilon = measure_floor(runs, low_risk_linear, compute_floor)
    verify("floor on the bound", value, at_least(0.99))
    verify("ε_gen", epsilon, at_most(0.001))
    verify_concrete_bound(verify, runs, low_risk_linear, compute_sandwich_bound, 0.99)


@claim(
    "pacbayes.stochastic",
    "Stochastic classifiers are not covered: a posterior that redraws w₂ from its law gets a "
    "non-vacuous KL bound.",
    control=control("a posterior tight around w₂", keep=0.99),
)
def test_stochastic(redrawing, runs, verify):
    def compute_bound(rng):
        problem, keep = redrawing.linear, redrawing.keep
        prior = problem.sigma * np.sqrt(problem.m)
        q = Gibbs(problem, problem.run(rng), prior * np.sqrt(1 - keep**2), keep, prior)
        return invert_kl(q.compute_error(), q.compute_budget(DELTA))[1]

    bounds = runs.draws(16, compute_bound)
    # The bound is the risk, 0.6%, plus a term of order ln(m)/m; 0.05 is far from vacuous.
    verify("largest bound on L_D(Q)", measure_maximum(bounds), at_most(0.05))
