"""Typeset statements and gauges for the HTML report."""

import re
from typing import NamedTuple

from markupsafe import Markup, escape

from pytest_claims.verification.schema import CheckRecord

SUBSCRIPT = re.compile(r"(?<![\w/.-])([^\W\d_]̂?)_(unif-alg|[^\W_]+)(?![\w(]*_)")
SUPERSCRIPT = re.compile(r"\^(?:\{([^{}]*)\}|([−-]?\d+(?:\.\d+)?|\w))")
GAUGE_MARGIN_PERCENT = 12


class Gauge(NamedTuple):
    """Positions on a strip, in percent of its width. `ticks` maps positions to values."""

    expected_low: float
    expected_high: float
    low: float
    high: float
    estimate: float
    ticks: dict[float, float]


def typeset(statement: str) -> Markup:
    """Set ε_gen and m^0.5 with real subscripts and superscripts. Everything else stays text."""
    html = SUBSCRIPT.sub(r"\1<sub>\2</sub>", str(escape(statement)))
    return Markup(SUPERSCRIPT.sub(lambda match: f"<sup>{match[1] or match[2]}</sup>", html))


def build_gauge(check: CheckRecord) -> Gauge:
    values = [
        v for v in (*check["interval"], *check["expected"], check["estimate"]) if v is not None
    ]
    minimum, span = min(values), max(values) - min(values)

    def get_position(value: float | None, open_end: float = 0) -> float:
        if value is None:
            return open_end
        fraction = (value - minimum) / span if span else 0.5
        return round(GAUGE_MARGIN_PERCENT + (100 - 2 * GAUGE_MARGIN_PERCENT) * fraction, 2)

    return Gauge(
        expected_low=get_position(check["expected"][0]),
        expected_high=get_position(check["expected"][1], open_end=100),
        low=get_position(check["interval"][0]),
        high=get_position(check["interval"][1], open_end=100),
        estimate=get_position(check["estimate"]),
        ticks={get_position(value): value for value in (minimum, minimum + span)},
    )
