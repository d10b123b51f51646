"""Our trainer beside eager PyTorch and JAX: the same digits, initialization and stopping rule."""

from itertools import count

import numpy as np
import pytest
import torch
from torch import nn

from pytest_claims import changed
from unifconv.data.mnist_files import load_embedded_digits
from unifconv.problems.mnist import Mnist
from unifconv.spheres import Spheres
from unifconv.training.network import compute_margins
from unifconv.training.sgd import Sgd
from unifconv.training.trainer import train


def train_until_stopped(run_epoch, outputs, labels, sgd):
    for passes in count(1):
        run_epoch()
        if passes == sgd.passes or (
            sgd.passes is None
            and np.mean(compute_margins(outputs(), labels) >= sgd.margin) >= sgd.fraction
        ):
            return passes


def train_with_library(initial, inputs, labels, sgd):
    return train(initial, inputs, labels, sgd).passes


def train_eagerly(initial, inputs, labels, sgd):
    layers = []
    for k, weights in enumerate(initial.weights):
        layer = nn.Linear(*weights.shape, bias=bool(initial.biases))
        layer.weight.data = torch.tensor(weights.T.copy())
        if initial.biases:
            layer.bias.data = torch.tensor(initial.biases[k])
        layers += [layer, nn.ReLU()]
    return train_module_eagerly(nn.Sequential(*layers[:-1]), inputs, labels, sgd)


def train_module_eagerly(model, inputs, labels, sgd):
    is_softmax = sgd.loss == "softmax"
    loss = nn.CrossEntropyLoss() if is_softmax else nn.BCEWithLogitsLoss()
    kind = torch.optim.Adam if sgd.optimizer == "adam" else torch.optim.SGD
    optimizer = kind(model.parameters(), float(sgd.rate))
    x, targets = torch.tensor(inputs), nn.functional.one_hot(torch.tensor(labels).long()).float()
    targets = torch.tensor(labels) if is_softmax else targets

    def run_epoch():
        for batch, target in zip(x.split(sgd.batch), targets.split(sgd.batch), strict=True):
            optimizer.zero_grad()
            loss(model(batch), target).backward()
            optimizer.step()

    return train_until_stopped(run_epoch, torch.no_grad()(lambda: model(x).numpy()), labels, sgd)


def build_jax_trainer():
    jax = pytest.importorskip("jax", reason="install the extra `jax`")

    def forward(weights, x):
        for matrix in weights[:-1]:
            x = jax.nn.relu(x @ matrix)
        return x @ weights[-1]

    def loss(weights, x, target):
        logits = forward(weights, x)
        return (jax.nn.softplus(logits) - target * logits).mean()

    @jax.jit
    def scan(weights, points, rate):
        def step(weights, point):
            gradients = jax.grad(loss)(weights, *point)
            return [
                w - rate * gradient for w, gradient in zip(weights, gradients, strict=True)
            ], None

        return jax.lax.scan(step, weights, points)[0]

    evaluate = jax.jit(forward)

    def run(initial, inputs, labels, sgd):
        weights, points = (
            list(initial.weights),
            (jax.numpy.array(inputs), jax.nn.one_hot(labels, 10)),
        )

        def run_epoch():
            weights[:] = jax.block_until_ready(scan(weights, points, sgd.rate))

        return train_until_stopped(
            run_epoch, lambda: np.array(evaluate(weights, points[0])), labels, sgd
        )

    return run


def time_mnist(benchmark, name, width, **changes):
    """A round for each of three samples: rounding alone changes the number of passes."""
    data, setup, passes = load_embedded_digits(), changed(Mnist(m=1024, width=width), **changes), []
    trainer = (
        build_jax_trainer()
        if name == "jax"
        else {"ours": train_with_library, "baseline": train_eagerly}[name]
    )

    layers = [784, *[width] * 5, 10]

    def draw_next_sample():
        indices, labels = setup.draw_sample(data, np.random.default_rng(len(passes)))
        return (
            setup.initialize(len(passes), layers),
            data.to_floats(data.train_inputs[indices]),
            labels,
        ), {}

    if name != "baseline":
        trainer(*draw_next_sample()[0], Sgd(passes=1))  # Compilation is not timed.
    benchmark.pedantic(
        lambda *arguments: passes.append(trainer(*arguments, setup.sgd)),
        setup=draw_next_sample,
        rounds=3,
    )
    benchmark.extra_info["passes"] = passes


