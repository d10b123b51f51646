"""Reads a stored JSON report of any release, and validates it against the schema."""

from pathlib import Path
from typing import Any

import msgspec

from pytest_claims.defaults import ERROR_RATE
from pytest_claims.verification.schema import Report

MAX_REPORT_BYTES = 10**8


def fill_defaults(record: Any, **defaults: Any) -> None:
    record.update(defaults | record)


def upgrade_report(report: Report) -> None:
    """Add the keys that earlier releases did not write."""
    fill_defaults(report, error_rate=ERROR_RATE, partial=False)
    for result in report["results"]:
        section = {"title": result["id"].partition(".")[0], "text": ""}
        fill_defaults(result, headline=False, suite=None, section=section, tables=[], computed={})
        fill_defaults(result, assumptions=[], defaults=[], changed=[], variants=[])
        fill_defaults(result, error_rate=report["error_rate"], file=None, note=None, labels={})
        for check in result["checks"]:
            fill_defaults(check, describes=None, advice=None, draws_needed=None, values=None)
            fill_defaults(check, assumptions=[], statistic=None)
        for curve in (curve for figure in result["figures"] for curve in figure["curves"]):
            fill_defaults(curve, error_low=None, error_high=None, panel=None)
        for table in result["tables"]:
            intervals = [[None] * len(row) for row in table["rows"]]
            fill_defaults(table, intervals=intervals, assumptions=[], draws=[])


def load_report(file: Path) -> Report:
    """Return the report in `file`, with every key of the current schema.

    Raises:
        ValueError: The file is damaged, too large, or something else.
    """
    try:
        if file.stat().st_size > MAX_REPORT_BYTES:
            raise ValueError(f"it has more than {MAX_REPORT_BYTES:,} bytes")
        # An editor may have added a byte-order mark.
        report = msgspec.json.decode(file.read_text("utf-8-sig"), type=Report)
    except (OSError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise ValueError(f"cannot read {file} as a report of --claims-json: {error}") from error
    upgrade_report(report)
    return report
