"""Results as words and numbers, for every report."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from math import ceil, floor, inf, log10, nextafter
from statistics import median
from textwrap import fill
from typing import Any, cast

from pytest_claims.verification.schema import CheckRecord, ResultRecord, TableRecord, Verdict

# A set-up with more fields than this shows only those that are not at their defaults.
MAX_FIELD_COUNT = 7
MAX_LISTED_VALUES = 9


def format_number(value: float, digits: int = 4) -> str:
    """Format briefly, and never as 1 if the value is only close to it."""
    if 1000 <= abs(value) < 1e6:
        return f"{value:.0f}"
    text = f"{value:.{2 if abs(value) < 1e-3 else digits}g}"
    if text == "1" and value < 1:
        text = f"{floor(value * 1e5) / 1e5:g}"
    return re.sub(r"e\+?(-?)0?", r"e\1", text)


def format_expected(check: CheckRecord) -> str:
    low, high = cast(Any, check["expected"])
    if low is None and (above := nextafter(high, inf)) == round(above) != high:
        return f"< {round(above)}"
    if low is None or high is None:
        return f"≤ {format_number(high)}" if low is None else f"≥ {format_number(low)}"
    if low == high:
        return format_number(low)
    return f"{format_number(round((low + high) / 2, 12))} ± {format_number((high - low) / 2)}"


def format_interval(estimate: float, interval: Sequence[Any]) -> str:
    low, high = interval
    if None in interval:
        low_text = "-∞" if low is None else format_number(low, 3)
        high_text = "∞" if high is None else format_number(high, 3)
        return f"{format_number(estimate, 3)} [{low_text}, {high_text}]"
    if low == high:
        return format_number(low)
    if not 1e-3 < max(abs(low), abs(high)) < 1e5:
        return f"{format_number(estimate, 2)} [{format_number(low, 2)}, {format_number(high, 2)}]"
    # Two digits of the interval's width, with its ends rounded outwards.
    decimals = min(4, max(0, 1 - floor(log10(high - low))))
    low, high = floor(low * 10**decimals) / 10**decimals, ceil(high * 10**decimals) / 10**decimals
    return f"{estimate:z.{decimals}f} [{low:z.{decimals}f}, {high:z.{decimals}f}]"


def format_measured(check: CheckRecord) -> str:
    text = format_interval(check["estimate"], check["interval"])
    if not check["describes"]:
        return text
    count = f"{check['draws']:,} {'cases' if check['witness'] else 'runs'}"
    origin = f"{check['statistic']} over {count}" if check["statistic"] else f"from {count}"
    return f"{text}{'.00' if text in ('0', '1') else ''} ({origin})"


def format_check(check: CheckRecord) -> str:
    return f"measured {format_measured(check)}, expected {format_expected(check)}"


def describe_range(check: CheckRecord) -> str:
    """Say whether the expected range is the paper's own."""
    if (value := check["paper"]) is None:
        return "our tolerance"
    is_limit = set(check["expected"]) <= {value, None}
    return "as in the paper" if is_limit else f"our tolerance; the paper has {format_number(value)}"


def format_level(result: ResultRecord) -> str:
    return f"{100 * (1 - result['error_rate']):.9g}%"


def format_cells(table: TableRecord) -> list[list[str]]:
    def format_cell(value: Any, interval: Sequence[Any] | None) -> str:
        if value is None:
            return "–"
        if interval:
            return format_interval(value, interval)
        return format_number(value, 3) if isinstance(value, float) else str(value)

    pairs = zip(table["rows"], table["intervals"], strict=True)
    return [list(map(format_cell, row, intervals)) for row, intervals in pairs]


def format_caption(result: ResultRecord, table: TableRecord) -> str:
    details = []
    if any(ends and ends[0] != ends[1] for row in table["intervals"] for ends in row):
        details.append(f"Brackets hold {format_level(result)} confidence intervals")
    # The claim may have made other runs than those behind this table.
    if counts := sorted({*table["draws"][:1], *table["draws"][-1:]}):
        details.append(" to ".join(map("{:,}".format, counts)) + " draws for each measurement")
    if table["assumptions"]:
        details.append(f"assumes {' and '.join(table['assumptions'])}")
    if result["reduced"]:
        details.append("reduced set-up")
    sentence = "; ".join(details)
    title = table["title"].rstrip(".")
    return f"{title}. {sentence[0].upper()}{sentence[1:]}." if details else table["title"]


def format_assignments(values: Mapping[str, Any], labels: Mapping[str, str] | None = None) -> str:
    """`labels` says in words what a field means, by its name."""

    def format_value(value: Any) -> str:
        if isinstance(value, dict):
            return ", ".join(f"{format_value(item)} at {key}" for key, item in value.items())
        is_long = isinstance(value, list) and len(value) > MAX_LISTED_VALUES
        return f"{value[0]} … {value[-1]}" if is_long else str(value)

    if not labels:
        return ", ".join(f"{name}={format_value(value)}" for name, value in values.items())
    return "; ".join(f"{labels.get(n, n)} = {format_value(value)}" for n, value in values.items())


