"""The infinitely wide exponential network

A network with exponential activations and infinitely many hidden units takes one gradient step on
its output layer. An input has a signal and a noise part, each of dimension D, and the mirror flips
the signal and the label.

The linear classifier needs more dimensions than points. Here a D of order ln m is enough, so the
failure also occurs with fewer dimensions than points. The kernel scale is the factor in the
exponent: 1/4 in the paper, and 1/2 for standard Gaussian weights.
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
from unifconv_fixtures.checks import (
    DEFAULT_DRAW_COUNT,
    measure_maximum,
    measure_minimum,
    verify_same_law,
)
from unifconv_fixtures.controls import KeepsLabel, LinearInstead, OtherKernel

cacheable(__name__)

# As weights on the means at three sizes, a decade apart.
DECADE_CONTRAST_WEIGHTS = {"first": np.array([-1, 1, 0]), "second": np.array([0, -1, 1])}
LOW_DIMENSION = control("D = 16", D=16)


def list_variants(expnet):
    """Two sizes, with the paper's kernel and with the one that N(0, I) weights give."""
    for m in (expnet.m, 4 * expnet.m):
        for scale in (expnet.scale, 2 * expnet.scale):
            yield f"m = {m}, kernel scale {scale}", changed(expnet, m=m, scale=scale)


def draw_gaps(runs, expnet):
    """Yield a description and the gaps of each variant, and of one with more points than inputs."""
    for case, net in list_variants(expnet):
        yield case, runs.draws(16, net.gap)
    yield draw_low_dimensional_gaps(runs, expnet)


def draw_low_dimensional_gaps(runs, expnet):
    net = changed(expnet, m=1536, per_log=expnet.per_log / 2, fresh=1000)
    return f"m = {net.m:,} in {2 * net.dimension:,} dimensions", runs.draws(16, net.gap)


@claim(
    "expnet.kernel",
    "After that step the output at z is proportional to Σ yᵢ·exp(‖z+xᵢ‖²/4). A finite network "
    "converges to this if its hidden weights have variance 1/2; with variance 1 the exponent is "
    "twice as large.",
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
            f"relative error at width 25,000, kernel scale {scale}",
            mean(errors[25_000]),
            at_most(0.01),
        )
        # The rate of any mean of independent terms; 0.15 keeps it well apart from 0 and from −1.
        verify(
            f"exponent of that error in the width, kernel scale {scale}",
            exponent(errors),
            near(-0.5, 0.15),
        )


@claim(
    "expnet.generalizes",
    "Once D is a fixed multiple of ln m, the training error is 0 and the risk is small, even with "
    "fewer dimensions than points.",
    control=control("no signal", signal=0.0),
)
def test_generalizes(expnet, runs, verify):
    for case, gaps in draw_gaps(runs, expnet):
        verify(f"median risk; {case}", generalization_gap(gaps, delta=0.5), at_most(0.01))
        verify(f"test error; {case}", measure_maximum(gaps.risk), at_most(0.01))
        verify(f"training error; {case}", measure_maximum(gaps.train_error), near(0, 0), paper=0)


@claim(
    "expnet.mirror-law",
    "Flipping the signal and the label of each point preserves the distribution of the sample.",
    control=control("a mirror that keeps the label", KeepsLabel),
)
def test_mirror_law(expnet, runs, verify):
    verify_same_law(verify, runs, changed(expnet, m=500, D=10))


@claim(
    "expnet.mirror-error",
    "Once D is a fixed multiple of ln m, all of S′ is misclassified with high probability, even "
    "with fewer dimensions than points.",
    control=LOW_DIMENSION,
)
def test_mirror_error(expnet, runs, verify):
    for name, net in list_variants(expnet):
        all_wrong = runs.draws(1200, net.mirror_error) == 1
        verify(
            f"fraction of samples with error 1 on S′; {name}", proportion(all_wrong), at_least(0.99)
        )
    # A sample of this size takes a thousand times as long, so there are too few for a rate.
    case, gaps = draw_low_dimensional_gaps(runs, expnet)
    verify(f"error on S′; {case}", measure_minimum(gaps.mirror_error), near(1, 0), paper=1)


@claim(
    "expnet.log-dimension",
    "The smallest D at which all of S′ is misclassified grows like ln m, from m = 6 to 600, and "
    "not like √m.",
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
        verify(
            f"rise of D over the {decade} tenfold step in m, less 1.78 times that over the {other}",
            excess,
            at_most(0),
        )
    verify(
        "exponent of D in m, from m = 60 to 600",
        exponent(dimensions).steps()[60, 600],
        at_most(0.4),
    )
    verify.series(m=list(dimensions), least_dimension=line.means)
    verify.figure("ln m", "smallest D", line.curve("measured"), axes="linear")


@claim(
    "expnet.vacuous",
    "The best uniform-convergence bound, ε_unif-alg, is near 1, even with fewer dimensions than "
    "points.",
    control=LOW_DIMENSION,
)
def test_vacuous(expnet, runs, verify):
    for case, gaps in draw_gaps(runs, expnet):
        verify(f"lower bound on ε_unif-alg; {case}", certificate(gaps), at_least(0.98))
