"""One check of a measurement against a range, and how later looks revise it."""

import re
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, replace
from math import ceil, isfinite

from pytest_claims.stats.measurements import Interval, Measurement
from pytest_claims.stats.ranges import Range
from pytest_claims.verification.schema import Verdict

# An estimate is on a boundary if an interval at this error rate contains the boundary.
BOUNDARY_ALPHA = 0.05


@dataclass(frozen=True)
class Check:
    """`looks_left` counts the looks that may still revise it. An unbounded interval uses none."""

    name: str
    measurement: Measurement
    expected: Range
    alpha: float
    interval: Interval
    looks_left: int
    paper: float | None = None
    finding: str | None = None

    @property
    def verdict(self) -> Verdict:
        return Verdict.from_interval(self.interval, self.expected)

    @property
    def is_exact(self) -> bool:
        return self.interval[0] == self.interval[1]

    @property
    def is_unbounded(self) -> bool:
        return not any(map(isfinite, self.interval))

    @property
    def is_open(self) -> bool:
        return self.verdict == Verdict.INCONCLUSIVE and self.looks_left > 0

    @property
    def is_on_boundary(self) -> bool:
        """Whether the true value may well be a boundary, so that no number of draws decides."""
        if self.verdict != Verdict.INCONCLUSIVE or not all(map(isfinite, self.interval)):
            return False
        # From a large sample's interval, since a small one's may be wide for other reasons.
        ends = self.measurement.project_interval(max(self.alpha, BOUNDARY_ALPHA), 100)
        low, high = (10 * end - 9 * self.measurement.estimate for end in ends)
        return Verdict.from_interval((low, high), self.expected) == Verdict.INCONCLUSIVE

    def estimate_draws_needed(self) -> int | None:
        """Return about how many draws would decide the check, if they resembled these."""
        for factor in (1.2**step for step in range(1, 50)):
            if (draw_count := ceil(factor * self.measurement.draws)) > 10**7:
                break
            interval = self.measurement.project_interval(self.alpha, factor)
            if Verdict.from_interval(interval, self.expected) != Verdict.INCONCLUSIVE:
                return int(float(f"{draw_count:.2g}"))
        return None


def revise_check(old: Check, new: Check) -> Check:
    """Return the check that stands after a later look has measured `old` again as `new`."""
    before, after = old.measurement.estimate, new.measurement.estimate
    has_grown = new.measurement.draws > old.measurement.draws
    if old.is_exact and has_grown:
        return new
    if not has_grown and before == after:
        return replace(old, looks_left=0)
    if not has_grown:
        # A sum over twice the draws, divided by the old count, is twice as large.
        has_doubled = abs(after - 2 * before) < abs(after - before)
        is_miscounted = has_doubled or new.measurement.is_count
        if new.verdict != old.verdict if old.is_exact else old.is_open and is_miscounted:
            raise ValueError(
                f"{new.name} went from {before:g} to {after:g} in a later look, yet still counts "
                f"{new.measurement.draws} draws. Each look doubles the draws: count them with "
                "len(), or multiply by runs.effort"
            )
        if is_miscounted:
            return old
    if old.looks_left == 0 or old.verdict == Verdict.CONTRADICTED:
        return old
    is_old_more_decisive = new.verdict == Verdict.INCONCLUSIVE and old.verdict != new.verdict
    looks_left = old.looks_left if new.is_unbounded else old.looks_left - 1
    return replace(old if is_old_more_decisive else new, looks_left=looks_left)


def strip_numbers(check: Check) -> str:
    """A name may contain a count or an estimate, which another look changes."""
    return re.sub(r"[-−+]?\d[\d.,]*(e[-+]?\d+)?", "", check.name)


def merge_checks(earlier: list[Check], later: list[Check]) -> list[Check]:
    """Revise the checks that a later look makes again, and keep all the others."""
    later_names = {check.name for check in later}
    # The indices of earlier checks: by name if it is used again, and otherwise by its pattern.
    by_name: dict[str, deque[int]] = defaultdict(deque)
    by_pattern: dict[str, deque[int]] = defaultdict(deque)
    for index, check in enumerate(earlier):
        is_repeated = check.name in later_names
        (by_name[check.name] if is_repeated else by_pattern[strip_numbers(check)]).append(index)
    unmatched_counts = Counter(map(strip_numbers, earlier))
    remaining_counts = Counter(map(strip_numbers, later))
    merged = [replace(check, looks_left=0) for check in earlier]
    for check in later:
        pattern = strip_numbers(check)
        # A pattern identifies a check only if no earlier check of that pattern is left out.
        is_unambiguous = unmatched_counts[pattern] <= remaining_counts[pattern]
        remaining_counts[pattern] -= 1
        if indices := by_name[check.name] or (by_pattern[pattern] if is_unambiguous else None):
            index = indices.popleft()
            merged[index] = revise_check(earlier[index], check)
            unmatched_counts[pattern] -= 1
        else:
            merged.append(check)
    return merged
