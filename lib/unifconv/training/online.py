"""SGD at batch size 1 on the CPU.

A step is bound by memory, so it touches only the rows whose input is not zero, and does the
backward product and the update in one visit to each. All matrices live in one flat array, with
rows padded by zeros to whole vectors; a padded unit never fires, so its weights stay zero. A
bias is one more row, whose input is always 1. Weight decay changes only a factor that all weights
share, which is multiplied into them now and then.
"""

import numpy as np

from unifconv.training.network import Network
from unifconv.training.sgd import LOSSES, Sgd
from unifconv.training.simd import (
    LANES,
    allocate_aligned,
    flush_small_values,
    fma,
    kernel,
    load,
    prefetch,
    round_up,
    splat,
    store,
    sum_lanes,
)

# Rows read side by side: enough streams to hide memory latency, few enough for the prefetcher.
STREAM_COUNT = 8
# A step this small at the outputs is lost to rounding in the weights that it would change.
MIN_DELTA = 2.0**-24 * 1e-3
SQUARED, SOFTMAX = LOSSES.index("squared"), LOSSES.index("softmax")


class OnlineSgdBackend:
    def __init__(self, initial: Network, inputs: np.ndarray, labels: np.ndarray, sgd: Sgd) -> None:
        if inputs.shape[1:] != (features := len(initial.weights[0]),):
            raise ValueError(f"inputs {inputs.shape} do not have {features} features")
        self.inputs, self.labels = np.ascontiguousarray(inputs, np.float32), labels.astype(np.int64)
        self.sgd, self.class_count = sgd, initial.weights[-1].shape[1]
        rows, columns = np.array([matrix.shape for matrix in initial.weights]).T
        self.strides = round_up(columns, LANES)
        self.starts = np.concatenate([[0], np.cumsum((rows + 1) * self.strides)])
        self.flat = allocate_aligned(self.starts[-1])
        self.bias_rows = rows if initial.biases else np.zeros_like(rows)
        blocks = zip(np.split(self.flat, self.starts[1:-1]), rows, columns, strict=True)
        layers = [block.reshape(row_count + 1, -1)[:, :size] for block, row_count, size in blocks]
        for k, layer in enumerate(layers):
            layer[:-1], layer[-1] = initial.weights[k], initial.biases[k] if initial.biases else 0
        biases = [layer[-1] for layer in layers] if initial.biases else []
        self.network = Network([layer[:-1] for layer in layers], biases)
        max_width = max(*rows, *self.strides) + 1
        self.scratch = (
            np.zeros((len(rows), max_width + STREAM_COUNT), np.int64),
            np.zeros((len(rows), max_width + STREAM_COUNT), np.float32),
            np.zeros(len(rows), np.int64),
            allocate_aligned(max_width),
            allocate_aligned(max_width),
        )

    def run_epoch(self) -> np.ndarray:
        decay, outputs = self.sgd.decay, np.empty((len(self.inputs), self.class_count), np.float32)
        network = self.flat, self.starts, self.strides, self.bias_rows
        step = float(self.sgd.rate), decay, LOSSES.index(self.sgd.loss)
        # The shared factor stays above e^−8.
        size = int(8 / (1 - decay)) if decay < 1 else len(self.inputs)
        for part in (slice(start, start + size) for start in range(0, len(self.inputs), size)):
            points = self.inputs[part], self.labels[part]
            _process_points(*network, *points, *step, outputs[part], *self.scratch)
            if decay < 1:
                self.flat *= decay ** len(outputs[part])
                flush_small_values(self.flat)
        return outputs

    def compute_outputs(self, inputs: np.ndarray) -> np.ndarray:
        return self.network.compute_outputs(inputs)

    def get_network(self) -> Network:
        return self.network.copy()


