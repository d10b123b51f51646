"""Each interval method against a known truth, through `verify` and its looks.

CALIBRATION_TRIALS=20000 pytest -s lib/tests/plugin/test_calibration.py -k stated prints the rates.
"""

import os
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from pytest_claims import (
    Verify,
    at_least,
    at_most,
    changed,
    derived,
    exponent,
    mean,
    near,
    proportion,
    quantile,
)
from pytest_claims.defaults import ERROR_RATE
from unifconv.certificate import certificate
from unifconv.evaluation.two_sample import measure_law_distance
from unifconv.problems.base import Gap, Sample
from unifconv_fixtures.experiments import ABLATION, QUICK_MNIST, QUICK_SPHERES_SWEEP, SLOW_MNIST

TRIAL_COUNT = int(os.environ.get("CALIBRATION_TRIALS", 0))
MAX_EFFORT = 8
# Each has mean 0 and variance 1.
NOISES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "skewness 1": lambda rng, size: (rng.gamma(4, size=size) - 4) / 2,
    "two modes": lambda rng, size: (
        ((rng.random(size) < 0.28) - 0.28) / 0.449 + rng.normal(0, 0.01, size)
    ),
}


# A design draws all that a trial may need, and gives the measurement at each effort.
def build_mean_design(count, noise, assume=()):
    def draw_trial(rng):
        values = NOISES[noise](rng, count * MAX_EFFORT)
        return lambda effort: mean(values[: count * effort], assume=assume)

    return draw_trial, 0


def build_exponent_design(counts, noise, assume=()):
    """Unless variances are assumed equal, the noise triples from the smallest m to the largest."""
    if not isinstance(counts, dict):
        counts = {m: count for m, _, count in counts.list_configurations()}
    spreads = np.linspace(0.1, 0.1 if assume == "equal variances" else 0.3, len(counts))

    def draw_trial(rng):
        logs = [
            s * NOISES[noise](rng, n * MAX_EFFORT)
            for s, n in zip(spreads, counts.values(), strict=True)
        ]
        groups = dict(zip(counts, map(np.exp, logs), strict=True))
        return lambda effort: exponent(
            {m: groups[m][: counts[m] * effort] for m in counts}, assume=assume
        )

    return draw_trial, 0


def build_proportion_design(rate, count):
    def draw_trial(rng):
        hits = rng.binomial(count, rate, MAX_EFFORT).cumsum()
        return lambda effort: proportion(hits[effort - 1], count * effort)

    return draw_trial, rate


def draw_collapsing_runs(rng):
    hits = rng.binomial(1000, np.where(rng.random(16 * MAX_EFFORT) < 0.05, 0.5, 0.99))
    return lambda effort: proportion(hits[: 16 * effort], 1000)


def draw_collapsing_accuracies(rng):
    size = 40 * MAX_EFFORT
    values = np.where(rng.random(size) < 0.05, 0.1, rng.normal(0.95, 0.005, size))
    return lambda effort: mean(values[: 40 * effort], within=(0, 1))


def build_certificate_design(count, delta, fresh, *, squared=False):
    def draw_trial(rng):
        risks = rng.beta(2, 20, count * MAX_EFFORT)
        if squared:
            losses = risks[:, None] * rng.chisquare(1, (len(risks), fresh))
            fields = np.broadcast_arrays(0, 1, losses.mean(1), fresh, losses.std(1), 0, 0)
            return lambda effort: certificate(Gap(*np.array(fields)[:, : count * effort]), delta)
        counted = rng.binomial(fresh, risks) / fresh if fresh else risks
        return lambda effort: certificate(
            Gap(0, np.ones(count * effort), counted[: count * effort], fresh), delta
        )

    return draw_trial, 1 - stats.beta.ppf(2 * delta, 2, 20)


def draw_difference(rng):
    shared = rng.normal(size=40 * MAX_EFFORT)
    return lambda effort: derived(np.subtract, *(mean(s * shared[: 40 * effort]) for s in (1, -1)))


