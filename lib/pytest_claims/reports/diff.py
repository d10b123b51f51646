"""The differences between two reports that a reader should act on."""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import inf, isclose
from typing import Any, NamedTuple

from pytest_claims.reports import text
from pytest_claims.verification.schema import CheckRecord, Report, ResultRecord


class Difference(NamedTuple):
    claim: str
    subject: str
    old: str
    new: str


class Comparison(NamedTuple):
    """`unmatched_count` counts the checks of the old report whose names the new one lacks."""

    differences: list[Difference]
    added_claims: list[str]
    compared_count: int
    unmatched_count: int


def index_results(report: Report) -> dict[str, ResultRecord]:
    return {
        f"{r['id']} ({r['scale']}{', control' if r['control'] else ''})": r
        for r in report["results"]
    }


def index_checks(result: ResultRecord) -> Iterator[tuple[tuple[str, int], CheckRecord]]:
    counts: Counter[str] = Counter()
    for check in result["checks"]:
        counts[check["name"]] += 1
        yield (check["name"], counts[check["name"]]), check


def intervals_overlap(first: Sequence[Any], second: Sequence[Any]) -> bool:
    low = max(-inf if interval[0] is None else interval[0] for interval in (first, second))
    high = min(inf if interval[1] is None else interval[1] for interval in (first, second))
    return low <= high or isclose(low, high, rel_tol=1e-6, abs_tol=1e-9)


def compare_reports(old: Report, new: Report) -> Comparison:
    """A value that describes only the runs made has no interval; its verdict is compared."""
    old_results, new_results = index_results(old), index_results(new)
    differences, compared_count, unmatched_count = [], 0, 0
    for name, old_result in old_results.items():
        new_result = new_results.get(name)
        new_verdict = new_result["verdict"] if new_result else "missing"
        if new_verdict != old_result["verdict"]:
            differences.append(Difference(name, "verdict", old_result["verdict"], new_verdict))
        if new_result is None:
            continue
        new_checks = dict(index_checks(new_result))
        for key, old_check in index_checks(old_result):
            if (new_check := new_checks.get(key)) is None:
                unmatched_count += 1
                continue
            compared_count += 1
            pair = old_check, new_check
            is_descriptive = any(
                c["interval"][0] == c["interval"][1] and c["draws"] > 1 for c in pair
            )
            if is_descriptive:
                is_different = old_check["verdict"] != new_check["verdict"]
            else:
                is_different = not intervals_overlap(old_check["interval"], new_check["interval"])
            if is_different:
                differences.append(Difference(name, key[0], *map(text.format_measured, pair)))
    added_claims = [name for name in new_results if name not in old_results]
    return Comparison(differences, added_claims, compared_count, unmatched_count)
