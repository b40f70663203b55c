"""Real or complex arithmetic on LANES systems at once, for numba.

An array is float32 (entry, LANES), or (entry, 2, LANES) with real and then imaginary parts. numba
will not vectorise so short a loop over arrays that might overlap, so these two operations are
written as vector instructions, which LLVM fits to any processor.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

LANES = 16
ALIGNMENT = 64  # bytes: a cache line, and what Devito's kernels assume


def aligned_zeros(shape: tuple[int, ...], dtype: type = np.float64) -> np.ndarray:
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)


def _product(subtract: bool) -> Any:
    vector = ir.VectorType(ir.FloatType(), LANES)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        count = signature.args[0].ndim - 1

        def parts(number: int) -> list[Any]:
            array = context.make_array(signature.args[number])(context, builder, arguments[number])
            entries = builder.bitcast(array.data, ir.ArrayType(vector, count).as_pointer())
            places = ([arguments[number + 1], ir.IntType(32)(i)] for i in range(count))
            return [builder.gep(entries, place) for place in places]

        targets = parts(0)
        left, right = ([builder.load(part, align=4) for part in parts(n)] for n in (2, 4))
        values = [builder.fmul(left[0], part) for part in right]
        if count == 2:
            values[0] = builder.fsub(values[0], builder.fmul(left[1], right[1]))
            values[1] = builder.fadd(values[1], builder.fmul(left[1], right[0]))
        for target, value in zip(targets, values, strict=True):
            result = builder.fsub(builder.load(target, align=4), value) if subtract else value
            builder.store(result, target, align=4)

    @intrinsic
    def operation(_: Any, out: Any, i: Any, left: Any, j: Any, right: Any, k: Any) -> Any:
        return types.void(out, types.intp, left, types.intp, right, types.intp), generate

    return operation


set_product = _product(subtract=False)
"""(out, i, left, j, right, k): out[i] = left[j] * right[k]."""
subtract_product = _product(subtract=True)
"""(out, i, left, j, right, k): out[i] -= left[j] * right[k]."""
