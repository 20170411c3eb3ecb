"""The int8 dot product in each instruction set, as LLVM IR. All give the same integers.

A vector has `lanes` int32 lanes. A dot product adds to each lane the sum of four byte products.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce

from llvmlite import binding, ir
from numba.core import cgutils
from numba.core.registry import cpu_target

I8, I16, I32 = ir.IntType(8), ir.IntType(16), ir.IntType(32)

# (builder, accumulator, [(input bytes, weight bytes), ...]) -> accumulator.
# Several pairs come at once only where their sums fit 16 bits together.
Dot = Callable[[ir.IRBuilder, ir.Value, Sequence[tuple[ir.Value, ir.Value]]], ir.Value]


def constant(vector: ir.VectorType, value: float) -> ir.Constant:
    return ir.Constant(vector, [value] * vector.count)


def recast(builder: ir.IRBuilder, vector: ir.Value, element: ir.IntType) -> ir.Value:
    count = vector.type.count * vector.type.element.width // element.width
    return builder.bitcast(vector, ir.VectorType(element, count))


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _one_instruction(
    name: str,
    element: ir.IntType,
    builder: ir.IRBuilder,
    total: ir.Value,
    pairs: Sequence[tuple[ir.Value, ir.Value]],
) -> ir.Value:
    for pair in pairs:
        total = call(builder, name, total.type, total, *(recast(builder, v, element) for v in pair))
    return total


def _avx2(
    builder: ir.IRBuilder, total: ir.Value, pairs: Sequence[tuple[ir.Value, ir.Value]]
) -> ir.Value:
    shorts = ir.VectorType(I16, 16)
    sums = (
        call(builder, "llvm.x86.avx2.pmadd.ub.sw", shorts, *(recast(builder, v, I8) for v in pair))
        for pair in pairs
    )
    summed = reduce(builder.add, sums)
    widened = call(builder, "llvm.x86.avx2.pmadd.wd", total.type, summed, constant(shorts, 1))
    return builder.add(total, widened)


def _portable(
    builder: ir.IRBuilder, total: ir.Value, pairs: Sequence[tuple[ir.Value, ir.Value]]
) -> ir.Value:
    """Only shifts, multiplications and additions, which every vector unit has."""

    def halves(vector: ir.Value, element: ir.IntType) -> list[ir.Value]:
        vector = recast(builder, vector, element)
        half = constant(vector.type, element.width // 2)
        return [builder.ashr(builder.shl(vector, half), half), builder.ashr(vector, half)]

    products = [
        product
        for first, second in pairs
        for product in map(builder.mul, halves(first, I16), halves(second, I16))
    ]
    return reduce(builder.add, halves(reduce(builder.add, products), I32), total)


@dataclass(frozen=True)
class InstructionSet:
    name: str
    feature: str | None  # as LLVM names it
    lanes: int
    dot: Dot
    input_zero: int = 0  # 128 makes inputs unsigned, as x86 wants them
    rows: int = 1  # batch rows whose accumulators fit the registers together


def _vnni(bits: int) -> Dot:
    return partial(_one_instruction, f"llvm.x86.avx512.vpdpbusd.{bits}", I32)


_SDOT = partial(_one_instruction, "llvm.aarch64.neon.sdot.v4i32.v16i8", I8)

# Fastest first.
INSTRUCTION_SETS = (
    InstructionSet("AVX-512 VNNI", "avx512vnni", 16, _vnni(512), input_zero=128, rows=4),
    InstructionSet("AVX-VNNI", "avxvnni", 8, _vnni(256), input_zero=128),
    InstructionSet("AVX2", "avx2", 8, _avx2, input_zero=128),
    InstructionSet("Arm dot product", "dotprod", 4, _SDOT),
    InstructionSet("portable", None, 4, _portable),
)


_SUM_OF_SQUARES = """
declare i32 @llvm.vector.reduce.add.v16i32(<16 x i32>)
define i32 @sum_of_squares(<16 x i8> %bytes) {
  %wide = sext <16 x i8> %bytes to <16 x i32>
  %squares = mul <16 x i32> %wide, %wide
  %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %squares)
  ret i32 %sum
}"""


def _has_sdot(triple: str, cpu: str, features: str) -> bool:
    """LLVM leaves this out of an Arm CPU's features, so see whether it uses the instruction."""
    machine = binding.Target.from_triple(triple).create_target_machine(cpu, features)
    return "sdot" in machine.emit_assembly(binding.parse_assembly(_SUM_OF_SQUARES))


def best_for_target() -> InstructionSet:
    """Follows the CPU that numba compiles for, which also keys its cache."""
    triple, cpu, features = cpu_target.target_context.codegen().magic_tuple()
    present = {None, *(name[1:] for name in features.split(",") if name.startswith("+"))}
    if triple.startswith(("aarch64", "arm64")) and _has_sdot(triple, cpu, features):
        present.add("dotprod")
    return next(found for found in INSTRUCTION_SETS if found.feature in present)
