"""Named arrays and numbers in one block of memory, which compiled code reads as attributes.

A directory gives each array's offset and shape, and each number. So a function takes two pointers
in place of dozens of arguments, and where the directory is a constant, as it is in an exported
library, LLVM knows every shape.
"""

import math
from collections.abc import Mapping
from typing import Annotated, Any, get_args, get_origin

import numpy as np
from llvmlite import ir
from numba import extending, from_dtype, types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numpy.typing import NDArray

from runtime.jit.intrinsics import as_pointer, emit_array, intrinsic

CACHE_LINE = 64

Bytes = Annotated[NDArray[np.uint8], np.uint8, 1]
Int8Vector = Annotated[NDArray[np.int8], np.int8, 1]
ShortVector = Annotated[NDArray[np.uint16], np.uint16, 1]
LongVector = Annotated[NDArray[np.uint64], np.uint64, 1]
IntVector = Annotated[NDArray[np.int32], np.int32, 1]
IntMatrix = Annotated[NDArray[np.int32], np.int32, 2]
Int64Matrix = Annotated[NDArray[np.int64], np.int64, 2]
FloatVector = Annotated[NDArray[np.float32], np.float32, 1]
FloatMatrix = Annotated[NDArray[np.float32], np.float32, 2]

Directory = NDArray[np.int32]  # a row for each field: a number, or a cache line and a shape
_ENTRY_WORDS = 3


class Struct:
    """Subclasses declare their fields as `int`, or as one of the array types above."""

    @classmethod
    def opener(cls) -> Any:
        """The function from a directory and a memory to an instance, for compiled code."""
        kind = _StructType(cls)

        def at(_: Any, directory: Any, memory: Any) -> Any:
            def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
                given = zip(signature.args, values, strict=True)
                pointers = [as_pointer(context, builder, *pair) for pair in given]
                return cgutils.make_anonymous_struct(builder, pointers)

            return kind(directory, memory), emit

        return intrinsic(at)

    @classmethod
    def plan(cls, fields: Mapping[str, int | tuple[int, ...]]) -> tuple[Directory, int]:
        """The directory for these numbers and shapes, and the bytes that the arrays take."""
        directory, lines = np.zeros((len(cls.__annotations__), _ENTRY_WORDS), np.int32), 0
        for entry, (name, annotation) in zip(directory, cls.__annotations__.items(), strict=True):
            if isinstance(field := fields[name], tuple):
                entry[: 1 + len(field)] = lines, *field
                size = math.prod(field) * np.dtype(get_args(annotation)[1]).itemsize
                lines += -(-size // CACHE_LINE)
            else:
                entry[0] = field
        return directory, lines * CACHE_LINE

    @classmethod
    def pack(cls, fields: Mapping[str, Any]) -> tuple[Directory, NDArray[np.uint8]]:
        """The directory and the memory for these numbers and arrays.

        The memory begins on a huge page, so that it spreads evenly over the cache's sets. NumPy
        asks Linux for those in any allocation of 4 MB, and pages never touched cost nothing.
        """
        arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
        directory, size = cls.plan({**fields, **{name: a.shape for name, a in arrays.items()}})
        memory = aligned_zeros(size, 1 << 21)
        for name, array in arrays.items():
            cls.view(directory, memory, name)[...] = array
        return directory, memory

    @classmethod
    def view(cls, directory: Directory, memory: NDArray[np.uint8], name: str) -> NDArray[Any]:
        _, dtype, axes = get_args(cls.__annotations__[name])
        line, *shape = directory[list(cls.__annotations__).index(name)].tolist()
        return np.ndarray(shape[:axes], dtype, memory, line * CACHE_LINE)


def aligned_zeros(size: int, alignment: int = CACHE_LINE) -> NDArray[np.uint8]:
    memory = np.zeros(size + 2 * alignment, np.uint8)
    return memory[-memory.ctypes.data % alignment :][:size]


class _StructType(types.Type):
    def __init__(self, struct: type[Struct]) -> None:
        self.fields = {
            name: types.Array(from_dtype(get_args(kind)[1]), get_args(kind)[2], "C")
            if get_origin(kind)
            else types.intp
            for name, kind in struct.__annotations__.items()
        }
        super().__init__(struct.__name__)


@extending.register_model(_StructType)
class _Pointers(extending.models.StructModel):
    def __init__(self, manager: Any, kind: _StructType) -> None:
        super().__init__(manager, kind, [("directory", types.voidptr), ("memory", types.voidptr)])


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = _StructType

    def generic_resolve(self, kind: _StructType, name: str) -> Any:  # type: ignore[override]
        return kind.fields.get(name)


@extending.lower_getattr_generic(_StructType)
def _read_field(
    context: Any, builder: ir.IRBuilder, kind: _StructType, struct: ir.Value, name: str
) -> ir.Value:
    directory, memory = cgutils.unpack_tuple(builder, struct, 2)
    words = builder.bitcast(directory, cgutils.int32_t.as_pointer())
    first = list(kind.fields).index(name) * _ENTRY_WORDS

    def word(number: int) -> ir.Value:
        value = builder.load(builder.gep(words, [cgutils.intp_t(first + number)]))
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value

    if (field := kind.fields[name]) == types.intp:
        return builder.sext(word(0), cgutils.intp_t)
    line, *shape = (builder.zext(word(number), cgutils.intp_t) for number in range(1 + field.ndim))
    pointer = builder.gep(memory, [builder.mul(line, cgutils.intp_t(CACHE_LINE))], inbounds=True)
    return emit_array(context, builder, field, pointer, shape)
