"""What counts as a difference between two reports."""

from copy import deepcopy
from pathlib import Path

import pytest

from pytest_claims.reports.diff import compare_reports, intervals_overlap
from pytest_claims.reports.loading import load_report

REPORT_FILE = Path(__file__).with_name("report-0.2.0.json")


def test_missing_and_added_claims_are_told_apart_by_scale_and_control():
    old = load_report(REPORT_FILE)
    (new := deepcopy(old))["results"][0]["control"] = True
    differences, added_claims, compared_count = compare_reports(old, new)
    name = f"{old['results'][0]['id']} (slow"
    assert [(d.claim, d.new) for d in differences] == [(f"{name})", "missing")]
    assert (added_claims, compared_count) == ([f"{name}, control)"], len(old["results"]) - 1)


def test_checks_of_one_name_are_compared_in_order():
    old = load_report(REPORT_FILE)
    check = old["results"][0]["checks"][0] | {"draws": 1}
    old["results"][0]["checks"] = [check | {"interval": (0, 1)}, check | {"interval": (5, 6)}]
    (new := deepcopy(old))["results"][0]["checks"][0]["interval"] = (5, 6)
    assert len(compare_reports(old, new).differences) == 1


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ((5, None), (7, 8), True),
        ((None, -5), (-8, -7), True),
        ((5, None), (1, 2), False),
        ((None, -5), (-2, None), False),
        ((None, None), (-2, -1), True),
        ((0, 1), (1 + 1e-9, 2), True),
        ((0, 0), (1e-12, 1), True),
        ((0, 1), (1.001, 2), False),
    ],
)
def test_overlap_of_intervals_with_open_ends(first, second, expected):
    assert intervals_overlap(first, second) == intervals_overlap(second, first) == expected


@pytest.mark.parametrize(
    ("change", "subjects"),
    [
        (lambda r: r["checks"][0].update(expected=(-100, None)), ["expected range of"]),
        (lambda r: r.update(statement="Another."), ["statement"]),
        (lambda r: r["setup"].update(width=7), ["set-up: width"]),
        (lambda r: r["setup"].update(new=1), ["set-up: new"]),
        (lambda r: (r["setup"].update(new=1), r["defaults"].append("new")), []),
        (lambda r: r["checks"].pop(), [""]),
        (lambda r: r["checks"].append(r["checks"][0] | {"name": "new"}), []),
    ],
)
def test_what_a_claim_asks_is_compared_too(change, subjects):
    old = load_report(REPORT_FILE)
    change((new := deepcopy(old))["results"][0])
    differences = compare_reports(old, new).differences
    assert len(differences) == len(subjects)
    assert all(map(str.startswith, (d.subject for d in differences), subjects))


@pytest.mark.parametrize(
    ("draws", "verdict", "count"),
    [(2, "reproduced", 0), (2, "contradicted", 1), (1, "reproduced", 1)],
)
def test_value_that_describes_its_runs_is_compared_by_verdict(draws, verdict, count):
    old = load_report(REPORT_FILE)
    old["results"][0]["checks"][0].update(interval=(1, 1), draws=draws, verdict="reproduced")
    (new := deepcopy(old))["results"][0]["checks"][0].update(interval=(2, 2), verdict=verdict)
    assert len(compare_reports(old, new).differences) == count


def test_changed_verdict_and_disjoint_interval_are_differences():
    old = load_report(REPORT_FILE)
    new = deepcopy(old)
    check = next(c for r in new["results"] for c in r["checks"] if not c["describes"])
    check["interval"] = [check["interval"][1], None]
    assert not compare_reports(old, new).differences
    check["interval"][0] += 0.01
    new["results"][-1]["verdict"] = "error"
    assert [d.subject for d in compare_reports(old, new).differences] == [check["name"], "verdict"]
