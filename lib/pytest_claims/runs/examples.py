"""Measurements on inputs that Hypothesis generates."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self
from unittest.mock import patch

import numpy as np

from pytest_claims.stats.measurements import Measurement, create_invalid_measurement, exact

INPUTS_KEY = "<inputs>"


def measure_examples(
    count: int,
    strategy: Callable[[], Any],
    measure: Callable[[Any], dict[str, Any]],
    rng: np.random.Generator,
) -> dict[str, Any]:
    import hypothesis
    from hypothesis.internal.conjecture import providers

    examples, rows = [], []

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
    def record_example(example: Any) -> None:
        rows.append({name: float(value) for name, value in measure(example).items()})
        examples.append(example)

    # Hypothesis would mix in the constants of whichever local modules this process has imported.
    providers.CONSTANTS_CACHE.cache.clear()
    with patch.object(providers, "_get_local_constants", providers.Constants):
        record_example()
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: np.array([row.get(name, np.nan) for row in rows]) for name in names}
    # Only an extreme is ever shown, and printing every input would cost more than measuring it.
    extremes = {
        index for column in columns.values() for index in (column.argmin(), column.argmax())
    }
    inputs = [repr(example)[:2000] if i in extremes else "" for i, example in enumerate(examples)]
    return columns | {INPUTS_KEY: inputs}


@dataclass(frozen=True)
class Examples:
    """Each measured quantity, by example. An extreme is exact, and names its input."""

    columns: dict[str, np.ndarray]

    @classmethod
    def concatenate(cls, parts: Sequence[Mapping[str, np.ndarray]]) -> Self:
        return cls({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})

    def smallest(self, name: str) -> Measurement:
        """Return the minimum of the quantity `name`."""
        return self.get_measurement(name, int(self.columns[name].argmin()), "minimum")

    def largest(self, name: str) -> Measurement:
        """Return the maximum of the quantity `name`."""
        return self.get_measurement(name, int(self.columns[name].argmax()), "maximum")

    def get_measurement(self, name: str, index: int, statistic: str) -> Measurement:
        values, witness = self.columns[name], str(self.columns[INPUTS_KEY][index])
        if np.isnan(values[index]):
            return create_invalid_measurement(f"{name} is NaN or missing on {witness}")
        return exact(values[index], len(values), witness, statistic)
