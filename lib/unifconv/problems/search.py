"""Find the dimension at which a predicate becomes true."""

from bisect import bisect_left
from collections.abc import Callable

import numpy as np

MAX_DIMENSION = 2**40


def find_min_dimension(
    predicate: Callable[[int, np.random.Generator], bool], rng: np.random.Generator
) -> int:
    """Return the D at which `predicate(D, generator)` turns true, by bisection.

    Every D gets the same generator, so the draw is one sample that gains coordinates.
    """
    seed = rng.integers(2**63)

    def evaluate_predicate(dimension: int) -> bool:
        return bool(predicate(dimension, np.random.default_rng(seed)))

    high = 256
    while not evaluate_predicate(high):
        if (high := 2 * high) > MAX_DIMENSION:
            raise ValueError(f"no dimension up to {MAX_DIMENSION:,} is large enough")
    return bisect_left(
        range(high), True, lo=1 if high == 256 else high // 2, key=evaluate_predicate
    )
