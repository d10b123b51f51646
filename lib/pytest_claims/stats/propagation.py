"""Intervals for functions of measurements."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product

import numpy as np

from pytest_claims.stats.measurements import (
    UNBOUNDED,
    Interval,
    Measurement,
    SupportsInterval,
    create_invalid_measurement,
    to_measurement,
)

MAX_PART_COUNT = 10
GRID_POINT_COUNT = 256
REFINEMENT_STEPS = 40
POLE_ADVICE = "the function has a pole, or no value, inside the intervals of its arguments"


def derived(function: Callable[..., float], *parts: SupportsInterval) -> Measurement:
    """Return the range of `function` over the intervals of `parts`, which may be dependent."""
    if not 1 <= len(parts) <= MAX_PART_COUNT:
        return create_invalid_measurement(
            f"derived() takes 1 to {MAX_PART_COUNT} measurements; for a sum use contrast()"
        )
    if not all(isinstance(part, SupportsInterval) for part in parts):
        return create_invalid_measurement("derived() takes measurements; wrap a number in exact()")
    measurements = [to_measurement(part) for part in parts]

    def compute_interval(alpha: float, factor: float) -> Interval:
        box = np.array([part.project_interval(alpha / len(parts), factor) for part in measurements])
        return find_extremes(function, box) if np.isfinite(box).all() else UNBOUNDED

    advice = [POLE_ADVICE, *(part.advice for part in measurements if part.advice)]
    return Measurement(
        evaluate_safely(function, [part.estimate for part in measurements]),
        max(part.draws for part in measurements),
        partial(compute_interval, factor=1),
        assumptions=tuple(dict.fromkeys(a for part in measurements for a in part.assumptions)),
        projection=compute_interval,
        advice=", or ".join(dict.fromkeys(advice)),
        is_count=any(part.is_count for part in measurements),
        samples=tuple(sample for part in measurements for sample in part.samples),
    )


def evaluate_safely(function: Callable[..., float], point: Sequence[float]) -> float:
    """Return NaN where `function` has no real value."""
    try:
        with np.errstate(all="ignore"):
            value = function(*point)
    except (ArithmeticError, ValueError):
        return np.nan
    return np.nan if isinstance(value, complex) else float(value)


def evaluate_grid(
    function: Callable[..., float], box: np.ndarray, step_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return a grid over `box`, with 0 on each axis that crosses it, and the values there."""
    axes = [
        sorted({*np.linspace(low, high, step_count).tolist(), min(max(0, low), high)})
        for low, high in box
    ]
    points = list(product(*axes))
    return np.array(points), np.array([evaluate_safely(function, point) for point in points])


def find_extremes(function: Callable[..., float], box: np.ndarray) -> Interval:
    """Search a grid, and refine it around its best points. Values that diverge indicate a pole."""
    step_count = max(2, round(GRID_POINT_COUNT ** (1 / len(box))))
    local_step_count = 5 if len(box) < 3 else 3 if len(box) < 6 else 2
    points, values = evaluate_grid(function, box, step_count)
    if not np.isfinite(values).all():
        return UNBOUNDED
    extremes = []
    for sign in (-1, 1):
        best_point, history = points[np.argmax(sign * values)], [np.max(sign * values)]
        radius = np.ptp(box, axis=1) / (step_count - 1)
        for _ in range(REFINEMENT_STEPS):
            local_box = np.clip(
                np.c_[best_point - radius, best_point + radius], box[:, :1], box[:, 1:]
            )
            local_points, local_values = evaluate_grid(function, local_box, local_step_count)
            if not np.isfinite(local_values).all():
                return UNBOUNDED
            if np.max(sign * local_values) > history[-1]:
                best_point = local_points[np.argmax(sign * local_values)]
            history.append(max(history[-1], np.max(sign * local_values)))
            radius /= 2
            is_corner = (best_point[:, None] == box).any(axis=1).all()
            if is_corner and len(history) > 10 and history[-1] == history[0]:
                break  # As for any monotone function.
        recent_gain = history[-1] - history[-8]
        if recent_gain > 1e-3 * np.ptp(values) + 1e-12 * abs(history[0]):
            return UNBOUNDED
        extremes.append(float(sign * (history[-1] + recent_gain)))
    return extremes[0], extremes[1]
