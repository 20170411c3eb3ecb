"""The int8 dot product in each instruction set, as LLVM IR. All give the same integers.

A dot product takes a vector of sums, and vectors of int32 words that hold four bytes each. It adds
to each sum the products of the bytes in its own words.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce

from llvmlite import binding, ir
from numba.core import cgutils
from numba.core.registry import cpu_target

I8, I16, I32 = ir.IntType(8), ir.IntType(16), ir.IntType(32)

# (inputs, weights). Several come at once only where their sums fit 16 bits together.
Pairs = Sequence[tuple[ir.Value, ir.Value]]
Dot = Callable[[ir.IRBuilder, ir.Value, Pairs], ir.Value]


def constant(vector: ir.VectorType, value: float) -> ir.Constant:
    return ir.Constant(vector, [value] * vector.count)


def recast(builder: ir.IRBuilder, vector: ir.Value, element: ir.IntType) -> ir.Value:
    count = vector.type.count * vector.type.element.width // element.width
    return builder.bitcast(vector, ir.VectorType(element, count))


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _halves(
    builder: ir.IRBuilder, vector: ir.Value, element: ir.IntType, signed: bool = True
) -> list[ir.Value]:
    """The low and the high half of each element, widened."""
    vector = recast(builder, vector, element)
    half, widen = (
        constant(vector.type, element.width // 2),
        builder.ashr if signed else builder.lshr,
    )
    return [widen(builder.shl(vector, half), half), widen(vector, half)]


def _one_instruction(
    name: str, element: ir.IntType, builder: ir.IRBuilder, sums: ir.Value, pairs: Pairs
) -> ir.Value:
    for pair in pairs:
        sums = call(builder, name, sums.type, sums, *(recast(builder, v, element) for v in pair))
    return sums


def _avx2(builder: ir.IRBuilder, sums: ir.Value, pairs: Pairs) -> ir.Value:
    shorts = ir.VectorType(I16, 16)
    products = (
        call(builder, "llvm.x86.avx2.pmadd.ub.sw", shorts, *(recast(builder, v, I8) for v in pair))
        for pair in pairs
    )
    summed = reduce(builder.add, products)
    widened = call(builder, "llvm.x86.avx2.pmadd.wd", sums.type, summed, constant(shorts, 1))
    return builder.add(sums, widened)


def _of_shorts(
    name: str, builder: ir.IRBuilder, sums: ir.Value, *factors: Sequence[ir.Value]
) -> ir.Value:
    """With an instruction that multiplies 16-bit numbers and adds neighbours."""
    products = (call(builder, name, sums.type, *pair) for pair in zip(*factors, strict=True))
    return builder.add(sums, reduce(builder.add, products))


def _sse2(builder: ir.IRBuilder, sums: ir.Value, pairs: Pairs) -> ir.Value:
    for inputs, weights in pairs:
        wide = _halves(builder, inputs, I16, signed=False), _halves(builder, weights, I16)
        sums = _of_shorts("llvm.x86.sse2.pmadd.wd", builder, sums, *wide)
    return sums


def _wasm(builder: ir.IRBuilder, sums: ir.Value, pairs: Pairs) -> ir.Value:
    """Takes wide inputs, and so unpacks the weights with one shift in place of three.

    Two weights a and b are the 16-bit number w = a + 256 b, where a is unsigned.
    Then a x + b y = w x + b (y - 256 x). The inputs come as x and y - 256 x.
    """
    for inputs, weights in pairs:
        both = recast(builder, weights, I16)
        unpacked = both, builder.ashr(both, constant(both.type, 8))
        wide = [recast(builder, vector, I16) for vector in inputs]
        sums = _of_shorts("llvm.wasm.dot", builder, sums, wide, unpacked)
    return sums


def _portable(builder: ir.IRBuilder, sums: ir.Value, pairs: Pairs) -> ir.Value:
    """Only shifts, multiplications and additions, which every vector unit has."""
    products = [
        product
        for pair in pairs
        for product in map(builder.mul, *(_halves(builder, vector, I16) for vector in pair))
    ]
    return reduce(builder.add, _halves(builder, reduce(builder.add, products), I32), sums)


def _arm_dsp(builder: ir.IRBuilder, sums: ir.Value, pairs: Pairs) -> ir.Value:
    """An ordinary register holds two 16-bit numbers."""
    if len(pairs) > 1:
        return _arm_dsp_int4(builder, sums, pairs)
    total = builder.bitcast(sums, I32)
    for pair in pairs:
        even = [builder.bitcast(vector, I32) for vector in pair]
        odd = [call(builder, "llvm.fshr.i32", I32, word, word, I32(8)) for word in even]
        for words in (even, odd):
            wide = (call(builder, "llvm.arm.sxtb16", I32, word) for word in words)
            total = call(builder, "llvm.arm.smlad", I32, *wide, total)
    return builder.bitcast(total, sums.type)


def _arm_dsp_int4(builder: ir.IRBuilder, sums: ir.Value, pairs: Pairs) -> ir.Value:
    """One instruction shifts and masks two weights, but only with a mask in a register."""
    hide = ir.InlineAsm(ir.FunctionType(I32, [I32]), "", "=r,0")  # or LLVM uses an immediate
    mask = builder.call(hide, [I32(0x000F000F)], attrs=("readnone", "nounwind"))
    # Knowing its zeros, LLVM drops the masks that the weights came with.
    builder.assume(builder.icmp_unsigned("==", builder.and_(mask, I32(~0x000F000F)), I32(0)))
    total = builder.bitcast(sums, I32)
    for pair in pairs:
        inputs, weights = (builder.bitcast(vector, I32) for vector in pair)
        for shift in map(I32, (0, 8)):
            turned = call(builder, "llvm.fshr.i32", I32, inputs, inputs, shift)
            wide = call(builder, "llvm.arm.sxtb16", I32, turned)
            two = builder.and_(builder.lshr(weights, shift), mask)
            total = call(builder, "llvm.arm.smlad", I32, wide, two, total)
    return builder.bitcast(total, sums.type)


def _helium(builder: ir.IRBuilder, sums: ir.Value, pairs: Pairs) -> ir.Value:
    """VMLADAVA adds 16 products to a scalar."""
    total, signed_sum = builder.bitcast(sums, I32), [I32(0)] * 3
    for pair in pairs:
        factors = (recast(builder, vector, I8) for vector in pair)
        total = call(builder, "llvm.arm.mve.vmldava.v16i8", I32, *signed_sum, total, *factors)
    return builder.bitcast(total, sums.type)


@dataclass(frozen=True)
class Tiling:
    """How weights and inputs are stored. Instruction sets with one tiling can share the weights."""

    width: int = 64  # outputs in a tile
    depth: int = 1  # words of one output that lie together
    input_zero: int = 0  # 128 makes inputs unsigned, as x86 wants them
    wide_inputs: bool = False  # 16 bits each, and every other weight unsigned; see `_wasm`

    @property
    def header_rows(self) -> int:
        """The scales, and with unsigned inputs, the sums that undo their zero point."""
        return 2 if self.input_zero else 1


@dataclass(frozen=True)
class InstructionSet:
    name: str
    feature: str | None  # as LLVM names it
    dot: Dot
    lanes: int  # sums in a vector
    registers: int  # vectors of sums that the CPU holds beside the operands
    tiling: Tiling = Tiling()
    block_rows: tuple[int, ...] = ()  # how many rows of a batch share one read of the weights


def _vnni(bits: int) -> Dot:
    return partial(_one_instruction, f"llvm.x86.avx512.vpdpbusd.{bits}", I32)


_X86 = Tiling(input_zero=128)
_SDOT = partial(_one_instruction, "llvm.aarch64.neon.sdot.v4i32.v16i8", I8)
_WASM = Tiling(32, wide_inputs=True)

AVX512_VNNI = InstructionSet("AVX-512 VNNI", "avx512vnni", _vnni(512), 16, 16, _X86, (4, 2))
AVX_VNNI = InstructionSet("AVX-VNNI", "avxvnni", _vnni(256), 8, 8, _X86, (4,))
AVX2 = InstructionSet("AVX2", "avx2", _avx2, 8, 8, _X86, (4,))
SSE2 = InstructionSet("SSE2", "sse2", _sse2, 4, 8, _X86)
ARM_DOT = InstructionSet("Arm dot product", "dotprod", _SDOT, 4, 16, block_rows=(4,))
PORTABLE = InstructionSet("portable", None, _portable, 4, 16)
WASM_SIMD = InstructionSet("WebAssembly SIMD", "simd128", _wasm, 4, 8, _WASM)
ARM_DSP = InstructionSet("Arm DSP", "dsp", _arm_dsp, 1, 4, Tiling(4))
HELIUM = InstructionSet("Helium", "mve", _helium, 1, 4, Tiling(4, depth=4))

# Those that can run Python, the fastest first.
HOST_SETS = (AVX512_VNNI, AVX_VNNI, AVX2, SSE2, ARM_DOT, PORTABLE)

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


def best_for_host() -> InstructionSet:
    """Follows the CPU that numba compiles for, which also keys its cache."""
    triple, cpu, features = cpu_target.target_context.codegen().magic_tuple()
    present = {None, *(name[1:] for name in features.split(",") if name.startswith("+"))}
    if triple.startswith(("aarch64", "arm64")) and _has_sdot(triple, cpu, features):
        present.add("dotprod")
    return next(found for found in HOST_SETS if found.feature in present)
