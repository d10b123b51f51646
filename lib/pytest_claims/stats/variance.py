"""The analysis of variance with which dependent values are refused."""

from collections.abc import Sequence

import numpy as np
from scipy.special import fdtrc

FALSE_REFUSAL_RATE = 1e-6


def do_groups_differ(strata: Sequence[np.ndarray], groups: Sequence[np.ndarray]) -> bool:
    """Return whether `groups`, which subdivide the values of `strata`, differ within a stratum."""
    total, within = (sum(part.var() * len(part) for part in parts) for parts in (strata, groups))
    between_freedom, within_freedom = len(groups) - len(strata), sum(map(len, groups)) - len(groups)
    if min(between_freedom, within_freedom) < 1 or not total > 1e-20 * sum(g @ g for g in groups):
        return False
    with np.errstate(divide="ignore"):
        ratio = (total - within) / between_freedom / (within / within_freedom)
    return bool(fdtrc(between_freedom, within_freedom, ratio) < FALSE_REFUSAL_RATE)
