"""A ReLU network with one hidden layer, trained to tell two concentric spheres apart."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from unifconv.problems.base import Gap, Sample, compute_margin_loss
from unifconv.training.devices import WorkerProbe, resolve_device
from unifconv.training.network import Network
from unifconv.training.sgd import Sgd
from unifconv.training.trainer import TrainingResult, train
from unifconv.validation import require_memory, require_positive

RAY_COUNT = 256
SLICE_RADIUS_COUNT = 61
SLICE_ANGLE_COUNT = 91


class SpheresRun(NamedTuple):
    """A ray is unbroken if it has its point's class from sphere to sphere.

    `plane` holds the outer output minus the inner one on `Spheres.get_slice_grid`, in the plane of
    an inner training point (angle 0) and an outer one (angle 90°).
    """

    train_error: float
    mirror_error: float
    risk: float
    fresh: int
    passes: int
    unbroken_training_rays: np.ndarray
    crossing_fresh_rays: np.ndarray
    plane: np.ndarray

    @property
    def gap(self) -> Gap:
        return Gap(self.train_error, self.mirror_error, self.risk, self.fresh)


@dataclass(frozen=True, kw_only=True)
class Spheres:
    """Class 0 lies on the unit sphere and class 1 on radius `outer`. Each label is a fair coin.

    With `like_width`, the first layer starts with the width × variance that it has at that width.
    With `even_batches`, the learner spreads each class evenly over its order: uneven batches shift
    the boundary from run to run.
    """

    m: int = 2048
    dimension: int = 1000
    outer: float = 1.1
    width: int = 100_000
    like_width: int | None = None
    even_batches: bool = True
    fresh: int = 10_000
    sgd: Sgd = field(default_factory=partial(Sgd, rate=0.5, batch=64))

    def __post_init__(self) -> None:
        require_positive(self, "m", "dimension", "outer", "width", "fresh")
        size = 8 * self.dimension * (self.width + self.m + self.fresh)
        require_memory(f"width {self.width:,} with {self.m:,} points", size)

    def on_device(self, probe: WorkerProbe) -> Self:
        return replace(self, sgd=resolve_device(self.sgd, probe))

    def draw_labels(self, points: int, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(2, size=points)

    def project(self, directions: np.ndarray, labels: np.ndarray) -> Sample:
        radii = np.where(labels, self.outer, 1).astype(np.float32)
        return Sample(directions * (radii / np.linalg.norm(directions, axis=1))[:, None], labels)

    def sample(self, rng: np.random.Generator, points: int | None = None) -> Sample:
        points = points or self.m
        directions = rng.standard_normal((points, self.dimension), dtype=np.float32)
        return self.project(directions, self.draw_labels(points, rng))

    def mirror(self, sample: Sample) -> Sample:
        return self.project(sample.x, 1 - sample.y)

    def get_slice_grid(self) -> tuple[np.ndarray, np.ndarray]:
        """Return angles and radii. The radii extend one gap's width beyond each sphere."""
        radii = np.linspace(2 - self.outer, 2 * self.outer - 1, SLICE_RADIUS_COUNT)
        return np.radians(np.linspace(-45, 135, SLICE_ANGLE_COUNT)), radii

    def initialize(self, rng: np.random.Generator) -> Network:
        network = Network.from_glorot([self.dimension, self.width, 2], rng, has_biases=True)
        if self.like_width:
            own_variance, target_variance = (
                w / (w + self.dimension) for w in (self.width, self.like_width)
            )
            network.weights[0][:] *= (target_variance / own_variance) ** 0.5
        return network

    def learn(self, sample: Sample, initial: Network) -> TrainingResult:
        if not self.even_batches:
            return train(initial, *sample, self.sgd)
        # Sorting by the relative position within its own class interleaves the classes evenly.
        ranks = np.where(sample.y, np.cumsum(sample.y), np.cumsum(1 - sample.y)) - 0.5
        order = np.argsort(ranks / np.bincount(sample.y)[sample.y], kind="stable")
        return train(initial, sample.x[order], sample.y[order], self.sgd)

    def run(self, rng: np.random.Generator) -> SpheresRun:
        sample, fresh = self.sample(rng), self.sample(rng, self.fresh)
        trained = self.learn(sample, self.initialize(rng))
        train_error, mirror_error, risk = (
            compute_margin_loss(trained.compute_margins(*points))
            for points in (sample, self.mirror(sample), fresh)
        )
        is_outer_on_training_rays, is_outer_on_fresh_rays = (
            compute_scores(trained, points.x[:RAY_COUNT], np.linspace(1, self.outer, 9)) > 0
            for points in (sample, fresh)
        )
        return SpheresRun(
            train_error=train_error,
            mirror_error=mirror_error,
            risk=risk,
            fresh=self.fresh,
            passes=trained.passes,
            unbroken_training_rays=(sample.y[:RAY_COUNT] == is_outer_on_training_rays.T).all(
                axis=0
            ),
            crossing_fresh_rays=~is_outer_on_fresh_rays[:, 0] & is_outer_on_fresh_rays[:, -1],
            plane=self.compute_plane(trained, sample),
        )

    def compute_plane(self, trained: TrainingResult, sample: Sample) -> np.ndarray:
        basis, triangle = np.linalg.qr(sample.x[[sample.y.argmin(), sample.y.argmax()]].T)
        angles, radii = self.get_slice_grid()
        circle = np.c_[np.cos(angles), np.sin(angles)] @ (basis * np.sign(np.diag(triangle))).T
        return compute_scores(trained, circle, radii)

    def find_boundary(self, plane: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the angles and the radii at which a run's `plane` changes its sign."""
        angles, radii = self.get_slice_grid()
        angle_index, radius_index = np.nonzero(np.diff(plane > 0))
        inside, outside = plane[angle_index, radius_index], plane[angle_index, radius_index + 1]
        offsets = (radii[1] - radii[0]) * inside / (inside - outside)
        return angles[angle_index], radii[radius_index] + offsets

    def gap(self, rng: np.random.Generator) -> Gap:
        return self.run(rng).gap


def compute_scores(
    trained: TrainingResult, directions: np.ndarray, radii: np.ndarray
) -> np.ndarray:
    """Return the outer output minus the inner one, by direction and radius."""
    units = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    points = (units[:, None] * radii[:, None]).reshape(-1, units.shape[1]).astype(np.float32)
    return np.diff(trained.backend.compute_outputs(points)).reshape(len(units), len(radii))
