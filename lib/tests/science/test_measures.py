"""The published measures against values worked by hand, and under rescalings."""

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

from pytest_claims import changed
from unifconv import measures
from unifconv.datasets import Dataset
from unifconv.modules import checkpoint
from unifconv.problems.mnist import Mnist
from unifconv_fixtures.bounds.sources import evaluate_on_stub

# As torch holds them, a row for each unit.
FIRST, SECOND = np.array([[3.0, 4], [0, 0]]), np.array([[0.0, 0], [2, 0]])
DATA = Dataset(np.eye(2)[[0, 1, 0, 1]], [1, 1, 1, 1], np.eye(2), [0, 1])


def build_chain(*matrices):
    layers = [nn.Linear(*matrix.shape[::-1], bias=False) for matrix in matrices]
    for layer, matrix in zip(layers, matrices, strict=True):
        layer.weight.data = torch.tensor(matrix).float()
    return nn.Sequential(*(module for layer in layers for module in (layer, nn.ReLU())))[:-1]


def build_run(first, second, margin=2.0):
    return checkpoint(
        build_chain(first, second), DATA, initial=build_chain(0 * first, 0 * second), margin=margin
    )


# γ√m is 4.
BY_HAND = {
    measures.parameter_count: (8 / 4) ** 0.5,
    measures.l1_inf: 7 * 2 / 4,
    measures.frobenius: 5 * 2 / 4,
    measures.spectral_product: 5 * 2 / 4,
    measures.path: (25 * 4) ** 0.5 / 4,
    measures.distance: (29 / 4) ** 0.5,
    measures.neyshabur: 2**0.5 * 10 * 2**0.5 / 4,
    measures.bartlett: 10 * 2**1.5 / 4,
}
NORMALIZED = [
    measure for measure in BY_HAND if measure not in (measures.parameter_count, measures.distance)
]


@pytest.mark.parametrize("measure", BY_HAND)
def test_against_value_worked_by_hand(measure):
    assert measure(build_run(FIRST, SECOND)) == pytest.approx(BY_HAND[measure])


def test_sample_size_and_initial_weights_enter_as_worked_by_hand():
    data = Dataset(np.eye(2)[[0] * 9], [1] * 9, np.eye(2), [0, 1])
    initial = build_chain(FIRST / 5, SECOND)
    run = checkpoint(build_chain(FIRST, SECOND), data, initial=initial, margin=2.0)
    assert (measures.distance(run), measures.frobenius(run)) == pytest.approx((4 / 3, 10 / 6))


def test_flatness_against_its_formula(monkeypatch):
    monkeypatch.setattr(measures, "find_tolerated_noise", lambda run: 0.3)
    expected = np.sqrt((29 / 0.36 + np.log(80) + 10) / 4)
    assert measures.flatness(build_run(FIRST, SECOND)) == pytest.approx(expected)


def test_frobenius_norm_is_not_spectral_one():
    run = build_run(np.diag([3.0, 4]), np.eye(2))
    assert (measures.frobenius(run), measures.spectral_product(run)) == pytest.approx(
        (5 * 2**0.5 / 4, 1)
    )


@pytest.mark.parametrize("measure", NORMALIZED)
def test_rescalings_that_keep_classifier(measure, rng):
    first, second = rng.normal(size=(5, 2)), rng.normal(size=(2, 5))
    values = [
        measure(build_run(a * first, b * second, 2.0 * a * b))
        for a, b in ((1, 1), (4, 0.25), (3, 2))
    ]
    assert values == pytest.approx([values[0]] * 3, rel=1e-5)


def test_path_norm_ignores_scale_of_each_unit(rng):
    first, second, scales = rng.normal(size=(5, 2)), rng.normal(size=(2, 5)), rng.uniform(1, 9, 5)
    rescaled = build_run(first * scales[:, None], second / scales)
    assert measures.path(rescaled) == pytest.approx(
        measures.path(build_run(first, second)), rel=1e-5
    )


def test_flatness_against_theory(monkeypatch):
    # Each point has its own input, so its margin under noise is N(1, 2σ²), independently.
    monkeypatch.setattr(measures, "NOISE_DRAW_COUNT", 64)
    data, weights = (
        Dataset(np.eye(256), [1] * 256, np.eye(256)[:2], [0, 1]),
        np.c_[np.zeros(256), np.ones(256)].T,
    )
    sigma = 1 / (2**0.5 * stats.norm.ppf(0.9))
    for scale in (1, 30):
        run = checkpoint(build_chain(scale * weights), data, initial=build_chain(0 * weights))
        expected = np.sqrt((256 / (4 * sigma**2) + np.log(256 / 0.05) + 10) / 256)
        assert measures.flatness(run) == pytest.approx(expected, rel=0.04)


def test_disagreement_bound_against_case_worked_by_hand(rng):
    # Both networks are perfect, so each term is the limit for no hit: 1 − 0.025^(1/n).
    labels = np.arange(300) % 2
    data = Dataset(np.eye(2)[labels], labels, np.eye(2), [0, 1])
    setup = changed(Mnist(m=100, width=16, depth=1, dataset=data), passes=5)
    run = setup.retrain(*setup.draw_sample(data, rng), seed=0)
    assert measures.disagreement(run) == pytest.approx(2 - 0.025 ** (1 / 50) - 0.025 ** (1 / 200))


def test_disagreement_bound_holds_out_no_point_that_surrogate_saw():
    labels = np.arange(300) % 2
    data = Dataset(np.eye(2)[labels], labels, np.eye(2), [0, 1])
    setup = changed(Mnist(m=100, width=16, depth=1, dataset=data), passes=5)
    # The second half repeats 30 points of the first, so 20 are held out and 230 are unlabelled.
    indices = np.r_[0:50, 20:70]
    run = setup.retrain(indices, labels[indices], seed=0)
    assert measures.disagreement(run) == pytest.approx(2 - 0.025 ** (1 / 20) - 0.025 ** (1 / 230))


def test_measures_of_network_equal_those_of_its_module(rng):
    setup = changed(Mnist(m=64, width=12, depth=2), passes=2)
    run = setup.restore(setup.run(rng))
    data = Dataset(run.inputs, run.labels, run.test_inputs[:9], run.test_labels[:9])
    module_run = checkpoint(run.module(), data, initial=run.initial_module())
    for measure in BY_HAND:
        assert measure(run) == pytest.approx(measure(module_run), rel=1e-4), measure


def test_stub_evaluates_only_measures_of_setup():
    run = build_run(FIRST, SECOND)
    assert evaluate_on_stub(measures.parameter_count, run) == 2**0.5
    for measure in (
        measures.frobenius,
        lambda run: np.sum(run.weights[0]),
        lambda run: run.train_error,
    ):
        assert np.isnan(evaluate_on_stub(measure, run))
