"""Straight lines through the means of independent replicates.

The variance comes from the replicates at each x. Residuals would mistake curvature for noise.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pytest_claims.stats.curves import Curve
from pytest_claims.stats.means import contrast, to_sample
from pytest_claims.stats.measurements import Assume, Measurement, create_invalid_measurement


@dataclass(frozen=True, kw_only=True, eq=False)
class Fit(Measurement):
    """A least-squares slope. `groups` holds the values at each `x`; `is_log` applies to both."""

    x: np.ndarray
    groups: list[np.ndarray] = field(repr=False)
    is_log: bool

    def transform(self, values: np.ndarray) -> np.ndarray:
        return np.log(values) if self.is_log else values

    def invert(self, values: ArrayLike) -> np.ndarray:
        return np.exp(values) if self.is_log else np.asarray(values)

    @property
    def means(self) -> np.ndarray:
        """The mean at each x: the geometric one for an exponent."""
        return self.invert([self.transform(group).mean() for group in self.groups])

    def steps(self) -> dict[tuple[float, float], "Fit"]:
        """Return the local slope between each x and the next."""
        points = zip(self.x, self.groups, strict=True)
        return {
            (first[0], second[0]): fit_line(dict([first, second]), self.assumptions, self.is_log, 2)
            for first, second in pairwise(points)
        }

    def curve(self, label: str) -> Curve:
        """Return the means as points, with their standard errors and the band of the slope."""
        if np.isfinite(self.estimate):
            label += f" (slope {self.estimate:.2f})"
        means, groups = self.transform(self.means), map(self.transform, self.groups)
        errors = [g.std(ddof=1) / len(g) ** 0.5 if len(g) > 1 else np.nan for g in groups]
        low, high = self.invert(means - errors), self.invert(means + errors)
        return FitCurve(
            label, self.x, self.means, "points", error_low=low, error_high=high, fit=self
        )

    def reference(self, label: str, slope: float) -> Curve:
        """Return a dashed line of the given `slope` through the first mean."""
        x = self.transform(self.x)
        y = self.invert(self.transform(self.means[0]) + slope * (x - x[0]))
        return Curve(f"{label}: slope {slope:g} only, at our level", self.x, y, "dashed")


@dataclass(frozen=True, kw_only=True)
class FitCurve(Curve):
    fit: Fit

    def compute_band(self, alpha: float) -> tuple[ArrayLike | None, ArrayLike | None]:
        """Return the lines through the centre of the means that the slope's interval allows."""
        fit = self.fit
        if not (np.isfinite(fit.estimate) and np.isfinite(slopes := fit.interval(alpha)).all()):
            return None, None
        x, centre = fit.transform(fit.x), fit.transform(fit.means).mean()
        low, high = fit.invert(centre + np.sort(np.outer(slopes, x - x.mean()), axis=0))
        return low, high


def fit_line(
    replicates: Mapping[Any, ArrayLike], assume: Assume, is_log: bool, min_size_count: int = 3
) -> Fit:
    keys = sorted(replicates)
    x, groups = np.array(keys, float), [np.atleast_1d(to_sample(replicates[key])) for key in keys]
    if x.ndim > 1:
        measurement = create_invalid_measurement(
            f"a fit needs one number as each key, not {keys[0]}; choose one axis"
        )
    elif len(x) < min_size_count:
        measurement = create_invalid_measurement(
            f"a fit needs {min_size_count} sizes or more, not {len(x)}"
        )
    elif is_log and any(np.any(values <= 0) for values in (x, *groups)):
        measurement = create_invalid_measurement(
            "a fit takes the logarithm of a value that is zero or negative"
        )
    else:
        abscissas, *ordinates = (np.log(values) if is_log else values for values in (x, *groups))
        offsets = abscissas - abscissas.mean()
        measurement = contrast(ordinates, offsets / sum(offsets**2), assume=assume)
    fields: dict[str, Any] = vars(measurement) | {"draws": sum(map(len, groups))}
    fields["samples"] = tuple(groups) if measurement.samples else ()
    return Fit(**fields, x=x, groups=groups, is_log=is_log)


def slope(replicates: Mapping[Any, ArrayLike], *, assume: Assume = ()) -> Fit:
    """Return the slope of y against x.

    Args:
        replicates: {x: independent values of y}, for three values of x or more.
        assume: As in `contrast`.
    """
    return fit_line(replicates, assume, is_log=False)


def exponent(replicates: Mapping[Any, ArrayLike], *, assume: Assume = ()) -> Fit:
    """Return the a in y ∝ xᵃ. The arguments are as in `slope`; assumptions concern ln y."""
    return fit_line(replicates, assume, is_log=True)
