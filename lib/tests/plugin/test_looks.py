"""How `Verify` spends its error rate, and what a later look may change."""

import numpy as np
import pytest

from pytest_claims import Measurement, Verify, at_least, at_most, exact, mean, near, proportion


def run_looks(body, **settings):
    verify = Verify(**settings)
    body(verify)
    while verify.needs_another_look():
        verify.start_next_look()
        body(verify)
    return verify


def verify_undecided(verify):
    verify("open", Measurement(0, verify.effort, lambda alpha: (-1, 1)), at_least(0))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [0.001 / 3] * 3),
        ({"error_rate": 0.06}, [0.02] * 3),
        ({"allows_more_draws": False}, [0.001]),
        ({"max_looks": 2}, [0.0005] * 2),
    ],
)
def test_rate_is_split_over_looks(settings, expected):
    rates = []

    def interval(alpha):
        rates.append(alpha)
        return -1, 1

    def body(verify):
        verify(
            "x", Measurement(0, verify.look, interval, projection=lambda *_: (-1, 1)), at_least(0)
        )

    assert run_looks(body, **settings).get_verdict() == "inconclusive"
    assert rates == pytest.approx(expected)


@pytest.mark.parametrize(
    ("count", "draws", "verdict"),
    [(2, 8, "inconclusive"), (4, 32, "reproduced"), (13, 26, "reproduced")],
)
def test_too_few_draws_take_another_look_and_do_not_pass(count, draws, verdict, rng):
    values = rng.normal(size=99)
    verify = run_looks(
        lambda verify: verify("x", mean(values[: count * verify.effort]), near(0, 99))
    )
    assert (verify.checks[0]["draws"], verify.get_verdict()) == (draws, verdict)


def test_later_look_keeps_earlier_checks():
    def body(verify):
        for name in ("a", "b")[verify.look > 1 :]:
            verify(
                name,
                proportion(verify.effort * 9, verify.effort * 10),
                at_least(0.99 if name == "a" else 0.1),
            )

    assert [check["verdict"] for check in run_looks(body).checks] == ["inconclusive", "reproduced"]


def test_check_whose_name_counts_its_draws_is_one_check():
    def body(verify):
        count = 600 * verify.effort
        verify(f"all of {count}", proportion(count, count), at_least(0.99))

    assert [(c["name"], c["verdict"]) for c in run_looks(body).checks] == [
        ("all of 1200", "reproduced")
    ]


def test_extreme_is_judged_on_all_runs():
    def body(verify):
        verify_undecided(verify)
        verify("largest", exact(verify.effort, verify.effort), at_most(1))

    assert run_looks(body).get_verdict() == "contradicted"


@pytest.mark.parametrize(
    "miscounted",
    [
        lambda effort, rng: (proportion(60 * effort, 200), at_least(0.35)),
        lambda effort, rng: (mean(rng.normal(0.3, 0.1, 40) * effort), at_least(0.35)),
        lambda effort, rng: (exact(60 * effort / 200), at_most(0.35)),
    ],
)
def test_count_is_never_divided_by_old_number_of_draws(miscounted):
    def body(verify):
        verify_undecided(verify)
        verify("rate", *miscounted(verify.effort, np.random.default_rng(0)))

    verify = run_looks(body)
    assert verify.get_verdict() == "error"
    assert "runs.effort" in verify.error


def test_undecided_check_says_how_many_draws_would_decide_it(rng):
    values = rng.normal(size=100)
    values = 0.25 + (values - values.mean()) / values.std(ddof=1)
    verify = Verify(allows_more_draws=False)
    verify("x", mean(values, assume="normal"), at_least(0))
    # (3.29 / 0.25)² is 173.
    assert 173 <= verify.checks[0]["draws_needed"] <= 1.25 * 173


def test_estimate_on_boundary_asks_for_minimum_effect(rng):
    values = rng.normal(size=100)
    verify = Verify(allows_more_draws=False)
    verify("x", mean(values - values.mean() + 0.1), at_least(0))
    (check,) = verify.checks
    assert ("minimum effect" in check["advice"], check["draws_needed"]) == (True, None)


def test_series_under_one_name_are_all_kept():
    verify = Verify()
    for values in ([1], [2], [1]):
        verify.series(bound=values)
    assert verify.recorded_series == {"bound": [1], "bound_2": [2]}
