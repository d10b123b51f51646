"""The ranking scores against values worked by hand, and the calibration of their intervals."""

import os
from dataclasses import dataclass
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import optimize, stats

from pytest_claims import Grid, Verify, at_least, at_most
from unifconv_fixtures.bounds.blocks import divide_into_blocks
from unifconv_fixtures.bounds.scores import PairErrors, measure_max_sign_error
from unifconv_fixtures.checks import rank_measures

SIZES, WIDTHS = (1, 2, 3), (10, 20)


def build_table(measure, gap, **columns):
    """From arrays of shape (sizes, widths, replicates)."""
    m, width, seed = np.array(list(product(SIZES, WIDTHS, range(np.shape(gap)[-1])))).T
    values = {"c": np.ravel(measure), "test_error": np.ravel(gap), "train_error": 0 * m}
    return (
        {"m": m, "width": width, "seed": seed} | values | {k: 0 * m + v for k, v in columns.items()}
    )


def score(table, verify=None, **settings):
    return rank_measures(verify or Verify(), table, "c", hyperparameters=["width"], **settings)["c"]


GAP = np.array([[0.6, 0.5], [0.4, 0.3], [0.2, 0.1]])[..., None] + [0, 0.001]
MEASURE = np.array([[5, 6], [3, 1], [2, 4]])[..., None] + [0, 0.001]


def test_scores_against_values_worked_by_hand():
    scores = score(build_table(MEASURE, GAP), verify := Verify())
    # Along m the lines are (5, 3, 2) and (6, 1, 4). Along the width one of three agrees.
    assert scores.by_axis["m"].granulated_tau.estimate == pytest.approx((1 + 1 / 3) / 2)
    assert scores.by_axis["width"].granulated_tau.estimate == pytest.approx(-1 / 3)
    assert scores.granulated_tau.estimate == pytest.approx(1 / 6)
    # In order of falling gap the measure is 5, 6, 3, 1, 2, 4: five of 15 pairs are discordant.
    assert scores.kendall_tau.estimate == pytest.approx((10 - 5) / 15)
    errors = [s.sign_error.estimate for s in (*scores.by_axis.values(), scores)]
    assert errors == pytest.approx([1 / 6, 2 / 3, 3 / 9])
    assert (scores.max_sign_error.estimate, scores.pair_count) == (1, 9)
    assert (len(verify.tables), len(verify.figures), verify.checks) == (1, 1, [])


def test_sign_error_weights_against_their_formula():
    # One pair of configurations: only the runs with gaps 0.2 and 0.3 are ranked wrongly.
    table = {"m": [1, 1, 2, 2], "test_error": [0.1, 0.2, 0.3, 0.4], "c": [1, 3, 2, 4]}
    table |= {"test_size": [500] * 4, "train_error": [0] * 4}
    weights = np.maximum(
        0, (1 - 2 * np.exp(-500 * np.array([0.1, 0.2, 0.2, 0.3]) ** 2 / 2)) ** 2 - 0.5
    )
    scores = rank_measures(Verify(), table, "c")["c"]
    assert scores.sign_error.estimate == pytest.approx(weights[0] / weights.sum())
    assert scores.max_sign_error.estimate == pytest.approx(weights[0] / weights.sum())


def test_pairs_without_weight_are_counted_and_ignored():
    # With 200 test points, a difference of 0.1 has no weight and one of 0.2 has.
    scores = score(build_table(MEASURE, GAP, test_size=200))
    assert (scores.ignored_pair_count, scores.sign_error.estimate) == (
        3,
        pytest.approx(1 / 6, abs=0.02),
    )
    assert scores.by_axis["width"].sign_error.interval(0.001) == (0, 1)


@pytest.mark.parametrize("chunk_size", [1, 5, 12])
def test_sign_errors_do_not_depend_on_chunk_size(chunk_size, monkeypatch):
    table = build_table(MEASURE, GAP, test_size=2000)
    expected = score(table)
    monkeypatch.setattr("unifconv_fixtures.bounds.scores.MAX_CHUNK_SIZE", chunk_size)
    actual = score(table)
    assert actual.sign_error.estimate == expected.sign_error.estimate
    assert actual.max_sign_error.interval(0.001) == expected.max_sign_error.interval(0.001)


def test_constant_measure_has_no_correlation():
    scores = score(build_table(0 * MEASURE + 1, GAP))
    assert (scores.kendall_tau.estimate, scores.sign_error.estimate) == (0, 0.5)


