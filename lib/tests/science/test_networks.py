from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

from pytest_claims import changed
from unifconv.data.mnist_files import load_embedded_digits
from unifconv.datasets import Dataset
from unifconv.evaluation.bounds import Norms, bartlett, compute_spectral_norm, neyshabur
from unifconv.problems.base import Gap, Sample
from unifconv.problems.expnet import ExpNet
from unifconv.problems.mnist import Mnist
from unifconv.spheres import Spheres
from unifconv.training.network import compute_margins
from unifconv.training.trainer import TrainingResult
from unifconv.validation import get_memory_limit, read_cgroup_limits


def test_kernel_against_plain_sum(rng):
    net = ExpNet(m=7, D=3)
    sample, z = net.sample(rng), rng.normal(size=(5, 6))
    value, shift = net.compute_output(sample, z)
    terms = np.exp(np.square((z[:, None] + sample.x) / 2).sum(axis=2))
    assert_allclose(value * np.exp(shift), terms @ sample.y)
    assert_allclose(np.linalg.norm(sample.x[:, :3], axis=1), np.sqrt(3) / 2)


def test_kernel_does_not_overflow(rng):
    assert ExpNet(D=5000, fresh=20).gap(rng) == Gap(0, 1, 0, 20)


def test_exponential_network_against_values_worked_by_hand(rng):
    # 10 × ln 20 = 29.96
    assert ExpNet(m=20, per_log=10.0).dimension == 30
    net = ExpNet(m=1, D=1, scale=0.125)
    sample = Sample(np.array([[0.6, 0.8]]), np.ones(1))
    assert net.mirror(sample).x.tolist() == [[-0.6, 0.8]]
    # ‖z + x‖² = 4 at z = x.
    output = net.compute_finite_output(sample, sample.x, 100_000, rng)
    assert output == pytest.approx(np.exp(0.125 * 4), rel=0.02)


def test_spheres_boundary_is_interpolated_between_radii():
    spheres = Spheres(outer=1.3, width=4)
    angles, radii = spheres.get_slice_grid()
    assert np.degrees(angles[[0, -1]]) == pytest.approx([-45, 135])
    assert radii[[0, -1]] == pytest.approx([0.7, 1.6])
    # Curved, so that only the two neighbouring radii give this root.
    plane = np.tile(radii**2 - 1.234**2, (len(angles), 1))
    assert spheres.find_boundary(plane)[1] == pytest.approx(1.234, abs=1e-4)


def test_spheres_rays_against_classifier_of_radius(monkeypatch, rng):
    def compute_outputs(points):
        return np.c_[np.full(len(points), 1.095), np.linalg.norm(points, axis=1)]

    trained = TrainingResult(SimpleNamespace(compute_outputs=compute_outputs), 1)
    monkeypatch.setattr(Spheres, "learn", lambda *args: trained)
    spheres = Spheres(m=20, dimension=5, width=4, fresh=20)
    run = spheres.run(rng)
    assert run.crossing_fresh_rays.all()
    assert spheres.find_boundary(run.plane)[1] == pytest.approx(1.095, abs=1e-5)


def test_spheres_memory_estimate(monkeypatch):
    monkeypatch.setattr("unifconv.validation.get_memory_limit", lambda: 8 * 10 * 60)
    Spheres(dimension=10, width=10, m=20, fresh=30)
    with pytest.raises(MemoryError):
        Spheres(dimension=10, width=11, m=20, fresh=30)


def test_spheres_like_width_keeps_width_times_variance(rng):
    weights = Spheres(dimension=300, width=200, like_width=900).initialize(rng).weights[0]
    # Glorot's variance at width 900 is 2/1200.
    assert 200 * weights.var() == pytest.approx(900 * 2 / 1200, rel=0.02)


def test_spheres_even_batches_interleave_classes(monkeypatch):
    monkeypatch.setattr("unifconv.spheres.train", lambda initial, x, y, sgd: y)
    labels = np.array([1, 1, 0, 0, 0, 0, 0, 0])
    order = Spheres(width=4).learn(Sample(np.zeros((8, 1)), labels), None)
    assert order.tolist() == [0, 1, 0, 0, 0, 1, 0, 0]


