import math

import numpy as np
import pytest
from scipy import stats

from pytest_claims import (
    Measurement,
    Verdict,
    at_least,
    between,
    contrast,
    derived,
    exponent,
    mean,
    near,
    proportion,
    quantile,
    slope,
)
from pytest_claims.reports import text
from pytest_claims.setups.fields import parse_value


def test_mean_of_normal_noise_against_scipy(rng):
    draws = rng.normal(size=9)
    student = stats.ttest_1samp(draws, 0).confidence_interval(0.99)
    assert mean(draws, assume="normal").interval(0.01) == pytest.approx(student)


def test_equal_variances_against_scipy(rng):
    a, b = rng.normal(size=4), rng.normal(size=7)
    pooled = contrast([a, b], [1, -1], assume="equal variances")
    assert pooled.interval(0.01) == pytest.approx(stats.ttest_ind(a, b).confidence_interval(0.99))
    assert pooled.assumptions == ("normal noise", "equal variances")


def test_half_width_against_hand_computed_values():
    def compute_half_width(count):
        values = np.arange(count, dtype=float)
        return np.ptp(mean(values).interval(0.001)) / 2 / stats.sem(values)

    # All 21 draws miss a mode of mass 0.2764 with probability 0.00112, and all 22 with 0.00081.
    assert compute_half_width(21) == np.inf
    # One hit or none has probability 0.001 at a probability of 0.349, and a standard error of 1/22.
    assert compute_half_width(22) == pytest.approx((0.349 - 1 / 22) * 22, rel=0.01)
    # Student's 3.2915, plus 1.25 × (2 × 3.2905² + 1) / (6 × 100).
    assert compute_half_width(10_000) == pytest.approx(3.2915 + 0.0472, rel=1e-4)


def test_groups_do_not_pool_degrees_of_freedom(rng):
    small, large = rng.normal(0, 0.1, size=3), rng.normal(size=300)
    widths = [np.ptp(mean(group, assume="normal").interval(0.001)) for group in (small, large)]
    both = np.ptp(contrast([small, large], [1, -1], assume="normal").interval(0.001))
    assert both == pytest.approx(np.hypot(*widths))


def test_runs_by_points_are_evidence_about_as_many_runs():
    perfect = np.ones((8, 5000), bool)
    # Eight perfect runs cannot exclude that a third of all runs fail.
    assert 0.25 < proportion(perfect).interval(0.001)[0] < 0.0005 ** (1 / 8)
    assert proportion([5000] * 8, 5000).interval(0.001) == proportion(perfect).interval(0.001)
    assert proportion(perfect, assume="independent points").interval(0.001)[0] > 0.9998


def build_measurements(*ends):
    return [
        Measurement((low + high) / 2, 9, lambda alpha, ends=(low, high): ends) for low, high in ends
    ]


@pytest.mark.parametrize(
    ("function", "ends", "expected"),
    [
        (abs, [(-1, 2)], (0, 2)),
        (lambda x: (x - 0.3) ** 2, [(0, 1)], (0, 0.49)),
        (lambda x: abs(x - 1e-4), [(0, 1)], (0, 0.9999)),
        (lambda a, b: abs(a - b), [(0, 1), (0.77, 3)], (0, 3)),
        (np.hypot, [(-3, 1), (-1, 4)], (0, 5)),
        (np.sin, [(0, 7)], (-1, 1)),
        (np.multiply, [(-1, 2), (-3, 1)], (-6, 3)),
        (lambda *parts: sum(parts), [(0, 1)] * 8, (0, 8)),
        (np.divide, [(1, 2), (-1, 3)], (-np.inf, np.inf)),
        (lambda x: 1 / (x - 0.123), [(0, 1)], (-np.inf, np.inf)),
        (lambda x: (x - 1e-4) ** -2, [(0, 1)], (-np.inf, np.inf)),
        (lambda a, b: 1 / (a - b), [(0, 1), (0.77, 3)], (-np.inf, np.inf)),
        (math.log, [(-1, 3)], (-np.inf, np.inf)),
    ],
)
def test_derived_gives_true_range_or_none(function, ends, expected):
    assert derived(function, *build_measurements(*ends)).interval(0.1) == pytest.approx(
        expected, abs=1e-6
    )


def test_proportion_against_scipy():
    for hits in (0, 7, 40):
        expected = stats.binomtest(hits, 40).proportion_ci(0.999)
        assert proportion(np.arange(40) < hits).interval(0.001) == pytest.approx(expected)


@pytest.mark.parametrize("q", [0.1, 0.5, 0.8])
def test_quantile_against_scipy(q, rng):
    values = rng.standard_cauchy(101)
    expected = stats.quantile_test(values, p=q).confidence_interval(0.99)
    assert quantile(values, q).interval(0.01) == tuple(expected)
    assert quantile(values, q).estimate == np.sort(values)[math.ceil(101 * q) - 1]
    assert quantile(values[:4], q).interval(1e-5) == (-np.inf, np.inf)


def test_bounded_mean_against_betting_equation():
    values = np.array([0.2, 0.9, 0.9, 1.0] * 2)
    low, high = (np.array(mean(2 * values - 1, within=(-1, 1)).interval(0.01)) + 1) / 2
    bets = np.array([1, 0.75, 0.5, 0.25, 0.125, 0.0625, 0.03125, 0.015625])[:, None]
    for ratios in (values / low, (1 - values) / (1 - high)):
        assert np.prod(1 - bets + bets * ratios, axis=1).mean() == pytest.approx(200)


