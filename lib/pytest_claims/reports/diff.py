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
    differences: list[Difference]
    added_claims: list[str]
    compared_count: int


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


def compare_checks(old: CheckRecord, new: CheckRecord | None) -> Iterator[tuple[str, str, str]]:
    """A value that describes only the runs made has no interval; its verdict is compared."""
    if new is None:
        yield old["name"], text.format_measured(old), "missing"
        return
    if list(old["expected"]) != list(new["expected"]):
        yield (
            f"expected range of {old['name']}",
            text.format_expected(old),
            text.format_expected(new),
        )
    is_descriptive = any(
        c["interval"][0] == c["interval"][1] and c["draws"] > 1 for c in (old, new)
    )
    is_same = old["verdict"] == new["verdict"]
    if not (is_same if is_descriptive else intervals_overlap(old["interval"], new["interval"])):
        yield old["name"], text.format_measured(old), text.format_measured(new)


def compare_results(old: Any, new: Any) -> Iterator[tuple[str, str, str]]:
    yield from (
        (key, old[key], new[key]) for key in ("verdict", "statement") if old[key] != new[key]
    )
    for name in old["setup"] | new["setup"]:
        # A field that only one report has counts as unchanged while it is at its default.
        values = [str(result["setup"].get(name, "absent")) for result in (old, new)]
        is_default = all(name in r["defaults"] or name not in r["setup"] for r in (old, new))
        if values[0] != values[1] and not (is_default and "absent" in values):
            yield f"set-up: {name}", values[0], values[1]
    new_checks = dict(index_checks(new))
    for key, check in index_checks(old):
        yield from compare_checks(check, new_checks.get(key))


def compare_reports(old: Report, new: Report) -> Comparison:
    old_results, new_results = index_results(old), index_results(new)
    differences: list[Difference] = []
    for name, result in old_results.items():
        if name in new_results:
            differences += (
                Difference(name, *d) for d in compare_results(result, new_results[name])
            )
        else:
            differences.append(Difference(name, "verdict", result["verdict"], "missing"))
    added_claims = [name for name in new_results if name not in old_results]
    return Comparison(differences, added_claims, len(old_results.keys() & new_results.keys()))
