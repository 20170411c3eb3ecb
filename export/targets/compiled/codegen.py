"""The kernel's LLVM IR to an object file for one CPU and one model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from llvmlite import binding, ir
from numba import types

from export.targets.compiled import operations
from runtime.engines.native.instructions import I8, I32, InstructionSet
from runtime.engines.native.tiles import define_tile_product
from runtime.jit.compiler import lower
from runtime.jit.structs import Directory

_POINTER = I8.as_pointer()
# Without the second, LLVM turns loops into calls of memset and memcpy, which a libc would provide.
_ATTRIBUTES = 'nounwind "no-builtins"'


@dataclass(frozen=True)
class Kernel:
    """An instruction set, and the CPU that LLVM may assume with it."""

    instructions: InstructionSet
    cpu: str
    features: str = ""


@dataclass(frozen=True)
class Region:
    """Where the memory of one of `operations.STRUCTS` lies."""

    directory: Directory
    offset: int
    is_constant: bool  # else it is in the scratch space


@cache
def _operations(structs: int) -> tuple[str, Any]:
    """The IR of every operation, the same for all CPUs and models, and its numba signature."""
    run = operations.run if structs == len(operations.STRUCTS) else operations.run_with_keyboard
    pointers = types.UniTuple(types.voidptr, structs)
    result = lower(run, (types.int32, types.voidptr, pointers, pointers))
    text = re.sub(r"(?m)^target (triple|datalayout).*", "", result.library.get_llvm_str())
    return text, result


def compile_kernel(
    symbol: str, triple: str, kernel: Kernel, regions: Sequence[Region], sizes: Sequence[int]
) -> bytes:
    """An object that defines `symbol`, of the C type `kernel`, for weights of these sizes."""
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple(triple).create_target_machine(
        kernel.cpu,
        kernel.features,
        opt=3,
        reloc="static" if triple.startswith(("thumb", "wasm")) else "pic",
        codemodel="small",
    )
    own = _entry(symbol, regions)
    define_tile_product(own, kernel.instructions, sizes)
    target = f'target triple = "{triple}"\ntarget datalayout = "{machine.target_data}"\n'
    module, shared = (
        binding.parse_assembly(
            target + re.sub(r"(?m)^(define .*\))(?=[^)]*$)", rf"\1 {_ATTRIBUTES}", text)
        )
        for text in (re.sub(r"(?m)^target .*", "", str(own)), _operations(len(regions))[0])
    )
    module.link_in(shared)
    for value in (*module.functions, *module.global_variables):
        if value.name == symbol:
            value.visibility = "hidden"
        elif not value.is_declaration:
            value.linkage = "internal"

    tuning = binding.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_unrolling = tuning.loop_interleaving = False  # they would treble the code
    passes = binding.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))


def _entry(symbol: str, regions: Sequence[Region]) -> ir.Module:
    """Calls `operations.run` with directories that are constants, so that LLVM knows all shapes."""
    module, (_, result) = ir.Module(), _operations(len(regions))
    function = ir.Function(module, ir.FunctionType(I32, [I32, *[_POINTER] * 3]), symbol)
    operation, arguments, constants, scratch = function.args
    builder = ir.IRBuilder(function.append_basic_block())
    directories, memories = [], []
    for number, region in enumerate(regions):
        words = ir.Constant(
            ir.ArrayType(I32, region.directory.size), region.directory.ravel().tolist()
        )
        directory = ir.GlobalVariable(module, words.type, f"directory{number}")
        directory.initializer, directory.global_constant = words, True
        directories.append(builder.bitcast(directory, _POINTER))
        base = constants if region.is_constant else scratch
        memories.append(builder.gep(base, [I32(region.offset)], inbounds=True))

    context = result.target_context
    tuples = [
        context.make_tuple(builder, result.signature.args[2], p) for p in (directories, memories)
    ]
    _, status = context.call_internal_no_propagate(
        builder, result.fndesc, result.signature, [operation, arguments, *tuples]
    )
    builder.ret(builder.trunc(status, I32))
    return module
