"""Minibatch SGD on the CPU. A unit's update skips the points on which it is inactive."""

import numpy as np

from unifconv.training import minibatch_kernels as kernels
from unifconv.training.network import Network
from unifconv.training.sgd import Sgd
from unifconv.training.simd import (
    CACHE_LINE,
    HALF_LANES,
    allocate_aligned,
    flush_small_values,
    round_up,
)

# From this many weights, BLAS's copy of a matrix costs more than its product with a few points.
MIN_LARGE_MATRIX_SIZE = 2**17


class RowMajorNetwork(Network):
    """Reads each hidden matrix in place. BLAS would copy it into a layout of its own every step."""

    def apply_layer(self, index: int, layer_input: np.ndarray) -> np.ndarray:
        rows, (input_count, point_count) = self.weights[index].T, layer_input.shape
        is_worthwhile = point_count % HALF_LANES == 0 or rows.size >= MIN_LARGE_MATRIX_SIZE
        if index == len(self.weights) - 1 or not is_worthwhile or input_count != rows.shape[1]:
            return super().apply_layer(index, layer_input)
        padded_count = round_up(point_count, HALF_LANES)
        sums = np.empty((len(rows), padded_count), np.float32)
        biases = self.biases[index] if self.biases else np.zeros(len(rows), np.float32)
        tiles = allocate_aligned(input_count * padded_count)
        kernels.apply_layer(rows, biases, layer_input, tiles, sums)
        return np.ascontiguousarray(sums[:, :point_count])


class MinibatchSgdBackend:
    """Each unit has a row: `rows[index]` is (outputs, inputs), and a layer is (units, points)."""

    def __init__(self, initial: Network, inputs: np.ndarray, labels: np.ndarray, sgd: Sgd) -> None:
        self.sgd, self.decay = sgd, sgd.decay
        self.inputs = np.ascontiguousarray(inputs, np.float32)
        self.rows = [matrix.T.copy() for matrix in initial.weights]
        self.targets = np.eye(len(self.rows[-1]), dtype=np.float32)[labels]
        self.padded_weights = []
        for index, matrix in enumerate(self.rows[:-1]):
            rows, columns = matrix.shape
            # One line more, since rows a power of two apart would evict each other from the cache.
            stride = round_up(columns, kernels.UPDATE_COLUMNS) + CACHE_LINE
            self.padded_weights.append(allocate_aligned(rows * stride).reshape(rows, stride))
            self.rows[index] = self.padded_weights[index][:, :columns]
            self.rows[index][:] = matrix
        self.network = RowMajorNetwork(
            [matrix.T for matrix in self.rows], [bias.copy() for bias in initial.biases]
        )
        batch = min(sgd.batch, len(inputs))
        max_stride = max((matrix.shape[1] for matrix in self.padded_weights), default=0)
        self.scratch = (
            allocate_aligned(batch * max_stride),
            np.zeros((kernels.UPDATE_ROWS, batch), np.int32),
            np.zeros((kernels.UPDATE_ROWS, batch), np.float32),
            np.zeros(kernels.UPDATE_ROWS, np.uint64),
        )

    # The trainer reports divergence, and an exponential that overflows gives the right sigmoid.
    @np.errstate(over="ignore", invalid="ignore")
    def run_epoch(self) -> np.ndarray:
        size, rate, loss = self.sgd.batch, float(self.sgd.rate), self.sgd.loss
        for matrix in self.rows if self.decay < 1 else ():
            flush_small_values(matrix)
        batches = (slice(start, start + size) for start in range(0, len(self.inputs), size))
        return np.vstack(
            [
                self.take_step(self.inputs[batch], self.targets[batch].T, rate, loss)
                for batch in batches
            ]
        )

    def take_step(
        self, inputs: np.ndarray, targets: np.ndarray, rate: float, loss: str
    ) -> np.ndarray:
        *layers, outputs = self.network.compute_activations(inputs)
        if loss == "softmax":
            exponentials = np.exp(outputs - outputs.max(axis=0))
            delta = rate / len(inputs) * (targets - exponentials / exponentials.sum(axis=0))
        elif loss == "squared":
            delta = 2 * rate / outputs.size * (targets - outputs)
        else:
            delta = rate / outputs.size * (targets - 1 / (1 + np.exp(-outputs)))
        # Flushing the smallest values keeps denormals, which are slow, out of the layers below.
        delta[np.abs(delta) < 1e-25] = 0
        for index in reversed(range(len(layers))):
            input_delta = self.propagate_delta(index, delta) if index else None
            if self.decay < 1:
                matrix = (*self.padded_weights, self.rows[-1])[index]
                for parameter in (matrix, *self.network.biases[index : index + 1]):
                    parameter *= self.decay
            if index == len(self.padded_weights):
                self.rows[index] += delta @ layers[index].T
            else:
                weights = self.padded_weights[index]
                kernels.update_weights(weights, delta, layers[index].T, *self.scratch)
            if self.network.biases:
                self.network.biases[index][:] += delta @ np.ones(len(inputs), np.float32)
            if input_delta is not None:
                delta = input_delta
                kernels.zero_inactive(delta, layers[index])
        return outputs.T

    def propagate_delta(self, index: int, delta: np.ndarray) -> np.ndarray:
        """Return the delta at the inputs of layer `index`, before their activation function."""
        rows, point_count = self.rows[index], delta.shape[1]
        is_hidden = index < len(self.padded_weights)
        if not is_hidden or point_count >= HALF_LANES or rows.size < MIN_LARGE_MATRIX_SIZE:
            return rows.T @ delta
        sums = np.zeros((point_count, self.padded_weights[index].shape[1]), np.float32)
        kernels.combine_rows(self.padded_weights[index], delta, rows.shape[1], sums)
        return sums[:, : rows.shape[1]].T.copy()

    def compute_outputs(self, inputs: np.ndarray) -> np.ndarray:
        return self.network.compute_outputs(inputs)

    def get_network(self) -> Network:
        return self.network.copy()
