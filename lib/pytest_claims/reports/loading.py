"""Reads a stored JSON report of any release, and validates it against the schema."""

import json
from pathlib import Path
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints, is_typeddict

from pytest_claims.defaults import ERROR_RATE
from pytest_claims.reports.text import VERDICTS
from pytest_claims.verification.schema import FORMAT, Report


class ReportError(ValueError):
    """A file is not a report that this version can read."""


def validate_value(value: Any, expected_type: Any, path: str) -> None:
    origin, arguments = get_origin(expected_type) or expected_type, get_args(expected_type)
    if origin is Any:
        return
    if origin in (UnionType, Union):  # Each union in the schema is `X | None`.
        return None if value is None else validate_value(value, arguments[0], path)
    json_type: Any = dict if is_typeddict(origin) else (int, float) if origin is float else origin
    if not isinstance(value, json_type):
        raise ReportError(f"{path} is {value!r:.40}, which is not of type {origin.__name__}")
    if is_typeddict(origin):
        for key, key_type in get_type_hints(origin).items():
            if key in value:
                validate_value(value[key], key_type, f"{path}.{key}")
            elif key in origin.__required_keys__:
                raise ReportError(f"{path} has no key {key!r}")
    elif arguments and arguments[-1] is not Any:
        for index, item in value.items() if origin is dict else enumerate(value):
            validate_value(item, arguments[-1], f"{path}[{index!r}]")


def fill_defaults(record: Any, **defaults: Any) -> None:
    record.update(defaults | record)


def upgrade_report(report: Report) -> None:
    """Add the keys that earlier releases did not write."""
    fill_defaults(report, error_rate=ERROR_RATE)
    for index, result in enumerate(report["results"]):
        if result["verdict"] not in VERDICTS:
            raise ReportError(f"report.results[{index}] has the verdict {result['verdict']!r}")
        section = {"title": result["id"].partition(".")[0], "text": ""}
        fill_defaults(result, headline=False, suite=None, section=section, tables=[], computed={})
        fill_defaults(result, assumptions=[], defaults=[], changed=[], variants=[])
        fill_defaults(result, error_rate=report["error_rate"])
        for check in result["checks"]:
            for ends in (check["interval"], check["expected"]):
                validate_value(ends, list[float | None], f"{result['id']}: {check['name']}")
                if len(ends) != 2:
                    raise ReportError(f"{result['id']}: {ends} is not a pair of numbers")
            fill_defaults(check, describes=None, advice=None, draws_needed=None, values=None)
            fill_defaults(check, assumptions=[])
        for curve in (curve for figure in result["figures"] for curve in figure["curves"]):
            fill_defaults(curve, error_low=None, error_high=None, panel=None)
        for table in result["tables"]:
            intervals = [[None] * len(row) for row in table["rows"]]
            fill_defaults(table, intervals=intervals, assumptions=[], draws=[])


def load_report(file: Path) -> Report:
    """Return the report in `file`, with every key of the current schema.

    Raises:
        ReportError: The file is unreadable, damaged, or something else.
    """
    try:
        report = json.loads(file.read_bytes())
        if not (isinstance(report, dict) and {"format", "results"} <= report.keys()):
            raise ReportError("it is not a report of --claims-json")
        if report["format"] != FORMAT:
            raise ReportError(f"it has format {report['format']!r}; this version reads {FORMAT}")
        validate_value(report, Report, "report")
        if not report["results"]:
            raise ReportError("it has no results")
        upgrade_report(report)  # type: ignore[arg-type]
    except (OSError, ValueError, RecursionError) as error:
        kind = "it is not valid JSON: " if isinstance(error, json.JSONDecodeError) else ""
        raise ReportError(f"cannot read {file}: {kind}{error}") from error
    return report  # type: ignore[return-value]
