"""Converts checks, curves and tables to the records of the JSON report."""

from collections.abc import Mapping, Sequence
from math import isfinite
from typing import Any

import numpy as np

from pytest_claims.stats.curves import Curve
from pytest_claims.stats.measurements import SupportsInterval, to_measurement
from pytest_claims.verification.checks import Check
from pytest_claims.verification.schema import CheckRecord, CurveRecord, TableRecord, Verdict

MAX_RECORDED_VALUES = 1000
BOUNDARY_ADVICE = (
    "its estimate is on a boundary of the expected range, where no number of runs may decide it; "
    "state a minimum effect or a tolerance"
)


def to_json_value(value: Any) -> Any:
    """Convert to the types of strict JSON, with None for a number that is not finite."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [to_json_value(item) for item in value]
    if isinstance(value, float):
        return float(value) if isfinite(value) else None
    return value if value is None or type(value) in (int, bool, str) else str(value)


def record_check(check: Check) -> CheckRecord:
    measurement, describes, advice = check.measurement, None, None
    if check.is_exact and measurement.draws > 1 and not any(map(len, measurement.samples)):
        describes = "these cases" if measurement.witness else "these runs"
    if check.is_unbounded:
        advice = measurement.advice
    elif check.is_on_boundary:
        advice = BOUNDARY_ADVICE
    needs_draws = check.verdict == Verdict.INCONCLUSIVE and advice != BOUNDARY_ADVICE
    samples = measurement.samples
    has_values = 0 < sum(map(len, samples)) <= MAX_RECORDED_VALUES and not any(
        np.isnan(sample).all() for sample in samples
    )
    record = {
        "name": check.name,
        "estimate": float(measurement.estimate),
        "interval": [*map(float, check.interval)],
        "expected": [check.expected.low, check.expected.high],
        "draws": measurement.draws,
        "verdict": check.verdict,
        "paper": check.paper,
        "finding": check.finding,
        "witness": measurement.witness,
        "describes": describes,
        "statistic": measurement.statistic,
        "assumptions": measurement.assumptions,
        "advice": advice,
        "draws_needed": check.estimate_draws_needed() if needs_draws else None,
        "values": samples if has_values else None,
    }
    return to_json_value(record)


def record_curve(curve: Curve, alpha: float) -> CurveRecord:
    low, high = curve.compute_band(alpha)
    columns = {"x": curve.x, "y": curve.y, "low": low, "high": high}
    columns |= {"error_low": curve.error_low, "error_high": curve.error_high}
    arrays = {name: None if data is None else np.asarray(data) for name, data in columns.items()}
    if len({array.shape for array in arrays.values() if array is not None}) > 1:
        raise ValueError(f"the values of the curve {curve.label!r} differ in length")
    return to_json_value(
        {"label": curve.label, "style": curve.style, "panel": curve.panel} | arrays
    )


def record_table(
    title: str, rows: Sequence[Mapping[str, Any]], assumptions: Sequence[str], alpha: float
) -> TableRecord:
    """A measurement gives its estimate to `rows`, and its interval to `intervals`."""
    columns = list(dict.fromkeys(name for row in rows for name in row))
    cells = [[row.get(name, "") for name in columns] for row in rows]
    intervals: list[list[Any]] = [[None] * len(columns) for _ in rows]
    all_assumptions, draw_counts = list(assumptions), set()
    for row_cells, row_intervals in zip(cells, intervals, strict=True):
        for index, cell in enumerate(row_cells):
            if isinstance(cell, SupportsInterval):
                measurement = to_measurement(cell)
                row_cells[index], row_intervals[index] = cell.estimate, cell.interval(alpha)
                all_assumptions += measurement.assumptions
                draw_counts.add(measurement.draws)
    record = {"title": title, "columns": columns, "rows": cells, "intervals": intervals}
    details = {"assumptions": list(dict.fromkeys(all_assumptions)), "draws": sorted(draw_counts)}
    return to_json_value(record | details)
