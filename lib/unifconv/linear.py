"""The linear classifier that generalizes, and on which uniform convergence fails."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from unifconv.problems.base import Gap, Sample, compute_margin_loss, draw_signs
from unifconv.validation import require_memory, require_positive


class Margins(NamedTuple):
    """One learned w: its margins on S and on S′, ‖w₂‖ and its risk. Runs stack on a first axis."""

    train: np.ndarray
    mirror: np.ndarray
    w2_norm: Any
    risk: Any

    @property
    def signal(self) -> Any:
        """What w₁ adds to every margin."""
        return np.mean(self.train + self.mirror, axis=-1) / 2

    @property
    def noise(self) -> np.ndarray:
        """What w₂ adds to each training margin."""
        return (self.train - self.mirror) / 2


class FreshMargins(NamedTuple):
    """One learned w: its margins on fresh points, the part that w₁ adds, ‖w₂‖ and its risk."""

    margins: np.ndarray
    signal: Any
    w2_norm: Any
    risk: Any


@dataclass(frozen=True, kw_only=True)
class Linear:
    """x = (x₁, x₂) with x₁ = 2y·u in R^K, ‖u‖ = signal/√m, and x₂ ~ N(0, (noise/D)·I) in R^D.

    The learner keeps the fraction `memory` of w₂: all of it in the paper.
    """

    m: int = 100
    D: int = 20_000
    K: int = 5
    signal: float = 1.0
    noise: float = 32.0
    memory: float = 1.0

    def __post_init__(self) -> None:
        require_positive(self, "m", "D", "K", "noise")

    @property
    def u(self) -> np.ndarray:
        return np.full(self.K, self.signal / np.sqrt(self.m * self.K))

    @property
    def sigma(self) -> float:
        return float(np.sqrt(self.noise / self.D))

    def draw_noise(self, points: int, rng: np.random.Generator) -> np.ndarray:
        # Coordinate by coordinate, so that one seed gives the same start at every D.
        return self.sigma * rng.standard_normal((self.D, points)).T

    def sample(self, rng: np.random.Generator, points: int | None = None) -> Sample:
        points = points or self.m
        require_memory(f"a sample of {points:,} × {self.D:,}", 24 * points * self.D)
        y = draw_signs(points, rng)
        return Sample(np.hstack([2 * np.outer(y, self.u), self.draw_noise(points, rng)]), y)

    def mirror(self, sample: Sample) -> Sample:
        return Sample(sample.x * np.repeat([1.0, -1.0], [self.K, self.D]), sample.y)

    def learn(self, sample: Sample) -> np.ndarray:
        """Return the result of one epoch of gradient ascent: w = Σ yᵢxᵢ."""
        w = sample.y @ sample.x
        w[self.K :] *= self.memory
        return w

    def descend(self, sample: Sample, batches: Sequence[np.ndarray]) -> np.ndarray:
        """Gradient ascent on y·h(x) by autograd: from 0, at rate 1, a step for each batch."""
        import torch

        x, y = torch.tensor(sample.x), torch.tensor(sample.y)
        w = torch.zeros(x.shape[1], dtype=x.dtype, requires_grad=True)
        for batch in batches:
            (gradient,) = torch.autograd.grad((y[batch] * (x[batch] @ w)).sum(), w)
            w = w + gradient
        return w.detach().numpy()

    def fresh(self, points: int, rng: np.random.Generator) -> FreshMargins:
        """Learn from one sample, and evaluate on `points` new real vectors."""
        w = self.learn(self.sample(rng))
        chunks = (self.sample(rng, min(64, points - start)) for start in range(0, points, 64))
        fresh_margins = np.concatenate([compute_margins(w, chunk) for chunk in chunks])
        return FreshMargins(
            fresh_margins, self.compute_signal_margin(w), np.linalg.norm(w[self.K :]), self.risk(w)
        )

    def compute_signal_margin(self, w: np.ndarray) -> float:
        return float(2 * self.u @ w[: self.K])

    def risk(self, w: np.ndarray) -> float:
        """Return the exact 0-1 risk of any w."""
        return float(self.compute_risk(self.compute_signal_margin(w), np.linalg.norm(w[self.K :])))

    def compute_risk(self, signal: float, w2_norm: float | np.floating | np.ndarray) -> np.ndarray:
        """A fresh margin is N(signal, σ²‖w₂‖²)."""
        with np.errstate(divide="ignore"):
            return ndtr(np.divide(-signal, self.sigma * w2_norm))

    def run(self, rng: np.random.Generator) -> Margins:
        """Draw real vectors and learn from them."""
        sample = self.sample(rng)
        w = self.learn(sample)
        train, mirror = compute_margins(w, sample), compute_margins(w, self.mirror(sample))
        return Margins(train, mirror, np.linalg.norm(w[self.K :]), self.risk(w))

    def gap(self, rng: np.random.Generator) -> Gap:
        run = self.run(rng)
        return Gap(compute_margin_loss(run.train), compute_margin_loss(run.mirror), run.risk)


@dataclass(frozen=True, kw_only=True)
class ExactLinear(Linear):
    """The same problem, with `run` drawn from its exact law in O(m), whatever D is.

    The yᵢx₂ᵢ are independent Gaussians with sum w₂. So ‖w₂‖² is m·σ²·χ²_D and, given w₂,
    their projections on it are ‖w₂‖²/m + σ‖w₂‖·(gᵢ − ḡ) with g standard normal.
    """

    def run(self, rng: np.random.Generator) -> Margins:
        return Margins(*(column[0] for column in self.run_many(1, rng)))

    def run_many(self, count: int, rng: np.random.Generator) -> Margins:
        """Return `count` runs at once, along a first axis."""
        require_memory(f"{count:,} × {self.m:,} margins", 24 * count * self.m)
        norm = self.sigma * np.sqrt(self.m * rng.chisquare(self.D, count))
        noise = rng.standard_normal((count, self.m))
        noise += (norm / (self.m * self.sigma) - noise.mean(axis=1))[:, None]
        noise *= (self.memory * self.sigma * norm)[:, None]
        signal, kept_norm = float(4 * self.m * self.u @ self.u), abs(self.memory) * norm
        return Margins(
            signal + noise, signal - noise, kept_norm, self.compute_risk(signal, kept_norm)
        )


def to_exact_sampler(problem: Linear) -> ExactLinear:
    return ExactLinear(**asdict(problem))


def compute_margins(w: np.ndarray, sample: Sample) -> np.ndarray:
    return sample.y * (sample.x @ w)


def solve_min_norm_interpolant(sample: Sample) -> np.ndarray:
    """Xᵀ(XXᵀ)⁻¹y"""
    return np.linalg.solve(sample.x @ sample.x.T, sample.y) @ sample.x
