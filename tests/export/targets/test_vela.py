"""The target ethos-u, against Arm's compiler. What Vela writes runs on no engine that we have."""

import ctypes
import re
import subprocess
import sys

import numpy as np
import pytest

from export.formats.graph import build_step
from export.formats.tflite import arena
from export.formats.tflite.flatbuffer import operator_names, parse
from export.formats.tflite.integers import IntegerBuilder
from export.quantize.packing import pack
from export.spec import choose_spec
from export.targets.micro.vela import Npu, compile_for
from export.tflite import main
from runtime import Generator
from runtime.errors import EngineError, InputError
from runtime.model.manifest import Ranges
from train.checkpoint import Checkpoint

SHAPES = {
    "two layers": ((32, 32), 30, 8),
    "one layer, one-hot": ((33,), 30, 0),
    "unequal widths, large vocabulary": ((40, 7, 21), 600, 8),
}
BOARD = """
[System_Config.Board]
core_clock=123e6
axi0_port=Sram
axi1_port=OffChipFlash
Sram_clock_scale=1.0
OffChipFlash_clock_scale=0.125

[Memory_Mode.Own]
const_mem_area=Axi1
arena_mem_area=Axi0
cache_mem_area=Axi0
"""


def ports(model):
    graph = model.subgraphs[0]
    return [
        (tensor.name, tensor.type, list(tensor.shape), *grid.scale, *grid.zeroPoint)
        for tensor in (graph.tensors[index] for index in (*graph.inputs, *graph.outputs))
        for grid in [tensor.quantization]
    ]


@pytest.mark.parametrize("accelerator", ["ethos-u55-128", "ethos-u65-256", "ethos-u85-256"])
@pytest.mark.parametrize("activations", ["int8", "int16"])
@pytest.mark.parametrize("shape", SHAPES)
def test_every_operator_is_on_the_npu(untrained, exported, shape, activations, accelerator):
    path = exported(untrained(*SHAPES[shape]), ".tflite", None, activations, "ethos-u")
    compiled = parse(compile_for(Npu(accelerator), path.read_bytes()).content)
    assert operator_names(compiled) == ["ethos-u"]
    assert ports(compiled) == ports(parse(path.read_bytes()))
    tensors = zip(compiled.subgraphs[0].tensors, arena.offsets(compiled), strict=True)
    spans = {
        t.name: (at, at + np.prod(t.shape) * np.dtype(arena.TYPES[t.type]).itemsize)
        for t, at in tensors
        if at >= 0
    }
    if accelerator != "ethos-u55-128":
        begin, end = spans.pop(b"scratch_fast")
        assert begin % 16 == 0 and end < arena.required_bytes(compiled)
        assert all(other_end <= begin for _, other_end in spans.values())


@pytest.mark.parametrize("activations", ["int8", "int16"])
def test_the_one_hot_row_picks_what_gather_picks(untrained, exported, activations):
    """Far tokens' squares saturate. The NPU ignores the scales of int32 values, so none is one."""
    checkpoint = untrained(*SHAPES["unequal widths, large vocabulary"])
    paths = [exported(checkpoint, ".tflite", None, activations, t) for t in ("ethos-u", None)]
    tokens, zero = np.arange(600), np.zeros((600, 68), np.float32)
    one_hot, gathered = (np.hstack(Generator(path).step(tokens, zero, zero)) for path in paths)
    np.testing.assert_array_equal(one_hot, gathered)
    tensors = parse(paths[0].read_bytes()).subgraphs[0].tensors
    assert {arena.TYPES[t.type] for t in tensors if not t.buffer} == {"int16", activations}


def test_a_vocabulary_beyond_an_int16_token_is_refused(untrained):
    spec = choose_spec(".tflite", target="ethos-u")
    packed = pack(Checkpoint.load(untrained((1,), 2**15 + 1, 1)).weights, spec)
    with pytest.raises(InputError, match=r"32,769 characters.*32,768 at most"):
        build_step(IntegerBuilder(spec, 1, Ranges([8] * 4, 8, [-8, 8])), packed)


def test_an_operator_left_on_the_cpu_is_an_error(untrained, exported):
    with_gather = exported(untrained(), ".tflite", None, "int8", "micro").read_bytes()
    with pytest.raises(EngineError, match="leaves GATHER on the CPU"):
        compile_for(Npu("ethos-u55-128"), with_gather)


