"""Other bounds under the paper's test

The paper asks that a bound be valid, fall with m as the test error does, and lie under 1. Other
measures of the weights' norms fail that test too, and a measure of flatness falls but stays
vacuous. Two bounds that do not rely on uniform convergence pass.
"""

from copy import copy
from dataclasses import dataclass

import numpy as np

from pytest_claims import (
    Grid,
    Sweep,
    at_least,
    at_most,
    cacheable,
    changed,
    claim,
    control,
    experiment,
    exponent,
    proportion,
    slope,
)
from unifconv import measures
from unifconv.datasets import Dataset
from unifconv_fixtures.checks import (
    measure_maximum,
    measure_minimum,
    verify_bound,
    verify_certificate,
)
from unifconv_fixtures.controls import BATCH_8, RANDOM_LABELS, RenamedClasses, ZeroPadded
from unifconv_fixtures.experiments import (
    PAPER_MNIST,
    QUICK_MNIST,
    QUICK_MNIST_SUBSET,
    SLOW_MNIST,
    SLOW_MNIST_SUBSET,
    list_doublings,
)

from .stochastic_network import StochasticNetwork

cacheable(__name__)

MEASURE_NAMES = {
    "distance": "the distance from the initialization",
    "l1_inf": "the product of ℓ₁ norms",
    "frobenius": "the product of Frobenius norms",
    "spectral_product": "the product of spectral norms",
    "path": "the path norm",
    "neyshabur": "Neyshabur et al.’s bound",
    "bartlett": "Bartlett et al.’s bound",
}


@claim(
    "bounds.norm-based",
    "Five other measures of the weights’ norms, each divided by √m, do not fall with m as the "
    "test error does.",
    control=BATCH_8,
    origin="the authors’ notebook",
    note="Known to fail at the paper’s width (slow scale), where two of the five do fall.",
)
def test_norm_based(mnist, sweep, verify):
    names = [measure.__name__ for measure in measures.NORM_BASED]
    results = sweep(mnist).of(lambda run: [measure(run) for measure in measures.NORM_BASED])
    curves = []
    for column, name in enumerate(names):
        fit = exponent({m: result[:, column] for m, result in results.items()}, assume="normal")
        falls = name in ("frobenius", "path") and mnist.run.width >= PAPER_MNIST["width"]
        finding = "at the paper’s width, the Frobenius and path measures do fall" if falls else None
        verify(
            f"exponent in m of {MEASURE_NAMES[name]}, over √m",
            fit,
            at_least(-0.15),
            finding=finding,
        )
        verify.series(m=fit.x, **{name: fit.means})
        curves.append(fit.curve(MEASURE_NAMES[name]))
    verify.figure("sample size m", "measure", *curves)


@claim(
    "bounds.flatness",
    "A PAC-Bayes measure of flatness, that is of how much noise the weights tolerate, does fall "
    "with m, yet stays above 1.",
    control=RANDOM_LABELS,
    origin="derived here",
)
def test_flatness(mnist_part, sweep, verify):
    values = sweep(mnist_part).of(measures.flatness)
    fit = exponent(values, assume="normal")
    verify("exponent of the flatness measure in m", fit, at_most(-0.1))
    verify("flatness measure", measure_minimum(np.concatenate([*values.values()])), at_least(1))
    verify.series(m=fit.x, flatness=fit.means)
    verify.figure("sample size m", "flatness measure", fit.curve("measured"))


@dataclass(frozen=True)
class Disagreement:
    runs: Sweep
    held_out: bool = True


def bound_by_own_training_error(run):
    return measures.compute_upper_limit(measures.train_surrogate(run).margins <= 0, measures.DELTA)


class ThresholdRun:
    """A classifier that calls a number in [0, 1] positive from `threshold` up; the truth is 0.5."""

    m = 400

    def __init__(self, threshold, surrogate_threshold, rng):
        self.threshold, self.surrogate_threshold, self.rng = threshold, surrogate_threshold, rng
        points = rng.random((self.m + 1000, 1))
        labels = points[:, 0] > 0.5
        self.data, self.indices = Dataset(points, labels, points, labels), np.arange(self.m)
        self.inputs, self.labels, self.seed = points[: self.m], labels[: self.m], 0
        self.setup = self

    def retrain(self, indices, labels, seed):
        surrogate = copy(self)
        surrogate.threshold, surrogate.indices = self.surrogate_threshold, indices
        return surrogate

    def outputs(self, x):
        return np.hstack([self.threshold - x, x - self.threshold])


def is_bound_valid(surrogate_threshold, rng):
    """The risk is 0.2, and is either all the surrogate's error or all disagreement."""
    return measures.disagreement(ThresholdRun(0.7, surrogate_threshold, rng)) >= 0.2


surrogates = experiment(
    quick=Disagreement(QUICK_MNIST_SUBSET),
    slow=Disagreement(
        changed(SLOW_MNIST_SUBSET, replicates={128: 12, 512: 8, 2048: 6, 8192: 6, 32_768: 6})
    ),
    paper=PAPER_MNIST,
)


