"""Each instruction set, against NumPy's integers."""

import ctypes
import os
import platform
import re
import subprocess
import sys
import threading
from dataclasses import replace
from functools import partial

import llvmlite.binding as llvm
import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from llvmlite import ir

from runtime import Generator
from runtime.decode.completion import Boundary
from runtime.engines.base import Engine
from runtime.engines.native import entries, instructions
from runtime.engines.native.instructions import HOST_SETS, I8, I32, constant, recast
from runtime.engines.native.layout import Scratch
from runtime.engines.native.product import HOST, SHARES_DONE
from runtime.engines.native.softmax import keep_highest
from runtime.engines.native.tiles import INT4_OFFSET, TILE_PRODUCT, define_tile_product, tile_matrix
from runtime.jit import elementary

SETS = {found.name: found for found in vars(instructions).values() if type(found) is type(HOST)}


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
    define_tile_product(module := ir.Module(), instructions, [bits])
    return llvm.parse_assembly(str(module))


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("instructions", HOST_SETS, ids=lambda found: found.name)
def test_the_product_is_exact_even_at_the_extremes(instructions, bits):
    features, tiling = llvm.get_host_cpu_features(), instructions.tiling
    if instructions.feature and not (instructions is HOST or features.get(instructions.feature)):
        if "VNNI" not in instructions.name:
            pytest.skip(f"this CPU has no {instructions.name}")
        instructions = replace(instructions, dot=vpdpbusd_spelled_out)
    random = np.random.default_rng(bits)
    low, high = (-64, 64) if bits == 8 else (-8, 7)
    host = llvm.get_host_cpu_name(), features.flatten()
    machine = llvm.Target.from_default_triple().create_target_machine(*host)
    with llvm.create_mcjit_compiler(product_module(instructions, bits), machine) as compiled:
        compiled.finalize_object()
        multiply = ctypes.CFUNCTYPE(None)(compiled.get_function_address(TILE_PRODUCT))
        for outputs, backward in [(64, 0), (64, 1), (16, 0)]:
            values = random.integers(low, high + 1, (outputs, 203), np.int8)
            values[0], values[1] = low, high
            if bits == 8:
                values[2] = np.resize([127, -127], 203)
            tile, _, narrow, lines = tile_matrix(values, np.ones(outputs, "f4"), bits, tiling)
            x, y = random.integers(-127, 128, (7, 208)), np.zeros((7, outputs), np.float32)
            x[0::4], x[1::5] = 127, -127
            stored = x + tiling.input_zero
            offsets = np.int32(-INT4_OFFSET * stored.sum(1) * (bits == 4))
            arrays = tile, stored.astype(np.uint8), offsets, y
            multiply(*(a.ctypes for a in arrays), 52, outputs, 7, lines, bits, narrow, backward)
            assert (y == x[:, :203] @ values.T).all()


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
        ("SSE2", "x86_64-linux-gnu", "x86-64", r"pmaddwd.*xmm"),
        ("Arm DSP", "thumbv7em-none-eabihf", "cortex-m4", r"smlad"),
        ("Helium", "thumbv8.1m.main-none-eabihf", "cortex-m55", r"vmlava\.s8"),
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
    assert list(tmp_path.rglob("entries.feed*.nbc"))  # the compilation was cached


@pytest.mark.parametrize(("fit", "within"), [(elementary.EXACT, 5e-7), (elementary.QUICK, 1e-4)])
def test_the_elementary_functions_are_as_close_as_they_claim(fit, within):
    sigmoid, tanh = elementary.activations(fit)

    @numba.njit
    def evaluate(points):
        return [
            (
                sigmoid(x),
                tanh(x),
                elementary.exp(-abs(x)),
                elementary.log(np.float32(x * x * x * x + 1)),
            )
            for x in points
        ]

    x = np.linspace(-30, 30, 100_001, dtype=np.float32)
    *found, exp, log = np.array(evaluate(x)).T
    x = x.astype(float)
    np.testing.assert_allclose(found, [1 / (1 + np.exp(-x)), np.tanh(x)], rtol=0, atol=within)
    np.testing.assert_allclose(exp, np.exp(-np.abs(x)), rtol=3e-6)
    np.testing.assert_allclose(log, np.log(x**4 + 1), rtol=3e-7, atol=3e-7)