@kernel
def _process_points(  # type: ignore[no-untyped-def]
    flat, starts, strides, bias_rows, inputs, labels, rate, decay, loss, outputs,
    units, values, counts, output_buffer, input_buffer,
):  # fmt: skip
    """Write each point's outputs to `outputs`, and take its step."""
    last, class_count = len(strides) - 1, outputs.shape[1]
    next_scale = 1.0
    for point in range(len(inputs)):
        scale, next_scale = next_scale, next_scale * decay
        counts[0] = _list_nonzero(
            inputs[point], inputs.shape[1], False, bias_rows[0], units[0], values[0]
        )
        for k in range(last + 1):
            _forward(flat, starts[k], strides[k], units[k], values[k], counts[k], output_buffer)
            _multiply(output_buffer, strides[k], scale)
            if k < last:
                active_units = units[k + 1], values[k + 1]
                counts[k + 1] = _list_nonzero(
                    output_buffer, strides[k], True, bias_rows[k + 1], *active_units
                )
        for j in range(class_count):
            outputs[point, j] = output_buffer[j]
        largest = _compute_output_delta(output_buffer, class_count, labels[point], rate, loss)
        if largest < MIN_DELTA:
            continue
        output_delta, input_delta = output_buffer, input_buffer
        _multiply(output_delta, strides[last], 1 / next_scale)
        for k in range(last, 0, -1):
            for j in range(0, strides[k - 1], LANES):
                store(input_delta, j, splat(0))
            _backward(
                flat, starts[k], strides[k], units[k], values[k], counts[k],
                output_delta, input_delta,
            )  # fmt: skip
            if bias_rows[k]:
                input_delta[bias_rows[k]] = 0  # No unit lies behind the bias.
            _multiply(input_delta, strides[k - 1], scale)
            output_delta, input_delta = input_delta, output_delta
        for i in range(counts[0]):
            row, value = units[0, i] * strides[0], splat(values[0, i])
            next_row = units[0, i + 1] * strides[0]
            for j in range(0, strides[0], LANES):
                prefetch(flat, next_row + j)
                store(flat, row + j, fma(value, load(output_delta, j), load(flat, row + j)))


@kernel
def _multiply(values, size, factor):  # type: ignore[no-untyped-def]
    for j in range(0, size if factor != 1 else 0, LANES):
        store(values, j, fma(splat(factor), load(values, j), splat(0)))


@kernel
def _compute_output_delta(outputs, class_count, label, rate, loss):  # type: ignore[no-untyped-def]
    """Replace the outputs by −rate × the loss's gradient, and return the largest."""
    max_output, partition_sum, largest = -np.inf, 0.0, 0.0
    if loss == SOFTMAX:
        for j in range(class_count):
            max_output = max(max_output, outputs[j])
        for j in range(class_count):
            partition_sum += np.exp(outputs[j] - max_output)
    for j in range(class_count):
        output, target = outputs[j], 1.0 if j == label else 0.0
        if loss == SOFTMAX:
            gradient = np.exp(output - max_output) / partition_sum - target
        elif loss == SQUARED:
            gradient = 2 * (output - target) / class_count
        else:
            gradient = (1 / (1 + np.exp(-output)) - target) / class_count
        delta = -rate * gradient
        largest = max(largest, abs(delta))
        # Flushing the smallest values keeps denormals, which are slow, out of the layers below.
        outputs[j] = delta if abs(delta) > 1e-25 else 0.0
    return largest


@kernel
def _list_nonzero(layer, size, rectify, bias_row, units, values):  # type: ignore[no-untyped-def]
    """List the units that pass something on, NaN included, and return how many there are."""
    count = np.uint64(0)
    for j in range(np.uint64(size)):
        # Written without a branch, which would be mispredicted for every other unit.
        units[count], values[count] = j, layer[j]
        count += np.uint64(not (layer[j] <= 0 if rectify else layer[j] == 0))
    units[count], values[count] = bias_row, 1
    count += np.uint64(bias_row > 0)
    for j in range(np.uint64(STREAM_COUNT)):
        units[count + j], values[count + j] = 0, 0
    return count


@kernel
def _forward(flat, start, stride, units, values, count, sums_out):  # type: ignore[no-untyped-def]
    """sums_out = Σ values[i] · row units[i]"""
    for j in range(0, stride, LANES):
        store(sums_out, j, splat(0))
    for first in range(0, count, STREAM_COUNT):
        for j in range(0, stride, LANES):
            sums = load(sums_out, j)
            for stream in range(STREAM_COUNT):
                i = np.uint64(first + stream)
                sums = fma(splat(values[i]), load(flat, start + units[i] * stride + j), sums)
            store(sums_out, j, sums)


@kernel
def _backward(flat, start, stride, units, values, count, output_buffer, input_buffer):  # type: ignore[no-untyped-def]
    """For each listed unit: input_buffer[unit] = row · output_buffer, then add to the row."""
    # Last row first, since the forward product has left the last ones in the cache.
    for i in range(count - 1, -1, -1):
        row, value, sums = start + units[i] * stride, splat(values[i]), splat(0)
        next_row = start + units[max(i - 1, 0)] * stride
        for j in range(0, stride, LANES):
            prefetch(flat, next_row + j)
            weights, delta = load(flat, row + j), load(output_buffer, j)
            sums = fma(weights, delta, sums)
            store(flat, row + j, fma(value, delta, weights))
        input_buffer[np.uint64(units[i])] = sum_lanes(sums)