def test_spheres_mirror_moves_each_point_along_its_ray(rng):
    spheres = Spheres(m=10, dimension=4, outer=1.5, width=8)
    sample = spheres.sample(rng)
    x, y = spheres.mirror(sample)
    assert_allclose(np.linalg.norm(sample.x, axis=1), 1 + sample.y / 2, rtol=1e-6)
    assert_array_equal(y, 1 - sample.y)
    assert_allclose(x, sample.x * np.where(y, 1.5, 1 / 1.5)[:, None], rtol=1e-6)


def test_spheres_labels_are_independent_fair_coins(rng):
    counts = [Spheres(m=100, dimension=2, width=8).sample(rng).y.sum() for _ in range(500)]
    assert (np.mean(counts), np.std(counts)) == pytest.approx((50, 5), abs=0.7)


def test_spheres_risk_is_counted_on_fresh_points(rng):
    run = changed(Spheres(m=64, dimension=100, width=64, fresh=2000), rate=2.0).run(rng)
    assert (run.train_error, run.mirror_error) == (0, 1)
    assert 0.4 < run.risk < 0.6
    assert run.unbroken_training_rays.all()
    # Angles 0 and 90° point at an inner and at an outer training point.
    assert run.plane[22, 20] < 0 < run.plane[67, 40]


@pytest.mark.parametrize("shape", [(40, 7), (7, 40), (50, 50)])
def test_spectral_norm_against_svd(shape, rng):
    matrix = rng.normal(size=shape).astype(np.float32)
    assert compute_spectral_norm(matrix) == pytest.approx(
        np.linalg.norm(matrix.astype(float), 2), rel=1e-12
    )


def test_bounds_against_case_done_by_hand():
    # One output unit with incoming change (3, 4): the (2,1)-norm is 5 by outputs, 7 by inputs.
    weights = [np.array([[3.0, 0], [4, 0]]), np.array([[0.0], [2]])]
    norms = Norms.from_weights(weights, [np.zeros((2, 2)), np.array([[0.0], [-14]])])
    assert_allclose(norms, [[5, 2], [5, 16], [5, 16]])
    assert norms.distance == pytest.approx(np.sqrt(281))
    assert neyshabur(norms, 3, width=9, gamma=2, m=25) == pytest.approx(3 * 3 * 10 * 65**0.5 / 10)
    assert bartlett(norms, 3, gamma=2, m=25) == pytest.approx(3 * 10 * 5**1.5 / 10)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda norms: bartlett(norms, 1, -2.0, 9), "gamma must be positive"),
        (lambda norms: bartlett(norms, np.nan, 1, 9), "radius"),
        (lambda norms: neyshabur(norms, 1, 4, 1, 9), "two matrices"),
        (lambda norms: Norms.from_weights([np.ones((4, 1, 3, 3))], [0]), "convolution kernel"),
        (lambda norms: compute_spectral_norm(np.ones((4, 1, 3, 3))), "convolution kernel"),
        (lambda norms: compute_spectral_norm(np.full((2, 2), np.nan)), "finite matrix"),
    ],
)
def test_bounds_refuse_invalid_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(Norms.from_weights([np.eye(2)], [0]))


def train_run(setup, seed):
    return setup.restore(setup.run(np.random.default_rng(seed)))


def test_mnist_run_against_its_own_weights():
    run, data = train_run(Mnist(m=100, width=20), 0), load_embedded_digits()

    def compute_outputs(x):
        for k, matrix in enumerate(run.weights):
            x = (np.maximum(x, 0) if k else x) @ matrix
        return x

    assert [matrix.shape for matrix in run.weights] == [(784, 20), *[(20, 20)] * 4, (20, 10)]
    assert len(set(run.indices)) == 100
    assert run.inputs.max() == 1
    assert_array_equal(run.labels, data.train_labels[run.indices])
    assert_allclose(
        run.margins, compute_margins(compute_outputs(run.inputs), run.labels), atol=1e-3
    )
    assert np.mean(run.margins >= 10) >= 0.99
    wrong = compute_outputs(data.test_inputs / 255).argmax(axis=1) != data.test_labels
    assert run.test_error == pytest.approx(wrong.mean(), abs=1e-3)
    norms, radius = (
        Norms.from_weights(run.weights, run.initial),
        np.linalg.norm(run.inputs, axis=1).max(),
    )
    assert run.neyshabur() == pytest.approx(neyshabur(norms, radius, 20, 10, 100))
    assert run.bartlett(3) == pytest.approx(bartlett(norms, radius, 3, 100))