def test_the_command_writes_something_to_flash(untrained, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "board.ini").write_text(BOARD)
    options = "--accelerator ethos-u55-64 --system-config Board --memory-mode Own"
    command = f"--target ethos-u -o m.tflite --vela-config board.ini {options}"
    assert main([str(untrained()), *command.split()]) == 0
    *paths, system, estimates, _ = capsys.readouterr().out.splitlines()
    assert paths == ["m.tflite", "m_vela.tflite", "m.h", "m.c"]
    assert system.endswith("ethos-u55-64 at 123 MHz, Board, Own")
    figures = r"Vela's estimates: (.+) ms a character, (.+) KiB of SRAM, (.+) KiB of flash"
    milliseconds, sram, flash = map(float, re.fullmatch(figures, estimates).groups())

    compiled, header = (tmp_path / "m_vela.tflite").read_bytes(), (tmp_path / "m.h").read_text()
    assert milliseconds > 0
    assert 0 < flash * 1024 < len(compiled)
    assert 0 < sram * 1024 < int(re.search(r"ARENA_BYTES (\d+)", header)[1])
    assert "CHARLSTM_OPS(X) X(AddEthosU)\n" in header
    assert "#define CHARLSTM_FAST_MEMORY_BYTES 0\n" in header
    assert "typedef int16_t charlstm_token;" in header
    strict = "-std=c99 -Wall -Wextra -pedantic -Werror"
    subprocess.run(f"cc {strict} -shared -fPIC m.c -o m.so".split(), check=True)
    library = ctypes.CDLL(str(tmp_path / "m.so"))
    assert bytes((ctypes.c_char * len(compiled)).in_dll(library, "charlstm_model")) == compiled
    assert len(Generator("m.tflite").generate("a", 5)) == 5


@pytest.mark.parametrize("accelerator", ["ethos-u65-256", "ethos-u85-256"])
def test_the_header_gives_the_fast_memory(untrained, tmp_path, capsys, accelerator):
    assert (
        main([str(untrained()), f"--output={tmp_path}/m.tflite", "--accelerator", accelerator]) == 0
    )
    tensors = parse((tmp_path / "m_vela.tflite").read_bytes()).subgraphs[0].tensors
    (size,) = next(tensor.shape for tensor in tensors if tensor.name == b"scratch_fast")
    assert f"#define CHARLSTM_FAST_MEMORY_BYTES {size}\n" in (tmp_path / "m.h").read_text()
    assert f"ethosu_init {size:,} bytes of fast memory" in capsys.readouterr().out


def test_without_an_accelerator_it_writes_the_input_for_vela(untrained, tmp_path, capsys):
    assert main([str(untrained()), "--target", "ethos-u", "-o", str(tmp_path / "m.tflite")]) == 0
    assert [path.name for path in tmp_path.iterdir()] == ["m.tflite"]
    assert "add --accelerator" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--accelerator u55", "no --accelerator 'u55'. Choose ethos-u55-32, "),
        ("--accelerator ethos-u55-128 --memory-mode sram", "Choose Sram_Only, Shared_Sram"),
        ("--accelerator ethos-u55-128 --system-config x", "Choose Ethos_U55_Deep_Embedded"),
        ("--accelerator ethos-u55-128 --vela-config a.ini", "needs both --system-config"),
        ("--accelerator ethos-u55-128 --target micro", "Use --target ethos-u, not micro"),
        ("--target ethos-u --memory-mode Sram_Only", "such as --accelerator ethos-u55-128"),
        ("--accelerator ethos-u55-128 --memory-mode Dedicated_Sram", "Vela cannot compile for"),
    ],
)
def test_a_mistake_gets_one_message_and_loses_nothing(
    untrained, tmp_path, capsys, options, message
):
    (tmp_path / "m.tflite").write_bytes(b"earlier")
    output = [f"--output={tmp_path}/m.tflite", "--overwrite"]
    assert main([str(untrained()), *output, *options.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"earlier"]


def test_without_vela_it_gives_the_install_line(tmp_path):
    code = "import sys; sys.modules['ethosu'] = None; import runpy; "
    code += "runpy.run_module('export.tflite', run_name='__main__')"
    command = [sys.executable, "-c", code, tmp_path / "m.pt", "--accelerator", "ethos-u55-128"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr == "error: ethosu is not installed. Run: pip install ethos-u-vela\n"
