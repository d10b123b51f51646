"""The matrix products of a minibatch step: forward, backward and the weight update.

A tile is a contiguous copy of some columns of a matrix, small enough to stay in a CPU cache.
"""

import numpy as np

from unifconv.training.simd import (
    HALF_LANES,
    LANES,
    fma,
    kernel,
    load,
    load_half,
    prefetch,
    splat,
    splat_half,
    store,
)

# Rows that stay in the second-level cache while each tile of points is multiplied by them.
FORWARD_ROWS = 48
# A tile of this many columns of a batch of 64 fits in the first-level cache.
UPDATE_COLUMNS = 2 * LANES
UPDATE_ROWS = 256
# The update strides across rows, which the CPU's own prefetcher does not follow.
PREFETCH_ROWS = 6


@kernel
def _copy_to_tiles(matrix, tile_columns, tiles):  # type: ignore[no-untyped-def]
    """Write the matrix into the flat array `tiles`, tile after tile. Zeros pad the last one."""
    row_count, column_count = matrix.shape
    for first in range(0, column_count, tile_columns):
        copied_count = np.uint64(min(tile_columns, column_count - first))
        for row in range(row_count):
            start = np.uint64(first * row_count + row * tile_columns)
            for column in range(copied_count):
                tiles[start + column] = matrix[row, np.uint64(first) + column]
            for column in range(copied_count, np.uint64(tile_columns)):
                tiles[start + column] = 0


@kernel
def apply_layer(rows, biases, layer_input, tiles, sums):  # type: ignore[no-untyped-def]
    """sums = rows @ layer_input + biases. `sums` has a multiple of HALF_LANES columns."""
    _copy_to_tiles(layer_input, HALF_LANES, tiles)
    for first in range(0, len(rows), FORWARD_ROWS):
        for column in range(0, sums.shape[1], HALF_LANES):
            tile = tiles[column * len(layer_input) :]
            for unit in range(first, min(first + FORWARD_ROWS, len(rows)), 6):
                _apply_six_units(rows, biases, unit, tile, sums, column)


@kernel
def _apply_six_units(rows, biases, a, tile, sums, column):  # type: ignore[no-untyped-def]
    """Six half vectors of sums and their operands fill 15 of the 16 registers of AVX2."""
    last, point_count = len(rows) - 1, sums.shape[1]
    b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
    e, f = min(a + 4, last), min(a + 5, last)
    sum_a, sum_b, sum_c = splat_half(biases[a]), splat_half(biases[b]), splat_half(biases[c])
    sum_d, sum_e, sum_f = splat_half(biases[d]), splat_half(biases[e]), splat_half(biases[f])
    for i in range(np.uint64(rows.shape[1])):
        values = load_half(tile, i * HALF_LANES)
        sum_a = fma(splat_half(rows[a, i]), values, sum_a)
        sum_b = fma(splat_half(rows[b, i]), values, sum_b)
        sum_c = fma(splat_half(rows[c, i]), values, sum_c)
        sum_d = fma(splat_half(rows[d, i]), values, sum_d)
        sum_e = fma(splat_half(rows[e, i]), values, sum_e)
        sum_f = fma(splat_half(rows[f, i]), values, sum_f)
    for unit, total in ((a, sum_a), (b, sum_b), (c, sum_c), (d, sum_d), (e, sum_e), (f, sum_f)):
        store(sums, unit * point_count + column, total)


@kernel
def combine_rows(weights, delta, column_count, sums):  # type: ignore[no-untyped-def]
    """sums += delta.T @ weights, reading only the rows whose delta is not zero."""
    stride = weights.shape[1]
    for unit in range(len(weights)):
        for point in range(len(sums)):
            if delta[unit, point] != 0:
                value = splat(delta[unit, point])
                for column in range(0, column_count, LANES):
                    row, start = load(weights, unit * stride + column), point * stride + column
                    store(sums, start, fma(value, row, load(sums, start)))


@kernel
def zero_inactive(delta, activations):  # type: ignore[no-untyped-def]
    """delta *= activations > 0"""
    for unit in range(len(delta)):
        for point in range(delta.shape[1]):
            delta[unit, point] *= activations[unit, point] > 0


@kernel
def update_weights(weights, delta, points, tiles, offsets, values, counts):  # type: ignore[no-untyped-def]
    """weights += delta @ points, reading only the deltas that are not zero."""
    (unit_count, stride), (point_count, input_count) = weights.shape, points.shape
    _copy_to_tiles(points, UPDATE_COLUMNS, tiles)
    for first in range(0, unit_count, UPDATE_ROWS):
        row_count = np.uint64(min(UPDATE_ROWS, unit_count - first))
        for row in range(row_count):
            count, unit = np.uint64(0), np.uint64(first) + row
            for point in range(np.uint64(point_count)):
                # Written without a branch, which would often be mispredicted.
                offsets[row, count], values[row, count] = point * UPDATE_COLUMNS, delta[unit, point]
                count += np.uint64(delta[unit, point] != 0)
            counts[row] = count
        for column in range(0, input_count, UPDATE_COLUMNS):
            tile = tiles[column * point_count :]
            for row in range(row_count):
                start = (first + np.int64(row)) * stride + column
                prefetch(weights, start + PREFETCH_ROWS * stride)
                prefetch(weights, start + PREFETCH_ROWS * stride + LANES)
                left, right = load(weights, start), load(weights, start + LANES)
                for i in range(counts[row]):
                    value, offset = splat(values[row, i]), offsets[row, i]
                    left = fma(value, load(tile, offset), left)
                    right = fma(value, load(tile, offset + LANES), right)
                store(weights, start, left)
                store(weights, start + LANES, right)
