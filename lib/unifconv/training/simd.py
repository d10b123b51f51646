"""Vectors of float32 lanes for Numba kernels.

Numba's own vectorizer keeps sums in memory and checks for aliasing on each row, which costs more
than a short row's arithmetic. LLVM maps these vectors to the registers of whatever CPU it is on.
Nothing here checks bounds.
"""

import inspect
import sys
from contextlib import suppress
from typing import Any
from zlib import crc32

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models

# A vector fills four registers, and a half vector two.
LANES = 64 if binding.get_host_cpu_features().get("avx512f") else 32
HALF_LANES = LANES // 2
# Floats in a cache line.
CACHE_LINE = 16
_FUSED_FLAGS = ("contract",)


def kernel(function: Any) -> Any:
    # Numba's cache sees edits to a kernel's own file only, so the name stands in for this one.
    function.__qualname__ += f"_{crc32(inspect.getsource(sys.modules[__name__]).encode())}"
    compiled = numba.njit(function, nogil=True, error_model="numpy", _nrt=False)
    with suppress(RuntimeError):  # No directory can be written, as in some containers.
        compiled.enable_caching()
    return compiled


def round_up(size: Any, multiple: int) -> Any:
    return -(-size // multiple) * multiple


def flush_small_values(array: np.ndarray) -> None:
    """Weight decay would take unused weights down to denormals, which are slow."""
    array[np.abs(array) < 1e-20] = 0


def allocate_aligned(size: int) -> np.ndarray:
    """Float32 zeros that start on a cache line, so that no load crosses two."""
    buffer = np.zeros(size + CACHE_LINE, np.float32)
    return buffer[-buffer.ctypes.data // 4 % CACHE_LINE :][:size]


class Vector(types.Type):
    def __init__(self, lane_count: int) -> None:
        super().__init__(name=f"Vector{lane_count}")
        self.lane_count = lane_count


# Imported by name, this registry would be a variable of this module that each compilation changes.
@numba.extending.register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(ir.FloatType(), vector.lane_count))


def _get_address(context: Any, builder: Any, signature: Any, args: Any, pointee: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), pointee.as_pointer())


def _shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes)
    return builder.shuffle_vector(vector, vector, mask)


# A closure must hold no `Vector`, whose serial number differs between processes.
def _define_load(lane_count: int) -> Any:
    def load(typing_context: Any, array: Any, start: Any) -> Any:
        """array[start : start + lane_count]"""

        def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pointee = context.get_value_type(signature.return_type)
            return builder.load(_get_address(context, builder, signature, args, pointee), align=4)

        return Vector(lane_count)(array, types.intp), generate_code

    return intrinsic(load)


def _define_splat(lane_count: int) -> Any:
    def splat(typing_context: Any, value: Any) -> Any:
        """The same value in every lane."""

        def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            undefined = context.get_value_type(signature.return_type)(None)
            first = builder.insert_element(undefined, args[0], ir.IntType(32)(0))
            return _shuffle(builder, first, [0] * lane_count)

        return Vector(lane_count)(types.float32), generate_code

    return intrinsic(splat)


load, load_half = _define_load(LANES), _define_load(HALF_LANES)
splat, splat_half = _define_splat(LANES), _define_splat(HALF_LANES)


@intrinsic
def store(typing_context: Any, array: Any, start: Any, value: Any) -> Any:
    """array[start : start + lane_count] = value"""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _get_address(context, builder, signature, args, args[2].type)
        builder.store(args[2], address, align=4)

    return types.void(array, types.intp, value), generate_code


@intrinsic
def prefetch(typing_context: Any, array: Any, start: Any) -> Any:
    """Start fetching array[start : start + LANES] into the cache."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        int32 = ir.IntType(32)
        first = _get_address(context, builder, signature, args, ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [first.type, *[int32] * 3])
        fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch")
        for byte in range(0, 4 * LANES, 4 * CACHE_LINE):
            builder.call(fetch, [builder.gep(first, [int32(byte)]), *map(int32, (0, 3, 1))])

    return types.void(array, types.intp), generate_code


@intrinsic
def fma(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c"""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fadd(
            builder.fmul(args[0], args[1], flags=_FUSED_FLAGS), args[2], flags=_FUSED_FLAGS
        )

    return c(a, b, c), generate_code


@intrinsic
def sum_lanes(typing_context: Any, value: Any) -> Any:
    """The sum of the lanes."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = args[0]
        while half := vector.type.count // 2:
            low, high = (_shuffle(builder, vector, [*range(i, i + half)]) for i in (0, half))
            vector = builder.fadd(low, high)
        return builder.extract_element(vector, ir.IntType(32)(0))

    return types.float32(value), generate_code
