"""The paper's mirrors, ready for `Learner`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

Mirror = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def negate(coordinates: Any, *, flip_labels: bool = False) -> Mirror:
    """Return a mirror that negates some coordinates of every point.

    Args:
        coordinates: A slice, indices or a mask of the columns of `x`.
        flip_labels: Whether to negate the labels too, which must then be ±1.
    """
    return partial(_negate, coordinates, flip_labels)


def _negate(coordinates: Any, flip: bool, x: np.ndarray, y: np.ndarray) -> tuple[Any, Any]:
    x = np.array(x)
    if not x[:, coordinates].size:
        raise ValueError(f"coordinates={coordinates} selects none of the {x.shape[1]} columns")
    x[:, coordinates] *= -1
    return x, -y if flip else y


def swap_spheres(inner: float, outer: float, labels: tuple[Any, Any] = (0, 1)) -> Mirror:
    """Return a mirror that moves each point along its ray to the other sphere and label.

    Args:
        inner: The radius of the inner sphere.
        outer: The radius of the outer sphere.
        labels: The two labels.
    """
    return partial(_swap_spheres, inner, outer, labels)


def _swap_spheres(
    inner: float, outer: float, labels: tuple[Any, Any], x: np.ndarray, y: np.ndarray
) -> tuple[Any, Any]:
    if not np.isin(y, labels).all():
        raise ValueError(f"the labels are not {labels}: give swap_spheres yours as labels=")
    radii = np.linalg.norm(x, axis=1, keepdims=True)
    return x * ((inner + outer - radii) / radii), np.where(y == labels[0], labels[1], labels[0])