def test_constant_gap_counts_as_tie():
    assert score(build_table(MEASURE, 0 * GAP + 0.1)).sign_error.estimate == 0.5


def test_replicates_that_agree_do_not_give_exact_scores():
    scores = score(build_table(GAP, GAP), assume="normal")
    assert scores.kendall_tau.interval(0.001)[0] < 0
    assert scores.sign_error.interval(0.001) == pytest.approx((0, 1 - 0.0005**0.5))
    assert scores.max_sign_error.interval(0.001) == pytest.approx((0, 1 - (0.001 / 36) ** 0.5))


def test_jackknife_against_leaving_each_copy_out(rng):
    measure, gap = (
        MEASURE[..., :1] + rng.normal(0, 2, (3, 2, 5)),
        GAP[..., :1] + rng.random((3, 2, 5)) / 9,
    )
    left_out = [
        score(build_table(*(np.delete(a, r, 2) for a in (measure, gap)))).sign_error.estimate
        for r in range(5)
    ]
    error = score(build_table(measure, gap), assume="normal").sign_error
    half_width = stats.t.ppf(0.75, 4) * np.sqrt(4 * np.var(left_out))
    assert error.interval(0.5) == pytest.approx(
        (error.estimate - half_width, error.estimate + half_width)
    )


def test_pairs_count_from_five_percent_of_full_weight():
    # Ten copies give 100 pairs of runs.
    weights = np.tile([[4.9], [5.1]], 11)
    assert PairErrors(0 * weights, weights).select_weighted().weights[:, 0].tolist() == [5.1]


def test_max_sign_error_against_chernoff_limits():
    def solve_limit(rate, end):
        def compute_excess(limit):
            return 50 * stats.entropy([rate, 1 - rate], [limit, 1 - limit]) - np.log(4 / 0.1)

        return optimize.brentq(compute_excess, rate, end)

    # Of 2,500 pairs of runs, 20% are ranked wrongly and 50% correctly.
    error = measure_max_sign_error(PairErrors(np.full((1, 51), 500.0), np.full((1, 51), 1750.0)))
    wrong, right = (
        np.array([solve_limit(rate, 1e-9), solve_limit(rate, 1 - 1e-9)]) for rate in (0.2, 0.5)
    )
    assert error.interval(0.1) == pytest.approx(wrong / (wrong + right[::-1]))


def compute_true_scores(noise):
    """The gap's order is fixed, and each pair is ranked wrongly with a Gaussian probability."""
    cells = list(product(range(3), range(2)))
    errors = {
        (a, b): stats.norm.cdf((MEASURE[b][0] - MEASURE[a][0]) / (noise * 2**0.5))
        for a, b in product(cells, cells)
        if a < b
    }
    axes = [[e for (a, b), e in errors.items() if a[axis] == b[axis]] for axis in (1, 0)]
    return {
        "kendall_tau": 1 - 2 * np.mean([*errors.values()]),
        "granulated_tau": 1 - np.mean(axes[0]) - np.mean(axes[1]),
        "sign_error": np.mean(axes[0] + axes[1]),
        "max_sign_error": max(axes[0] + axes[1]),
    }


def drop_rows(table, is_kept):
    return {name: column[is_kept] for name, column in table.items()}


def test_every_row_of_an_unbalanced_grid_counts():
    # Where the first configuration has no runs left, the others are ranked in reverse.
    gap = GAP[..., :1] + np.arange(40) / 10**4
    table = build_table(np.where(np.arange(40) < 8, gap, 1 - gap), gap)
    is_kept = (table["seed"] < 8) | (table["test_error"] < 0.6)
    scores = score(drop_rows(table, is_kept))
    assert scores.kendall_tau.draws == 8
    assert scores.sign_error.estimate > 0.4
    assert scores.kendall_tau.estimate < 0


def test_blocks_hold_each_row_and_keep_seeds_together(rng):
    m, seeds = np.repeat(np.arange(300), 10), np.tile(np.arange(10), 300)
    is_kept = (rng.random(3000) > 0.03) & ((m > 0) | (seeds == 0))
    seeds = seeds[is_kept]
    rows, is_sparse = divide_into_blocks(SimpleNamespace(axes={"m": m[is_kept]}, seeds=seeds))
    assert (len(np.unique(rows)), rows.shape[1], is_sparse[0]) == (len(seeds), 8, True)
    assert np.mean(seeds[rows] % 8 == np.arange(8)[:, None]) > 0.95
    blocks = [set(rows[~is_sparse, index].ravel()) for index in range(8)]
    assert sum(map(len, blocks)) == len(set.union(*blocks))


