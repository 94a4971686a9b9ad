"""SIMD, prefetch and bit instructions that numba does not expose. Only kernels can call them."""

from collections.abc import Sequence
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

BLOCK_SIZE = 32  # entries that `compute_threshold_mask` compares at once


@intrinsic
def add_pair(_typing: Any, array: Any, index: Any, first: Any, second: Any) -> Any:
    """Add `first` to array[index] and `second` to array[index + 1] (float64), as one vector addition."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pair = _build_vector(builder, arguments[2:])
        pointer = builder.bitcast(_get_address(context, builder, signature, arguments), pair.type.as_pointer())
        builder.store(builder.fadd(builder.load(pointer, align=8), pair), pointer, align=8)

    return numba.void(array, index, numba.float64, numba.float64), generate_code


@intrinsic
def prefetch_entry(_typing: Any, array: Any, index: Any) -> Any:
    """Start loading array[index] into the CPU cache. An out-of-bounds index is harmless."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = builder.bitcast(_get_address(context, builder, signature, arguments), cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        read_access, high_locality, data_cache = (cgutils.int32_t(value) for value in (0, 3, 1))
        builder.call(function, [pointer, read_access, high_locality, data_cache])

    return numba.void(array, index), generate_code


@intrinsic
def count_trailing_zeros(_typing: Any, bits: Any) -> Any:
    """Return the index of the lowest set bit of a nonzero int64."""
    return numba.int64(numba.int64), lambda _context, builder, _, arguments: builder.cttz(*arguments, cgutils.true_bit)


@intrinsic
def count_set_bits(_typing: Any, bits: Any) -> Any:
    """Return the number of set bits in an int64."""
    return numba.int64(numba.int64), lambda _context, builder, _, arguments: builder.ctpop(*arguments)


@intrinsic
def compute_threshold_mask(_typing: Any, array: Any, start: Any, stop: Any, threshold: Any) -> Any:
    """Return a mask whose bit b < BLOCK_SIZE is set if start + b < stop and array[start + b] >= threshold.

    This is one vector comparison, so `array` (float32) must have BLOCK_SIZE entries from `start`, whatever `stop` is.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        block = _load_vector(context, builder, signature, arguments, BLOCK_SIZE)
        comparison = builder.fcmp_ordered(">=", block, _build_vector(builder, [arguments[3]] * BLOCK_SIZE))
        remaining, one, limit = builder.sub(arguments[2], arguments[1]), cgutils.intp_t(1), cgutils.intp_t(BLOCK_SIZE)
        size = builder.select(builder.icmp_signed("<", remaining, limit), remaining, limit)
        bits = builder.zext(builder.bitcast(comparison, ir.IntType(BLOCK_SIZE)), one.type)
        return builder.and_(bits, builder.sub(builder.shl(one, size), one))

    return numba.intp(array, numba.intp, numba.intp, numba.float32), generate_code


@intrinsic
def load_eight_scaled(_typing: Any, array: Any, start: Any, factor: Any) -> Any:
    """Return array[start:start + 8] (float32) times `factor` as a float64 tuple, with one vector multiplication."""
    result_type = numba.types.UniTuple(numba.float64, 8)

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        factors = _build_vector(builder, [arguments[2]] * 8)
        entries = builder.fpext(_load_vector(context, builder, signature, arguments, 8), factors.type)
        products = builder.fmul(entries, factors)
        lanes = [builder.extract_element(products, cgutils.int32_t(lane)) for lane in range(8)]
        return context.make_tuple(builder, result_type, lanes)

    return result_type(array, start, numba.float64), generate_code


def _get_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Emit the address of arguments[0][arguments[1]]."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [context.cast(builder, arguments[1], signature.args[1], numba.intp)])


def _load_vector(context: Any, builder: Any, signature: Any, arguments: Any, lane_count: int) -> Any:
    pointer_type = ir.VectorType(ir.FloatType(), lane_count).as_pointer()
    return builder.load(builder.bitcast(_get_address(context, builder, signature, arguments), pointer_type), align=4)


def _build_vector(builder: Any, values: Sequence[Any]) -> Any:
    vector = ir.Constant(ir.VectorType(values[0].type, len(values)), ir.Undefined)
    for lane, value in enumerate(values):
        vector = builder.insert_element(vector, value, cgutils.int32_t(lane))
    return vector
