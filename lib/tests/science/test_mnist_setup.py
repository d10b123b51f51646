"""The MNIST set-up and the training loop do what the protocol says."""

import logging
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch

from pytest_claims import changed
from unifconv.data import mnist_files
from unifconv.datasets import Dataset
from unifconv.problems.mnist import Mnist
from unifconv.training import trainer
from unifconv.training.network import Network
from unifconv.training.sgd import Sgd

LABELS = np.arange(200) % 2
DATA = Dataset(np.eye(2)[LABELS], LABELS, np.eye(2), [0, 1])
TINY = changed(Mnist(m=20, width=8, depth=2, dataset=DATA), passes=3)


@pytest.mark.parametrize(("full", "expected"), [(False, 200), (True, 200 * (1 - np.exp(-1)))])
def test_only_the_full_data_set_is_drawn_with_replacement(full, expected, rng):
    indices, labels = changed(TINY, m=200, full=full).draw_sample(DATA, rng)
    assert len(set(indices)) == pytest.approx(expected, abs=15 * full)
    assert (labels == LABELS[indices]).all()


def test_label_noise_flips_that_fraction(rng):
    indices, labels = changed(TINY, m=200, label_noise=0.3).draw_sample(DATA, rng)
    assert np.mean(labels != LABELS[indices]) == pytest.approx(0.3, abs=0.1)


def test_network_has_its_layers_no_biases_and_an_initialization_of_its_own(rng):
    first, second = (TINY.restore(TINY.run(rng)) for _ in range(2))
    assert [parameter.shape for parameter in first.parameters] == [(2, 8), (8, 8), (8, 2)]
    assert (first.arrays["passes"], first.seed != second.seed) == (3, True)
    assert np.array_equal(
        TINY.retrain(first.indices[:4], first.labels[:4], first.seed).initial[0], first.initial[0]
    )


def test_only_a_data_set_that_is_not_embedded_is_downloaded_and_declared(monkeypatch):
    downloads, root = [], Path("root")
    monkeypatch.setattr(mnist_files, "ensure_downloaded", lambda *args: downloads.append(args))
    setups = Mnist(), TINY, Mnist(full=True), Mnist(dataset="fashion-mnist")
    assert [setup.prepare(root).list_files() for setup in setups] == [
        [mnist_files.EMBEDDED_FILE], [], [root / "MNIST/raw"], [root / "FashionMNIST/raw"],
    ]  # fmt: skip
    assert downloads == [("mnist", root), ("fashion-mnist", root)]


def test_only_a_module_goes_to_a_gpu_unasked():
    setups = TINY, changed(TINY, model=lambda: torch.nn.Linear(2, 2))
    assert [setup.on_device(lambda *args: True).device for setup in setups] == ["cpu", "cuda"]
    assert changed(TINY, model=torch.nn.Identity).model is torch.nn.Identity


@pytest.mark.parametrize(
    "changes",
    [
        {"label_noise": 1.1},
        {"label_noise": -0.1},
        {"m": 16_385},
        {"model": torch.nn.ReLU()},
        {"model": 3},
    ],
)
def test_invalid_field_is_refused(changes):
    with pytest.raises((TypeError, ValueError), match=r"label_noise|embedded|model must"):
        Mnist(**changes)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "OnlineSgdBackend"),
        ({"batch": 2, "weight_decay": 0.1}, "MinibatchSgdBackend"),
        ({"momentum": 0.5}, "AutogradBackend"),
    ],
)
def test_backend_is_the_fastest_that_applies(settings, expected, rng):
    network = Network.from_glorot([2, 4, 2], rng, has_biases=False)
    for initial, name in ((network, expected), (torch.nn.Linear(2, 2), "AutogradBackend")):
        backend = trainer.select_backend(initial, np.eye(2), np.arange(2), Sgd(**settings))
        assert type(backend).__name__ == name


class GrowingMargins:
    """After each epoch, point i has the margin `grow(epoch)` × `factors[i]`."""

    def __init__(self, grow, factors):
        self.grow, self.factors, self.epoch = grow, factors, 0

    def run_epoch(self):
        self.epoch += 1
        return self.compute_outputs(self.factors[:, None])

    def compute_outputs(self, inputs):
        return np.c_[self.grow(self.epoch) * inputs, 0 * inputs]


@pytest.fixture
def count_epochs(monkeypatch):
    def count(grow, slow_count=0, **settings):
        factors = np.where(np.arange(1000) < slow_count, 0.5, 1)
        monkeypatch.setattr(trainer, "select_backend", lambda *args: GrowingMargins(grow, factors))
        return trainer.train(None, factors[:, None], np.zeros(1000, int), Sgd(**settings)).passes

    return count


def test_training_stops_in_the_first_epoch_that_meets_the_rule(count_epochs):
    assert [count_epochs(float, slow_count) for slow_count in (0, 10, 11, 999)] == [10, 10, 20, 20]
    assert (count_epochs(float, max_passes=10), count_epochs(float, passes=30)) == (10, 30)
    with pytest.raises(trainer.TrainingError, match="max_passes=9"):
        count_epochs(float, max_passes=9)


@pytest.mark.parametrize(("gain", "expected"), [(1.0, []), (0.9, [(63, 128), (72, 256)])])
def test_forecast_extrapolates_the_gain_of_a_doubling(gain, expected, count_epochs, caplog):
    with caplog.at_level(logging.INFO, "run_status"), suppress(trainer.TrainingError):
        count_epochs(lambda epoch: gain * np.log2(epoch), max_passes=1100)
    assert [(round(r.args[0]), r.args[1]) for r in caplog.records][:2] == expected


def test_initializations_are_too_many_to_collide(rng):
    assert min(TINY.run(rng)["seed"] for _ in range(3)) > 2**40
