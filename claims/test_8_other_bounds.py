"""Other bounds under the paper's test

Other norm-based measures do not follow the test error down either. A flatness measure falls but
stays vacuous. A bound that is no uniform convergence passes.
"""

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
    slope,
)
from unifconv import measures
from unifconv_fixtures.checks import measure_maximum, measure_minimum, verify_bound
from unifconv_fixtures.controls import BATCH_8, RANDOM_LABELS, RenamedClasses, ZeroPadded
from unifconv_fixtures.experiments import (
    PAPER_MNIST,
    QUICK_MNIST,
    QUICK_MNIST_SUBSET,
    SLOW_MNIST,
    SLOW_MNIST_SUBSET,
    list_doublings,
)

cacheable(__name__)


@claim(
    "bounds.norm-based",
    "None of five other norm-based measures follows the test error down: each exponent is ≥ −0.15.",
    control=BATCH_8,
    origin="the authors’ notebook",
)
def test_norm_based(mnist, sweep, verify):
    names = [measure.__name__ for measure in measures.NORM_BASED]
    results = sweep(mnist).of(lambda run: [measure(run) for measure in measures.NORM_BASED])
    curves = []
    for column, name in enumerate(names):
        fit = exponent({m: result[:, column] for m, result in results.items()}, assume="normal")
        falls = name in ("frobenius", "path") and mnist.run.width >= PAPER_MNIST["width"]
        finding = "at the paper’s width, the Frobenius and path measures do fall" if falls else None
        verify(f"exponent of the {name} measure in m", fit, at_least(-0.15), finding=finding)
        verify.series(m=fit.x, **{name: fit.means})
        curves.append(fit.curve(name))
    verify.figure("m", "measure", *curves)


@claim(
    "bounds.flatness",
    "The PAC-Bayes flatness measure does fall with m, yet stays above 1 at quick scale.",
    control=RANDOM_LABELS,
    origin="derived here",
)
def test_flatness(mnist_part, sweep, verify):
    values = sweep(mnist_part).of(measures.flatness)
    fit = exponent(values, assume="normal")
    verify("exponent of the flatness measure in m", fit, at_most(-0.1))
    if not mnist_part.run.full:
        verify(
            "least flatness measure",
            measure_minimum(np.concatenate([*values.values()])),
            at_least(1),
        )
    verify.series(m=fit.x, flatness=fit.means)
    verify.figure("m", "flatness measure", fit.curve("measured"))


@dataclass(frozen=True)
class Disagreement:
    runs: Sweep
    held_out: bool = True


def bound_by_own_training_error(run):
    return measures.compute_upper_limit(measures.train_surrogate(run).margins <= 0, measures.DELTA)


surrogates = experiment(
    quick=Disagreement(QUICK_MNIST_SUBSET),
    slow=Disagreement(changed(SLOW_MNIST_SUBSET, m=SLOW_MNIST_SUBSET.m[:-1])),
    paper=PAPER_MNIST,
)


@claim(
    "bounds.disagreement",
    "A bound that is no uniform convergence passes the paper’s test on h_S itself: a surrogate’s "
    "held-out error plus its disagreement with h_S is valid, falls with the test error, and ends "
    "under 0.2.",
    control=control("the surrogate’s own training error, with no disagreement", held_out=False),
    origin="after Bazinet, Zantedeschi and Germain 2026",
)
def test_disagreement(surrogates, sweep, verify):
    trained = sweep(surrogates.runs)
    bound = measures.disagreement if surrogates.held_out else bound_by_own_training_error
    values = trained.of(bound)
    slack = np.concatenate([*values.values()]) - trained.each(lambda run: run.test_error)
    verify("least bound − test error", measure_minimum(slack), at_least(0))
    verify("largest bound at the largest m", measure_maximum(values[max(values)]), at_most(0.2))
    verify_bound(verify, trained, bound, assume="normal", name="bound")


SPECTRAL_BOUNDS = measures.neyshabur, measures.bartlett
noise_grid = experiment(
    quick=Grid(changed(QUICK_MNIST.run, m=256, rate=0.03), {"label_noise": (0.0, 0.2, 0.4)}, 12),
    paper=PAPER_MNIST,
)


@claim(
    "bounds.label-noise",
    "Both spectral bounds do rise with the fraction of flipped labels, as the generalization gap "
    "does.",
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
        verify(f"slope of ln {bound.__name__} in the label noise", fit, at_least(0.72))
        curves.append(fit.curve(bound.__name__))
    gaps = trained.of(lambda run: run.test_error - run.train_error)
    verify("slope of the gap in the label noise", slope(gaps, assume="normal"), at_least(0.25))
    verify.figure("fraction of flipped labels", "ln bound", *curves, axes="linear")


width_grid = experiment(
    slow=Grid(changed(SLOW_MNIST.run, m=1024), {"width": list_doublings(128, 1024)}, 14),
    paper=PAPER_MNIST,
)


@claim(
    "bounds.width",
    "At one m, from width 128 to 1024 the test error does not rise, yet the Frobenius and ℓ₁,∞ "
    "measures grow at least linearly, and neither spectral bound falls.",
    control=control("the added units start at zero", ZeroPadded),
    origin="derived here",
)
def test_width(width_grid, sweep, verify):
    trained = sweep(width_grid)
    floors = {measures.frobenius: 1, measures.l1_inf: 1} | dict.fromkeys(SPECTRAL_BOUNDS, -0.15)
    curves = []
    for measure, floor in floors.items():
        fit = exponent(trained.of(measure), assume="normal")
        verify(f"exponent of {measure.__name__} in the width", fit, at_least(floor))
        curves.append(fit.curve(measure.__name__))
    errors = exponent(trained.of(lambda run: run.test_error), assume="normal")
    verify("exponent of the test error in the width", errors, at_most(0.05))
    verify.figure("width", "measure", *curves)
