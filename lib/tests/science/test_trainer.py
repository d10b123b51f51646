import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from pytest_claims import changed
from unifconv.data.mnist_files import load_embedded_digits
from unifconv.evaluation.forward import set_precision
from unifconv.training import online
from unifconv.training.autograd import AutogradBackend, to_module
from unifconv.training.cuda_graph import CudaGraphBackend
from unifconv.training.devices import resolve_device
from unifconv.training.minibatch import MinibatchSgdBackend
from unifconv.training.network import Network, compute_margins
from unifconv.training.online import OnlineSgdBackend
from unifconv.training.sgd import Sgd
from unifconv.training.trainer import TrainingError, is_stopping_rule_met, select_backend, train
from unifconv.validation import UnavailableError
from unifconv_fixtures.experiments import GPU_SPHERES

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture
def digits():
    data = load_embedded_digits()
    return data.to_floats(data.train_inputs[:300]), data.train_labels[:300]


def build_autograd_backend(network, *arguments):
    return AutogradBackend(to_module(network), *arguments)


class WithoutGraph(CudaGraphBackend):
    """The arithmetic of the CUDA path, on the CPU. It says nothing of the recording."""

    take_step, run_epoch = CudaGraphBackend.apply_gradients, AutogradBackend.run_epoch


def compute_reference_epoch(network, inputs, labels, sgd):
    """The reference: float64, torch's own losses and its own SGD."""
    weights, biases = (
        [torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in part]
        for part in (network.weights, network.biases)
    )
    optimizer = torch.optim.SGD(weights + biases, float(sgd.rate), weight_decay=sgd.weight_decay)
    functional = torch.nn.functional
    loss = {"sigmoid": functional.binary_cross_entropy_with_logits, "squared": functional.mse_loss}
    loss["softmax"] = functional.cross_entropy
    targets = torch.eye(weights[-1].shape[1], dtype=torch.float64)[labels.astype(int)]
    for start in range(0, len(labels), sgd.batch):
        layer = torch.tensor(inputs[start : start + sgd.batch]).double()
        for k, matrix in enumerate(weights):
            layer = (layer.relu() if k else layer) @ matrix + (biases[k] if biases else 0)
        optimizer.zero_grad()
        loss[sgd.loss](layer, targets[start : start + sgd.batch]).backward()
        optimizer.step()
    return [tensor.detach().numpy() for tensor in weights + biases]


def assert_same_update(before, backend, expected):
    __tracebackhide__ = True
    after = backend.get_network()
    parts = [*before.weights, *before.biases], [*after.weights, *after.biases], expected
    for start, actual, expected in zip(*parts, strict=True):
        assert_allclose(actual - start, expected - start, rtol=1e-3, atol=2e-7)


@pytest.mark.parametrize(
    "backend_type", [OnlineSgdBackend, MinibatchSgdBackend, build_autograd_backend]
)
@pytest.mark.parametrize("loss", ["sigmoid", "squared", "softmax"])
@pytest.mark.parametrize("hidden", [(64, 64), (37, 5, 70), (1,)])
@pytest.mark.parametrize("biases", [False, True])
def test_each_step_against_autograd(backend_type, loss, hidden, biases, digits, rng):
    network, sgd = Network.from_glorot([784, *hidden, 10], rng, has_biases=biases), Sgd(loss=loss)
    for point in range(8):
        one = [array[point : point + 1] for array in digits]
        backend = backend_type(network, *one, sgd)
        backend.run_epoch()
        assert_same_update(network, backend, compute_reference_epoch(network, *one, sgd))
        network = backend.get_network()


@pytest.mark.parametrize("make_backend", [select_backend, build_autograd_backend, WithoutGraph])
@pytest.mark.parametrize("loss", ["sigmoid", "squared", "softmax"])
@pytest.mark.parametrize(("batch", "biases"), [(1, False), (1, True), (7, True), (64, False)])
@pytest.mark.parametrize("weight_decay", [0, 0.1])
def test_epoch_against_autograd(make_backend, loss, batch, biases, weight_decay, digits, rng):
    network = Network.from_glorot([784, 300, 24, 10], rng, has_biases=biases)
    sample = [array[:40] for array in digits]
    sgd = Sgd(loss=loss, batch=batch, rate=0.02, weight_decay=weight_decay)
    backend = make_backend(network, *sample, sgd)
    assert isinstance(backend, OnlineSgdBackend) == (make_backend is select_backend and batch == 1)
    backend.run_epoch()
    assert_same_update(network, backend, compute_reference_epoch(network, *sample, sgd))


