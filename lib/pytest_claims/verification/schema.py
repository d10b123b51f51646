"""The JSON report, format 1. It may gain keys, but no key changes its meaning.

docs/usage.md describes the keys. An open end of an interval, and a number that is not finite, are
None. A key that is `NotRequired` was added later; `load_report` gives it a default.
"""

from typing import Any, NotRequired, TypedDict

FORMAT = 1
Values = list[Any]


class Heading(TypedDict):
    title: str
    text: str


class CheckRecord(TypedDict):
    name: str
    estimate: float
    interval: Values
    expected: Values
    draws: int
    verdict: str
    paper: float | None
    finding: str | None
    witness: str | None
    describes: NotRequired[str | None]
    assumptions: NotRequired[list[str]]
    advice: NotRequired[str | None]
    draws_needed: NotRequired[int | None]
    values: NotRequired[list[list[float | None]] | None]


class CurveRecord(TypedDict):
    label: str
    style: str
    x: Values
    y: Values
    low: Values | None
    high: Values | None
    error_low: NotRequired[Values | None]
    error_high: NotRequired[Values | None]
    panel: NotRequired[str | None]


class FigureRecord(TypedDict):
    x: str
    y: str
    axes: str
    curves: list[CurveRecord]


class TableRecord(TypedDict):
    title: str
    columns: list[str]
    rows: list[Values]
    intervals: NotRequired[list[Values]]
    assumptions: NotRequired[list[str]]
    draws: NotRequired[list[int]]


class ResultRecord(TypedDict):
    id: str
    statement: str
    origin: str
    scale: str
    reduced: bool
    control: bool
    control_reason: str | None
    verdict: str
    reason: str | None
    failed: bool
    cached: bool
    runs: dict[str, int]
    looks: int
    seconds: float
    setup: dict[str, Any]
    overridden: dict[str, Any]
    command: str
    checks: list[CheckRecord]
    series: dict[str, Any]
    figures: list[FigureRecord]
    headline: NotRequired[bool]
    suite: NotRequired[Heading | None]
    section: NotRequired[Heading]
    error_rate: NotRequired[float]
    assumptions: NotRequired[list[str]]
    defaults: NotRequired[list[str]]
    changed: NotRequired[list[str]]
    variants: NotRequired[list[str]]
    computed: NotRequired[dict[str, dict[str, Values]]]
    tables: NotRequired[list[TableRecord]]


class Report(TypedDict):
    format: int
    seed: int
    environment: dict[str, str | None]
    seconds: float
    results: list[ResultRecord]
    error_rate: NotRequired[float]
