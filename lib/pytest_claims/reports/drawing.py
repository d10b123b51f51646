"""Figures as SVG and PDF. Their size suits one column of a two-column page."""

import os
from io import StringIO
from math import ceil
from pathlib import Path
from textwrap import fill
from typing import Any
from unittest.mock import patch

import numpy as np
from markupsafe import Markup

from pytest_claims.reports.text import format_number
from pytest_claims.verification.schema import CurveRecord, FigureRecord

# Jupyter names a backend that may not be installed here, and no backend is needed.
with patch.dict(os.environ, MPLBACKEND=""):
    import matplotlib.style
    from matplotlib.figure import Figure

# Readable on light and dark pages, and distinct for colour-blind readers.
COLOURS = ("#2a8fd8", "#e07b1a", "#1fa37a", "#cc6fae", "#8c8c8c", "#a39a12")
MARKERS = "os^"
# Stands for the page's text colour while matplotlib draws.
TEXT_COLOUR = "#010203"
WIDTH_INCHES, PANELS_PER_ROW = 4.6, 3
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "claims",
    "pdf.fonttype": 42,
    "text.parse_math": False,
    "font.size": 10,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    **dict.fromkeys(["text.color", "axes.labelcolor", "axes.edgecolor"], TEXT_COLOUR),
    **dict.fromkeys(["xtick.color", "ytick.color"], TEXT_COLOUR),
}
LINE_STYLES: dict[str, dict[str, Any]] = {
    "points": {"markersize": 4, "linestyle": ""},
    "dots": {"marker": ".", "markersize": 2.5, "linestyle": ""},
    "line": {"marker": "", "linewidth": 1.6},
    "dashed": {"marker": "", "linewidth": 1.2, "linestyle": "--"},
}