def format_setup(result: ResultRecord) -> str:
    """Format the experiment's fields, and those of any other set-up that the runs used."""
    settings, labels = result["setup"], result["labels"]
    hidden = result["defaults"] if len(settings) > MAX_FIELD_COUNT else ()
    parts = [format_assignments({k: v for k, v in settings.items() if k not in hidden}, labels)]
    for class_name, fields in result["computed"].items():
        if others := {k: v if len(v) > 1 else v[0] for k, v in fields.items() if k not in settings}:
            parts.append(f"{class_name}: {format_assignments(others, labels)}")
    if hidden:
        parts.append("the other fields are at their defaults")
    return "; ".join(filter(None, parts)) or "none"


def format_deviations(result: ResultRecord) -> str:
    """Format where the runs differ from the experiment as it is declared."""
    values = format_assignments(
        {n: result["setup"][n] for n in result["changed"]}, result["labels"]
    )
    return "; ".join(filter(None, [values, *result["variants"]]))


def list_labels(result: ResultRecord) -> list[str]:
    """List what a reader must know before trusting a verdict."""
    conditions = {
        f"control: {result['control_reason']}": result["control"],
        f"overridden: {format_assignments(result['overridden'])}": result["overridden"],
        "reduced": result["reduced"],
        "cached": result["cached"],
        f"assumes {' and '.join(result['assumptions'])}": result["assumptions"],
    }
    return [label for label, applies in conditions.items() if applies]


def get_expected_verdict(result: ResultRecord) -> str:
    return Verdict.CONTRADICTED if result["control"] else Verdict.REPRODUCED


def get_status(result: ResultRecord) -> str:
    if result["failed"]:
        return "bad"
    return "good" if result["verdict"] == get_expected_verdict(result) else "warn"


def get_headline_check(result: ResultRecord) -> CheckRecord | None:
    """Return the first check that has the claim's verdict."""
    return next((c for c in result["checks"] if c["verdict"] == result["verdict"]), None)


def find_outlier(check: CheckRecord) -> tuple[int, str] | None:
    """Return the number of the draw that is farthest from its group's median, and a description."""
    candidates = []
    for group_index, group in enumerate(groups := check["values"] or []):
        values = {index: value for index, value in enumerate(group) if value is not None}
        centre = median(values.values()) if values else 0
        deviations = {index: abs(value - centre) for index, value in values.items()}
        if total := sum(deviations.values()):
            index = max(deviations, key=deviations.__getitem__)
            group_name = f" of group {group_index + 1}" if len(groups) > 1 else ""
            description = f"draw {index}{group_name} is farthest from the median"
            numbers = f"{format_number(values[index])} against {format_number(centre)}"
            score = deviations[index] * len(values) / total
            candidates.append((score, index, f"{description}: {numbers}"))
    return max(candidates)[1:] if candidates else None


def count_verdicts(results: Iterable[ResultRecord]) -> dict[str, int]:
    counts = Counter(result["verdict"] for result in results)
    return {verdict: counts[verdict] for verdict in reversed(Verdict) if counts[verdict]}


def group_results(results: Iterable[ResultRecord]) -> list[list[list[ResultRecord]]]:
    """Group the results by section, and then by claim."""
    sections: dict[str, dict[str, list[ResultRecord]]] = {}
    for result in results:
        claims = sections.setdefault(result["section"]["title"], {})
        claims.setdefault(result["id"], []).append(result)
    return [[*claims.values()] for claims in sections.values()]


def explain_failure(result: ResultRecord) -> str:
    lines = [f"{result['id']}: {result['verdict']}"]
    if result["control"]:
        lines = [f"the control of {lines[0]}, but a control must be contradicted"]
    lines += [*filter(None, [result["reason"]]), "", fill(result["statement"], 78), ""]
    for check in result["checks"]:
        lines.append(f"  {check['name']}: {check['verdict']}")
        lines.append(f"    {format_check(check)}, {check['draws']} draws")
        if check["verdict"] != Verdict.REPRODUCED and check["witness"]:
            lines.append(f"    on {check['witness']}")
        if check["verdict"] != Verdict.REPRODUCED and (outlier := find_outlier(check)):
            lines.append(f"    {outlier[1]}")
            if result["runs"]["used"]:
                lines.append(f"    to repeat it, add --claims-draw={outlier[0]}")
    setup = "; ".join([format_setup(result), *list_labels(result)])
    return "\n".join([*lines, "", fill(f"set-up: {setup}", 78), f"repeat: {result['command']}"])
