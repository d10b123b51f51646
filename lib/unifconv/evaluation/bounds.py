"""Spectrally normalized margin bounds, with their constants and logarithms dropped."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from unifconv.validation import require_positive, to_numpy


class UndefinedError(ValueError):
    """A measure has no meaning for this network."""


def to_matrix(weights: Any) -> np.ndarray:
    matrix = to_numpy(weights)
    if matrix.ndim > 2:
        raise UndefinedError(
            f"{matrix.shape} is a convolution kernel, and the norm of a reshaped kernel is not "
            "that of its layer: this is for fully connected layers"
        )
    if matrix.ndim < 2 or not np.isfinite(matrix).all():
        raise ValueError(
            f"weights must be a finite matrix, and those of shape {matrix.shape} are not"
        )
    return matrix


def compute_spectral_norm(matrix: np.ndarray) -> float:
    """Compute it from the smaller Gram matrix: a few power iterations would underestimate."""
    matrix = to_matrix(matrix)
    tall = np.asarray(matrix if matrix.shape[0] >= matrix.shape[1] else matrix.T, np.float64)
    return float(np.sqrt(np.linalg.eigvalsh(tall.T @ tall)[-1]))


def multiply_norms(norms: np.ndarray) -> float:
    return float(np.exp(np.log(norms).sum()))


class Norms(NamedTuple):
    """By layer: ‖W‖₂, ‖W − centre‖_F and ‖W − centre‖₂,₁.

    The (2,1)-norm sums, over output units, the length of each unit's incoming weights.
    """

    spectral: np.ndarray
    frobenius: np.ndarray
    two_one: np.ndarray

    @classmethod
    def from_weights(
        cls,
        weights: Sequence[np.ndarray],
        centre: Sequence[np.ndarray],
        spectral: np.ndarray | None = None,
    ) -> Self:
        """Take matrices of shape (inputs, outputs). Known spectral norms save most of the time."""
        lengths = [
            np.linalg.norm(to_matrix(w).astype(np.float64) - np.asarray(c), axis=0)
            for w, c in zip(weights, centre, strict=True)
        ]
        return cls(
            np.array([*map(compute_spectral_norm, weights)]) if spectral is None else spectral,
            np.array([np.linalg.norm(length) for length in lengths]),
            np.array([length.sum() for length in lengths]),
        )

    @property
    def distance(self) -> float:
        return float(np.linalg.norm(self.frobenius))

    @property
    def spectral_product(self) -> float:
        return multiply_norms(self.spectral)


def neyshabur(norms: Norms, radius: float, width: int, gamma: float, m: int) -> float:
    """Neyshabur et al. 2018: B·d·√h · Πsₖ · √(Σ ‖Δₖ‖_F²/sₖ²) / (γ√m), for d hidden layers."""
    require_positive(radius=radius, width=width, gamma=gamma, m=m, spectral_norm=norms.spectral)
    if len(norms.spectral) < 2:
        raise UndefinedError("neyshabur needs a hidden layer, that is two matrices or more")
    size = (len(norms.spectral) - 1) * width**0.5 * np.linalg.norm(norms.frobenius / norms.spectral)
    return float(radius * norms.spectral_product * size / (gamma * m**0.5))


def bartlett(norms: Norms, radius: float, gamma: float, m: int) -> float:
    """Bartlett et al. 2017: B · Πsₖ · (Σ (‖Δₖ‖₂,₁/sₖ)^{2/3})^{3/2} / (γ√m)"""
    require_positive(radius=radius, gamma=gamma, m=m, spectral_norm=norms.spectral)
    if not len(norms.spectral):
        raise ValueError("bartlett needs a matrix or more")
    size = np.sum((norms.two_one / norms.spectral) ** (2 / 3)) ** 1.5
    return float(radius * norms.spectral_product * size / (gamma * m**0.5))
