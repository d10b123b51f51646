"""What the mirror argument needs to know about a learning problem."""

from typing import Any, NamedTuple, Protocol

import numpy as np


class Sample(NamedTuple):
    """Inputs of shape (m, …) and labels of shape (m,)."""

    x: np.ndarray
    y: np.ndarray


class Gap(NamedTuple):
    """What one learned hypothesis does on its sample S, on S′ = φ(S) and on fresh points.

    Gaps of many draws stack into one whose fields are arrays.

    Attributes:
        fresh: The number of points behind `risk`, or 0 if the risk is exact.
        spread: The standard deviation of one fresh point's loss, or NaN for the 0-1 loss.
        drift: The sum of the loss on an independent mirror point minus that on a fresh point.
        drift_squares: The sum of the squares of those differences.
    """

    train_error: Any
    mirror_error: Any
    risk: Any
    fresh: Any = 0
    spread: Any = np.nan
    drift: Any = 0
    drift_squares: Any = 0


class Problem(Protocol):
    def sample(self, rng: np.random.Generator) -> Sample: ...

    def mirror(self, sample: Sample) -> Sample: ...


def draw_signs(m: int, rng: np.random.Generator) -> np.ndarray:
    """m labels, each ±1 evenly."""
    return np.where(rng.random(m) < 0.5, -1.0, 1.0)


def compute_margin_loss(margins: np.ndarray, gamma: float = 0.0) -> float:
    """The mean of a loss that is 1 at margins ≤ 0, 0 at margins ≥ γ, and linear between."""
    if not 0 <= gamma < np.inf:
        raise ValueError(f"gamma must be 0 or more, not {gamma}")
    if not np.isfinite(margins).all():
        raise FloatingPointError("a margin is NaN or infinite")
    return float(np.mean(np.clip(1 - margins / gamma, 0, 1) if gamma else margins <= 0))
