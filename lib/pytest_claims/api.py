"""The names that claims import from `pytest_claims`."""

from pytest_claims.cache.declarations import cacheable
from pytest_claims.plugin.declarations import claim, control, experiment
from pytest_claims.runs.runs import Run, Runs
from pytest_claims.runs.session import Session
from pytest_claims.runs.sweeps import Grid, Sweep, SweepResult
from pytest_claims.setups.fields import changed
from pytest_claims.stats.curves import Curve
from pytest_claims.stats.fits import Fit, exponent, slope
from pytest_claims.stats.means import contrast, mean
from pytest_claims.stats.measurements import Measurement, exact
from pytest_claims.stats.propagation import derived
from pytest_claims.stats.proportions import proportion
from pytest_claims.stats.quantiles import quantile
from pytest_claims.stats.ranges import Range, at_least, at_most, between, near
from pytest_claims.verification.schema import Verdict
from pytest_claims.verification.verify import Verify

__all__ = [
    "Curve", "Fit", "Grid", "Measurement", "Range", "Run", "Runs", "Session", "Sweep",
    "SweepResult", "Verdict", "Verify", "at_least", "at_most", "between", "cacheable", "changed",
    "claim", "contrast", "control", "derived", "exact", "experiment", "exponent", "mean", "near",
    "proportion", "quantile", "slope",
]  # fmt: skip
