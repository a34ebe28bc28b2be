"""How kernels are declared, and their raw memory: pointers, stack buffers and constants.

Kernels take pointers rather than arrays, so they need no allocator, reference counts or
negative-index checks, and link into a binary that has no Python in it.
"""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, imputils
from numba.core.typing import templates

from benchkit.kernels.families import Family

Pointer: TypeAlias = Any
Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Make a function callable from other kernels."""
    return cast(Function, extending.register_jitable(forceinline=False, **_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """A kernel that is always inlined, so that constant arguments unroll its loops."""
    return cast(Function, extending.register_jitable(forceinline=True, **_OPTIONS)(function))


def primitive(define: Callable[..., Any]) -> Callable[..., Any]:
    """An operation written as LLVM IR: `define` maps argument types to (signature, emitter)."""
    return cast(Callable[..., Any], extending.intrinsic(prefer_literal=True)(define))


class FamilyType(types.Dummy):  # type: ignore[misc]
    """A family as a type: it costs nothing to pass, and each field reads as a literal."""

    def __init__(self, family: Family) -> None:
        self.family = family
        super().__init__(f"{family.name}_{family.arch}")

    @property
    def key(self) -> Family:
        return self.family


extending.register_model(FamilyType)(extending.models.OpaqueModel)
extending.typeof_impl.register(Family)(lambda family, _: FamilyType(family))
imputils.lower_constant(FamilyType)(lambda context, *_: context.get_dummy_value())


class _FamilyFields(templates.AttributeTemplate):  # type: ignore[misc]
    key = FamilyType

    def generic_resolve(self, owner: FamilyType, field: str) -> Any:
        return types.literal(int(getattr(owner.family, field)))


def _family_field(context: Any, builder: Any, owner: FamilyType, value: Any, field: str) -> Any:
    return context.get_constant(types.int64, int(getattr(owner.family, field)))


extending.infer_getattr(_FamilyFields)
extending.lower_getattr_generic(FamilyType)(_family_field)


@primitive
def doubled(_: Any, cpu: Any) -> Any:
    """`cpu.doubled`, which serves the simd vocabulary only."""
    return FamilyType(cpu.family.doubled)(cpu), lambda context, *_: context.get_dummy_value()


def stack_slots(context: Any, builder: Any, element: Any, count: int) -> Any:
    with builder.goto_entry_block():
        slots = builder.alloca(ir.ArrayType(context.get_data_type(element), count))
        slots.align = 64
    return builder.bitcast(slots, context.get_value_type(types.CPointer(element)))


@primitive
def stack(_: Any, dtype: Any, rows: Any, columns: Any) -> Any:
    """`stack(np.float32, rows, columns)`: an uninitialised buffer. Both sizes are constants."""
    if not (isinstance(rows, types.IntegerLiteral) and isinstance(columns, types.IntegerLiteral)):
        return None
    element, count = dtype.instance_type, rows.literal_value * columns.literal_value

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        return stack_slots(context, builder, element, count)

    return types.CPointer(element)(dtype, rows, columns), emit


@primitive
def at(_: Any, pointer: Any, offset: Any) -> Any:
    """The pointer `offset` elements further on."""
    return pointer(pointer, types.int64), lambda _c, builder, _s, a: builder.gep(a[0], [a[1]])


@primitive
def view(_: Any, pointer: Any, dtype: Any) -> Any:
    """The same address, as a pointer to `dtype`."""
    result = types.CPointer(dtype.instance_type)

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(result))

    return result(pointer, dtype), emit


@primitive
def null(_: Any, dtype: Any) -> Any:
    result = types.CPointer(dtype.instance_type)
    return result(dtype), lambda context, *_: context.get_constant_null(result)


@primitive
def is_null(_: Any, pointer: Any) -> Any:
    return types.boolean(pointer), lambda _c, builder, _s, a: cgutils.is_null(builder, a[0])


@primitive
def text(_: Any, literal: Any) -> Any:
    """A string literal as a pointer to NUL-terminated bytes."""
    if not isinstance(literal, types.StringLiteral):
        return None

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        return context.insert_const_string(builder.module, literal.literal_value)

    return types.CPointer(types.uint8)(literal), emit


@primitive
def never_inline(_: Any) -> Any:
    """Keep the calling kernel a function of its own, with all the registers to itself."""

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        builder.function.attributes.add("noinline")
        return context.get_dummy_value()

    return types.none(), emit


@primitive
def keep_order(_: Any) -> Any:
    """Keep the compiler from moving loads up past this point, which can make it spill a tile."""

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], True)
        return context.get_dummy_value()

    return types.none(), emit


@primitive
def skip(_: Any, pointer: Any, count: Any) -> Any:
    """The pointer `count` bytes further on."""

    def emit(_c: Any, builder: Any, _s: Any, arguments: Any) -> Any:
        moved = builder.gep(builder.bitcast(arguments[0], cgutils.voidptr_t), [arguments[1]])
        return builder.bitcast(moved, arguments[0].type)

    return pointer(pointer, types.int64), emit


@primitive
def load_pointer(_: Any, place: Any, dtype: Any) -> Any:
    """The pointer to `dtype` that `store_pointer` left at `place`."""
    result = types.CPointer(dtype.instance_type)

    def emit(context: Any, builder: Any, _s: Any, arguments: Any) -> Any:
        return builder.load(
            builder.bitcast(arguments[0], context.get_value_type(result).as_pointer())
        )

    return result(place, dtype), emit


@primitive
def store_pointer(_: Any, place: Any, pointer: Any) -> Any:
    def emit(context: Any, builder: Any, _s: Any, arguments: Any) -> Any:
        builder.store(arguments[1], builder.bitcast(arguments[0], arguments[1].type.as_pointer()))
        return context.get_dummy_value()

    return types.none(place, pointer), emit


@primitive
def specialise(typing: Any, cpu: Any, table: Any, index: Any, function: Any, rest: Any) -> Any:
    """Call the inlined `function(cpu, *row, *rest)` for row `index` of a table of the family's.

    numba compiles the function once, and LLVM makes a copy for each row, in which the row's
    values are constants. An empty row does nothing. In place of a table's name, a number stands
    for the numbers below it.
    """
    if isinstance(table, types.StringLiteral):
        rows = getattr(cpu.family, table.literal_value)
    elif isinstance(table, types.IntegerLiteral):
        rows = [(number,) for number in range(table.literal_value)]
    else:
        return None
    rest = types.Tuple([types.unliteral(each) for each in rest])
    kinds = (cpu, *[types.int64] * len(rows[0]), *rest)
    signature = typing.resolve_function_type(function, kinds, {})

    def emit(context: Any, builder: Any, _s: Any, arguments: Any) -> Any:
        values = cgutils.unpack_tuple(builder, arguments[4], len(rest))
        done = builder.append_basic_block("specialised")
        switch = builder.switch(arguments[2], done)
        for number, row in enumerate(rows):
            if row:
                case = builder.append_basic_block(f"row{number}")
                switch.add_case(arguments[2].type(number), case)
                builder.position_at_end(case)
                constants = [context.get_constant(types.int64, int(each)) for each in row]
                context.get_function(function, signature)(
                    builder, [arguments[0], *constants, *values]
                )
                builder.branch(done)
        builder.position_at_end(done)
        return context.get_dummy_value()

    return types.none(cpu, table, types.int64, function, rest), emit


@inlined
def float_at(words: Pointer, index: int) -> float:
    """The f32 that the host left among a call's integers."""
    return view(at(words, index), np.float32)[0]  # type: ignore[no-any-return]


@inlined
def ceil_div(x: int, y: int) -> int:
    return (x + y - 1) // y


@inlined
def share(total: int, unit: int, part: int, parts: int) -> tuple[int, int]:
    """The start and end of one thread's part of `total`, which is divided in whole units."""
    if parts == 1:
        return 0, total
    units = ceil_div(total, unit)
    return units * part // parts * unit, min(total, units * (part + 1) // parts * unit)
