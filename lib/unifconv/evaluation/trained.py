"""A trained classifier, as a measure sees it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from unifconv.datasets import Dataset, InputFormat
from unifconv.evaluation import bounds
from unifconv.problems.base import compute_margin_loss
from unifconv.training.network import Network, compute_margins
from unifconv.validation import to_numpy

Parameters = list[np.ndarray]


def record_evaluation(
    compute_outputs: Callable[[np.ndarray], np.ndarray],
    data: Dataset,
    inputs: np.ndarray,
    labels: np.ndarray,
    margins: np.ndarray,
) -> dict[str, Any]:
    """Record a trained network's sample, with its `margins`, and evaluate it on the test set."""
    input_format = InputFormat(inputs.shape[1:], is_integer=inputs.dtype.kind == "i")
    test_outputs = compute_outputs(input_format.convert(data.to_floats(data.test_inputs)))
    return {
        "input_format": tuple(input_format),
        "labels": labels,
        "margins": margins,
        "test_margins": compute_margins(test_outputs, data.test_labels),
        "radius": np.linalg.norm(inputs.reshape(len(inputs), -1), axis=1).max(),
    }


@dataclass(frozen=True)
class TrainedRun(ABC):
    """`arrays` is what training recorded. Large arrays and the data are loaded on first use."""

    setup: Any
    arrays: Mapping[str, Any]
    load_data: Callable[[], Dataset]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.setup})"

    @abstractmethod
    def module(self) -> Any:
        """Return the trained network as a new torch module, on the CPU and in evaluation mode."""

    @abstractmethod
    def initial_module(self) -> Any: ...

    @abstractmethod
    def predict(self, inputs: np.ndarray, parameters: Parameters | None) -> np.ndarray: ...

    @property
    @abstractmethod
    def parameters(self) -> Parameters:
        """Everything that was trained, biases included."""

    @property
    @abstractmethod
    def initial_parameters(self) -> Parameters: ...

    @property
    @abstractmethod
    def weights(self) -> list[np.ndarray]:
        """By layer, without biases. A matrix has the shape (inputs, outputs)."""

    @property
    @abstractmethod
    def initial(self) -> list[np.ndarray]: ...

    @abstractmethod
    def get_matrices(self, *, is_homogeneous: bool = False) -> list[np.ndarray]:
        """Return `matrices`. With `is_homogeneous`, the activations must be ReLU or leaky ReLU."""

    @abstractmethod
    def sum_squared_paths(self) -> float:
        """Return the sum of the outputs, with every weight squared, on an input of ones."""

    @property
    def matrices(self) -> list[np.ndarray]:
        """The weights of a chain of fully connected layers. Otherwise, `UndefinedError`."""
        return self.get_matrices()

    def outputs(self, x: Any, parameters: Parameters | None = None) -> np.ndarray:
        """Return outputs of shape (points, classes) for `x`, optionally with other `parameters`."""
        return self.predict(self.input_format.convert(to_numpy(x)), parameters)

    @cached_property
    def input_format(self) -> InputFormat:
        shape, is_integer = self.arrays["input_format"]
        return InputFormat(tuple(map(int, shape)), bool(is_integer))

    @property
    def seed(self) -> int:
        """The seed of the initialization."""
        return int(self.arrays["seed"])

    @property
    def m(self) -> int:
        return int(self.setup.m)

    @cached_property
    def rng(self) -> np.random.Generator:
        """A generator that is independent of training, and restarts for each measure."""
        return np.random.default_rng([self.seed, 1])

    @cached_property
    def data(self) -> Dataset:
        return self.load_data()

    @cached_property
    def indices(self) -> np.ndarray:
        """The indices of the sample's points in `data.train_inputs`."""
        return np.array(self.arrays["indices"])

    @cached_property
    def inputs(self) -> np.ndarray:
        return self.input_format.convert(self.data.to_floats(self.data.train_inputs[self.indices]))

    @cached_property
    def labels(self) -> np.ndarray:
        return np.array(self.arrays["labels"])

    @cached_property
    def test_inputs(self) -> np.ndarray:
        return self.input_format.convert(self.data.to_floats(self.data.test_inputs))

    @cached_property
    def test_labels(self) -> np.ndarray:
        return self.data.test_labels.copy()

    @cached_property
    def margins(self) -> np.ndarray:
        return np.array(self.arrays["margins"])

    @cached_property
    def test_margins(self) -> np.ndarray:
        return np.array(self.arrays["test_margins"])

    @property
    def train_error(self) -> float:
        return compute_margin_loss(self.margins)

    @property
    def test_error(self) -> float:
        return compute_margin_loss(self.test_margins)

    @property
    def radius(self) -> float:
        """The largest norm of a training input."""
        return float(self.arrays["radius"])

    @cached_property
    def spectral_norms(self) -> np.ndarray:
        if "norms" in self.arrays:
            return self.arrays["norms"][0]
        return np.array([bounds.compute_spectral_norm(matrix) for matrix in self.matrices])

    @cached_property
    def norms(self) -> bounds.Norms:
        """The layers' spectral norms, and the norms of their changes since initialization."""
        if "norms" in self.arrays:
            return bounds.Norms(*self.arrays["norms"])
        return bounds.Norms.from_weights(self.matrices, self.initial, self.spectral_norms)

    @property
    def width(self) -> int:
        """The width of the widest hidden layer of a ReLU network."""
        matrices = self.get_matrices(is_homogeneous=True)
        return max(matrix.shape[1] for matrix in matrices[:-1] or matrices)

    def neyshabur(self, gamma: float | None = None, norms: bounds.Norms | None = None) -> float:
        """Return the bound of Neyshabur et al. 2018 at the margin `gamma`, or at the set-up's."""
        gamma, width = self.setup.margin if gamma is None else gamma, self.width
        return bounds.neyshabur(norms or self.norms, self.radius, width, gamma, self.m)

    def bartlett(self, gamma: float | None = None) -> float:
        """Return the bound of Bartlett et al. 2017 at the margin `gamma`, or at the set-up's."""
        gamma = self.setup.margin if gamma is None else gamma
        return bounds.bartlett(self.norms, self.radius, gamma, self.m)


