"""Measurements on inputs that Hypothesis generates."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import numpy as np

from pytest_claims.measurements import Measurement, exact, unusable

INPUTS = "<inputs>"


def explore(
    count: int,
    strategy: Callable[[], Any],
    measure: Callable[[Any], dict[str, Any]],
    rng: np.random.Generator,
) -> dict[str, Any]:
    import hypothesis
    from hypothesis.internal.conjecture import providers

    rows = []

    @hypothesis.seed(int(rng.integers(2**63)))
    @hypothesis.settings(
        max_examples=count,
        database=None,
        deadline=None,
        derandomize=False,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(strategy())
    def record(example: Any) -> None:
        values = {name: float(value) for name, value in measure(example).items()}
        rows.append(values | {INPUTS: example})

    # Hypothesis would mix in the constants of whichever local modules this process has imported.
    providers.CONSTANTS_CACHE.cache.clear()
    with patch.object(providers, "_get_local_constants", providers.Constants):
        record()
    columns = {name: np.array([row[name] for row in rows]) for name in rows[0] if name != INPUTS}
    # Only an extreme is ever shown, and printing every input would cost more than measuring it.
    extremes = {int(find(each)) for each in columns.values() for find in (np.argmin, np.argmax)}
    inputs = [repr(row[INPUTS])[:2000] if i in extremes else "" for i, row in enumerate(rows)]
    return columns | {INPUTS: inputs}


@dataclass(frozen=True)
class Examples:
    """Each measured quantity, by example. Extremes are exact, and name the input behind them."""

    columns: dict[str, np.ndarray]

    def smallest(self, name: str) -> Measurement:
        return self._at(name, int(self.columns[name].argmin()))

    def largest(self, name: str) -> Measurement:
        return self._at(name, int(self.columns[name].argmax()))

    def _at(self, name: str, index: int) -> Measurement:
        values, witness = self.columns[name], str(self.columns[INPUTS][index])
        if np.isnan(values[index]):
            return unusable(f"NaN on {witness}")
        return exact(values[index], len(values), witness)