@numba.njit
def kept_of(keys, goal, by_value):
    keep_highest(keys, np.int32(0), np.int32(2**30), goal, by_value)
    return keys


@given(st.lists(st.sampled_from([0, 1, 2, 7, 900, 2**30])), st.integers(1, 2000), st.booleans())
def test_selection_keeps_what_a_stable_sort_would(keys, goal, by_value):
    keys, goal = np.array(keys, np.int32), goal if by_value else goal % 9 + 1
    order = np.argsort(-keys, kind="stable")
    weights = keys[order].astype(int) if by_value else np.ones(len(keys))
    expected = keys.copy()
    expected[order[weights.cumsum() - weights >= goal]] = 0
    assert kept_of(keys, goal, by_value).tolist() == expected.tolist()


@given(
    st.sampled_from([(9, False), (9, True), (300, False)]),
    st.fixed_dictionaries(
        {"seed": st.integers(0, 99), "temperature": st.sampled_from([0, 0.5, 1, 30])},
        optional={
            "top_k": st.integers(1, 40),
            "top_p": st.floats(0.01, 1),
            "min_p": st.floats(0, 1),
        },
    ),
)
def test_the_compiled_sampler_picks_as_the_plain_one(exported, untrained, kind, options):
    g = Generator(exported(untrained(characters=kind[0], lines=kind[1]), ".npz"))
    options |= {"stop": (), "banned": g.vocabulary[1]}
    compiled = g.generate_many([""] * 3, 30, **options)
    g.engine.generate = partial(Engine.generate, g.engine)
    assert compiled == g.generate_many([""] * 3, 30, **options)


@given(st.integers(1, 20), st.integers(1, 8), st.integers(0, 80), st.sampled_from([None, "e ", ""]))
def test_the_compiled_search_finds_what_the_plain_one_finds(
    exported, trained, n, length, more, ends
):
    g = Generator(exported(trained, ".npz"))
    state = g.feed(g.start(), "The retu"[:length])
    start = state.log_probs[None], state.h[None], state.c[None]
    arguments = start, Boundary.of(g.manifest.alphabet, ends), n, length, n + more
    compiled, plain = g.engine.complete(*arguments), Engine.complete(g.engine, *arguments)
    assert [suffix for suffix, _ in compiled] == [suffix for suffix, _ in plain]
    assert dict(compiled) == pytest.approx(dict(plain), abs=1e-4)


@pytest.mark.skipif(os.cpu_count() < 2, reason="one core gets one thread")
@pytest.mark.parametrize("precision", ["int8", "float32"])
def test_a_second_thread_works_and_changes_no_bit(exported, untrained, precision, monkeypatch):
    path, callers = exported(untrained((500, 390), 70), ".npz", precision), set()

    def results(g):
        texts = g.generate_many(["a"] * 7, 40, seed=1), g.generate("b", 200, seed=1)
        return texts, g.score(texts[1]).tobytes()

    def watched(*arguments, generate=entries.generate):
        callers.add(threading.get_ident())
        generate(*arguments)

    expected, g = results(Generator(path)), Generator(path, threads=2)
    monkeypatch.setattr(entries, "generate", watched)
    for _ in range(100):  # on a busy machine, a worker may come too late for a call
        assert results(g) == expected
        slots = [
            Scratch.view(g.engine._scratch_plan[0], idle[1], "jobs") for idle in g.engine._idle
        ]
        if len(callers) == 2 and any(jobs[1, SHARES_DONE] for jobs in slots):
            return
    pytest.fail("the second thread took no rows, or no share of a product")
