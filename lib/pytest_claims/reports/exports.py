"""Figures and tables as files for a paper: PDF, CSV and LaTeX."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from pytest_claims.reports import drawing, text
from pytest_claims.verification.schema import FigureRecord, ResultRecord, TableRecord

# What pdfLaTeX needs in place of a character.
LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
LATEX |= {symbol: f"\\{symbol}" for symbol in "&%$#_{}"} | {s: f"{{{s}}}" for s in "[]*"}
LATEX |= {"<": "$<$", ">": "$>$", "|": "$|$", "−": "$-$", "–": "--", "′": "$'$", "’": "'"}
LATEX |= {"√": r"$\surd$", "‖": r"$\|$", "ε": r"$\varepsilon$", "≤": r"$\leq$", "≥": r"$\geq$"}
LATEX |= {"∞": r"$\infty$", "ℓ": r"$\ell$", "≈": r"$\approx$", "≠": r"$\neq$", "∈": r"$\in$"}
LATEX |= {symbol: f"$_{digit}$" for digit, symbol in enumerate("₀₁₂₃₄₅₆₇₈₉")}
for letter in "αβγδζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ":
    letter_name = unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")
    LATEX[letter] = f"$\\{letter_name.title() if letter.isupper() else letter_name.lower()}$"


def escape_latex(value: str) -> str:
    return "".join(LATEX.get(symbol, symbol) for symbol in " ".join(value.split()))


def escape_spreadsheet_cell(value: Any) -> Any:
    """A spreadsheet evaluates text that starts like a formula, unless a quote comes first."""
    is_formula = isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value)
    return f"'{value}" if is_formula and not re.fullmatch(r"-[\d.]+(e-?\d+)?", value) else value


def write_csv(file: Path, rows: Iterable[Iterable[Any]]) -> None:
    # With the byte-order mark, Excel reads it as UTF-8.
    with file.open("w", encoding="utf-8-sig", newline="") as stream:
        csv.writer(stream).writerows([*map(escape_spreadsheet_cell, row)] for row in rows)


def iterate_figure_rows(figure: FigureRecord) -> Iterator[Sequence[Any]]:
    """Columns that no curve has are left out."""
    band = "interval" if figure["axes"] == "matrix" else "band"
    headings: dict[Any, str] = {"x": figure["x"], "y": figure["y"]}
    headings |= {"error_low": "minus one standard error", "error_high": "plus one standard error"}
    headings |= {"low": f"{band} low", "high": f"{band} high"}
    curves: list[Any] = figure["curves"]
    keys = [key for key in headings if any(curve[key] for curve in curves)]
    yield ["curve", *(headings[key] for key in keys)]
    for curve in curves:
        columns = (curve[key] or [None] * len(curve["x"]) for key in keys)
        yield from ([curve["label"], *point] for point in zip(*columns, strict=True))


def iterate_table_rows(table: TableRecord) -> Iterator[Sequence[Any]]:
    """A column of measurements becomes three columns of numbers."""
    columns: list[list[Any]] = []
    for index, heading in enumerate(table["columns"]):
        columns.append([heading, *(row[index] for row in table["rows"])])
        if any(intervals := [row[index] for row in table["intervals"]]):
            for end, name in enumerate(("low", "high")):
                columns.append([f"{heading} {name}", *(pair and pair[end] for pair in intervals)])
    return zip(*columns, strict=True)


def render_latex(result: ResultRecord, table: TableRecord) -> str:
    """Return a tabular for `\\input`, after a definition of `\\claimcaption`."""
    lines = [" & ".join(map(escape_latex, table["columns"])) + r" \\", r"\hline"]
    for cells, values in zip(text.format_cells(table), table["rows"], strict=True):
        signed = [
            re.sub(r"(?<!e)-", "−", cell) if isinstance(value, int | float) else cell
            for cell, value in zip(cells, values, strict=True)
        ]
        lines.append(" & ".join(map(escape_latex, signed)) + r" \\")
    caption = rf"\gdef\claimcaption{{{escape_latex(text.format_caption(result, table))}}}%"
    begin = rf"\begin{{tabular}}{{{'l' * len(table['columns']) or 'l'}}}"
    return "\n".join([caption, begin, r"\hline", *lines, r"\hline", "\\end{tabular}%", ""])


def export_results(results: list[ResultRecord], directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    used_names: set[str] = set()

    def reserve_name(result: ResultRecord, suffix: str) -> str:
        control = "-control" if result["control"] else ""
        stem = re.sub(
            r"[^\w.-]+", "-", f"{result['id']}-{result['scale']}{control}{suffix}"
        ).lower()
        name = next(f"{stem}-{n}" for n in count(1) if f"{stem}-{n}" not in used_names)
        used_names.add(name)
        return name

    for result in results:
        for figure in result["figures"]:
            name = reserve_name(result, "")
            drawing.write_pdf(figure, directory / f"{name}.pdf")
            write_csv(directory / f"{name}.csv", iterate_figure_rows(figure))
        for table in result["tables"]:
            name = reserve_name(result, "-table")
            write_csv(directory / f"{name}.csv", iterate_table_rows(table))
            (directory / f"{name}.tex").write_text(render_latex(result, table), encoding="utf-8")