def record_network(final: Network, initial: Network) -> dict[str, Any]:
    arrays = {f"weights {index}": matrix for index, matrix in enumerate(final.weights)}
    arrays |= {f"biases {index}": bias for index, bias in enumerate(final.biases)}
    return arrays | {"norms": bounds.Norms.from_weights(final.weights, initial.weights)}


class NetworkRun(TrainedRun):
    """A fully connected ReLU network. Its set-up recreates the initialization from the seed."""

    @cached_property
    def network(self) -> Network:
        weights = [self.arrays[name] for name in self.arrays if name.startswith("weights")]
        return Network(weights, [self.arrays[n] for n in self.arrays if n.startswith("biases")])

    @cached_property
    def initial_network(self) -> Network:
        return self.setup.initialize(self.seed, [int(size) for size in self.arrays["layer_sizes"]])

    @property
    def weights(self) -> list[np.ndarray]:
        return list(self.network.weights)

    @property
    def initial(self) -> list[np.ndarray]:
        return list(self.initial_network.weights)

    @property
    def width(self) -> int:
        return int(self.setup.width)

    @property
    def parameters(self) -> Parameters:
        return [*self.network.weights, *self.network.biases]

    @property
    def initial_parameters(self) -> Parameters:
        return [*self.initial_network.weights, *self.initial_network.biases]

    def get_matrices(self, *, is_homogeneous: bool = False) -> list[np.ndarray]:
        return self.weights

    def sum_squared_paths(self) -> float:
        squared = [np.square(parameter, dtype=float) for parameter in self.parameters]
        return float(self.outputs(np.ones(self.input_format.shape), squared).sum())

    def predict(self, inputs: np.ndarray, parameters: Parameters | None) -> np.ndarray:
        layer_count, values = len(self.weights), parameters or self.parameters
        return Network(values[:layer_count], values[layer_count:]).compute_outputs(inputs)

    def module(self) -> Any:
        from unifconv.training.autograd import to_module

        return to_module(self.network)

    def initial_module(self) -> Any:
        from unifconv.training.autograd import to_module

        return to_module(self.initial_network)
