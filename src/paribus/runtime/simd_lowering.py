"""Lower the operations in `simd` to LLVM vector instructions. Possible aliasing stops Numba from vectorizing them."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model
from numba.np.arrayobj import populate_array

from paribus.runtime import simd

_VECTOR = ir.VectorType(ir.DoubleType(), simd.LANES)
_INDEX = ir.IntType(64)
_MASKED = f"masked.{{}}.v{simd.LANES}f64.p0"


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("lanes")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, value_type: Any) -> None:
        super().__init__(manager, value_type, _VECTOR)


def _register_lowering(
    function: Callable[..., Any], return_type: Any, *argument_classes: Any, layouts: str = "C"
) -> Callable[[Any], Any]:
    """Register the typing of `function` for `argument_classes`, and return the decorator for its lowering."""

    class Typing(AbstractTemplate):
        def generic(self, argument_types: Any, keywords: Any) -> Any:
            matches = len(argument_types) == len(argument_classes) and all(
                map(isinstance, argument_types, argument_classes)
            )
            return (
                return_type(*argument_types)
                if matches and all(getattr(value_type, "layout", "C") in layouts for value_type in argument_types)
                else None
            )

    infer_global(function)(Typing)
    return lower_builtin(function, *argument_classes)


def _broadcast(builder: Any, scalar: Any) -> Any:
    vector = builder.insert_element(ir.VectorType(scalar.type, simd.LANES)(None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), simd.LANES)(None))


def _get_row_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    panel = context.make_array(signature.args[0])(context, builder, args[0])
    row = context.cast(builder, args[1], signature.args[1], types.int64)
    return builder.gep(builder.bitcast(panel.data, _VECTOR.as_pointer()), [row])


def _build_masked_operands(context: Any, builder: Any, signature: Any, args: Any) -> tuple[Any, Any, Any]:
    """Return the address, its alignment, and the mask of the lanes that lie inside the row."""
    table = context.make_array(signature.args[0])(context, builder, args[0])
    row, first_column = (context.cast(builder, args[i], signature.args[i], types.int64) for i in (1, 2))
    width = builder.extract_value(table.shape, 1)
    address = builder.gep(table.data, [builder.add(builder.mul(row, width), first_column)])
    lane_indices = ir.VectorType(_INDEX, simd.LANES)(list(range(simd.LANES)))
    mask = builder.icmp_signed("<", lane_indices, _broadcast(builder, builder.sub(width, first_column)))
    return builder.bitcast(address, _VECTOR.as_pointer()), ir.IntType(32)(8), mask


def _call_intrinsic(builder: Any, name: str, return_type: Any, *args: Any) -> Any:
    function_type = ir.FunctionType(return_type, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}")
    return builder.call(function, args)


@_register_lowering(simd.make_zero_vector, _VectorType())
def _lower_zero_vector(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return _VECTOR(None)


@_register_lowering(simd.load, _VectorType(), types.Array, types.Integer)
def _lower_load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.load(_get_row_pointer(context, builder, signature, args), align=8)


@_register_lowering(simd.store, types.none, types.Array, types.Integer, _VectorType)
def _lower_store(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    builder.store(args[2], _get_row_pointer(context, builder, signature, args), align=8)
    return context.get_dummy_value()


@_register_lowering(simd.load_masked, _VectorType(), types.Array, types.Integer, types.Integer)
def _lower_load_masked(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return _call_intrinsic(
        builder,
        _MASKED.format("load"),
        _VECTOR,
        *_build_masked_operands(context, builder, signature, args),
        _VECTOR(None),
    )


@_register_lowering(simd.store_masked, types.none, types.Array, types.Integer, types.Integer, _VectorType)
def _lower_store_masked(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    _call_intrinsic(
        builder,
        _MASKED.format("store"),
        ir.VoidType(),
        args[3],
        *_build_masked_operands(context, builder, signature, args),
    )
    return context.get_dummy_value()


@_register_lowering(simd.prefetch, types.none, types.Array, types.Integer, layouts="CFA")
def _lower_prefetch(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    table = context.make_array(signature.args[0])(context, builder, args[0])
    row = context.cast(builder, args[1], signature.args[1], types.int64)
    stride, int32 = builder.extract_value(table.strides, 0), ir.IntType(32)
    start = builder.mul(row, stride)
    # A row can straddle two cache lines.
    for offset in (start, builder.add(start, builder.sub(stride, _INDEX(1))))[: signature.args[0].ndim]:
        address = cgutils.pointer_add(builder, table.data, offset, cgutils.voidptr_t)
        _call_intrinsic(builder, "prefetch.p0", ir.VoidType(), address, int32(0), int32(3), int32(1))
    return context.get_dummy_value()


def _make_arithmetic_lowering(instruction: str) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(
            *(arg if arg.type == _VECTOR else _broadcast(builder, arg) for arg in args)
        )

    return lower


for _operator, _instruction in (operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul"):
    _register_lowering(_operator, _VectorType(), _VectorType, _VectorType)(_make_arithmetic_lowering(_instruction))
_register_lowering(operator.mul, _VectorType(), types.Float, _VectorType)(_make_arithmetic_lowering("fmul"))


def _shuffle(builder: Any, first: Any, second: Any, *lanes: int) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(lanes))(list(lanes)))


def _transpose(builder: Any, vectors: list[Any]) -> list[Any]:
    """Transpose up to four vectors of up to four lanes."""
    lane_count = vectors[0].type.count
    rows = [_shuffle(builder, vector, vector, *(min(i, lane_count - 1) for i in range(4))) for vector in vectors]
    rows += rows[-1:] * (4 - len(rows))
    pairs = [[_shuffle(builder, *half, i, i + 4, i + 2, i + 6) for half in (rows[:2], rows[2:])] for i in (0, 1)]
    lanes = (0, 1, 4, 5)[: len(vectors)]
    return [_shuffle(builder, *pair, *(lane + i for lane in lanes)) for i in (0, 2) for pair in pairs][:lane_count]


def _make_square_lowering(*, subtract: bool) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first, codes, third, multipliers = (
            None if value_type == types.none else context.make_array(value_type)(context, builder, value)
            for value_type, value in zip(signature.args[:4], args)
        )
        table, block = (third, first) if subtract else (first, third)
        j, i = (context.cast(builder, args[index], signature.args[index], types.int64) for index in (4, 5))

        def locate(array: Any, row: Any, column: Any, lane_count: int) -> Any:
            offset = builder.add(
                builder.mul(row, builder.extract_value(array.strides, 0)), builder.shl(column, _INDEX(3))
            )
            pointer_type = ir.VectorType(ir.DoubleType(), lane_count).as_pointer()
            return cgutils.pointer_add(builder, array.data, offset, pointer_type)

        def scale(vectors: list[Any]) -> list[Any]:
            if multipliers is None:
                return vectors
            factors = builder.load(locate(multipliers, _INDEX(0), i, simd.SQUARE), align=8)
            return [builder.fmul(vector, factors) for vector in vectors]

        def update(width: int) -> None:
            assert codes is not None
            levels = (
                builder.load(builder.gep(codes.data, [builder.add(i, _INDEX(row))])) for row in range(simd.SQUARE)
            )
            in_table = [locate(table, builder.sext(level, _INDEX), j, width) for level in levels]
            in_block = [locate(block, builder.add(j, _INDEX(column)), i, simd.SQUARE) for column in range(width)]
            vectors = [builder.load(pointer, align=8) for pointer in (in_table if subtract else in_block)]
            vectors = scale(_transpose(builder, vectors)) if subtract else _transpose(builder, scale(vectors))
            for pointer, vector in zip(in_block if subtract else in_table, vectors):
                combine = builder.fsub if subtract else builder.fadd
                builder.store(combine(builder.load(pointer, align=8), vector), pointer, align=8)

        assert table is not None
        cases, end = [builder.append_basic_block() for _ in range(simd.SQUARE)], builder.append_basic_block()
        switch = builder.switch(builder.sub(builder.extract_value(table.shape, 1), j), cases[-1])
        for width, case in enumerate(cases, 1):
            switch.add_case(width, case)
            builder.position_at_end(case)
            update(width)
            builder.branch(end)
        builder.position_at_end(end)
        return context.get_dummy_value()

    return lower


def _lower_view(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array = context.make_array(signature.return_type)(context, builder)
    address, length = (
        context.cast(builder, arg, value_type, types.int64) for arg, value_type in zip(args, signature.args)
    )
    item_size = _INDEX(signature.return_type.dtype.bitwidth // 8)
    populate_array(array, builder.inttoptr(address, array.data.type), [length], [item_size], item_size, None)
    return array._getvalue()


_SQUARE_TYPES = (types.Array, types.Array, types.Array, types.Type, types.Integer, types.Integer)
_register_lowering(simd.add_square, types.none, *_SQUARE_TYPES, layouts="CFA")(_make_square_lowering(subtract=False))
_register_lowering(simd.subtract_square, types.none, *_SQUARE_TYPES, layouts="CFA")(
    _make_square_lowering(subtract=True)
)
_register_lowering(simd.view_floats, types.float64[::1], types.Integer, types.Integer)(_lower_view)
_register_lowering(simd.view_codes, types.int32[::1], types.Integer, types.Integer)(_lower_view)