@claim(
    "bounds.disagreement",
    "A bound that does not rely on uniform convergence passes the test for h_S itself. It adds "
    "the held-out error of a second network, the surrogate, to the rate at which the two "
    "disagree. It is valid, falls with the test error, and ends far under 1.",
    control=control("the surrogate’s own training error, with no disagreement", held_out=False),
    origin="after Bazinet, Zantedeschi and Germain 2026",
)
def test_disagreement(surrogates, sweep, runs, verify):
    trained = sweep(surrogates.runs)
    bound = measures.disagreement if surrogates.held_out else bound_by_own_training_error
    values = trained.of(bound)
    slack = np.concatenate([*values.values()]) - trained.each(lambda run: run.test_error)
    verify("bound − test error", measure_minimum(slack), at_least(0))
    verify("bound at the largest m", measure_maximum(values[max(values)]), at_most(0.2))
    verify_bound(verify, trained, bound, target="risk", assume="normal", name="the bound")
    # On MNIST the bound is so loose that it would be valid without its two confidence limits.
    for term, threshold in (("surrogate’s error", 0.7), ("disagreement", 0.5)):
        coverage = proportion(runs.draws(1200, is_bound_valid, threshold))
        name = (
            f"fraction of samples on which it holds, in a toy problem whose risk equals the {term}"
        )
        verify(name, coverage, at_least(1 - measures.DELTA))


stochastic_network = experiment(
    slow=Sweep(
        StochasticNetwork(dataset="mnist-60000", width=100, depth=1),
        (3750, 15_000, 60_000),
        {3750: 5, 15_000: 2, 60_000: 5},
    )
)


@claim(
    "bounds.stochastic",
    "A stochastic network, which draws its weights anew for each prediction, is trained to "
    "minimize its PAC-Bayes bound from a prior that has seen no data. That bound on its risk is "
    "valid, falls with m, and ends far under 1.",
    control=control("training ignores the KL term", kl_weight=0.0, replicates=2),
    origin="after Dziugaite and Roy 2017",
)
def test_stochastic(stochastic_network, sweep, verify):
    trained = sweep(stochastic_network)
    bounds, errors = trained.of(lambda run: run["bound"]), trained.of(lambda run: run["test_error"])
    verify("bound at the largest m", measure_maximum(bounds[max(bounds)]), at_most(0.35))
    verify_certificate(verify, bounds, errors)


SPECTRAL_BOUNDS = measures.neyshabur, measures.bartlett
noise_grid = experiment(
    quick=Grid(changed(QUICK_MNIST.run, m=256, rate=0.03), {"label_noise": (0.0, 0.2, 0.4)}, 12),
    paper=PAPER_MNIST,
)


@claim(
    "bounds.label-noise",
    "The bounds of Neyshabur et al. and Bartlett et al. do rise with the fraction of flipped "
    "labels, as the generalization gap does.",
    control=control("classes renamed consistently in place of flipped labels", RenamedClasses),
    origin="derived here",
)
def test_label_noise(noise_grid, sweep, verify):
    trained = sweep(noise_grid)
    curves = []
    for bound in SPECTRAL_BOUNDS:
        logs = {noise: np.log(values) for noise, values in trained.of(bound).items()}
        fit = slope(logs, assume="normal")
        # "Rises": by a third or more from no noise to 40%.
        verify(
            f"slope of the logarithm of {MEASURE_NAMES[bound.__name__]} in the label noise",
            fit,
            at_least(0.72),
        )
        curves.append(fit.curve(MEASURE_NAMES[bound.__name__]))
    gaps = trained.of(lambda run: run.test_error - run.train_error)
    verify(
        "slope of the generalization gap in the label noise",
        slope(gaps, assume="normal"),
        at_least(0.25),
    )
    verify.figure("fraction of flipped labels", "logarithm of the bound", *curves, axes="linear")


width_grid = experiment(
    slow=Grid(changed(SLOW_MNIST.run, m=1024), {"width": list_doublings(128, 1024)}, 14),
    paper=PAPER_MNIST,
)


@claim(
    "bounds.width",
    "At one m, the test error does not rise from width 128 to 1024. Yet the products of Frobenius "
    "and of ℓ₁ norms grow at least linearly, and the bounds of Neyshabur et al. and Bartlett et "
    "al. hardly fall, if at all.",
    control=control("the added units start at zero", ZeroPadded),
    origin="derived here",
)
def test_width(width_grid, sweep, verify):
    trained = sweep(width_grid)
    floors = {measures.frobenius: 1, measures.l1_inf: 1} | dict.fromkeys(SPECTRAL_BOUNDS, -0.15)
    curves = []
    for measure, floor in floors.items():
        fit = exponent(trained.of(measure), assume="normal")
        verify(f"exponent of {MEASURE_NAMES[measure.__name__]} in the width", fit, at_least(floor))
        curves.append(fit.curve(MEASURE_NAMES[measure.__name__]))
    errors = exponent(trained.of(lambda run: run.test_error), assume="normal")
    verify("exponent of the test error in the width", errors, at_most(0.05))
    verify.figure("width", "measure", *curves)
