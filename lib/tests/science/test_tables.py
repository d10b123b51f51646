from contextlib import nullcontext
from io import StringIO

import numpy as np
import pandas as pd
import pytest

from pytest_claims import Verify
from unifconv import measures
from unifconv_fixtures.bounds.requirements import estimate_min_slack, measure_contrast
from unifconv_fixtures.bounds.run_table import RunTable
from unifconv_fixtures.bounds.user_tables import Columns, read_table
from unifconv_fixtures.checks import compare_bounds, verify_bound


@pytest.fixture
def table(rng):
    m = np.repeat([100, 400, 1600, 6400, 25_600], 30)
    noise = rng.lognormal(0, 0.03, len(m))
    return pd.DataFrame({"m": m, "test_error": 2 * noise / m**0.5, "bound": 8 / m**0.5})


def judge_table(table, error_rate=0.001, **settings):
    verify = Verify(error_rate, allows_more_draws=False)
    verify_bound(verify, table, "bound", **settings)
    return verify.get_verdict(), [c["name"] for c in verify.checks if c["verdict"] != "reproduced"]


@pytest.mark.parametrize(
    ("bound", "failed_check"),
    [
        ("test_error / 1000", "generalization gap"),
        ("0 * m", "generalization gap"),
        ("0.99 * test_error ** 0.001", "half that of the generalization gap"),
        ("0.9 * (m / 100) ** -0.24", "half that of the generalization gap"),
        ("8 / m ** 0.5 + 0.06 * (m > 9999)", "from m = 6,400 to 25,600"),
        ("160 / m ** 0.5", "at m = 25,600"),
    ],
)
def test_each_requirement_can_be_contradicted(bound, failed_check, table):
    verdict, failed = judge_table(table.assign(bound=table.eval(bound)))
    assert (verdict, failed_check in failed[0]) == ("contradicted", True)


@pytest.mark.parametrize("bound", ["8 / m ** 0.5", "2 * test_error", "0.9 * (m / 100) ** -0.26"])
def test_sound_bounds_pass_with_variance_or_without(bound, table):
    assert judge_table(table.assign(bound=table.eval(bound))) == ("reproduced", [])


def test_gap_is_test_error_minus_training_error(table):
    table = table.assign(train_error=0.5, test_error=table.test_error + 0.5)
    assert judge_table(table, target="gap") == ("reproduced", [])
    verdict, failed = judge_table(table, target="risk")
    assert (verdict, failed[0]) == ("contradicted", "minimum of bound − test error")
    with pytest.raises(ValueError, match='target="gap" or target="risk"'):
        judge_table(table)
    with pytest.raises(ValueError, match="not 'loss'"):
        judge_table(table, target="loss")


def test_bound_on_the_risk_must_fall_as_the_test_error_does(table):
    table = table.assign(train_error=0.2, test_error=table.test_error + 0.2)
    table["bound"] = 1.1 * table.test_error
    assert judge_table(table, target="risk") == ("reproduced", [])
    assert "half that of the generalization gap" in judge_table(table, target="gap")[1][0]


@pytest.mark.parametrize("target", ["gap", "risk"])
def test_figure_shows_the_target_and_the_runs_that_exceed_the_bound(target, table):
    table = table.assign(train_error=0.1, test_error=table.test_error + 0.1, bound=0.5)
    table.loc[0, "test_error"] = 0.9
    verify_bound(verify := Verify(), table, "bound", target=target)
    _, limited, violations = verify.figures[0]["curves"]
    offset = 0.1 * (target == "risk")
    assert limited["y"][-1] == pytest.approx(2 / 160 + offset, rel=0.02)
    assert (violations["x"], violations["y"]) == ([100], [pytest.approx(0.8 + offset)])


def test_built_in_measure_knows_its_target():
    assert (measures.disagreement.target, measures.neyshabur.target) == ("risk", "gap")


