"""The table at the end of a session, for 80 columns."""

import codecs
import sys
import textwrap
import unicodedata
from collections.abc import Iterator
from io import TextIOWrapper
from itertools import groupby, zip_longest
from typing import Any

from pytest_claims.reports import text
from pytest_claims.verification.schema import CheckRecord, ResultRecord, TableRecord, Verdict

WIDTH = 80
EXPECTED_COLUMN, MEASURED_COLUMN = 36, 52
COLOURS = {"good": "green", "warn": "yellow", "bad": "red"}
ASCII_SYMBOLS = {"≥": ">=", "≤": "<=", "≠": "!=", "≈": "~", "−": "-", "–": "-", "′": "'", "’": "'"}
ASCII_SYMBOLS |= {"‖": "||", "√": "sqrt ", "∞": "inf", "±": "+-", "÷": "/", "×": "x", "·": "*"}
ASCII_SYMBOLS |= {"∈": "in", "\u0302": "^"}
# A line, with the result whose verdict it states.
Line = tuple[str, ResultRecord | None]


def encode_as_ascii(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)

    def spell_out(symbol: str) -> str:
        name = unicodedata.name(symbol, "").lower()
        base = unicodedata.normalize("NFKD", symbol).encode("ascii", "ignore").decode()
        greek_name = name.split()[-1] if name.startswith("greek") else ""
        return ASCII_SYMBOLS.get(symbol, base or greek_name or f"\\u{ord(symbol):04x}")

    return "".join(map(spell_out, error.object[error.start : error.end])), error.end


def enable_ascii_fallback() -> None:
    """pytest would escape a whole message, line breaks too, for one symbol that it cannot print."""
    codecs.register_error("claims", encode_as_ascii)
    if isinstance(sys.__stdout__, TextIOWrapper) and "utf" not in sys.__stdout__.encoding.lower():
        sys.__stdout__.reconfigure(encoding="ascii", errors="claims")


def wrap(line: str, width: int, **indents: Any) -> list[str]:
    """Spell the symbols out first if the terminal lacks them, so that the columns stay aligned."""
    if getattr(sys.__stdout__, "errors", None) == "claims":
        line = line.encode("ascii", "claims").decode()
    return textwrap.wrap(line, width, break_on_hyphens=False, **indents)


def fill(line: str, width: int, **indents: Any) -> str:
    return "\n".join(wrap(line, width, **indents))


def pad_cell(cell: str, width: int) -> str:
    return cell + " " * (width - sum(not unicodedata.combining(symbol) for symbol in cell))


def format_row(name: str, expected: str, measured: str, indent: str = "    ") -> str:
    """Each cell wraps within its own column."""
    expected_width = MEASURED_COLUMN - EXPECTED_COLUMN
    rows = zip_longest(
        wrap(name, EXPECTED_COLUMN - 2, initial_indent=indent, subsequent_indent=indent + "  "),
        wrap(expected, expected_width - 1),
        wrap(measured, WIDTH - MEASURED_COLUMN),
        fillvalue="",
    )
    return "\n".join(
        f"{pad_cell(first, EXPECTED_COLUMN)}{pad_cell(second, expected_width)}{third}".rstrip()
        for first, second, third in rows
    )


def format_paragraph(paragraph: str) -> str:
    return fill(paragraph, WIDTH, initial_indent="    ", subsequent_indent="    ")


def format_check(check: CheckRecord, *, is_verbose: bool) -> str:
    name, measured = check["name"], text.format_measured(check)
    expected = text.format_expected(check)
    if is_verbose and check["paper"] is not None:
        expected += f" ({text.describe_range(check)})"
    if is_verbose and check["verdict"] != Verdict.REPRODUCED:
        measured += f" {check['verdict']}"
    return format_row(name, expected, measured)


def format_table(result: ResultRecord, table: TableRecord) -> Iterator[str]:
    """A row whose last cells are empty sets only the width of the first column."""
    yield format_paragraph(text.format_caption(result, table))
    if not table["columns"]:
        return
    rows = [table["columns"], *text.format_cells(table)]
    full_rows = [rows[0], *(row for row in rows if row[-1])]
    widths = [max(map(len, column)) for column in zip(*full_rows, strict=True)]
    widths[0] = max(len(row[0]) for row in rows)
    for row in rows:
        line = "  " + " ".join(map(pad_cell, row, widths))
        yield fill(line, WIDTH, subsequent_indent=" " * (widths[0] + 3))


def format_claim(result: ResultRecord, *, is_verbose: bool) -> Iterator[Line]:
    labels = "; ".join(text.list_labels(result))
    verdict = f"{result['verdict']} ({labels})" if labels else result["verdict"]
    name = f"  {result['id']} ".ljust(EXPECTED_COLUMN)
    yield fill(verdict, WIDTH, initial_indent=name, subsequent_indent=" " * EXPECTED_COLUMN), result
    details: list[str] = []
    if is_verbose:
        deviations = text.format_deviations(result)
        paragraphs = result["statement"], deviations and f"ran on: {deviations}"
        details += map(format_paragraph, filter(None, paragraphs))
    checks = result["checks"] if is_verbose else filter(None, [text.get_headline_check(result)])
    details += [format_check(check, is_verbose=is_verbose) for check in checks]
    details += [line for table in result["tables"] for line in format_table(result, table)]
    if result["reason"] and (result["failed"] or not result["control"]):
        details.append(format_paragraph(result["reason"]))
    elif result["note"] and not result["control"]:
        details.append(format_paragraph(result["note"]))
    yield from ((line, None) for line in details)


def format_summary(results: list[ResultRecord], *, is_verbose: bool) -> Iterator[Line]:
    for scale in dict.fromkeys(result["scale"] for result in results):
        heading = f"measured [{text.format_level(results[0])} interval]"
        yield format_row(f"claim ({scale} scale)", "expected", heading, indent=""), None
        scale_results = (result for result in results if result["scale"] == scale)
        for title, section in groupby(scale_results, key=lambda result: result["section"]["title"]):
            yield "\n" + fill(title, WIDTH), None
            for result in section:
                yield from format_claim(result, is_verbose=is_verbose)
        yield "", None
    counts = ", ".join(f"{n} {verdict}" for verdict, n in text.count_verdicts(results).items())
    is_reduced = any(result["reduced"] for result in results)
    yield (
        fill(counts + is_reduced * " (reduced: on a smaller set-up than the paper's)", WIDTH),
        None,
    )
