"""`charlstm export library`: what it writes for each target, and what it never replaces."""

import ctypes
import io
import struct

import pytest
from elftools.elf.elffile import ELFFile

from export.library import export_library, main
from export.targets.compiled import assembly, platforms
from runtime import CharLSTMError

FILES = {
    "linux-arm64": "charlstm.h libcharlstm.so",
    "macos": "charlstm.h libcharlstm.dylib",
    "windows": "charlstm.dll charlstm.h charlstm.lib",
    "ios": "charlstm.h ios-simulator/libcharlstm.a ios/libcharlstm.a module.modulemap",
    "cortex-m4": "charlstm.h libcharlstm.a",
    "cortex-m55": "charlstm.h libcharlstm.a",
}


def listing(folder):
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())


@pytest.mark.parametrize("target", FILES)
def test_other_systems_link_and_are_marked_as_not_run(target, untrained, tmp_path, capsys):
    if platforms.TARGETS[target] == (platforms.HOST,):
        pytest.skip("that is this system")
    assert main([str(untrained()), "--target", target, "-o", str(tmp_path)]) == 0
    printed = capsys.readouterr()
    assert listing(tmp_path) == FILES[target].split()
    assert sorted(printed.out.split()) == [str(tmp_path / path) for path in listing(tmp_path)]
    assert "not run here" in printed.err and "ran and checked" not in printed.err
    assert not any(map(imports, tmp_path.glob("*charlstm.[sd]*")))
    assert main([str(untrained()), "--target", target, "-o", str(tmp_path), "--name", "x y"]) == 1


def imports(path):
    """How many symbols, or bytes of a table, a shared library wants from others."""
    content = path.read_bytes()
    if path.suffix == ".so":
        symbols = ELFFile(io.BytesIO(content)).get_section_by_name(".dynsym").iter_symbols()
        return sum(bool(symbol.name) and symbol["st_shndx"] == "SHN_UNDEF" for symbol in symbols)
    if path.suffix == ".dll":
        (header,) = struct.unpack_from("<I", content, 0x3C)
        return struct.unpack_from("<I", content, header + 148)[0]
    place, lc_dysymtab = 32, 0xB
    while (load := struct.unpack_from("<8I", content, place))[0] != lc_dysymtab:
        place += load[1]
    return load[7]


@pytest.mark.parametrize("target", ["host", "wasm", "cortex-m4"])
def test_a_library_is_little_larger_than_the_native_file(target, case_of, library):
    model, (platform,) = case_of("default").model, platforms.TARGETS[target]
    binary = library(model, target) / platform.path.format("charlstm")
    assert binary.stat().st_size - model.stat().st_size <= 64_000 * len(platform.kernels)


def test_two_models_live_in_one_program(untrained, tmp_path, capsys):
    for seed, name in enumerate(["first", "Second_one"]):
        paths = export_library(untrained(seed=seed), tmp_path, name=name)
        assert "ran and checked" in capsys.readouterr().err
        assert f"{name.upper()}_SCRATCH_BYTES" in paths[-1].read_text()
        assert "charlstm_" not in paths[-1].read_text().lower()
        library = ctypes.CDLL(str(paths[0]), ctypes.RTLD_GLOBAL)
        state, scratch = (ctypes.create_string_buffer(1 << 20) for _ in range(2))
        assert library[f"{name}_self_test"](state, scratch, ctypes.c_size_t(1 << 20)) == 0


def test_only_unchanged_files_of_ours_are_replaced(untrained, tmp_path):
    def export(seed, **options):
        return export_library(untrained(seed=seed), tmp_path, target="cortex-m4", **options)

    binary, header = export(0)
    first = binary.read_bytes()
    header.write_bytes(header.read_bytes().replace(b"\n", b"\r\n"))
    export(1)
    assert binary.read_bytes() != first
    for path, content in [(header, b"// mine\n" + header.read_bytes()), (binary, b"!<arch>\nmine")]:
        path.write_bytes(content)
        with pytest.raises(CharLSTMError, match=f"would replace {path}"):
            export(0)
        assert path.read_bytes() == content
        export(0, overwrite=True)
        assert binary.read_bytes() == first


@pytest.mark.parametrize("target", ["host", "wasm"])
def test_a_library_that_computes_something_else_is_not_written(
    target, untrained, tmp_path, monkeypatch
):
    def with_a_wrong_bias(*arguments):
        fields = model_fields(*arguments)
        fields["biases"][-1] += 0.001
        return fields

    model_fields = assembly.model_fields
    monkeypatch.setattr(assembly, "model_fields", with_a_wrong_bias)
    with pytest.raises(CharLSTMError, match="does not compute"):
        export_library(untrained(), tmp_path, target=target)
    assert listing(tmp_path) == []


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"target": "amiga"}, "Choose host, linux-x64"),
        ({"precision": "float32"}, "int8 or int4"),
        ({"name": "a*/b"}, "C identifier"),
        ({"name": "../up"}, "C identifier"),
    ],
)
def test_absurd_options_are_refused(options, cause, untrained, tmp_path):
    with pytest.raises(CharLSTMError, match=cause):
        export_library(untrained(), tmp_path, **options)
