from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import mean_absolute_error

from unifconv.certificate import certificate
from unifconv.evaluation.predictions import compute_losses
from unifconv.evaluation.two_sample import LawDistance, compute_kolmogorov_distance
from unifconv.learner import Learner, MirrorError
from unifconv.linear import Linear
from unifconv.mirrors import negate, swap_spheres
from unifconv.problems.base import Sample

LINEAR = Linear(m=10, D=2000)


def compute_error(model, sample, **settings):
    return compute_losses(model, [sample], **settings)[0].mean()


def build_linear_learner(reflect):
    def learn(x, y, rng):
        return lambda z: z @ (y @ x)

    return Learner(lambda m, rng: LINEAR.sample(rng, m), learn, reflect, m=10)


def test_sound_mirror_that_works_in_place(rng):
    def reflect(x, y):
        x[:, 5:] *= -1
        return x, y

    gap = build_linear_learner(reflect).gap(rng)
    assert (gap.train_error, gap.mirror_error, gap.fresh) == (0, 1, 2000)
    assert gap.risk == pytest.approx(0.039, abs=0.02)


@pytest.mark.parametrize(
    "reflect",
    [
        lambda x, y: (x, -y),
        lambda x, y: (-x, y),
        lambda x, y: (1.1 * x, y),
        lambda x, y: (x, np.ones_like(y)),
        lambda x, y: (x + 0.2 * (np.arange(2005) == 777), y),
        lambda x, y: (x[:5], y[:5]),
    ],
)
def test_mirror_that_changes_law_is_refused(reflect, rng):
    with pytest.raises(MirrorError):
        build_linear_learner(reflect).gap(rng)


@pytest.mark.parametrize("labels", [[-1, 1, 1, 1], [0, 1, 1, 1]])
@pytest.mark.parametrize("outputs", [1, 2])
def test_torch_modules_and_both_kinds_of_label(labels, outputs):
    module = torch.nn.Linear(1, outputs, bias=False)
    module.weight.data = torch.tensor([[-1.0], [1.0]])[-outputs:]
    assert (
        compute_error(module, Sample(np.array([[-1.0], [-1], [1], [1]]), np.array(labels))) == 0.25
    )


def test_scores_that_are_not_finite_are_refused():
    with pytest.raises(ValueError, match="finite scores"):
        compute_error(lambda x: x[:, 0] * np.nan, Sample(np.ones((3, 1)), np.ones(3)))


def test_kolmogorov_against_scipy(rng):
    a, b = rng.normal(size=500), rng.normal(0.3, size=500)
    assert compute_kolmogorov_distance(a, b) == pytest.approx(
        stats.ks_2samp(a, b).statistic, abs=0.002
    )
    assert compute_kolmogorov_distance(np.ones(9), np.ones(9) + 1e-7) == 0


def test_band_counts_its_summaries_as_worked_by_hand():
    # Two samples, two sides and 12 summaries: 2·√(ln(48/0.01) / 20,000)
    assert LawDistance(0.5, 10_000, 12).interval(0.01) == pytest.approx(
        (0.45883, 0.54117), abs=1e-5
    )


def sample_quadrants(m, rng):
    x = rng.normal(size=(m, 2))
    return x, np.sign(x[:, 0] * x[:, 1])


def build_flipping_learner(fraction):
    def reflect(x, y):
        return x, np.where(np.arange(len(y)) < fraction * len(y), -y, y)

    return Learner(sample_quadrants, lambda x, y, rng: lambda z: z[:, 0] * z[:, 1], reflect, m=200)


def test_mirror_that_only_model_can_tell_apart_is_refused(rng):
    with pytest.raises(MirrorError, match="what the model sees"):
        build_flipping_learner(1).gap(rng)
    gaps = [build_flipping_learner(0.01).gap(rng) for _ in range(5)]
    with pytest.raises(MirrorError, match="all draws together"):
        certificate(type(gaps[0])(*np.transpose(gaps)))


@pytest.mark.parametrize(
    ("scores", "labels"),
    [
        ([0.1, 0.4, 0.6, 0.9], [0, 1, 1, 1]),
        ([-2, -1, 1, 2], [3, 8, 8, 8]),
        ([3, 3, 8, 8], [3, 8, 8, 8]),
        ([[1, 0], [1, 0], [0, 1], [0, 1]], [1, 2, 2, 2]),
        (np.eye(10)[[3, 3, 8, 8]], [3, 8, 8, 8]),
        (["a", "a", "b", "c"], ["a", "b", "b", "c"]),
        ([False, False, True, True], [0, 1, 1, 1]),
    ],
)
def test_predictions_are_interpreted(scores, labels):
    assert (
        compute_error(lambda x: np.array(scores), Sample(np.ones((4, 1)), np.array(labels))) == 0.25
    )


@pytest.mark.parametrize(
    ("scores", "labels"),
    [
        ([0.1, 0.2, 0.3, 0.4], [0, 0, 1, 1]),
        ([0.1, 0.4, 0.6, 0.9], [-1, -1, 1, 1]),
        (np.log([0.1, 0.2, 0.8, 0.9]), [0, 0, 1, 1]),
        ([0.1, 0.2, 0.9, 1.1], [0, 0, 1, 1]),
        ([2.9, 3.1, 7.9, 8.1], [3, 3, 8, 8]),
        (np.eye(4)[:, :3], [3, 3, 8, 8]),
        ([0.3, 1.2, 2.2, 0.1], [0.2, 1.1, 2.1, 0.3]),
    ],
)
def test_predictions_that_could_be_misread_are_refused(scores, labels):
    with pytest.raises(ValueError, match=r"threshold=|do not match|loss="):
        compute_error(lambda x: np.array(scores), Sample(np.ones((4, 1)), np.array(labels)))


def test_fitted_estimators_and_other_losses():
    sample = Sample(np.array([[-2.0], [-1], [1], [2]]), np.array([3, 3, 8, 8]))
    assert compute_error(LogisticRegression().fit(*sample), sample) == 0
    flat = Ridge(1e12).fit(*sample)
    assert compute_error(flat, sample, loss="squared") == pytest.approx(6.25)
    assert compute_error(flat, sample, loss=mean_absolute_error) == pytest.approx(2.5)


def test_builtin_mirrors():
    x, y = np.array([[0.6, 0.8], [0, 2]]), np.array([0, 1])
    assert negate([1])(x, y)[0].tolist() == [[0.6, -0.8], [0, -2]]
    moved, flipped = swap_spheres(1, 2)(x, y)
    assert (moved.tolist(), flipped.tolist()) == ([[1.2, 1.6], [0, 1]], [1, 0])


def test_sampler_with_fixed_seed_is_refused(rng):
    problem = replace(
        build_flipping_learner(0),
        sampler=lambda m, rng: sample_quadrants(m, np.random.default_rng(0)),
    )
    with pytest.raises(ValueError, match="copies of one sample"):
        problem.gap(rng)