@pytest.mark.parametrize(
    ("test_size", "verdict"), [(1000, "inconclusive"), (10**6, "contradicted")]
)
def test_noise_of_test_count_is_allowed_for(test_size, verdict, table):
    assert (
        judge_table(table.assign(bound=0.95 * table.test_error, test_size=test_size))[0] == verdict
    )


def test_three_seeds_at_five_sizes_are_decidable_with_assumption(rng):
    m = np.repeat([128, 256, 512, 1024, 2048], 3)
    noise = rng.lognormal(0, 0.1, (2, 15))
    table = {"m": m, "test_error": noise[0] / m**0.5, "bound": 0.1 * m**0.2 * noise[1]}
    assert judge_table(table)[0] == "inconclusive"
    assert judge_table(table, 0.05, assume="equal variances")[0] == "contradicted"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda t: t.drop(columns="test_error"), "no column 'test_error'"),
        (
            lambda t: t.assign(bound=t.bound.astype(object).mask(t.index == 4, "n/a")),
            "'bound', row 5 must be a finite number, not 'n/a'",
        ),
        (
            lambda t: t.assign(bound=t.bound.mask(t.index == 4)),
            "'bound', row 5 must be a finite number, not nan",
        ),
        (lambda t: t.assign(test_error=100 * t.test_error), "with its % sign"),
        (lambda t: t[29:], "m = 100 has a single seed"),
        (lambda t: pd.concat([t[::30]] * 30), "duplicates"),
        (
            lambda t: pd.concat(
                [t.assign(bound=t.test_error * 2), t[:1].assign(bound=t.test_error * 2)]
            ),
            "duplicates",
        ),
        (lambda t: t.assign(seed=t.index // 2), "2 rows have m=100, seed=0"),
        (lambda t: t.assign(epoch=t.index % 30), "'epoch' varies within a configuration"),
        (lambda t: t.assign(step=t.index * t.m), "'step' varies within a configuration"),
        (lambda t: t.assign(step=np.where(t.index > 0, t.index, np.nan)), "'step' varies"),
        (lambda t: t.assign(Name=t.m.astype(str) + "-run"), "30 rows have m=100"),
        (
            lambda t: t.assign(seed=pd.Series(t.index % 30, dtype=object).replace(29, "mean")),
            "'seed', row 30 must be a run's seed or name.*not 'mean'",
        ),
        (lambda t: pd.concat([t, t.groupby("m").mean().reset_index()]), "row 151 is the mean of"),
        (lambda t: [*t.to_dict("records"), {**t.sum(), "m": "Total"}], "row 151 must be"),
        (lambda t: "results.csv", "is a path"),
        (lambda t: pd.read_csv(StringIO(t.to_csv(sep=";"))), "another delimiter"),
        (lambda t: pd.read_csv(StringIO(t.to_csv(sep=";", decimal=",")), sep=";"), "decimal="),
        (lambda t: t.rename(columns={"m": "n"}), "no column 'm'"),
        (lambda t: {"m": [1, 2], "bound": [1]}, "differ in length"),
        (lambda t: t.assign(m=t.m + 0.5), "positive integer"),
        (
            lambda t: t.assign(optimizer=["sgd", "adam"] * 75),
            "'optimizer' varies.*hyperparameters=",
        ),
        (
            lambda t: t.assign(seed=t.index, wide=t.index % 30 < 7).eval(
                "bound = test_error * (2 + wide)"
            ),
            "'wide' groups",
        ),
        (lambda t: t.assign(**{"Test Error": 0.1}), "collide"),
        (lambda t: t.assign(train_acc=0.9), "'train_acc' may hold the training error"),
        (lambda t: t.assign(fit=t.test_error / 2), "'fit' may hold the training error"),
        (lambda t: t[:0], "no rows"),
        (lambda t: t[:60], "three sizes"),
    ],
)
def test_invalid_table_is_named(damage, message, table):
    with pytest.raises((TypeError, ValueError), match=message):
        judge_table(damage(table))


