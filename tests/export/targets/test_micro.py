"""The target micro: its file on TFLite Micro's own interpreter, and its C sources."""

import ctypes
import subprocess

import numpy as np
import pytest

from benchmarks.micro_engine import MicroEngine, defined
from export.formats.tflite import arena
from export.formats.tflite.flatbuffer import parse
from export.tflite import export_tflite, main
from export.verify.verdict import judge
from runtime import Generator
from runtime.model import known_answers
from train.checkpoint import Checkpoint

pytest.importorskip("tflite_micro.python.tflite_micro.runtime")

STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
ACTIVATIONS = ["int8", "int16"]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize("activations", ACTIVATIONS)
def test_parity_holds_on_tflite_micro(trained, held_out, tmp_path, activations):
    path = export_tflite(trained, tmp_path / "m.tflite", target="micro", activations=activations)
    engine = MicroEngine(path)
    error, tolerance = known_answers.deviation(engine.step, engine.manifest)
    assert error <= tolerance
    files = [("micro", Generator.from_engine(engine))]
    (verdict,) = judge(Checkpoint.load(trained), files, held_out, 3000)
    assert verdict.failures == []
    assert verdict.long_run.loss_change <= {"int8": 0.005, "int16": 0.002}[activations]


@pytest.mark.parametrize(
    ("widths", "characters", "embedding", "activations"),
    [
        ((1,), 3, 1, "int8"),
        ((33,), 30, 0, "int16"),
        ((40, 7, 21), 30, 8, "int8"),
        ((40, 7, 21), 30, 8, "int16"),
        ((8,) * 16, 30, 8, "int16"),
        ((16,), 1000, 8, "int16"),
        ((256, 256), 66, 256, "int16"),
    ],
)
def test_the_arena_suffices(untrained, tmp_path, widths, characters, embedding, activations):
    checkpoint = untrained(widths, characters, embedding)
    path = export_tflite(checkpoint, tmp_path / "m.tflite", target="micro", activations=activations)
    engine = MicroEngine(path)
    error, tolerance = known_answers.deviation(engine.step, engine.manifest)
    assert error <= tolerance
    if widths == (256, 256):
        assert engine.arena_bytes <= 48 * 1024


@pytest.mark.parametrize("name", ["*\"it's\\ ??= %s", "9 模型.v2\n#error"])
def test_the_sources_compile_for_any_vocabulary_and_name(untrained, tmp_path, name):
    checkpoint = untrained((8,), "\"'\\*/?=\0\t%{}一\U0001f600", lines=True)
    path = export_tflite(checkpoint, tmp_path / f"{name}.tflite", target="micro")
    source, header = path.with_suffix(".c"), path.with_suffix(".h")
    assert header.read_text() in source.read_text()
    manifest, content = Generator(path).manifest, path.read_bytes()

    for language, standard in [("c", "c99"), ("c++", "c++11")]:
        library = tmp_path / f"{standard}.so"
        command = ["cc", "-x", language, f"-std={standard}", *STRICT, "-shared", "-fPIC"]
        subprocess.run([*command, source, "-o", library], check=True)
        loaded = ctypes.CDLL(str(library))
        model = (ctypes.c_char * len(content)).in_dll(loaded, "charlstm_model")
        assert bytes(model) == content
        assert ctypes.addressof(model) % 16 == 0
        codes = (ctypes.c_uint32 * len(manifest.alphabet)).in_dll(loaded, "charlstm_code_points")
        assert tuple(map(chr, codes)) == manifest.alphabet.characters


def test_the_header_describes_the_model(untrained, tmp_path, capsys):
    path = tmp_path / "m.tflite"
    options = ["--target", "micro", "--activations", "int16", "-o", str(path)]
    assert main([str(untrained((16, 8), lines=True)), *options]) == 0
    macros, alphabet = defined(tmp_path / "m.h"), Generator(path).manifest.alphabet
    *paths, needs = capsys.readouterr().out.splitlines()
    assert paths == [str(path.with_suffix(suffix)) for suffix in (".tflite", ".h", ".c")]
    assert f"arena of {arena.required_bytes(parse(path.read_bytes())) // 1024} KiB" in needs

    ops = "Add Concatenation FullyConnected Gather Logistic Mul Quantize SplitV Tanh"
    assert macros["OPS(X)"] == " ".join(f"X(Add{op})" for op in ops.split())
    assert macros["OP_COUNT"] == "9"
    for role in ("start", "unknown", "reset"):
        assert macros[f"{role.upper()}_TOKEN"] == f"({getattr(alphabet, role)})"
    ports, _ = MicroEngine(path).bind(1)
    for name in ("logits", "h", "c"):
        assert np.float32(macros[f"{name.upper()}_SCALE"].rstrip("f")) == ports[name].scale


@pytest.mark.parametrize("suffix", [".c", ".h"])
def test_it_never_replaces_a_source_that_it_did_not_write(untrained, tmp_path, capsys, suffix):
    arguments = [str(untrained()), "--target", "micro", "-o", str(tmp_path / "main.tflite")]
    (tmp_path / f"main{suffix}").write_text("int main(void);\n")
    assert main(arguments) == 1
    assert f"main{suffix}, which charlstm did not write" in capsys.readouterr().err
    assert contents(tmp_path) == {f"main{suffix}": b"int main(void);\n"}


def test_it_replaces_its_own_files_together_or_not_at_all(untrained, tmp_path, capsys):
    resource = pytest.importorskip("resource")
    options = ["--target", "micro", "-o", str(tmp_path / "m.tflite")]
    first, second = (str(untrained(seed=seed)) for seed in (0, 1))
    assert main([first, *options]) == 0
    before = contents(tmp_path)

    # As on a disk that fills up: there is room for the model and the header, not for the source.
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before["m.c"]) * 3 // 4, limits[1]))
    try:
        status = main([second, *options])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1
    assert f"cannot write {tmp_path / 'm.c'}" in capsys.readouterr().err
    assert contents(tmp_path) == before

    assert main([second, *options]) == 0
    assert all(content != before[name] for name, content in contents(tmp_path).items())