def test_strong_weight_decay_over_many_steps_against_autograd(digits, rng):
    # The shared factor is multiplied into the weights every 80 steps.
    network, sgd = Network.from_glorot([784, 24, 10], rng, has_biases=True), Sgd(weight_decay=1)
    (backend := select_backend(network, *digits, sgd)).run_epoch()
    expected = compute_reference_epoch(network, *digits, sgd)
    actual = backend.get_network()
    for array, reference in zip([*actual.weights, *actual.biases], expected, strict=True):
        assert_allclose(array, reference, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("biases", [False, True])
@pytest.mark.parametrize("width", [1, 64, 131])
def test_batches_of_whole_vectors_against_autograd(width, biases, digits, rng):
    network, sgd = Network.from_glorot([784, width, 23, 10], rng, has_biases=biases), Sgd(batch=128)
    backend, inputs = MinibatchSgdBackend(network, *digits, sgd), digits[0][:256]
    assert_allclose(backend.compute_outputs(inputs), network.compute_outputs(inputs), atol=1e-5)
    backend.run_epoch()
    assert_same_update(network, backend, compute_reference_epoch(network, *digits, sgd))


@pytest.mark.parametrize("batch", [3, 21])
def test_large_layers_with_partial_vectors_against_autograd(batch, digits, rng):
    network = Network.from_glorot([784, 371, 401, 10], rng, has_biases=True)
    sample, sgd = [array[: 2 * batch + 1] for array in digits], Sgd(batch=batch)
    backend = MinibatchSgdBackend(network, *sample, sgd)
    backend.run_epoch()
    assert_same_update(network, backend, compute_reference_epoch(network, *sample, sgd))


def test_skipped_steps_are_below_float32_resolution(digits, rng):
    network = train(
        Network.from_glorot([784, *[64] * 5, 10], rng, has_biases=False), *digits, Sgd(margin=20)
    )
    outputs, network = network.backend.compute_outputs(digits[0]), network.backend.get_network()
    errors = np.abs(1 / (1 + np.exp(-outputs.astype(float))) - np.eye(10)[digits[1]]).max(axis=1)
    sizes = 0.1 * errors / 10
    skipped = np.flatnonzero(sizes < online.MIN_DELTA)
    assert len(skipped) >= 5
    for point in skipped[np.argsort(sizes[skipped])[-5:]]:
        exact = compute_reference_epoch(
            network, *(array[point : point + 1] for array in digits), Sgd()
        )
        for actual, expected in zip(network.weights, exact, strict=True):
            assert np.abs(actual - expected).max() < np.spacing(np.abs(actual).mean())


@pytest.mark.parametrize("loss", ["sigmoid", "squared"])
def test_training_stops_at_first_pass_that_meets_rule(loss, digits, rng):
    network = Network.from_glorot([784, 32, 32, 10], rng, has_biases=False)
    sgd = Sgd(loss=loss, target_loss=2e-3)

    def is_met(passes):
        outputs = train(network, *digits, replace(sgd, passes=passes)).backend.compute_outputs(
            digits[0]
        )
        if loss == "squared":
            return np.mean((outputs - np.eye(10)[digits[1]]) ** 2) <= 2e-3
        return np.mean(compute_margins(outputs, digits[1]) >= 10) >= 0.99

    passes = train(network, *digits, sgd).passes
    assert is_met(passes)
    assert not is_met(passes - 1)


@pytest.mark.parametrize(("short", "expected"), [(3, True), (4, False)])
def test_stopping_rule_checks_every_point(short, expected):
    labels, inputs = np.zeros(300, int), np.tile(np.float32([11, 0]), (300, 1))
    inputs[:short, 0] = 9
    backend = select_backend(Network([np.eye(2, dtype=np.float32)]), inputs, labels, Sgd())
    assert is_stopping_rule_met(backend, inputs, labels, -inputs, Sgd()) == expected


def test_margin_is_true_output_minus_best_other():
    outputs = np.array([[5.0, 1.0, 3.0], [5.0, 1.0, 3.0]])
    assert_array_equal(compute_margins(outputs, np.array([0, 1])), [2, -4])


def test_glorot_limits(rng):
    network = Network.from_glorot([300, 500], rng, has_biases=True)
    assert_allclose(np.abs(network.weights[0]).max(), np.sqrt(6 / 800), rtol=1e-3)
    assert_allclose(np.abs(network.biases[0]).max(), np.sqrt(6 / 501), rtol=2e-2)


@pytest.mark.parametrize("batch", [1, 4])
def test_divergence_and_unmet_rule_are_errors(batch, digits, rng):
    network = Network.from_glorot([784, 32, 32, 10], rng, has_biases=False)
    with pytest.raises(TrainingError, match="diverged"):
        train(network, *digits, Sgd(loss="squared", rate=1e20, batch=batch))
    with pytest.raises(TrainingError, match="not met in max_passes=2 epochs"):
        train(network, *digits, Sgd(max_passes=2, batch=batch))


@pytest.mark.parametrize(
    ("settings", "optimizer"),
    [
        (
            {"momentum": 0.9, "weight_decay": 0.1},
            partial(torch.optim.SGD, lr=0.1, momentum=0.9, weight_decay=0.1),
        ),
        ({"optimizer": "adam"}, torch.optim.Adam),
        ({"optimizer": torch.optim.Adagrad}, torch.optim.Adagrad),
    ],
)
def test_other_optimizers_against_loop_written_out(settings, optimizer, digits, rng):
    network = Network.from_glorot([784, 16, 10], rng, has_biases=True)
    actual = train(network, *digits, Sgd(batch=100, passes=1, **settings)).backend.get_network()
    module = to_module(network)
    steps = optimizer(module.parameters())
    for x, y in zip(*(torch.tensor(array).split(100) for array in digits), strict=True):
        steps.zero_grad()
        torch.nn.BCEWithLogitsLoss()(module(x), torch.eye(10)[y]).backward()
        steps.step()
    assert_allclose(actual.weights[0], module[0].weight.detach().T, atol=1e-6)


@pytest.mark.skipif(not hasattr(torch.backends.cudnn, "conv"), reason="needs torch 2.9")
def test_precision_covers_convolutions_and_stays_inherited():
    program = """if True:
        from torch import backends
        from unifconv.evaluation.forward import set_precision
        def read_settings():
            return {s.fp32_precision for s in (backends.cuda.matmul, backends.cudnn.conv)}
        for name, expected in (("tf32", "tf32"), ("float32", "ieee")):
            with set_precision(name):
                assert read_settings() == {expected}
        assert read_settings() == {"none", "tf32"}
        backends.fp32_precision = "ieee"
        assert read_settings() == {"ieee"}
    """
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.skipif(not hasattr(torch.backends.cudnn, "conv"), reason="needs torch 2.9")
def test_precision_overrides_and_restores_per_backend_settings(request):
    settings = torch.backends.cuda.matmul, torch.backends.cudnn.conv
    request.addfinalizer(
        partial(setattr, settings[0], "fp32_precision", settings[0].fp32_precision)
    )
    settings[0].fp32_precision = "tf32"
    with set_precision("float32"):
        assert [setting.fp32_precision for setting in settings] == ["ieee"] * 2
    assert [setting.fp32_precision for setting in settings] == ["tf32"] * 2


def test_only_chosen_device_is_probed():
    def probe_mac(test, device):
        return device == "mps"

    assert resolve_device(Sgd(device="mps"), probe_mac).device == "mps"
    assert resolve_device(Sgd(), probe_mac, is_module=True).device == "cpu"
    with pytest.raises(UnavailableError, match="no CUDA device"):
        resolve_device(Sgd(device="cuda:1"), probe_mac)


@needs_gpu
@pytest.mark.parametrize("device", [f"cuda:{k}" for k in range(max(1, torch.cuda.device_count()))])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"batch": 7},
        {"loss": "softmax"},
        {"batch": 64, "loss": "squared"},
        {"momentum": 0.5},
        {"weight_decay": 0.1},
    ],
)
def test_gpu_against_cpu(settings, device, digits, rng):
    network = Network.from_glorot([784, 24, 24, 10], rng, has_biases="batch" in settings)
    sgd = Sgd(rate=0.002, passes=2, **settings)
    cpu, gpu = (train(network, *digits, replace(sgd, device=d)).backend for d in ("cpu", device))
    assert_allclose(gpu.run_epoch(), cpu.run_epoch(), atol=1e-3)
    assert np.abs(cpu.compute_outputs(digits[0]) - network.compute_outputs(digits[0])).max() > 1e-2


@needs_gpu
def test_gpu_at_papers_width(rng):
    run = changed(GPU_SPHERES, m=2048).run(rng)
    assert (run.train_error, run.mirror_error) == (0, pytest.approx(1, abs=0.01))
    assert run.risk == pytest.approx(0.46, abs=0.05)