def build_quantile_design(count, q):
    def draw_trial(rng):
        values = rng.standard_cauchy(count * MAX_EFFORT)
        return lambda effort: quantile(values[: count * effort], q)

    return draw_trial, stats.cauchy.ppf(q)


ABLATIONS = changed(QUICK_MNIST, **ABLATION)
DESIGNS = {
    **{
        f"mean of {n}, {noise}": build_mean_design(n, noise)
        for noise in NOISES
        for n in (5, 25, 40)
    },
    "mean of 5, assumed normal": build_mean_design(5, "normal", "normal"),
    "exponent, MNIST quick, two modes": build_exponent_design(QUICK_MNIST, "two modes"),
    "exponent, MNIST quick, skewness 1": build_exponent_design(QUICK_MNIST, "skewness 1"),
    "exponent, MNIST quick, assumed normal": build_exponent_design(QUICK_MNIST, "normal", "normal"),
    "exponent, spheres, assumed normal": build_exponent_design(
        QUICK_SPHERES_SWEEP, "normal", "normal"
    ),
    "exponent, 3 seeds at 5 sizes, assumed equal variances": build_exponent_design(
        dict.fromkeys((1, 2, 4, 8, 16), 3), "normal", "equal variances"
    ),
    "proportion 0.99 of 1,200": build_proportion_design(0.99, 1200),
    "proportion 0.5 of 96,000": build_proportion_design(0.5, 96_000),
    "proportion over 16 runs, of which 5% collapse": (draw_collapsing_runs, 0.9655),
    "mean within limits, of 40 runs of which 5% collapse": (draw_collapsing_accuracies, 0.9075),
    "certificate of 32": build_certificate_design(32, 0.25, 0),
    "certificate of 6, counted risks": build_certificate_design(6, 0.04, 20_000),
    "certificate of 32, counted squared loss": build_certificate_design(32, 0.25, 50, squared=True),
    "median of 40, Cauchy": build_quantile_design(40, 0.5),
    "difference of dependent means": (draw_difference, 0),
}
FALSE_ASSUMPTIONS = {
    f"exponent, {name}, assumed normal but of {noise}": build_exponent_design(
        sweep, noise, "normal"
    )
    for name, sweep in {
        "MNIST quick": QUICK_MNIST,
        "MNIST slow": SLOW_MNIST,
        "ablations": ABLATIONS,
        "spheres": QUICK_SPHERES_SWEEP,
    }.items()
    for noise in ("skewness 1", "two modes")
}


def get_final_verdict(measure, expected, error_rate=ERROR_RATE):
    verify = Verify(error_rate)
    verify("x", measure(1), expected)
    while verify.needs_another_look():
        verify.start_next_look()
        verify("x", measure(verify.effort), expected)
    return verify.get_verdict()


def count_wrong_verdicts(draw_trial, truth, rng, trials, error_rate=ERROR_RATE):
    """With the truth on the edge of the range, any decision means that an interval has missed."""
    boundaries = at_least(truth + 1e-12), at_most(truth - 1e-12)
    return sum(
        get_final_verdict(draw_trial(rng), boundaries[k % 2], error_rate) != "inconclusive"
        for k in range(trials)
    )


@pytest.mark.skipif(not TRIAL_COUNT, reason="set CALIBRATION_TRIALS")
@pytest.mark.parametrize("name", DESIGNS | FALSE_ASSUMPTIONS)
def test_stated_error_rate(name, rng):
    """A false assumption must stay within the rate that docs/trust.md gives for it."""
    count = count_wrong_verdicts(*(DESIGNS | FALSE_ASSUMPTIONS)[name], rng, TRIAL_COUNT)
    print(f"\n{name}: {count} of {TRIAL_COUNT}")
    rate = ERROR_RATE if name in DESIGNS else get_documented_rate(name)
    assert count <= stats.binom.ppf(0.999, TRIAL_COUNT, rate)


