"""The verdicts, and the JSON report in format 1, which may gain keys but changes none.

The manual describes the keys. An open end of an interval, and a number that is not finite, are
None. A key that is `NotRequired` was added later; `load_report` gives it a default.
"""

from collections.abc import Iterable
from enum import StrEnum
from typing import Any, Literal, NotRequired, TypedDict

from pytest_claims.stats.ranges import Range

FORMAT: Literal[1] = 1
Numbers = list[float | None]
Ends = tuple[float | None, float | None]


class Verdict(StrEnum):
    """In order of precedence: a claim gets the first one that any of its checks has."""

    ERROR = "error"
    CONTRADICTED = "contradicted"
    NOT_RUN = "not-run"
    INCONCLUSIVE = "inconclusive"
    REPRODUCED = "reproduced"

    @classmethod
    def from_interval(cls, interval: tuple[float, float], expected: Range) -> "Verdict":
        low, high = interval
        if expected.low <= low and high <= expected.high:
            return cls.REPRODUCED
        is_outside = high < expected.low or low > expected.high
        return cls.CONTRADICTED if is_outside else cls.INCONCLUSIVE

    @classmethod
    def combine(cls, verdicts: Iterable["Verdict"]) -> "Verdict":
        return min(verdicts, key=list(cls).index, default=cls.REPRODUCED)


class Heading(TypedDict):
    title: str
    text: str


class CheckRecord(TypedDict):
    name: str
    estimate: float
    interval: Ends
    expected: Ends
    draws: int
    verdict: Verdict
    paper: float | None
    finding: str | None
    witness: str | None
    statistic: NotRequired[str | None]
    describes: NotRequired[str | None]
    assumptions: NotRequired[list[str]]
    advice: NotRequired[str | None]
    draws_needed: NotRequired[int | None]
    values: NotRequired[list[Numbers] | None]


class CurveRecord(TypedDict):
    label: str
    style: Literal["points", "line", "dashed", "dots"]
    x: list[Any]
    y: list[Any]
    low: Numbers | None
    high: Numbers | None
    error_low: NotRequired[Numbers | None]
    error_high: NotRequired[Numbers | None]
    panel: NotRequired[str | None]


class FigureRecord(TypedDict):
    x: str
    y: str
    axes: str
    curves: list[CurveRecord]


class TableRecord(TypedDict):
    title: str
    columns: list[str]
    rows: list[list[Any]]
    intervals: NotRequired[list[list[Ends | None]]]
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
    verdict: Verdict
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
    computed: NotRequired[dict[str, dict[str, list[Any]]]]
    file: NotRequired[str | None]
    note: NotRequired[str | None]
    labels: NotRequired[dict[str, str]]
    allow_modified: NotRequired[list[str]]
    tables: NotRequired[list[TableRecord]]


class Report(TypedDict):
    format: Literal[1]
    seed: int
    environment: dict[str, str | None]
    seconds: float
    results: list[ResultRecord]
    partial: NotRequired[bool]
    error_rate: NotRequired[float]
