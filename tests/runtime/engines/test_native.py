"""Each instruction set, against NumPy's integers."""

import ctypes
import os
import platform
import re
import subprocess
import sys
from dataclasses import replace

import llvmlite.binding as llvm
import numba
import numpy as np
import pytest
from llvmlite import ir

from runtime import Generator
from runtime.engines.native.instructions import I8, I32, INSTRUCTION_SETS, constant, recast
from runtime.engines.native.intrinsics import INSTRUCTIONS
from runtime.engines.native.tiles import INT4_OFFSET, TILE, emit_product, lay_out
from runtime.jit import elementary

SETS = {instructions.name: instructions for instructions in INSTRUCTION_SETS}


def vpdpbusd_spelled_out(builder, total, pairs):
    """Intel's definition of the instruction, for CPUs that lack it."""
    wide = ir.VectorType(I32, 4 * total.type.count)
    for unsigned, signed in pairs:
        products = builder.mul(
            builder.zext(recast(builder, unsigned, I8), wide),
            builder.sext(recast(builder, signed, I8), wide),
        )
        for byte in range(4):
            places = ir.Constant(total.type, list(range(byte, wide.count, 4)))
            total = builder.add(total, builder.shuffle_vector(products, constant(wide, 0), places))
    return total


def product_module(instructions, bits):
    """product(tile, lines, then inputs, offset and outputs for each row)"""
    module, pointer = ir.Module(), I8.as_pointer()
    arguments = [pointer, ir.IntType(64), *[pointer, I32, pointer] * instructions.rows]
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), arguments), "product")
    builder = ir.IRBuilder(function.append_basic_block())
    tile, lines, *rest = function.args
    rows = list(zip(rest[0::3], rest[1::3], rest[2::3], strict=True))
    emit_product(builder, instructions, bits, TILE, tile, lines, rows)
    builder.ret_void()
    return llvm.parse_assembly(str(module))


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("name", SETS)
def test_the_product_is_exact_even_at_the_extremes(name, bits):
    instructions, features = SETS[name], llvm.get_host_cpu_features()
    runs_here = instructions is INSTRUCTIONS or features.get(instructions.feature)
    if instructions.feature and not runs_here:
        if "VNNI" not in name:
            pytest.skip(f"this CPU has no {name}")
        instructions = replace(instructions, dot=vpdpbusd_spelled_out)
    random = np.random.default_rng(bits)
    low, high = (-64, 64) if bits == 8 else (-8, 7)
    values = random.integers(low, high + 1, (TILE, 203), np.int8)
    values[0], values[1] = low, high
    if bits == 8:
        values[2] = np.resize([127, -127], 203)
    tile, lines = lay_out(values, np.ones(TILE, np.float32), bits, instructions)

    host = llvm.get_host_cpu_name(), features.flatten()
    machine = llvm.Target.from_default_triple().create_target_machine(*host)
    with llvm.create_mcjit_compiler(product_module(instructions, bits), machine) as compiled:
        compiled.finalize_object()
        product = ctypes.CFUNCTYPE(None)(compiled.get_function_address("product"))
        for extreme in (None, 127, -127):
            x = random.integers(-127, 128, (instructions.rows, 256), np.int8)
            x[0] = extreme or x[0]
            y = np.zeros((instructions.rows, TILE), np.float32)
            stored = x[:, :208].astype(int) + instructions.input_zero
            offsets, stored = -INT4_OFFSET * stored.sum(1) * (bits == 4), stored.astype(np.uint8)
            rows = [
                (a.ctypes, int(b), c.ctypes) for a, b, c in zip(stored, offsets, y, strict=True)
            ]
            product(tile.ctypes, ctypes.c_int64(lines), *(part for row in rows for part in row))
            assert (y == x[:, :203].astype(int) @ values.T).all()


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize(
    ("name", "triple", "cpu", "instruction"),
    [
        ("AVX-512 VNNI", "x86_64-linux-gnu", "znver4", r"vpdpbusd.*zmm"),
        ("AVX-VNNI", "x86_64-linux-gnu", "alderlake", r"vpdpbusd.*ymm"),
        ("AVX2", "x86_64-linux-gnu", "haswell", r"vpmaddubsw.*ymm"),
        ("portable", "x86_64-linux-gnu", "x86-64", r"pmullw.*xmm"),
        ("Arm dot product", "aarch64-linux-gnu", "cortex-a76", r"sdot"),
        ("portable", "aarch64-linux-gnu", "cortex-a53", r"ml.\s+v\d+\.8h"),
    ],
)
def test_each_set_compiles_to_its_vector_instruction(name, triple, cpu, instruction, bits):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        machine = llvm.Target.from_triple(triple).create_target_machine(cpu)
    except RuntimeError:
        pytest.skip(f"this LLVM cannot compile for {triple}")
    assert re.search(instruction, machine.emit_assembly(product_module(SETS[name], bits)))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="an emulated Arm CPU has its own run")
def test_the_portable_kernel_gives_the_same_bits(exported, untrained, tmp_path):
    models = [exported(untrained((37, 70, 5)), ".npz", precision) for precision in ("int8", "int4")]
    program = """if True:
        import sys, runtime
        for g in map(runtime.Generator, sys.argv[1:]):
            text = g.generate_many(["ab"] * 5, 99, seed=1)[4]
            print(g.engine.description, g.feed(g.start(), text).to_bytes().hex())"""
    environment = {**os.environ, "NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    lines = subprocess.check_output([sys.executable, "-c", program, *models], env=environment)
    for g, line in zip(map(Generator, models), lines.decode().splitlines(), strict=True):
        text = g.generate_many(["ab"] * 5, 99, seed=1)[4]
        assert line == f"native (portable) {g.feed(g.start(), text).to_bytes().hex()}"
    assert list(tmp_path.rglob("kernel.run*.nbc"))  # the compilation was cached


@pytest.mark.parametrize(("fit", "within"), [(elementary.EXACT, 5e-7), (elementary.QUICK, 1e-4)])
def test_the_elementary_functions_are_as_close_as_they_claim(fit, within):
    sigmoid, tanh = elementary.activations(fit)

    @numba.njit
    def evaluate(points):
        return [(sigmoid(x), tanh(x), elementary.exp(-abs(x))) for x in points]

    x = np.linspace(-30, 30, 100_001, dtype=np.float32)
    *found, exp = np.array(evaluate(x)).T
    x = x.astype(float)
    np.testing.assert_allclose(found, [1 / (1 + np.exp(-x)), np.tanh(x)], rtol=0, atol=within)
    np.testing.assert_allclose(exp, np.exp(-np.abs(x)), rtol=3e-6)


@pytest.mark.parametrize("precision", ["int8", "float32"])
def test_a_second_thread_changes_no_bit(exported, untrained, precision):
    path = exported(untrained((500, 390), 70), ".npz", precision)

    def results(g):
        texts = g.generate_many(["a"] * 7, 40, seed=1), g.generate("b", 200, seed=1)
        return texts, g.score(texts[1]).tobytes()

    assert results(Generator(path, threads=2)) == results(Generator(path))