def test_bounded_mean_allows_for_failures_that_did_not_occur(rng):
    # If 5% of the runs ended at 0.1, the mean would be 0.91, and 13% of such samples show none.
    accuracies = rng.normal(0.953, 0.005, 40)
    measurement = mean(accuracies, within=(0, 1))
    assert (measurement.interval(0.001)[0] < 0.91, measurement.assumptions) == (True, ())
    assert mean(accuracies, within=(0, 1), assume="normal").interval(0.001)[0] > 0.94
    points = mean(accuracies, within=(0, 1), assume="independent points")
    assert (points.assumptions, points.samples) == (("independent points",), ())


def test_default_assumption_is_reported(rng):
    fit = slope({x: rng.random(30) for x in range(3)})
    for measurement in (mean(rng.random(30)), fit, fit.steps()[0, 1]):
        assert measurement.assumptions == ("skewness up to 1",)


def test_relative_tolerance_is_as_in_pytest_approx():
    assert near(-20, rel=0.1) == near(-20, 1, rel=0.1) == near(-20, 2, rel=0.01) == near(-20, 2)
    for tolerances in ({}, {"rel": -0.1}, {"tolerance": -1, "rel": 0.5}):
        with pytest.raises((TypeError, ValueError)):
            near(5, **tolerances)


def test_equal_draws_are_not_exact():
    assert mean([0, 1, 1], assume="normal", within=(0, 1)).interval(0.001) == (0, 1)
    low, high = mean([1, 1, 1], assume="normal", within=(0, 1)).interval(0.001)
    assert (low < 0.1, high) == (True, 1)


def test_error_bars_are_standard_errors():
    curve = slope({x: [x - 1, x + 1] for x in range(3)}).curve("fit")
    assert (curve.error_low.tolist(), curve.error_high.tolist()) == ([-1, 0, 1], [1, 2, 3])


def test_exponent_against_polyfit(rng):
    groups = {m: m**0.7 * rng.lognormal(0, 0.1, size=4) for m in (40, 10, 20, 300)}
    means = [np.log(group).mean() for group in groups.values()]
    assert exponent(groups).estimate == pytest.approx(np.polyfit(np.log([*groups]), means, 1)[0])


def test_band_of_fit_spans_slopes_of_its_interval(rng):
    fit = exponent({m: m * rng.lognormal(0, 0.1, size=n) for m, n in {1: 30, 2: 2, 4: 30}.items()})
    low, high = fit.curve("fit").compute_band(0.01)
    assert np.log([low[2] / high[0], high[2] / low[0]]) / np.log(4) == pytest.approx(
        fit.interval(0.01)
    )


def test_curvature_is_not_noise(rng):
    low, high = slope({x: x**2 + rng.normal(0, 1e-3, 30) for x in range(5)}).interval(0.001)
    assert 3.99 < low < 4 < high < 4.01


def test_derived_splits_error_rate(rng):
    a, b = mean(rng.normal(size=40)), mean(rng.normal(size=40))
    (a_low, a_high), (b_low, b_high) = a.interval(0.005), b.interval(0.005)
    assert derived(np.subtract, a, b).interval(0.01) == (a_low - b_high, a_high - b_low)


@pytest.mark.parametrize(
    ("interval", "verdict"),
    [
        ((1, 2), "reproduced"), ((0.9, 1.5), "inconclusive"), ((1.5, 2.1), "inconclusive"),
        ((0, 3), "inconclusive"), ((0, 0.9), "contradicted"), ((2.1, 3), "contradicted"),
    ],
)  # fmt: skip
def test_verdict_of_interval(interval, verdict):
    assert Verdict.from_interval(interval, between(1, 2)) == verdict


@pytest.mark.parametrize("low", [np.nan, -np.inf])
def test_range_must_be_able_to_fail(low):
    with pytest.raises(ValueError, match="a range needs"):
        at_least(low)


@pytest.mark.parametrize(
    ("typed", "current", "value"),
    [
        ("1e4", 5, 10_000), ("20_000", 5, 20_000), ("2", 0.5, 2.0), ("true", False, True),
        ("squared", "sigmoid", "squared"), ("128, 256", (1,), (128, 256)), ("[8]", (1,), (8,)),
        ("3", None, 3),
    ],
)  # fmt: skip
def test_override_text_is_parsed(typed, current, value):
    assert repr(parse_value("field", typed, current)) == repr(value)


@pytest.mark.parametrize("typed", ["20,000", "1.5", "many", ""])
def test_ambiguous_override_is_refused(typed):
    with pytest.raises(ValueError, match="takes a value such as 5"):
        parse_value("D", typed, 5)


def test_numbers_are_never_rounded_into_their_range():
    assert text.format_number(0.999996) == "0.99999"
    assert text.format_interval(0.45, [0.3996, 0.5001]) == "0.45 [0.39, 0.51]"


@pytest.mark.parametrize(
    "measure",
    [
        lambda values: proportion(values > 0.3),
        lambda values: proportion(np.rint(10 * values), 10),
        lambda values: quantile(values, 0.5),
        lambda values: mean(values, assume="normal"),
    ],
)
def test_projection_matches_repeated_sample(measure):
    values = np.linspace(0, 1, 101)
    repeated = measure(np.tile(values, 4)).interval(0.01)
    assert measure(values).project_interval(0.01, 4) == pytest.approx(repeated, abs=1e-3)


def test_proportion_estimates_fraction_of_hits():
    assert proportion(3, 12).estimate == 0.25
    assert proportion([[1, 1, 0], [0, 0, 1]]).estimate == 0.5


def test_reference_line_passes_through_first_mean():
    fit = exponent({m: np.array([0.5, 2.0]) * 3 for m in (4, 16, 64)}, assume="normal")
    assert fit.reference("paper", 0.5).y == pytest.approx([3, 6, 12])
