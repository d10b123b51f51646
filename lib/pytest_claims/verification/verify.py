"""A claim's checks, and the verdict that they add up to."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from math import inf, isfinite
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pytest_claims.defaults import ERROR_RATE
from pytest_claims.stats.curves import Curve
from pytest_claims.stats.measurements import (
    EQUAL_VARIANCES,
    INDEPENDENT_POINTS,
    NORMAL,
    Assume,
    Measurement,
    SupportsInterval,
    parse_assumptions,
    to_measurement,
)
from pytest_claims.stats.ranges import Range
from pytest_claims.verification import records
from pytest_claims.verification.checks import Check, merge_checks
from pytest_claims.verification.schema import CheckRecord, FigureRecord, TableRecord, Verdict

DEFAULT_LOOK_COUNT = 3
AXES_KINDS = ("loglog", "semilogx", "linear", "equal", "matrix")


class Verify:
    """Records a claim's checks. A failed check raises nothing, so nothing can swallow it.

    Args:
        error_rate: How often the intervals of one check may miss, over all its looks.
        allows_more_draws: Whether a later look can have more draws. If not, there is one look.
        max_looks: The number of looks over which the error rate is split. By default it is three,
            and a check that had too few draws for any interval may get a fourth.
    """

    def __init__(
        self,
        error_rate: float = ERROR_RATE,
        *,
        allows_more_draws: bool = True,
        max_looks: int | None = None,
    ) -> None:
        self.error_rate, self.allows_more_draws, self.max_looks = (
            error_rate,
            allows_more_draws,
            max_looks,
        )
        self.look = 1
        self.error: str | None = None
        # True once the last look has ended.
        self.is_finished = False
        self.validate_measurement: Callable[[Measurement], None] = lambda measurement: None
        self.earlier_checks: list[Check] = []
        self.clear_look()

    def clear_look(self) -> None:
        self.latest_checks: list[Check] = []
        self.recorded_series: dict[str, Any] = {}
        self.figures: list[FigureRecord] = []
        self.tables: list[TableRecord] = []

    @property
    def look_count(self) -> int:
        return (self.max_looks or DEFAULT_LOOK_COUNT) if self.allows_more_draws else 1

    @property
    def alpha(self) -> float:
        """The error rate of one interval in one look."""
        return self.error_rate / self.look_count

    @property
    def effort(self) -> int:
        """The factor on every number of draws in this look."""
        return 2 ** (self.look - 1)

    def __call__(
        self,
        name: str,
        measured: SupportsInterval,
        expected: Range,
        *,
        paper: float | None = None,
        finding: str | None = None,
    ) -> None:
        """Check that the interval of `measured` lies in `expected`.

        Args:
            name: The quantity, as reports show it.
            measured: The result of `mean`, `exact` or another measurement.
            expected: The result of `near`, `between`, `at_least` or `at_most`.
            paper: The published value, for display.
            finding: Why this check is known to be contradicted. It must then stay so.
        """
        __tracebackhide__ = True
        try:
            if self.is_finished:
                raise RuntimeError("this check comes after the verdict; make it before teardown")
            measurement = to_measurement(measured)
            if not isinstance(expected, Range):
                raise TypeError("give the range as near(), between(), at_least() or at_most()")
            low, high = interval = measurement.interval(self.alpha)
            if not (isfinite(measurement.estimate) and low <= high and low < inf and high > -inf):
                raise ValueError(f"the evidence is not finite: {measured.estimate} [{low}, {high}]")
            if measurement.draws < 1:
                raise ValueError("the sample is empty")
            # An interval that does not show its values still counts `draws` independent ones.
            is_stated = INDEPENDENT_POINTS in measurement.assumptions
            is_opaque = low < high and not (measurement.samples or is_stated)
            samples = (np.broadcast_to(np.nan, measurement.draws),)
            self.validate_measurement(
                replace(measurement, samples=samples) if is_opaque else measurement
            )
        except Exception as error:
            self.error = f"{name}: {error}"
            raise
        is_unbounded = self.allows_more_draws and not any(map(isfinite, interval))
        looks_left = self.look_count if is_unbounded else self.look_count - 1
        self.latest_checks.append(
            Check(
                str(name), measurement, expected, self.alpha, interval, looks_left, paper, finding
            )
        )

    def series(self, **values: ArrayLike) -> None:
        """Keep `values` in the JSON report. Other numbers under a used name get name_2, name_3."""
        for name, value in records.to_json_value(values).items():
            names = (f"{name}_{number}" if number > 1 else name for number in count(1))
            free_name = next(n for n in names if self.recorded_series.get(n, value) == value)
            self.recorded_series[free_name] = value

    def figure(self, x: str, y: str, *curves: Curve, axes: str = "loglog") -> None:
        """Add a figure to the reports.

        Args:
            x, y: The labels of the axes.
            *curves: What to draw.
            axes: "loglog", "semilogx", "linear" or "equal". "matrix" draws each curve as a row of
                coloured cells, for values from −1 to 1 under named columns.
        """
        if axes not in AXES_KINDS:
            raise ValueError(f"axes must be one of {', '.join(AXES_KINDS)}, not {axes!r}")
        recorded_curves = [records.record_curve(curve, self.alpha) for curve in curves]
        self.figures.append(FigureRecord(x=str(x), y=str(y), axes=axes, curves=recorded_curves))

    def table(self, title: str, rows: Sequence[Mapping[str, Any]], *, assume: Assume = ()) -> None:
        """Add a table to the reports.

        Args:
            title: The start of its caption.
            rows: Text, numbers and measurements, by column heading.
            assume: Assumptions for the caption, besides those of the measurements.
        """
        assumptions = parse_assumptions(assume, NORMAL, EQUAL_VARIANCES, INDEPENDENT_POINTS)
        self.tables.append(records.record_table(title, rows, assumptions, self.alpha))

    def get_merged_checks(self) -> list[Check]:
        """Return the checks of all looks so far."""
        try:
            if self.latest_checks:
                return merge_checks(self.earlier_checks, self.latest_checks)
        except ValueError as error:
            self.error = str(error)
        return self.earlier_checks

    @property
    def checks(self) -> list[CheckRecord]:
        return [records.record_check(check) for check in self.get_merged_checks()]

    def needs_another_look(self) -> bool:
        """Return whether more draws could change the verdict, and the budget allows them."""
        if self.get_verdict(include_findings=False) in (Verdict.ERROR, Verdict.CONTRADICTED):
            return False
        open_checks = [check for check in self.get_merged_checks() if check.is_open]
        if self.look < self.look_count:
            return bool(open_checks)
        has_extra_look = self.look == self.look_count and self.max_looks is None
        return has_extra_look and any(
            isfinite(check.measurement.project_interval(check.alpha, 2)[0]) for check in open_checks
        )

    def start_next_look(self) -> None:
        self.earlier_checks = self.get_merged_checks()
        self.look += 1
        self.clear_look()

    def get_verdict(self, *, include_findings: bool = True) -> Verdict:
        checks = self.get_merged_checks()
        if self.error or not checks:
            return Verdict.ERROR
        return Verdict.combine(c.verdict for c in checks if include_findings or not c.finding)