def draw_curve(axes: Any, curve: CurveRecord, index: int) -> Any:
    x, y = np.array(curve["x"], float), np.array(curve["y"], float)
    colour, marker = COLOURS[index % len(COLOURS)], MARKERS[index // len(COLOURS) % len(MARKERS)]
    if curve["low"] and curve["high"]:
        band = np.array([curve["low"], curve["high"]], float)
        axes.fill_between(x, *band, color=colour, alpha=0.25, linewidth=0)
    if curve["error_low"] and curve["error_high"]:
        bars = np.array([curve["error_low"], curve["error_high"]], float)
        axes.errorbar(x, y, np.abs(bars - y), fmt="none", color=colour, linewidth=1, capsize=2.5)
    return axes.plot(x, y, color=colour, **{"marker": marker} | LINE_STYLES[curve["style"]])[0]


def set_scales(axes: Any, record: Any, *, is_panel: bool) -> None:
    for name in {"loglog": "xy", "semilogx": "x"}.get(record["axes"], ""):
        # A logarithmic axis would hide these points.
        if any((np.array(curve[name], float) <= 0).any() for curve in record["curves"]):
            continue
        axes.set(**{f"{name}scale": "log"})
        axis = axes.xaxis if name == "x" else axes.yaxis
        decades = np.ptp(np.log10(axis.get_view_interval()))
        if decades < (1 if is_panel and name == "x" else 2):
            axis.set_major_locator(matplotlib.ticker.LogLocator(subs=(1, 2, 5)))
        # The default ticks need mathtext, which is off so that users' labels stay text.
        axis.set_major_formatter(lambda value, _: format_number(value))
        axis.set_minor_formatter(matplotlib.ticker.NullFormatter())
    if record["axes"] == "equal":
        axes.set_aspect("equal")


def plot_curves(record: FigureRecord) -> Figure:
    """The legend names the curves without a panel. Panels share their axes, and have titles."""
    shared = [curve for curve in record["curves"] if not curve["panel"]]
    panels = list(dict.fromkeys(curve["panel"] for curve in record["curves"] if curve["panel"]))
    column_count = min(len(panels), PANELS_PER_ROW) or 1
    row_count = ceil(len(panels) / column_count) or 1
    height = (1.3 * row_count + 0.9 if len(panels) > 1 else 3.3) + 0.19 * len(shared)
    figure = Figure(figsize=(WIDTH_INCHES, height), layout="constrained")
    grid = figure.subplots(row_count, column_count, sharex=True, sharey=True, squeeze=False).ravel()
    for axes, panel in zip(grid, panels or [""], strict=False):
        lines = [draw_curve(axes, curve, index) for index, curve in enumerate(shared)]
        own_curves = [curve for curve in record["curves"] if panel and curve["panel"] == panel]
        for index, curve in enumerate(own_curves, len(shared)):
            draw_curve(axes, curve, index)
        axes.set_title(fill(panel, 60 // column_count), fontsize=9)
        axes.tick_params(labelsize=8 if panels else None)
    set_scales(grid[0], record, is_panel=len(panels) > 1)
    for index in range(len(panels) or 1, len(grid)):
        grid[index].remove()
        grid[index - column_count].tick_params(labelbottom=True)
    for axes in grid[: len(panels) or 1][-column_count:]:
        axes.set_xlabel(record["x"])
    # A label beside a single row of panels would be longer than they are high.
    set_label = figure.suptitle if len(panels) > 1 else grid[0].set_ylabel
    set_label(fill(record["y"], 55 if len(panels) > 1 else 36), fontsize="medium")
    if shared:
        labels = [fill(curve["label"], 58) for curve in shared]
        figure.legend(lines, labels, loc="outside lower left", frameon=False, fontsize=9)
    return figure


def plot_matrix(record: FigureRecord) -> Figure:
    """Each curve is a row. A cell whose interval excludes 0 is printed in bold."""
    curves = record["curves"]
    figure = Figure(figsize=(WIDTH_INCHES, 1 + 0.3 * len(curves)), layout="constrained")
    axes = figure.subplots()
    values = np.array([curve["y"] for curve in curves], float)
    axes.pcolormesh(values, cmap="RdBu", vmin=-1, vmax=1, edgecolors="white", linewidth=1)
    for (row, column), value in np.ndenumerate(values):
        lows, highs = curves[row]["low"], curves[row]["high"]
        is_decided = lows and highs and ((lows[column] or 0) > 0 or (highs[column] or 0) < 0)
        style: dict[str, Any] = {"color": "white" if abs(value) > 0.6 else "black", "fontsize": 9}
        style |= {"weight": "bold" if is_decided else "normal", "ha": "center", "va": "center"}
        axes.text(column + 0.5, row + 0.5, "" if np.isnan(value) else f"{value:.2f}", **style)
    axes.set_xticks(np.arange(values.shape[1]) + 0.5, curves[0]["x"], fontsize=8)
    axes.set_yticks(np.arange(len(curves)) + 0.5, [curve["label"] for curve in curves], fontsize=9)
    axes.set(xlabel=record["x"], ylim=(len(curves), 0), frame_on=False)
    axes.set_title(record["y"], fontsize=9)
    axes.tick_params(length=0)
    return figure


def plot_figure(record: FigureRecord) -> Figure:
    is_matrix = record["axes"] == "matrix" and record["curves"]
    return plot_matrix(record) if is_matrix else plot_curves(record)


def render_svg(record: FigureRecord) -> Markup:
    buffer, metadata = StringIO(), dict.fromkeys(["Creator", "Date", "Format", "Type"])
    with matplotlib.style.context(["default", STYLE]):
        plot_figure(record).savefig(buffer, format="svg", transparent=True, metadata=metadata)
    svg = buffer.getvalue()
    return Markup(svg[svg.index("<svg") :].replace(TEXT_COLOUR, "currentColor"))


def write_pdf(record: FigureRecord, file: Path) -> None:
    """Write black text in embedded TrueType fonts, as publishers require."""
    style = {name: "black" if value == TEXT_COLOUR else value for name, value in STYLE.items()}
    metadata = dict.fromkeys(["Creator", "Producer", "CreationDate"])
    with matplotlib.style.context(["default", style]):
        plot_figure(record).savefig(file, metadata=metadata)
