"""A user's module gives the right measure, or an error that says why it cannot."""

import warnings
from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, prune

from pytest_claims import changed
from unifconv import measures
from unifconv.datasets import Dataset
from unifconv.evaluation.bounds import UndefinedError
from unifconv.modules import checkpoint
from unifconv.problems.mnist import Mnist

INPUTS = np.random.default_rng(0).normal(size=(96, 4))
LABELS = (INPUTS[:, 0] > 0).astype(int)
DATA = Dataset(INPUTS[:64], LABELS[:64], INPUTS[64:], LABELS[64:])


class Custom(nn.Module):
    """Registers its layers in reverse order, beside one that is unused."""

    def __init__(self, function):
        super().__init__()
        self.function = function
        self.head, self.unused = nn.Linear(4, 2, bias=False), nn.Linear(4, 3)
        self.body = nn.Linear(4, 4, bias=False)

    def forward(self, x):
        return self.function(self, x)


def apply_chain(module, x):
    return module.head(module.body(x).relu())


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def multiply_spectral_norms(*layers):
    return np.prod([torch.linalg.matrix_norm(layer.weight.float(), 2).item() for layer in layers])


def measure_spectral_product(module):
    return measures.spectral_product(checkpoint(module, DATA, margin=1.0)) * 8


@pytest.mark.parametrize(
    ("function", "body_count"),
    [
        (apply_chain, 1),
        (lambda m, x: m.head(m.body(m.body(x).relu_()).relu_()), 2),
        (lambda m, x: functional.leaky_relu(x @ m.body.weight.T, 0.1) @ m.head.weight.T, 1),
        (lambda m, x: m.head(functional.dropout(m.body(x).tanh(), training=m.training)), 1),
        (lambda m, x: {"logits": apply_chain(m, x)}, 1),
        (lambda m, x: (apply_chain(m, x), x), 1),
    ],
)
def test_matrices_are_those_that_forward_pass_uses(function, body_count):
    module = Custom(function)
    expected = multiply_spectral_norms(module.head, *[module.body] * body_count)
    assert measure_spectral_product(module) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    "reparametrize",
    [
        lambda layer: prune.l1_unstructured(layer, "weight", 0.6),
        parametrizations.weight_norm,
        nn.utils.weight_norm,
        lambda layer: parametrizations.spectral_norm(layer).eval(),
    ],
)
def test_effective_weights_are_measured(reparametrize):
    module = Custom(apply_chain)
    with warnings.catch_warnings(action="ignore"):
        reparametrize(module.body)
    expected = multiply_spectral_norms(module.head, module.body)
    assert measure_spectral_product(module) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("function", "location"),
    [
        (lambda m, x: m.head(x + m.body(x).relu()), r"layer 1 \(linear\) and layer 2"),
        (lambda m, x: m.head(1e-3 * x + m.body(x).relu()), "layer 1 .* and layer 2"),
        (lambda m, x: m.head(3 * m.body(x).relu()), "layer 1 .* and layer 2"),
        (lambda m, x: m.head(m.body(x).relu() / 2), "layer 1 .* and layer 2"),
        (lambda m, x: m.head(functional.layer_norm(m.body(x), [4])), "layer 1 .* and layer 2"),
        (lambda m, x: m.head(m.body(x).sigmoid()), "layer 1 .* and layer 2"),
        (lambda m, x: m.head(functional.gelu(9 * m.body(x))), "layer 1 .* and layer 2"),
        (lambda m, x: apply_chain(m, 2 * x), "the input and layer 1"),
        (lambda m, x: apply_chain(m, x) / 0.1, "layer 2 .* and the output"),
    ],
)
def test_module_that_is_not_chain_is_refused(function, location):
    run = checkpoint(Custom(function), DATA, initial=Custom(function))
    for measure in (measures.bartlett, measures.l1_inf, measures.path):
        with pytest.raises(UndefinedError, match=f"between {location}"):
            measure(run)
    assert measures.distance(run) > 0


