"""The infinitely wide exponential network

The same failure needs only a dimension D of order ln m.
"""

import numpy as np

from pytest_claims import (
    at_least,
    at_most,
    cacheable,
    changed,
    claim,
    contrast,
    control,
    exponent,
    mean,
    near,
    proportion,
    slope,
)
from unifconv.certificate import certificate, generalization_gap
from unifconv.problems.base import Sample
from unifconv.problems.search import find_min_dimension
from unifconv_fixtures.checks import DEFAULT_DRAW_COUNT, measure_maximum, verify_same_law
from unifconv_fixtures.controls import KeepsLabel, LinearInstead, OtherKernel

cacheable(__name__)

# As weights on the means at three sizes, a decade apart.
DECADE_CONTRAST_WEIGHTS = {"first": np.array([-1, 1, 0]), "second": np.array([0, -1, 1])}
LOW_DIMENSION = control("D = 16", D=16)


def list_variants(expnet):
    """Two sizes, with the paper's kernel and with the one that N(0, I) weights give."""
    for m in (expnet.m, 4 * expnet.m):
        for scale in (expnet.scale, 2 * expnet.scale):
            yield f"m = {m}, scale {scale}", changed(expnet, m=m, scale=scale)


@claim(
    "expnet.kernel",
    "One step on the output layer gives h(z) ∝ Σ yᵢ·exp(‖(z+xᵢ)/2‖²). A finite network with "
    "N(0, I/2) weights converges to it; with N(0, I) weights the exponent is twice as large.",
    control=control("the other kernel’s weight variance", OtherKernel),
)
def test_kernel(expnet, runs, verify):
    def compute_relative_error(net, width, rng):
        # Short inputs: the variance of a finite network grows exponentially with their length.
        (x, y), z = net.sample(rng), net.sample(rng, 8).x / 4
        sample = Sample(x / 4, y)
        value, shift = net.compute_output(sample, z)
        unsigned, _ = net.compute_output(Sample(sample.x, np.abs(y)), z)
        error = net.compute_finite_output(sample, z, width, rng) / np.exp(shift) - value
        return np.sqrt(np.mean((error / unsigned) ** 2))

    for scale in (expnet.scale, 2 * expnet.scale):
        net = changed(expnet, m=5, D=2, scale=scale)
        errors = {
            width: runs.draws(80, compute_relative_error, net, width)
            for width in (40, 1000, 25_000)
        }
        verify(
            f"relative error at width 25,000, scale {scale}", mean(errors[25_000]), at_most(0.01)
        )
        # The rate of any mean of independent terms; 0.15 keeps it well apart from 0 and from −1.
        verify(f"its exponent in the width, scale {scale}", exponent(errors), near(-0.5, 0.15))


@claim(
    "expnet.generalizes",
    "The training error is 0 and the risk is ≤ 0.01 once D is a fixed multiple of ln m.",
    control=control("u = 0", signal=0.0),
)
def test_generalizes(expnet, runs, verify):
    for name, net in list_variants(expnet):
        gaps = runs.draws(16, net.gap)
        verify(f"median risk: {name}", generalization_gap(gaps, delta=0.5), at_most(0.01))
        verify(f"largest counted risk: {name}", measure_maximum(gaps.risk), at_most(0.01))
        verify(f"training error: {name}", measure_maximum(gaps.train_error), near(0, 0))


@claim(
    "expnet.mirror-law",
    "((−x₁, x₂), −y) has the law of S.",
    control=control("φ keeps the label", KeepsLabel),
)
def test_mirror_law(expnet, runs, verify):
    verify_same_law(verify, runs, changed(expnet, m=500, D=10))


@claim(
    "expnet.mirror-error",
    "All of S′ is misclassified in at least 99% of samples, with D a fixed multiple of ln m.",
    control=LOW_DIMENSION,
)
def test_mirror_error(expnet, runs, verify):
    for name, net in list_variants(expnet):
        all_wrong = runs.draws(1200, net.mirror_error) == 1
        verify(
            f"fraction of samples with error 1 on S′: {name}", proportion(all_wrong), at_least(0.99)
        )


@claim(
    "expnet.log-dimension",
    "The least D at which all of S′ is misclassified is linear in ln m over two decades; it "
    "does not grow like √m.",
    control=control("the linear classifier", LinearInstead),
)
def test_log_dimension(expnet, runs, verify):
    def find_least_dimension(m, rng):
        return find_min_dimension(
            lambda D, rng: changed(expnet, m=m, D=D).mirror_error(rng) == 1, rng
        )

    dimensions = {
        m: runs.draws(count, find_least_dimension, m)
        for m, count in ((6, 240), (60, 200), (600, DEFAULT_DRAW_COUNT))
    }
    line = slope({np.log(m): values for m, values in dimensions.items()})
    # A line in ln m rises equally in both decades; √m rises √10 times more in the second.
    # The geometric middle, 10^(1/4), separates the two.
    for decade, other in (("second", "first"), ("first", "second")):
        excess = contrast(
            list(dimensions.values()),
            DECADE_CONTRAST_WEIGHTS[decade] - 10**0.25 * DECADE_CONTRAST_WEIGHTS[other],
        )
        verify(f"rise of D in the {decade} decade − 10^{{1/4}} × the {other}", excess, at_most(0))
    verify("exponent in the second decade", exponent(dimensions).steps()[60, 600], at_most(0.4))
    verify.series(m=list(dimensions), least_dimension=line.means)
    verify.figure("ln m", "least D", line.curve("measured"), axes="linear")


@claim("expnet.vacuous", "The certificate gives ε_unif-alg ≥ 0.98.", control=LOW_DIMENSION)
def test_vacuous(expnet, runs, verify):
    for name, net in list_variants(expnet):
        verify(
            f"certified ε_unif-alg: {name}", certificate(runs.draws(16, net.gap)), at_least(0.98)
        )
