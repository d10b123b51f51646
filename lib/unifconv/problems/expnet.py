"""The infinitely wide network with exponential activations, after one gradient step."""

from dataclasses import dataclass

import numpy as np

from unifconv.problems.base import Gap, Sample, compute_margin_loss, draw_signs
from unifconv.validation import require_memory, require_positive


@dataclass(frozen=True, kw_only=True)
class ExpNet:
    """x = (x₁, x₂) in R^{2D} with x₁ = y·u, ‖u‖ = signal·√D, and x₂ ~ N(0, I).

    h(z) = Σ yᵢ·exp(scale·‖z + xᵢ‖²). The paper's scale is 1/4; hidden weights drawn from
    N(0, I) give 1/2. Unless D is given, it is `per_log`·ln m.
    """

    m: int = 16
    D: int | None = None
    per_log: float = 200.0
    signal: float = 0.5
    scale: float = 0.25
    fresh: int = 2000

    def __post_init__(self) -> None:
        require_positive(self, "m", "dimension", "scale", "fresh")

    @property
    def dimension(self) -> int:
        return int(np.ceil(self.per_log * np.log(self.m))) if self.D is None else self.D

    @property
    def weight_variance(self) -> float:
        """E exp(w·z)·exp(w·x) = exp(variance·‖z + x‖²/2) for w ~ N(0, variance·I)."""
        return 2 * self.scale

    def sample(self, rng: np.random.Generator, points: int | None = None) -> Sample:
        points, dimension = points or self.m, self.dimension
        require_memory(f"a sample of {points:,} points", 48 * points * (dimension + self.m))
        y = draw_signs(points, rng)
        # Coordinate by coordinate, so that one seed gives the same start at every D.
        noise = rng.standard_normal((dimension, points)).T
        return Sample(np.hstack([np.outer(y, np.full(dimension, self.signal)), noise]), y)

    def mirror(self, sample: Sample) -> Sample:
        return Sample(sample.x * np.repeat([-1.0, 1.0], self.dimension), -sample.y)

    def compute_output(self, sample: Sample, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """h(z) as `value · exp(shift)`, since its terms overflow float64 before D = 600."""
        logs = self.scale * (2 * (z @ sample.x.T) + np.einsum("ij,ij->i", sample.x, sample.x))
        max_logs = logs.max(axis=1)
        shift = max_logs + self.scale * np.einsum("ij,ij->i", z, z)
        return np.exp(logs - max_logs[:, None]) @ sample.y, shift

    def compute_error(self, sample: Sample, points: Sample) -> float:
        """The error of h_S on `points`."""
        return compute_margin_loss(points.y * self.compute_output(sample, points.x)[0])

    def mirror_error(self, rng: np.random.Generator) -> float:
        sample = self.sample(rng)
        return self.compute_error(sample, self.mirror(sample))

    def gap(self, rng: np.random.Generator) -> Gap:
        sample = self.sample(rng)
        samples = sample, self.mirror(sample), self.sample(rng, self.fresh)
        train, mirror, risk = (self.compute_error(sample, points) for points in samples)
        return Gap(train, mirror, risk, self.fresh)

    def compute_finite_output(
        self, sample: Sample, z: np.ndarray, width: int, rng: np.random.Generator
    ) -> np.ndarray:
        """h(z) of a real network: frozen hidden weights, one autograd step on the output layer."""
        import torch

        hidden = torch.tensor(rng.normal(0, self.weight_variance**0.5, (z.shape[1], width)))
        outer = torch.zeros(width, dtype=hidden.dtype, requires_grad=True)
        objective = torch.tensor(sample.y) @ (torch.exp(torch.tensor(sample.x) @ hidden) @ outer)
        (step,) = torch.autograd.grad(objective, outer)
        return (torch.exp(torch.tensor(z) @ hidden) @ step).numpy() / width