def test_table_as_spreadsheet_saves_it(table):
    saved = table.astype(str).rename(columns={"m": "\ufeffM", "test_error": " test_error "})
    assert judge_table(saved.reindex(range(153)))[0] == "reproduced"


def test_several_calls_keep_their_series_and_share_table(table):
    verify, table = Verify(allows_more_draws=False), table.assign(flat=2.0)
    for column in ("bound", "flat"):
        verify_bound(verify, table, column)
    assert (
        verify.recorded_series["bound"][0],
        verify.recorded_series["bound_2"][0],
    ) == pytest.approx((0.8, 2))
    rows = compare_bounds(verify, table, "bound", "flat")
    answers = [(row["valid"], row["falls"], row["non-vacuous"]) for row in rows]
    assert answers == [("yes", "yes", "yes"), ("yes", "no", "no")]


@pytest.mark.parametrize(
    "convert",
    [
        lambda t: t.to_dict("records"),
        lambda t: t.to_dict("list"),
        lambda t: t.rename(columns={"test_error": "Test-Error", "bound": "Bound "}),
        lambda t: t.assign(test_error=t.test_error.map("{:.5%}".format), m=t.m.map("{:,}".format)),
        lambda t: t.assign(test_error=100 * t.test_error).rename(
            columns={"test_error": "test error (%)"}
        ),
        lambda t: t.assign(run=t.index % 30, lr=0.001, sharpness=9 * t.test_error, train_acc=1.0),
        lambda t: t.assign(seed=t.index, epochs=np.random.default_rng(0).integers(10, 14, len(t))),
        lambda t: t.assign(seed=t.index % 30, gpu=t.index % 2, host=["a", "b", "c"] * 50),
        lambda t: t.assign(Name=[f"run-{i}" for i in t.index], Runtime=t.index % 7, Notes=np.nan),
        lambda t: t.assign(
            step=100, _step=100, steps=3 * t.m, loss=t.test_error.where(t.index > 0) + 5
        ),
        lambda t: pd.read_csv(StringIO(t.to_csv())),
        lambda t: t.to_dict(),
        lambda t: t.to_records(index=False),
        lambda t: iter(t.to_dict("records")),
    ],
)
def test_ordinary_variants_of_table_are_read(convert, table):
    assert judge_table(convert(table)) == ("reproduced", [])


def test_each_hyperparameter_group_is_judged(table):
    growing = table.assign(width=512, bound=table.m**0.25 / 20)
    verdict, failed = judge_table(
        pd.concat([table.assign(width=64), growing]), hyperparameters=["width"]
    )
    assert verdict == "contradicted"
    assert all(name.endswith(" at width=512") for name in failed)


def test_few_equal_runs_are_exact_only_for_function_of_setup(table):
    few_runs = table[table.index % 30 < 4]
    assert judge_table(few_runs, assume="equal variances")[0] == "inconclusive"
    verify = Verify(allows_more_draws=False)
    verify_bound(verify, few_runs, lambda run: 8 / run.m**0.5, assume="equal variances")
    assert verify.get_verdict() == "reproduced"


def test_nonpositive_value_leaves_exponent_undefined(table):
    table, verify = (
        table.assign(train_error=table.test_error, bound=0.0),
        Verify(allows_more_draws=False),
    )
    with pytest.raises(ValueError, match="exponent of bound is undefined"):
        compare_bounds(verify, table, "bound", target="gap")
    assert verify.tables[0]["rows"][0][2:] == ["undefined: a value ≤ 0", "yes", "–", "yes"]


def test_close_sizes_do_not_make_bound_inconclusive(table):
    table = table.assign(m=table.m.replace(6400, 25_000))
    table["test_error"] *= np.where(table.m == 25_000, (6400 / 25_000) ** 0.5, 1)
    assert judge_table(table.assign(bound=3 * table.test_error)) == ("reproduced", [])


