"""Deep networks on MNIST

The test error falls with m, while the norms of the weights grow, and with them the bounds of
Neyshabur et al. 2018 and Bartlett et al. 2017. Both divide a product of the layers' spectral norms,
and a distance from the initialization, by a margin and by √m.

A margin is the output for the true class minus the largest other output. The paper gives its growth
rates as lower limits. The intervals are conditional on the images, which all runs share.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from pytest_claims import (
    Sweep,
    at_least,
    at_most,
    cacheable,
    changed,
    claim,
    contrast,
    control,
    derived,
    experiment,
    exponent,
    mean,
    near,
    quantile,
)
from unifconv import measures
from unifconv.evaluation.bounds import Norms
from unifconv.problems.base import compute_margin_loss
from unifconv.training.network import compute_margins
from unifconv_fixtures.bounds.requirements import measure_trend
from unifconv_fixtures.checks import measure_maximum, measure_minimum, verify_growth
from unifconv_fixtures.controls import BATCH_8, RANDOM_LABELS, REPEATED
from unifconv_fixtures.experiments import PAPER_MNIST, QUICK_MNIST, SLOW_MNIST
from unifconv_fixtures.paper import MNIST_TEST_ERROR

cacheable(__name__)

# Too few networks are trained at the largest sizes to do without an assumption.
fit_exponent = partial(exponent, assume="normal")
BOUNDS = {"neyshabur": measures.neyshabur, "bartlett": measures.bartlett}
# "Grows", where the paper gives no rate: by a fifth or more over two decades of m.
MIN_GROWTH_EXPONENT = 0.04


@claim(
    "mnist.stopping-rule",
    "Every run ends with 99% of its training margins at 10 or more, so the margin loss in the "
    "bounds is at most 0.01.",
    control=control("SGD stops after one epoch", passes=1),
)
def test_stopping_rule(mnist, sweep, verify):
    def recompute_margins(run):
        margins = compute_margins(run.outputs(run.inputs), run.labels)
        # The trainer sums in another order, which moves a margin by float32 rounding.
        return np.mean(margins >= 10 - 1e-3), compute_margin_loss(margins, gamma=10)

    reached, losses = sweep(mnist).each(recompute_margins).T
    verify(
        "fraction of training margins of 10 or more",
        measure_minimum(reached),
        at_least(0.99),
        paper=0.99,
    )
    verify("margin loss at margin 10", measure_maximum(losses), at_most(0.01), paper=0.01)


@claim(
    "mnist.test-error",
    "The test error falls with the number m of training images, about like m^−0.43.",
    control=REPEATED,
    headline=True,
)
def test_test_error(mnist, sweep, verify):
    errors = sweep(mnist).of(lambda run: run.test_error)
    fit = fit_exponent(errors)
    expected = near(-0.43, 0.10 if mnist.run.full else 0.15)
    verify("exponent of the test error in m", fit, expected, paper=-0.43)
    if mnist.run.full and mnist.run.width == PAPER_MNIST["width"]:
        poster = dict(zip(MNIST_TEST_ERROR.x, MNIST_TEST_ERROR.y, strict=True))
        for m in sorted(errors.keys() & poster.keys()):
            # The poster's values are read off a plot of one run at each m.
            factors = np.exp(np.abs(np.log(errors[m] / poster[m])))
            name = f"factor between the test error and the poster’s at m = {m:,}"
            verify(name, measure_maximum(factors), at_most(1.5))
    verify.series(m=fit.x, test_error=fit.means)
    verify.figure(
        "sample size m",
        "test error",
        fit.curve("measured"),
        fit.reference("the paper’s rate", -0.43),
        MNIST_TEST_ERROR,
    )


@claim(
    "mnist.distance-from-init",
    "The distance of the weights from their initialization grows at least like m^0.4.",
    control=BATCH_8,
)
def test_distance_from_init(mnist, sweep, verify):
    fit = fit_exponent(sweep(mnist).of(lambda run: run.norms.distance))
    verify_growth(verify, "the distance from initialization", fit, floor=0.4, paper=0.4)
    verify.series(m=fit.x, distance=fit.means)


@claim(
    "mnist.spectral-product",
    "The product of the layers’ spectral norms grows polynomially with m.",
    control=REPEATED,
)
def test_spectral_product(mnist, sweep, verify):
    fit = fit_exponent(sweep(mnist).of(lambda run: run.norms.spectral_product))
    verify_growth(verify, "the product of spectral norms", fit, floor=0.5, paper=None)
    verify.series(m=fit.x, spectral_product=fit.means)


def measure_paired_run(run):
    """The paired run shares the initialization, and is trained on an independent sample."""
    paired_run = run.setup.retrain(*run.setup.draw_sample(run.data, run.rng), run.seed)
    midpoint = [(a + b) / 2 for a, b in zip(run.weights, paired_run.weights, strict=True)]
    centred_norms = Norms.from_weights(run.weights, midpoint, run.norms.spectral)
    return {"distance": 2 * centred_norms.distance, "recentred": run.neyshabur(norms=centred_norms)}


@claim(
    "mnist.distance-between-runs",
    "For two independent samples and one initialization, the distance between the two trained "
    "networks grows polynomially with m.",
    control=REPEATED,
)
def test_distance_between_runs(mnist_pairs, sweep, verify):
    results = sweep(mnist_pairs).of(measure_paired_run)
    fit = fit_exponent({m: result["distance"] for m, result in results.items()})
    verify_growth(verify, "the distance between runs", fit, floor=0.3, paper=None)
    verify.series(m=fit.x, distance=fit.means)


@claim(
    "mnist.recentering",
    "Measuring the distance from another centre does not help. With half the distance between two "
    "runs, which no centre can beat, the bound grows about as fast as before.",
    control=REPEATED,
)
def test_recentering(mnist_pairs, sweep, verify):
    trained = sweep(mnist_pairs)
    recentred = {m: result["recentred"] for m, result in trained.of(measure_paired_run).items()}
    fit = fit_exponent(recentred)
    verify_growth(verify, "the recentred bound", fit, floor=MIN_GROWTH_EXPONENT, paper=None)
    # A distance that did not grow would lower the exponent by 0.45, three times this tolerance.
    usual = trained.of(measures.neyshabur)
    change = fit_exponent({m: recentred[m] / usual[m] for m in usual})
    verify(
        "that exponent − the one of the bound centred at the initialization",
        change,
        at_least(-0.15),
    )


@claim(
    "mnist.bounds-grow",
    "The bounds of Neyshabur et al. 2018 and Bartlett et al. 2017 grow at least like m^0.68.",
    control=BATCH_8,
    headline=True,
)
def test_bounds_grow(mnist, sweep, verify):
    trained = sweep(mnist)
    for name, bound in BOUNDS.items():
        fit = fit_exponent(trained.of(bound))
        verify_growth(verify, f"{name.title()} et al.’s bound", fit, floor=0.68, paper=0.68)
        verify.series(m=fit.x, **{name: fit.means})


@claim(
    "mnist.bounds-vacuous",
    "Both bounds are far above 1 at every m, so they say nothing about an error rate.",
    control=control("a barely trained, tiny model", width=8, passes=1, rate=1e-4),
)
def test_bounds_vacuous(mnist, sweep, verify):
    trained = sweep(mnist)
    for name, bound in BOUNDS.items():
        verify(
            f"bound of {name.title()} et al.",
            measure_minimum(trained.each(bound)),
            at_least(100),
        )


@claim(
    "mnist.median-margin",
    "With the median training margin in place of the fixed margin 10, both bounds still grow at "
    "least like m^0.48.",
    control=BATCH_8,
)
def test_median_margin(mnist, sweep, verify):
    trained = sweep(mnist)
    for name in BOUNDS:
        fit = fit_exponent(
            trained.of(lambda run, name=name: getattr(run, name)(np.median(run.margins)))
        )
        verify_growth(verify, f"{name.title()} et al.’s bound", fit, floor=0.48, paper=0.48)
        verify.series(m=fit.x, **{name: fit.means})


@claim(
    "mnist.squared-loss",
    "With the squared loss, the distance from the initialization and the product of the spectral "
    "norms still grow with m.",
    control=REPEATED,
)
def test_squared_loss(mnist_squared, sweep, verify):
    trained = sweep(mnist_squared)
    distances = fit_exponent(trained.of(lambda run: run.norms.distance))
    verify_growth(verify, "the distance from initialization", distances, floor=0.2, paper=None)
    products = fit_exponent(trained.of(lambda run: run.norms.spectral_product))
    verify_growth(
        verify, "the product of spectral norms", products, floor=MIN_GROWTH_EXPONENT, paper=None
    )


@claim(
    "mnist.width",
    "The bounds grow with m at other widths too.",
    control=control("batch size 8", batch=8, width=128, replicates={128: 7, 384: 2, 1152: 7}),
)
def test_width(mnist_widths, sweep, verify):
    for width in (mnist_widths.run.width, mnist_widths.run.width // 4):
        trained = sweep(changed(mnist_widths, width=width))
        for name, bound in BOUNDS.items():
            # Half the paper's rate: far from the 0 that larger batches give.
            fit = fit_exponent(trained.of(bound))
            verify(
                f"exponent of {name.title()} et al.’s bound at width {width}", fit, at_least(0.34)
            )


@claim(
    "mnist.batch-size",
    "Larger batches help only partly. The bound grows more slowly, but it does not fall as the "
    "test error does, and it stays far above 1.",
    control=control(
        "batch size 1 on both sides",
        batch=1,
        m=(128, 192, 288),
        replicates={128: 14, 192: 2, 288: 14},
    ),
)
def test_batch_size(mnist_batches, sweep, verify):
    def retrain_at_batch_size_1(run):
        return changed(run.setup, batch=1).retrain(run.indices, run.labels, run.seed).neyshabur()

    trained = sweep(mnist_batches)
    batched, single = trained.of(measures.neyshabur), trained.of(retrain_at_batch_size_1)
    drop = measure_trend({m: single[m] / batched[m] for m in batched}, assume="normal")
    verify("exponent of the bound at batch size 1 − at the larger one", drop, at_least(0.1))
    excess = fit_exponent(trained.of(lambda run: run.neyshabur() / run.test_error))
    verify("exponent of the bound − that of the test error", excess, at_least(0.1))
    verify(
        "bound at the larger batch size",
        measure_minimum(np.concatenate([*batched.values()])),
        at_least(100),
    )
    curves = (
        fit_exponent(single).curve("batch size 1"),
        fit_exponent(batched).curve("larger batches"),
    )
    verify.figure("sample size m", "Neyshabur et al.’s bound", *curves)


@claim(
    "mnist.pseudo-overfitting",
    "The mean training margin exceeds the mean test margin, and the difference shrinks as m grows.",
    control=RANDOM_LABELS,
)
def test_pseudo_overfitting(mnist, sweep, verify):
    gaps = sweep(mnist).of(lambda run: run.margins.mean() - run.test_margins.mean())
    first, last = (np.log(gaps[m]) for m in (min(gaps), max(gaps)))
    ratio = derived(np.exp, contrast([last, first], [1, -1], assume="normal"))
    verify("difference of the mean margins at the largest m ÷ at the smallest", ratio, at_most(0.5))
    verify("exponent of that difference in m", fit_exponent(gaps), at_most(0))
    verify.figure(
        "sample size m",
        "mean training margin − mean test margin",
        fit_exponent(gaps).curve("measured"),
    )


@dataclass(frozen=True)
class Interpolation:
    sweep: Sweep
    shares_initialization: bool = True


interpolation = experiment(
    quick=Interpolation(changed(QUICK_MNIST, m=(256, 1024), replicates={256: 13, 1024: 13})),
    paper=PAPER_MNIST,
)


def measure_line_between_runs(shares_initialization, run):
    sample = run.setup.draw_sample(run.data, run.rng)
    other = run.setup.retrain(*sample, run.seed if shares_initialization else run.seed + 1)
    pairs = list(zip(run.parameters, other.parameters, strict=True))
    errors = []
    for fraction in (0.25, 0.5, 0.75):
        parameters = [first + fraction * (second - first) for first, second in pairs]
        outputs = run.outputs(run.test_inputs, parameters)
        errors.append(compute_margin_loss(compute_margins(outputs, run.test_labels)))
    distance = np.linalg.norm([np.linalg.norm(first - second) for first, second in pairs])
    return {
        "barrier": max(errors) - (run.test_error + other.test_error) / 2,
        "relative distance": distance / run.norms.distance,
    }


@claim(
    "mnist.interpolation",
    "Two runs from one initialization lie far apart, yet in one basin: in the median pair, the "
    "test error hardly rises along the straight line between their weights.",
    control=control("another initialization for the second run", shares_initialization=False),
    origin="derived here",
)
def test_interpolation(interpolation, sweep, verify):
    measure = partial(measure_line_between_runs, interpolation.shares_initialization)
    for m, results in sweep(interpolation.sweep).of(measure).items():
        # The rise is skewed: it is near 0 in most runs.
        barrier = quantile(results["barrier"], 0.5)
        verify(f"median rise of the test error along the line at m = {m:,}", barrier, at_most(0.05))
        # At least as far from each other as each is from the initialization, to within 20%.
        distance = quantile(results["relative distance"], 0.5)
        verify(
            f"median distance between the runs ÷ that from the initialization at m = {m:,}",
            distance,
            at_least(0.8),
        )


shallow_mnist = experiment(
    slow=changed(SLOW_MNIST, depth=1, m=(128, 512, 2048), replicates={128: 10, 512: 2, 2048: 6}),
    paper=PAPER_MNIST,
)


@claim(
    "mnist.depth",
    "With one hidden layer, the bounds still do not fall with m as the test error does.",
    control=REPEATED,
    origin="derived here",
)
def test_depth(shallow_mnist, sweep, verify):
    trained = sweep(shallow_mnist)
    errors = trained.of(lambda run: run.test_error)
    curves = [fit_exponent(errors).curve("test error")]
    for name, bound in BOUNDS.items():
        values = trained.of(bound)
        excess = fit_exponent({m: values[m] / errors[m] for m in values})
        verify(
            f"exponent of {name.title()} et al.’s bound − that of the test error",
            excess,
            at_least(0.25),
        )
        curves.append(fit_exponent(values).curve(f"{name.title()} et al."))
    verify.figure("sample size m", "value", *curves)


@dataclass(frozen=True)
class BatchSizePair:
    sweep: Sweep
    second_batch: int = 4


batch_size_pair = experiment(
    slow=BatchSizePair(changed(SLOW_MNIST, width=128, m=(4096,), replicates={4096: 10})),
    paper=PAPER_MNIST,
)


def compare_batch_sizes(batch, run):
    """The second run has the same sample, and another initialization."""
    other = changed(run.setup, batch=batch).retrain(run.indices, run.labels, run.seed + 1)
    log_ratios = {name: np.log(bound(run) / bound(other)) for name, bound in BOUNDS.items()}
    return log_ratios | {"error change": other.test_error - run.test_error}


@claim(
    "mnist.same-error",
    "At one m, going from batch size 1 to 4 divides the bounds by 3 or more, and hardly changes "
    "the test error.",
    control=control("batch size 1 on both sides", second_batch=1),
    origin="derived here",
)
def test_same_error(batch_size_pair, sweep, verify):
    measure = partial(compare_batch_sizes, batch_size_pair.second_batch)
    results = sweep(batch_size_pair.sweep).each(measure)
    for name in BOUNDS:
        ratio = derived(np.exp, mean(results[name], assume="normal"))
        verify(f"factor by which {name.title()} et al.’s bound falls", ratio, at_least(3))
    verify(
        "change in the test error", mean(results["error change"], assume="normal"), near(0, 0.02)
    )
