"""How far apart the laws of two labelled samples are.

The distance is the largest Kolmogorov distance over a dozen summaries of a point. A large one
refutes that the laws are equal. A small one shows that they agree on these summaries, no more.
"""

from itertools import starmap
from typing import NamedTuple

import numpy as np

from unifconv.problems.base import Problem, Sample


class LawDistance(NamedTuple):
    estimate: float
    draws: int
    summary_count: int

    def interval(self, alpha: float) -> tuple[float, float]:
        """Use the Dvoretzky–Kiefer–Wolfowitz band around each empirical distribution."""
        half_width = 2 * float(np.sqrt(np.log(4 * self.summary_count / alpha) / (2 * self.draws)))
        return max(0.0, self.estimate - half_width), min(1.0, self.estimate + half_width)


def measure_law_distance(first: Sample, second: Sample) -> LawDistance:
    """Choose the summaries on a quarter of the points, and compare them on the rest."""
    size = min(len(first.y), len(second.y))
    inputs = [np.reshape(sample.x[:size], (size, -1)) for sample in (first, second)]
    all_labels = np.concatenate([first.y[:size], second.y[:size]]).reshape(2 * size, -1)
    if all_labels.dtype.kind not in "biuf":
        all_labels = np.unique(all_labels, return_inverse=True)[1].reshape(all_labels.shape)
    labels = all_labels.sum(axis=1, dtype=np.float32).reshape(2, size)
    split_index = size // 4
    # Weighting by the centred label shows changes that appear only within a class.
    distances = [
        *compare_summaries(inputs, np.ones_like(labels), split_index),
        *compare_summaries(inputs, labels - labels[0, :split_index].mean(), split_index),
    ]
    return LawDistance(float(np.max(distances)), size - split_index, len(distances))


def compare_summaries(
    inputs: list[np.ndarray], weights: np.ndarray, split_index: int
) -> list[float]:
    """Return the distance of each weighted summary, over the points from `split_index` on."""
    samples = list(zip(inputs, weights, strict=True))
    first, second = (x[:split_index] * weight[:split_index, None] for x, weight in samples)
    shift = first.mean(axis=0) - second.mean(axis=0)
    spread = first.std(axis=0) + second.std(axis=0) + 1e-30
    most_shifted = np.argmax(np.abs(shift) / spread)
    most_scaled = np.argmax(np.abs(first.std(axis=0) - second.std(axis=0)) / spread)

    def summarize_points(x: np.ndarray, weight: np.ndarray) -> list[np.ndarray]:
        norms, columns = np.linalg.norm(x, axis=1), x[:, [most_shifted, most_scaled]].T
        summaries = 1, norms, x @ shift, x.sum(axis=1), *columns
        return [(weight * summary)[split_index:] for summary in summaries]

    return list(map(compute_kolmogorov_distance, *starmap(summarize_points, samples)))


def compute_kolmogorov_distance(a: np.ndarray, b: np.ndarray) -> float:
    """Return the largest gap between two empirical distributions, ignoring float32 rounding.

    A radius takes two values in theory and many in floats, where SciPy's test would see a change.
    """
    if not (np.isfinite(a).all() and np.isfinite(b).all()):
        raise FloatingPointError("a sample holds NaN or infinite values")
    a, b = np.sort(a), np.sort(b)
    ranks, tolerance = np.arange(1, len(a) + 1), 1e-5 * np.abs(a).mean()
    excesses = [
        (ranks - np.searchsorted(q, p + tolerance, "right")).max() for p, q in ((a, b), (b, a))
    ]
    return max(0, *excesses) / len(a)


def draw_pooled_sample(
    problem: Problem, rng: np.random.Generator, points: int, *, mirrored: bool
) -> Sample:
    """Return at least `points` points, pooled from samples or from mirror samples."""
    samples = [problem.sample(rng)]
    samples += [problem.sample(rng) for _ in range((points - 1) // len(samples[0].y))]
    if mirrored:
        samples = [problem.mirror(sample) for sample in samples]
    x, y = (np.concatenate(part) for part in zip(*samples, strict=True))
    # A sampler may list one class first, and the comparison splits the points by position.
    order = rng.permutation(len(y))
    return Sample(x[order], y[order])


def measure_mirror_distance(problem: Problem, points: int, rng: np.random.Generator) -> LawDistance:
    """Return the distance between the points of samples and those of independent mirror samples."""
    original = draw_pooled_sample(problem, rng, points, mirrored=False)
    return measure_law_distance(original, draw_pooled_sample(problem, rng, points, mirrored=True))
