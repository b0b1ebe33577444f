"""Counting tokens in many batches at once, with a byte for each batch.

Left to itself, the compiler widens every count to a machine word, which is slow on processors without a
vector instruction for counting bits.
"""

from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ...core.arrays import Floats, Ints

# Token sets are arrays of bytes: byte `p * BATCHES + b` has a bit for tokens 8p to 8p + 7 of batch b.
BATCHES = 32
# A byte cannot count to 256.
MOST_BYTES = 16 * BATCHES

_BYTES, _INTS, _FLOATS = (ir.VectorType(kind, BATCHES) for kind in (ir.IntType(8), ir.IntType(32), ir.FloatType()))


def _generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
    *others, weight = values
    totals, offsets, *sets = (
        context.make_array(kind)(context, builder, value) for kind, value in zip(signature.args, others, strict=False)
    )

    first = cgutils.intp_t(0)

    def row(array: Any, kind: Any, index: Any) -> Any:
        return builder.gep(builder.bitcast(array.data, kind.as_pointer()), [index])

    count_bits = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(_BYTES, [_BYTES]), f"llvm.ctpop.v{BATCHES}i8"
    )
    counts = cgutils.alloca_once_value(builder, _BYTES(None))
    with cgutils.for_range(builder, builder.udiv(sets[0].nitems, cgutils.intp_t(BATCHES))) as loop:
        mask, left, right = (builder.load(row(each, _BYTES, loop.index), align=1) for each in sets)
        differing = builder.call(count_bits, [builder.and_(mask, builder.xor(left, right))])
        builder.store(builder.add(builder.load(counts), differing), counts)
    total, offset = (builder.load(row(each, _FLOATS, first), align=4) for each in (totals, offsets))
    change = builder.fsub(builder.sitofp(builder.zext(builder.load(counts), _INTS), _FLOATS), offset)
    weights = builder.insert_element(_FLOATS(None), weight, ir.IntType(32)(0))
    weights = builder.shuffle_vector(weights, weights, _INTS(None))
    builder.store(builder.fadd(total, builder.fmul(weights, change)), row(totals, _FLOATS, first), align=4)


def _declare(typing: Any, totals: Any, offsets: Any, mask: Any, left: Any, right: Any, weight: Any) -> Any:
    floats, bits = types.float32[::1], types.uint8[::1]
    return types.void(floats, floats, bits, bits, bits, types.float32), _generate


# `totals += weight * (counts - offsets)`, all [BATCHES], where `counts` are the tokens of `mask` on which `left` and
# `right` differ. Those three have at most MOST_BYTES.
add_differing = cast(Callable[[Floats, Floats, Ints, Ints, Ints, float], None], intrinsic(_declare))