def test_configuration_with_one_run_widens_the_interval_by_its_share_of_the_pairs(rng):
    m = np.r_[1, np.repeat(np.arange(2, 201), 6)]
    table = {"m": m, "test_error": m / 300, "c": m + rng.normal(0, 1, len(m))}
    scores = rank_measures(Verify(), table, "c", assume="normal")["c"]
    for measurement, expected in ((scores.kendall_tau, 0.02), (scores.granulated_tau, 0.02)):
        assert measurement.estimate - measurement.interval(0.999)[0] == pytest.approx(
            expected, 0.01
        )
    assert scores.sign_error.interval(0.999)[1] - scores.sign_error.estimate == pytest.approx(
        0.01, 0.01
    )


def test_one_run_for_each_configuration_gives_scores_without_intervals():
    scores = score(build_table(MEASURE[..., :1], GAP[..., :1]), verify := Verify())
    verify("τ", scores.kendall_tau, at_least(0))
    assert (verify.checks[0]["interval"], verify.checks[0]["describes"]) == (
        [pytest.approx(1 / 3)] * 2,
        "these runs",
    )
    assert (scores.sign_error.estimate, scores.max_sign_error.estimate) == (pytest.approx(1 / 3), 1)


def test_table_with_one_sample_size_needs_no_m():
    table = build_table(MEASURE, GAP)
    table = drop_rows(table, table.pop("m") == 2)
    assert score(table).kendall_tau.estimate == 1


@dataclass(frozen=True)
class FixedTraining:
    m: int = 1

    def run(self, rng):
        return {"test_error": 1 / self.m, "train_error": 0, "c": self.m % 7 / 9}


@pytest.mark.parametrize("size_count", [3, pytest.param(30, marks=pytest.mark.thorough)])
@pytest.mark.parametrize("name", ["sign_error", "max_sign_error", "granulated_tau", "kendall_tau"])
def test_copied_replicates_are_refused_by_every_score(name, size_count, session):
    result = session.sweep(Grid(FixedTraining(), {"m": range(1, size_count + 1)}, 26))
    verify = result.runs.verify
    with pytest.raises(ValueError, match="ignores its seed"):
        verify(name, getattr(rank_measures(verify, result, "c")["c"], name), at_most(1))


MISSING = {
    "none": lambda table, rng: table["seed"] >= 0,
    "a tenth": lambda table, rng: (rng.random(len(table["m"])) > 0.1) | (table["seed"] < 2),
    "most of one configuration": lambda table, rng: (
        (table["seed"] < 4) | (table["test_error"] < 0.6)
    ),
}


@pytest.mark.parametrize(
    ("replicate_count", "assume", "missing"),
    [
        *((count, assume, "none") for count, assume in [(8, "normal"), (8, ()), (30, ())]),
        (10, "normal", "a tenth"),
        (30, (), "a tenth"),
        (20, "normal", "most of one configuration"),
    ],
)
@pytest.mark.thorough
def test_calibration_through_verify(replicate_count, assume, missing, rng):
    trial_count = int(os.environ.get("CALIBRATION_TRIALS", 0))
    trial_count, error_rate = (trial_count, 0.001) if trial_count else (60, 0.1)
    truths = compute_true_scores(noise=1.5)
    wrong_counts = dict.fromkeys(truths, 0)
    for trial in range(trial_count):
        shape = 3, 2, replicate_count
        table = build_table(
            MEASURE[..., :1] + rng.normal(0, 1.5, shape), GAP[..., :1] + rng.random(shape) / 20
        )
        scores = score(drop_rows(table, MISSING[missing](table, rng)), assume=assume)
        for name, truth in truths.items():
            verify = Verify(error_rate, allows_more_draws=False)
            verify(name, getattr(scores, name), at_least(truth) if trial % 2 else at_most(truth))
            wrong_counts[name] += verify.get_verdict() != "inconclusive"
    print(f"\n{replicate_count} replicates, {assume}, {missing}: {wrong_counts} of {trial_count}")
    assert max(wrong_counts.values()) <= stats.binom.ppf(0.999, trial_count, error_rate)