@pytest.mark.benchmark(group="mnist-1024")
@pytest.mark.parametrize("name", ["ours", "baseline", "jax"])
def test_mnist_1024(benchmark, name):
    time_mnist(benchmark, name, 1024)


@pytest.mark.benchmark(group="mnist-128")
@pytest.mark.parametrize("name", ["ours", "baseline", "jax"])
def test_mnist_128(benchmark, name):
    time_mnist(benchmark, name, 128)


@pytest.mark.benchmark(group="softmax-with-noisy-labels")
@pytest.mark.parametrize("name", ["ours", "baseline"])
def test_softmax_with_noisy_labels(benchmark, name):
    time_mnist(benchmark, name, 128, loss="softmax", label_noise=0.2, passes=10)


@pytest.mark.parametrize(("batch", "width"), [(2, 128), (4, 128), (2, 1024), (4, 1024)])
@pytest.mark.parametrize("name", ["ours", "baseline"])
def test_small_batches(benchmark, name, batch, width):
    benchmark.group = f"batch-{batch}-width-{width}"
    time_mnist(benchmark, name, width, batch=batch, passes=4 if width == 128 else 1)


def time_spheres(benchmark, trainer, rounds, **changes):
    setup = changed(Spheres(width=2048, m=2048), **{"rate": 1.0} | changes)
    rng = np.random.default_rng(0)
    arguments = setup.initialize(rng), *setup.sample(rng)
    if trainer is train_with_library:
        trainer(*arguments, changed(setup.sgd, passes=1))  # Compilation is not timed.
    benchmark.extra_info["passes"] = benchmark.pedantic(
        trainer, (*arguments, setup.sgd), rounds=rounds
    )


@pytest.mark.parametrize(("width", "m"), [(2048, 2048), (100_000, 512)])
@pytest.mark.parametrize("trainer", [train_with_library, train_eagerly])
def test_spheres(benchmark, trainer, width, m):
    benchmark.group = f"spheres-{width}"
    time_spheres(benchmark, trainer, rounds=5 if width == 2048 else 1, width=width, m=m, passes=4)


@pytest.mark.benchmark(group="spheres-whole")
@pytest.mark.parametrize("trainer", [train_with_library, train_eagerly])
def test_spheres_to_the_stopping_rule(benchmark, trainer):
    time_spheres(benchmark, trainer, rounds=1)


@pytest.mark.parametrize("m", [256, 4096])
@pytest.mark.parametrize("trainer", [train_with_library, train_eagerly])
def test_batch_size_1_with_biases(benchmark, trainer, m):
    benchmark.group = f"biases-{m}"
    small = {"dimension": 100, "outer": 1.2, "width": 1000, "batch": 1, "rate": 0.2, "margin": 4.0}
    time_spheres(benchmark, trainer, rounds=3, m=m, passes=8192 // m, **small)


@pytest.mark.parametrize(("channels", "batch", "m"), [(2, 8, 2048), (32, 64, 4096)])
@pytest.mark.parametrize("trainer", [train_with_library, train_module_eagerly])
def test_torch_module(benchmark, trainer, channels, batch, m):
    benchmark.group = f"cnn-{channels}"
    data, sgd = load_embedded_digits(), Sgd(loss="softmax", optimizer="adam", batch=batch, passes=2)
    arguments = (
        data.to_floats(data.train_inputs[:m]).reshape(m, 1, 28, 28),
        data.train_labels[:m],
        sgd,
    )

    def build_arguments():
        layers = nn.Conv2d(1, channels, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
        return (nn.Sequential(*layers, nn.Linear(144 * channels, 10)), *arguments), {}

    benchmark.pedantic(trainer, setup=build_arguments, rounds=5, warmup_rounds=1)


@pytest.mark.parametrize("weight_decay", [0.0, 1e-4])
@pytest.mark.parametrize(("batch", "width"), [(1, 128), (1, 1024), (8, 128)])
def test_mnist_with_weight_decay(benchmark, batch, width, weight_decay):
    benchmark.group = f"decay-batch-{batch}-width-{width}"
    passes = 10 if width == 128 else 2
    time_mnist(benchmark, "ours", width, batch=batch, passes=passes, weight_decay=weight_decay)


@pytest.mark.benchmark(group="decay-spheres")
@pytest.mark.parametrize("weight_decay", [0.0, 1e-4])
def test_spheres_with_weight_decay(benchmark, weight_decay):
    time_spheres(benchmark, train_with_library, rounds=5, passes=4, weight_decay=weight_decay)
