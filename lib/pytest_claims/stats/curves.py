"""The data of one curve in a figure."""

from dataclasses import dataclass
from typing import Literal

from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Curve:
    """Values to draw.

    Attributes:
        low, high: The edges of a band around the curve.
        error_low, error_high: The ends of each point's error bar, one standard error away.
        panel: The title of the subplot. A curve without one is drawn in every subplot.
    """

    label: str
    x: ArrayLike
    y: ArrayLike
    style: Literal["points", "line", "dashed", "dots"] = "line"
    low: ArrayLike | None = None
    high: ArrayLike | None = None
    error_low: ArrayLike | None = None
    error_high: ArrayLike | None = None
    panel: str | None = None

    def compute_band(self, alpha: float) -> tuple[ArrayLike | None, ArrayLike | None]:
        return self.low, self.high
