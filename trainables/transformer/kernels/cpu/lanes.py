"""A type for Numba: a processor's vector of floats, one from each of so many sequences.

Activations are arrays (columns, features + 1, LANES), where a column is one position of those sequences. The last
feature is 1, which brings a bias into a product. Numba's cache misses an edit to this file: remove `__pycache__`.
"""

import inspect
import operator
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, njit, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

Array = NDArray[np.float32]
kernel = njit(cache=True, nogil=True, error_model="numpy", forceinline=True)

# Numba's cache is keyed by these features, so no compiled kernel ever meets vectors of another size.
FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES = 16 if "+avx512f" in FEATURES else 8
FLOATS = ir.VectorType(ir.FloatType(), LANES)
INTEGERS = ir.VectorType(ir.IntType(32), LANES)


class Lanes(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("Lanes")


register_model(Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, FLOATS))


@intrinsic
def get(_: Any, array: Any, column: Any, feature: Any) -> Any:
    """Return `array[column, feature]`, of a contiguous array. No bound is checked."""

    def read(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=4)

    return Lanes()(array, types.intp, types.intp), read


@intrinsic
def put(_: Any, array: Any, column: Any, feature: Any, value: Any) -> Any:
    """Set `array[column, feature]`, of a contiguous array. No bound is checked."""

    def write(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _address(context, builder, signature, args)
        builder.store(_broadcast(context, builder, value, args[3]), pointer, align=4)

    return types.void(array, types.intp, types.intp, value), write


@intrinsic
def total(_: Any, x: Any) -> Any:
    """Return the sum of the lanes."""

    def add(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), FLOATS])
        function = cgutils.get_or_insert_function(
            builder.module, kind, f"llvm.vector.reduce.fadd.v{LANES}f32"
        )
        return builder.call(function, [ir.FloatType()(-0.0), *args], fastmath=["reassoc"])

    return types.float32(x), add


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, args[0])
    index = [*args[1:3], cgutils.intp_t(0)]
    return builder.bitcast(
        cgutils.get_item_pointer(context, builder, kind, array, index), FLOATS.as_pointer()
    )


def _broadcast(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """Return lanes as they are, and a number repeated in every lane."""
    if isinstance(kind, Lanes):
        return value
    number = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(FLOATS(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, INTEGERS([0] * LANES))


def _operation(build: Any, *operators: Any) -> Any:
    """Register `build(builder, *operands)` with Numba, as these operators or else as a function of its own name."""
    signature = inspect.signature(partial(build, None))

    def typer(*kinds: Any) -> Lanes | None:
        return Lanes() if Lanes() in kinds or not operators else None

    def lower(context: Any, builder: Any, call: Any, args: Any) -> Any:
        return build(builder, *map(partial(_broadcast, context, builder), call.args, args))

    vars(typer)["pysig"] = signature
    for function in operators or [build]:
        type_callable(function)(lambda _: typer)
        for kinds in product((Lanes, types.Number), repeat=len(signature.parameters)):
            if Lanes in kinds or not operators:
                lower_builtin(function, *kinds)(lower)
    return build


FUSABLE = ["contract"]  # a product and a sum may round once. Nothing is reordered
_operation(lambda builder, x, y: builder.fadd(x, y, flags=FUSABLE), operator.add, operator.iadd)
_operation(lambda builder, x, y: builder.fsub(x, y, flags=FUSABLE), operator.sub)
_operation(lambda builder, x, y: builder.fmul(x, y, flags=FUSABLE), operator.mul)
_operation(lambda builder, x, y: builder.fdiv(x, y), operator.truediv, operator.itruediv)


@_operation
def full(builder: Any, x: Any) -> Any:
    return x


@_operation
def sqrt(builder: Any, x: Any) -> Any:
    kind = ir.FunctionType(FLOATS, [FLOATS])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{LANES}f32"), [x])


@_operation
def where_below(builder: Any, x: Any, limit: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", x, limit), then, otherwise)


@_operation
def as_exponent(builder: Any, x: Any) -> Any:
    """Return the float whose exponent is the last bits of x."""
    return builder.bitcast(builder.shl(builder.bitcast(x, INTEGERS), INTEGERS([23] * LANES)), FLOATS)