def get_documented_rate(name):
    if "two modes" in name:
        return 0.08 if "ablations" in name else 0.004
    return 0.0025 if "ablations" in name else ERROR_RATE


@pytest.mark.parametrize("name", DESIGNS)
def test_error_rate_that_few_trials_can_measure(name, rng):
    """At 30%, the limit is 1.5 times the expected count, so a method at twice its rate fails."""
    assert count_wrong_verdicts(*DESIGNS[name], rng, 100, 0.3) <= stats.binom.ppf(0.999, 100, 0.3)


@pytest.mark.parametrize("factor", [1, 3])
def test_calibration_detects_interval_that_is_too_narrow(factor, rng):
    def draw_trial(rng):
        measure = build_mean_design(5, "normal", "normal")[0](rng)
        return lambda effort: replace(
            measured := measure(effort), interval=lambda alpha: measured.interval(factor * alpha)
        )

    is_calibrated = count_wrong_verdicts(draw_trial, 0, rng, 100, 0.3) <= stats.binom.ppf(
        0.999, 100, 0.3
    )
    assert is_calibrated == (factor == 1)


def count_misses(draw_trial, truth, rng, trial_count):
    intervals = np.array([draw_trial(rng)(1).interval(ERROR_RATE / 3) for _ in range(trial_count)])
    return np.sum((intervals[:, 0] > truth) | (intervals[:, 1] < truth))


@pytest.mark.parametrize(
    "name", ["mean of 5, assumed normal", "mean of 25, two modes", "mean of 40, skewness 1"]
)
def test_tail_at_default_error_rate(name, rng):
    """Of 9,000 intervals, 3 may miss. The limit is 10, and ten times the rate gives 30."""
    assert count_misses(*DESIGNS[name], rng, 9000) <= stats.binom.ppf(0.999, 9000, ERROR_RATE / 3)


def test_cost_of_false_assumption_is_as_documented(rng):
    name = "exponent, ablations, assumed normal but of two modes"
    low, high = stats.binom.interval(0.999, 600, 0.075)
    assert low <= count_wrong_verdicts(*FALSE_ASSUMPTIONS[name], rng, 600) <= high


@pytest.mark.parametrize("count", [*range(20, 70), 100, 400, 1999, 2000, 5000])
def test_two_sharp_modes_against_binomial_law(count):
    alpha, misses = ERROR_RATE / 3, 0
    for hits in range(count + 1):
        if (probability := stats.binom.pmf(hits, count, 0.28)) > 1e-12:
            values = (np.arange(count) < hits) + np.linspace(-1e-9, 1e-9, count)
            low, high = mean(values).interval(alpha)
            misses += probability * (not low <= 0.28 <= high)
    assert misses <= alpha


def test_law_distance_of_equal_laws(rng):
    for _ in range(50):
        samples = (Sample(rng.normal(size=(400, 3)), rng.integers(2, size=400)) for _ in "ab")
        assert measure_law_distance(*samples).interval(0.01)[0] == 0


@pytest.mark.parametrize("name", [n for n in DESIGNS if " of 6" not in n and "collapse" not in n])
def test_truth_is_accepted_and_near_misses_are_rejected_on_both_sides(name, rng):
    draw_trial, truth = DESIGNS[name]
    effort = 8 if "of 5, " in name and "assumed" not in name else 4
    tolerance = 1.5 * np.median(
        [np.ptp(draw_trial(rng)(effort).interval(ERROR_RATE / 3)) for _ in range(9)]
    )

    def collect_verdicts(offset):
        return {
            get_final_verdict(draw_trial(rng), near(truth + offset * tolerance, tolerance))
            for _ in range(15)
        }

    assert collect_verdicts(0) == {"reproduced"}
    for side in (-1, 1):
        assert "reproduced" not in collect_verdicts(1.1 * side)
        assert collect_verdicts(2 * side) == {"contradicted"}
