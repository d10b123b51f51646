"""Exact confidence limits for a rate."""

from typing import Any

import numpy as np
from scipy.special import betaincinv


def compute_binomial_limits(hits: Any, trials: Any, alpha: float) -> tuple[Any, Any]:
    """Return Clopper and Pearson's lower and upper limit. Each misses with probability ≤ alpha."""
    low = np.where(hits > 0, betaincinv(hits, trials - hits + 1, alpha), 0)
    return low, np.where(hits < trials, betaincinv(hits + 1, trials - hits, 1 - alpha), 1)