def test_seeds_and_paired_runs():
    setup = changed(Mnist(m=50, width=8), passes=1)
    first, again, other = (train_run(setup, seed) for seed in (0, 0, 1))
    paired_run = setup.retrain(*setup.draw_sample(first.data, first.rng), first.seed)
    assert_array_equal(first.weights[0], again.weights[0])
    assert_array_equal(first.initial[0], paired_run.initial[0])
    assert not np.array_equal(first.initial[0], other.initial[0])
    for run in (paired_run, other):
        assert len(np.intersect1d(first.indices, run.indices)) < 5


def build_cnn():
    return nn.Sequential(
        nn.Conv2d(1, 4, 5, 3),
        nn.ReLU(),
        nn.Flatten(),
        nn.BatchNorm1d(256),
        nn.Dropout(),
        nn.Linear(256, 10),
    )


@pytest.mark.parametrize("model", [None, build_cnn])
def test_run_gives_its_module_its_outputs_and_its_test_data(model):
    setup = changed(
        Mnist(m=257, width=32, model=model), loss="softmax", optimizer="adam", batch=16, passes=20
    )
    run = train_run(setup, 0)
    outputs = run.module()(torch.tensor(run.test_inputs)).detach()
    assert_allclose(run.outputs(run.test_inputs), outputs, atol=1e-4)
    assert run.test_error == pytest.approx(np.mean(outputs.numpy().argmax(1) != run.test_labels))
    assert run.train_error < 0.1 < run.test_error < 0.4
    start = run.initial_module()(torch.tensor(run.inputs)).argmax(1).numpy()
    assert np.mean(start != run.labels) > 0.7


def test_own_arrays_of_any_shape_with_any_labels(rng):
    x = rng.normal(size=(600, 2, 3))
    y = np.array(["cat", "dog", "eel"])[x[:, 0].argmax(axis=1)]
    data = Dataset(x[:400], y[:400], x[400:], y[400:])
    run = train_run(
        changed(Mnist(m=400, width=32, depth=1, dataset=data), loss="softmax", passes=20), 0
    )
    assert (run.weights[-1].shape, run.test_error < 0.1) == ((32, 3), True)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ((np.ones((3, 2)), [0, 1], np.ones((2, 2)), [0, 1]), "train_inputs"),
        ((np.ones((2, 2)), [0, 1], np.full((2, 2), np.nan), [0, 1]), "test_inputs must be finite"),
        ((np.ones((2, 2)), [0.5, 1], np.ones((2, 2)), [0, 1]), "regression"),
        ((np.ones((2, 2)), [0, 1], np.ones((2, 3)), [0, 1]), "differ in shape"),
    ],
)
def test_invalid_arrays_are_refused(arrays, message):
    with pytest.raises(ValueError, match=message):
        Dataset(*arrays)


def test_label_noise_changes_its_share_and_gives_point_one_label(rng):
    data = load_embedded_digits()
    indices, labels = data.draw_sample(20_000, rng, replace=True, label_noise=0.2)
    assert np.mean(labels != data.train_labels[indices]) == pytest.approx(0.2, abs=0.015)
    assert len(set(zip(indices, labels, strict=True))) == len(set(indices))


def test_memory_of_container(tmp_path):
    files = {
        "proc/self/cgroup": "0::/job/step\n",
        "sys/fs/cgroup/job/step/memory.max": "max\n",
        "sys/fs/cgroup/job/memory.max": "1000\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(read_cgroup_limits(tmp_path)) == [1000]


def test_memory_of_slurm_job(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "100")
    assert get_memory_limit.__wrapped__() == 100 * 2**20


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"width": 0}, ValueError, "width must be positive"),
        ({"rate": float("nan")}, ValueError, "rate must be positive"),
        ({"loss": "hinge"}, ValueError, "loss must be one of"),
        ({"precision": "tf32"}, ValueError, "needs a CUDA device"),
        ({"dataset": "cifar"}, ValueError, "dataset must be one of"),
        ({"label_noise": 10}, ValueError, "a fraction"),
        ({"optimizer": "adam", "momentum": 0.9}, ValueError, "momentum is for sgd"),
        ({"m": 20_000}, ValueError, "set full=true"),
        ({"width": 10**6}, MemoryError, "GiB"),
    ],
)
def test_invalid_setups_are_refused(change, error, message):
    with pytest.raises(error, match=message):
        changed(Mnist(), **change)