def test_exponents_of_exact_power_law(table):
    verify_bound(verify := Verify(), table, "bound")
    estimates = {check["name"]: check["estimate"] for check in verify.checks}
    for name in ("exponent of bound in m", "exponent of bound from m = 6,400 to 25,600"):
        assert estimates[name] == pytest.approx(-0.5)


@pytest.mark.parametrize(("run_count", "is_bounded"), [(11, False), (12, True)])
def test_equal_runs_split_error_rate_over_groups(run_count, is_bounded):
    # Each of four limits gets 0.00025, which lies between 2^−12 and 2^−11.
    groups = [np.ones(run_count), np.zeros(run_count)]
    difference = measure_contrast(groups, np.array([1, -1]), (), is_exact=False)
    assert np.isfinite(difference.interval(0.001)).all() == is_bounded


def test_deficit_splits_error_rate_over_runs():
    # The lower limit for 10 errors of 10 at rate 0.1/2 is 0.05^(1/10).
    test_error = np.ones(2)
    runs = RunTable({}, None, test_error, np.zeros(2), np.full(2, 10), {})
    slack = estimate_min_slack(runs, np.full(2, 0.5), "gap")
    assert slack.interval(0.1) == pytest.approx((-0.5, 0.5 - 0.05**0.1))


def test_percentages_in_cells_and_in_header_count_once():
    assert Columns({"a": ["12.5%", "0.5"]}).parse_column(0).tolist() == [0.125, 0.5]
    assert Columns({"a (%)": ["12.5%", "50"]}).parse_column(0).tolist() == [0.125, 0.5]


@pytest.mark.parametrize(
    ("cells", "kind"), [([1, 2**52], "i"), ([2**53, 2**53 + 1], "U"), ([1, ""], "U")]
)
def test_labels_are_integers_only_if_that_loses_nothing(cells, kind):
    labels = Columns({"a": cells, "b": [0, 0]}).read_labels(0)
    assert (labels.dtype.kind, len(set(labels))) == (kind, 2)


@pytest.mark.parametrize(
    ("errors", "bounds", "has_seeds", "is_refused"),
    [
        ([1, 1, 2, 3], [0.5, 0.5, 0.6, 0.7], True, False),
        ([1, 1, 2, 3], [0.5, 0.5, 0.6, 0.7], False, False),
        ([1, 1, 2, 2], [0.5, 0.5, 0.6, 0.6], True, False),
        ([1, 1, 2, 2], [0.5, 0.5, 0.6, 0.6], False, True),
        ([1, 1, 1, 1], [0.5, 0.5, 0.5, 0.5], True, True),
        ([1, 1, 2, 3], [0.5123456, 0.5123456, 0.6, 0.7], True, True),
    ],
)
def test_equal_rows_are_refused_unless_chance_explains_them(errors, bounds, has_seeds, is_refused):
    table = {"m": [10] * 4, "test_error": np.divide(errors, 10), "bound": bounds}
    table |= {"seed": range(4)} if has_seeds else {}
    with pytest.raises(ValueError, match="duplicates") if is_refused else nullcontext():
        read_table(table, {"bound": "bound"}, ())


def test_column_that_explains_results_by_a_factor_is_refused(table):
    # On the linear scale, the noise of the largest values would hide the factor.
    factors = np.where(table.index % 2, 1.1, 1) ** (table.m > 100) * 1e6 ** (table.m == 100)
    noisy = table.assign(bound=table.test_error * factors, seed=table.index)
    with pytest.raises(ValueError, match="'width' groups the rows"):
        read_table(noisy.assign(width=table.index % 2), {"bound": "bound"}, ())


def test_column_with_few_repeated_labels_explains_nothing(table):
    rows = table.assign(seed=table.index, job=np.maximum(table.index, 20))
    rows.loc[:20, "test_error"] = 0.2 + 1e-9 * rows.index[:21]
    assert len(read_table(rows, {"bound": "bound"}, ()).test_error) == len(table)
