"""A fully connected ReLU network, held as NumPy arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

# The number of hidden activations evaluated at a time, so that a width of 100,000 fits in memory.
MAX_ACTIVATION_COUNT = 2**20


@dataclass(frozen=True)
class Network:
    """`weights[k]` is float32 of shape (inputs, outputs); `biases` is empty if there are none."""

    weights: Sequence[np.ndarray]
    biases: Sequence[np.ndarray] = ()

    @classmethod
    def from_glorot(
        cls, sizes: Sequence[int], rng: np.random.Generator, *, has_biases: bool
    ) -> Self:
        """Draw Glorot-uniform weights. A bias is drawn as a 1×n matrix, as the authors draw it."""

        def draw_matrix(row_count: int, column_count: int) -> np.ndarray:
            limit = np.float32(np.sqrt(6 / (row_count + column_count)))
            return limit * (2 * rng.random((row_count, column_count), dtype=np.float32) - 1)

        weights = [draw_matrix(*shape) for shape in pairwise(sizes)]
        return cls(weights, [draw_matrix(1, size)[0] for size in sizes[1:]] if has_biases else ())

    def copy(self) -> "Network":
        return Network(*([array.copy() for array in part] for part in (self.weights, self.biases)))

    @np.errstate(over="ignore", invalid="ignore")
    def compute_activations(self, inputs: np.ndarray) -> list[np.ndarray]:
        """Return the inputs, each hidden layer and the outputs, each of shape (units, points)."""
        layers = [inputs.T]
        for index in range(len(self.weights)):
            if index:
                np.maximum(layers[index], 0, out=layers[index])
            layers.append(self.apply_layer(index, layers[index]))
        return layers

    def apply_layer(self, index: int, layer_input: np.ndarray) -> np.ndarray:
        sums = self.weights[index].T @ layer_input
        if self.biases:
            sums += self.biases[index][:, None]
        return sums

    def compute_outputs(self, inputs: np.ndarray) -> np.ndarray:
        size = 64 * max(1, MAX_ACTIVATION_COUNT // 64 // max(self.weights[0].shape))
        chunks = (inputs[start : start + size] for start in range(0, len(inputs), size))
        return np.vstack([self.compute_activations(chunk)[-1].T for chunk in chunks])


def compute_margins(outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the true class's output minus the largest other, from (n, classes) and (n,)."""
    is_true = labels[:, None] == np.arange(outputs.shape[1])
    return outputs[is_true] - np.where(is_true, -np.inf, outputs).max(axis=1)
