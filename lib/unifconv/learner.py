"""Turn a user's sampler, learner and mirror into a problem for the certificate."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from unifconv.certificate import FALSE_REFUSAL_RATE, MirrorError, require_no_drift
from unifconv.evaluation.predictions import Loss, compute_losses
from unifconv.evaluation.two_sample import draw_pooled_sample, measure_mirror_distance
from unifconv.problems.base import Gap, Sample
from unifconv.validation import require_choice, require_positive, to_numpy

COMPARED_POINT_COUNT = 2000


# Equal only to itself, so that it is a cache key although its fields need not be hashable.
@dataclass(frozen=True, eq=False)
class Learner:
    """A learning problem from three functions.

    Attributes:
        sampler: `sampler(m, rng)` returns the inputs and labels of m independent points.
        learn: `learn(x, y, rng)` returns a torch module, a fitted estimator or a function.
        reflect: `reflect(x, y)` returns the mirror sample.
        m: The sample size.
        fresh: The number of points on which each risk is counted.
        risk: `risk(model)` returns the exact risk, in place of the count.
        loss: "0-1", "squared", or a function of predictions and labels.
        threshold: The score above which a point gets the larger label.
    """

    sampler: Callable[[int, np.random.Generator], tuple[Any, Any]]
    learn: Callable[[np.ndarray, np.ndarray, np.random.Generator], Any]
    reflect: Callable[[np.ndarray, np.ndarray], tuple[Any, Any]]
    m: int
    fresh: int = 2000
    risk: Callable[[Any], float] | None = None
    loss: Loss = "0-1"
    threshold: float | None = None

    def __post_init__(self) -> None:
        require_positive(self, "m", "fresh")
        if not callable(self.loss):
            require_choice(self, "loss", "0-1", "squared")
        if not callable(self.learn):
            raise TypeError("learn is a function, such as lambda x, y, rng: Ridge().fit(x, y)")

    def sample(self, rng: np.random.Generator, points: int | None = None) -> Sample:
        sample = Sample(*map(to_numpy, self.sampler(points or self.m, rng)))
        if len(sample.x) != len(sample.y):
            raise ValueError(f"the sampler gave {len(sample.x)} inputs and {len(sample.y)} labels")
        return sample

    def mirror(self, sample: Sample) -> Sample:
        # Copies, because a mirror that works in place would also change S.
        mirrored = Sample(*map(to_numpy, self.reflect(sample.x.copy(), sample.y.copy())))
        if (mirrored.x.shape, mirrored.y.shape) != (sample.x.shape, sample.y.shape):
            raise MirrorError(f"the mirror turns inputs {sample.x.shape} into {mirrored.x.shape}")
        return mirrored

    def gap(self, rng: np.random.Generator) -> Gap:
        fresh, independent_mirror = (
            draw_pooled_sample(self, rng, self.fresh, mirrored=is_mirrored)
            for is_mirrored in (False, True)
        )
        sample = self.sample(rng)
        model = self.learn(sample.x.copy(), sample.y.copy(), rng)
        counted = [Sample(x[: self.fresh], y[: self.fresh]) for x, y in (fresh, independent_mirror)]
        samples = sample, self.mirror(sample), *counted
        train, mirror, fresh_losses, mirror_losses = compute_losses(
            model, samples, self.loss, self.threshold
        )
        differences = mirror_losses - fresh_losses
        drift = differences.sum(), differences @ differences
        require_same_law(self)
        require_no_drift(*drift, points=len(differences))
        risk, count = (
            (self.risk(model), 0) if self.risk else (fresh_losses.mean(), len(fresh_losses))
        )
        spread = np.nan if self.loss == "0-1" else fresh_losses.std(ddof=1)
        return Gap(train.mean(), mirror.mean(), risk, count, spread, *drift)

    def run(self, rng: np.random.Generator) -> Gap:
        """Compute one run of a sweep."""
        return self.gap(rng)


@lru_cache(maxsize=1)
def require_same_law(learner: Learner) -> None:
    """Compare points with mirror points, once for consecutive draws of the same learner."""
    # A generator of its own, so that no result depends on which draw makes this check.
    rng = np.random.default_rng(0)
    first, second = (learner.sample(rng, max(learner.m, 64)) for _ in range(2))
    if all(map(np.array_equal, first, second)):
        raise ValueError("the sampler gives copies of one sample: let it draw from its `rng`")
    distance = measure_mirror_distance(learner, COMPARED_POINT_COUNT, rng)
    if distance.interval(FALSE_REFUSAL_RATE)[0] > 0:
        raise MirrorError(
            "the mirror changes the law of the sample: points and mirror points are at "
            f"Kolmogorov distance {distance.estimate:.2f}"
        )