def test_tanh_has_only_measures_that_need_no_homogeneity():
    module, initial = (Custom(lambda m, x: m.head(m.body(x).tanh())) for _ in range(2))
    run = checkpoint(module, DATA, initial=initial)
    assert measures.bartlett(run) > 0
    for measure in (measures.neyshabur, measures.frobenius, measures.path):
        with pytest.raises(UndefinedError, match="other than ReLU"):
            measure(run)


def test_path_norm_of_convolution_against_its_paths():
    convolution, head = nn.Conv1d(1, 1, 2, bias=False), nn.Linear(3, 2, bias=False)
    module = nn.Sequential(convolution, nn.ReLU(), nn.Flatten(), head)
    data = Dataset(INPUTS[:64, None], LABELS[:64], INPUTS[64:, None], LABELS[64:])
    run = checkpoint(module, data, margin=1.0)
    expected = (convolution.weight.square().sum() * head.weight.square().sum()).sqrt().item()
    assert measures.path(run) * 8 == pytest.approx(expected)
    with pytest.raises(UndefinedError, match="convolution kernel"):
        measures.frobenius(run)
    with pytest.raises(UndefinedError, match="initial="):
        measures.distance(run)
    pooled = nn.Sequential(convolution, nn.MaxPool1d(2, 1), nn.Flatten())
    assert measures.path(checkpoint(pooled, data)) > 0


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda m, x: m.head(functional.dropout(x, 0.1)), "different outputs for the same inputs"),
        (lambda m, x: m.head(x - x.mean(dim=0)), "depend on the other points"),
        (lambda m, x: m.head(x)[:, 0].sigmoid(), "as a probability does"),
        (lambda m, x: (x, m.head(x)), "may not be the logits"),
    ],
)
def test_ambiguous_evaluation_is_refused(function, message):
    with pytest.raises((ValueError, TypeError), match=message):
        checkpoint(Custom(function), DATA)


def test_initial_state_that_aliases_trained_one_is_refused():
    module = Custom(apply_chain)
    for initial in (module.state_dict(), deepcopy(module)):
        with pytest.raises(ValueError, match="holds the trained weights"):
            checkpoint(module, DATA, initial=initial)


def test_parameter_count_omits_frozen_and_unused_layers():
    module = Custom(apply_chain)
    assert measures.parameter_count(checkpoint(module, DATA)) ** 2 * 64 == pytest.approx(24)
    module.body.requires_grad_(False)
    assert measures.parameter_count(checkpoint(module, DATA)) ** 2 * 64 == pytest.approx(8)


def train_run(model, dataset=DATA):
    setup = Mnist(m=64, model=model, dataset=dataset)
    setup = changed(setup, loss="softmax", rate=0.5, batch=16, passes=30)
    return setup.restore(setup.run(np.random.default_rng(0)))


TOKENS = np.random.default_rng(0).integers(6, size=(96, 1))
TOKEN_DATA = Dataset(TOKENS[:64], TOKENS[:64, 0] % 2, TOKENS[64:], TOKENS[64:, 0] % 2)


@pytest.mark.parametrize(
    ("model", "dataset"),
    [
        (lambda: nn.Linear(4, 2).bfloat16(), DATA),
        (lambda: nn.Linear(4, 1), DATA),
        (lambda: Custom(lambda m, x: {"logits": m.head(x)}), DATA),
        (lambda: Custom(lambda m, x, order=np.random.permutation(4): m.head(x[:, order])), DATA),  # noqa: B008
        (lambda: nn.Sequential(nn.Embedding(6, 2), nn.Flatten()), TOKEN_DATA),
    ],
)
def test_module_is_trained_and_restored(model, dataset):
    run = train_run(model, dataset)
    errors = run.outputs(run.test_inputs).argmax(axis=1) != run.test_labels
    assert errors.mean() == run.test_error < 0.2


def test_state_outside_state_dict_is_detected():
    def apply_with_temperature(module, x):
        module.temperature = getattr(module, "temperature", 1) + 0.01 * module.training
        return module.head(x) / module.temperature

    with pytest.raises(ValueError, match="not in state_dict"):
        train_run(lambda: Custom(apply_with_temperature)).module()
