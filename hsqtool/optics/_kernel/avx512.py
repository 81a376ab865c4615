"""Two vector instructions that the compiler does not find by itself. They change the speed, and never a result.

numba's functions can call these only under ``if is_available():``.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hsqtool.optics._kernel import LANES

WIDTH = 16
"""The 32-bit words in a vector."""
TABLE_WORDS = 2 * WIDTH
_WORD = ir.IntType(32)
_WORDS = ir.VectorType(_WORD, WIDTH)


def _has_avx512(context: Any) -> bool:
    _triple, _processor, features = context.codegen().magic_tuple()
    return "+avx512f" in features.split(",")


def _vector(context: Any, builder: Any, kind: Any, array: Any, start: Any) -> Any:
    """Return a pointer to the `WIDTH` words of a contiguous array from `start` on."""
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [start]), _WORDS.as_pointer())


def _call(builder: Any, name: str, *arguments: Any) -> Any:
    kind = ir.FunctionType(_WORDS, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.avx512.{name}"), arguments)


def _repeated(builder: Any, word: Any) -> Any:
    first = builder.insert_element(_WORDS(None), word, _WORD(0))
    return builder.shuffle_vector(first, first, _WORDS(None))


@intrinsic
def is_available(typing_context: Any) -> Any:
    """Return whether the processor that numba compiles for has these instructions."""
    return types.boolean(), lambda context, *_: context.get_constant(types.boolean, _has_avx512(context))


@intrinsic
def take(typing_context: Any, table: Any, indices: Any, taken: Any) -> Any:
    """Set ``taken[i] = table[indices[i] % TABLE_WORDS]`` in all the lanes."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def vector(argument: int, start: int) -> Any:
            return _vector(context, builder, signature.args[argument], arguments[argument], _WORD(start))

        if _has_avx512(context):
            low, high = (builder.load(vector(0, start), align=4) for start in (0, WIDTH))
            for start in range(0, LANES, WIDTH):
                found = _call(builder, "vpermi2var.d.512", low, builder.load(vector(1, start), align=4), high)
                builder.store(found, vector(2, start), align=4)

    return types.void(table, indices, taken), build


@intrinsic
def append_between(typing_context: Any, values: Any, start: Any, low: Any, high: Any, listed: Any, count: Any) -> Any:
    """List each `i` of the `WIDTH` from `start` on for which ``low <= values[i] <= high``, and return the new count.

    `listed` holds `count` already, and needs room for `WIDTH` more.
    """

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source, first, least, most, target, before = arguments
        if not _has_avx512(context):
            return before
        words = builder.load(_vector(context, builder, values, source, first), align=4)
        excess = builder.sub(words, _repeated(builder, least))
        wanted = builder.icmp_unsigned("<=", excess, _repeated(builder, builder.sub(most, least)))
        numbers = builder.add(_repeated(builder, builder.trunc(first, _WORD)), _WORDS(list(range(WIDTH))))
        packed = _call(builder, "mask.compress.v16i32", numbers, numbers, wanted)
        builder.store(packed, _vector(context, builder, listed, target, before), align=4)
        found = builder.ctpop(builder.bitcast(wanted, ir.IntType(WIDTH)))
        return builder.add(before, builder.zext(found, before.type))

    return types.intp(values, types.intp, types.int32, types.int32, listed, types.intp), build
