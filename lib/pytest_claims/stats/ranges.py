"""The range in which a claim expects a quantity. Both ends belong to it."""

from dataclasses import dataclass
from math import inf


@dataclass(frozen=True)
class Range:
    low: float
    high: float

    def __post_init__(self) -> None:
        if not self.low <= self.high or (self.low, self.high) == (-inf, inf):
            raise ValueError(
                f"a range needs low ≤ high and one finite end, not [{self.low}, {self.high}]"
            )


def between(low: float, high: float) -> Range:
    """Return the range from `low` to `high`."""
    return Range(float(low), float(high))


def near(centre: float, tolerance: float | None = None, *, rel: float | None = None) -> Range:
    """Return `centre` ± `tolerance`, or ± `rel` × |centre|. Of the two, the larger holds."""
    if tolerance is None and rel is None:
        raise TypeError("near needs a tolerance, or a relative one as rel=")
    widths = [w for w in (tolerance, rel and rel * abs(centre)) if w is not None]
    width = max(widths) if min(widths) >= 0 else min(widths)
    return between(centre - width, centre + width)


def at_least(low: float) -> Range:
    """Return the range from `low` upwards."""
    return between(low, inf)


def at_most(high: float) -> Range:
    """Return the range from `high` downwards."""
    return between(-inf, high)
