"""How often the intervals that assume normal noise miss on real runs, for docs/error-rates.md.

python scripts/measure_real_noise.py FIRST_SEED LAST_SEED [pytest options]

The runs of all seeds form a pool for each group of each check. A trial draws the check's groups
from their pools with replacement, and misses if any of its looks excludes the pools' own value.
"""

import inspect
import sys
from collections import defaultdict

import numpy as np
import pytest
from joblib import Parallel, delayed
from scipy.stats import skew

from pytest_claims import Fit, Verify, contrast
from pytest_claims.plugin.claim_item import CLAIM_ITEM
from pytest_claims.stats.measurements import NORMAL

TRIAL_COUNT = 4000
EFFORTS = (1, 2, 4)


class MeasurementCollector:
    """Collects the measurements that assume normal noise, by claim and check index."""

    def __init__(self):
        self.measurements = defaultdict(list)

    def pytest_sessionfinish(self, session):
        for claim_item in (item.stash[CLAIM_ITEM] for item in session.items):
            for index, check in enumerate(claim_item.verify.get_merged_checks()):
                if NORMAL in check.measurement.assumptions:
                    self.measurements[claim_item.id, index].append(check.measurement)


def get_linear_form(measurement):
    """Return the groups and the weights behind a mean, a fit, a contrast or a function of one."""
    variables = inspect.getclosurevars(measurement.projection).nonlocals
    if "measurements" in variables:  # The claims apply only monotone functions to one contrast.
        (contrast_measurement,) = variables["measurements"]
        return get_linear_form(contrast_measurement)
    is_fit = isinstance(measurement, Fit)
    groups = map(measurement.transform, measurement.groups) if is_fit else measurement.samples
    return list(groups), variables["weights"]


def count_misses(forms):
    """Return the number of trials that miss, and the largest absolute skewness of a pool."""
    weights, groups_by_size = forms[0][1], list(zip(*(groups for groups, _ in forms), strict=True))
    pools = [np.concatenate(groups) for groups in groups_by_size]
    counts = [min(map(len, groups)) for groups in groups_by_size]
    truth = contrast(pools, weights).estimate
    rng, alpha, miss_count = np.random.default_rng(0), Verify().alpha, 0
    for _ in range(TRIAL_COUNT):
        draws = [rng.choice(pool, n * EFFORTS[-1]) for pool, n in zip(pools, counts, strict=True)]
        for effort in EFFORTS:
            groups = [values[: n * effort] for values, n in zip(draws, counts, strict=True)]
            measurement = contrast(groups, weights, assume="normal")
            # Equal values give an error, and no verdict.
            low, high = measurement.interval(alpha) if measurement.draws else (truth, truth)
            if not low <= truth <= high:
                miss_count += 1
                break
    return miss_count, max(abs(skew(pool)) for pool in pools)


if __name__ == "__main__":
    first_seed, last_seed, *options = sys.argv[1:]
    collector = MeasurementCollector()
    for seed in range(int(first_seed), int(last_seed) + 1):
        pytest.main([f"--claims-seed={seed}", *options], plugins=[collector])
    forms_by_check = {
        check: [*map(get_linear_form, measurements)]
        for check, measurements in collector.measurements.items()
    }
    results = Parallel(-1)(map(delayed(count_misses), forms_by_check.values()))
    for (claim_id, index), (miss_count, skewness) in zip(forms_by_check, results, strict=True):
        print(f"{claim_id}[{index}]: {miss_count} of {TRIAL_COUNT}; skewness {skewness:.2f}")
