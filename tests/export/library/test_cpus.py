"""The shared libraries for Android and Linux, as they are shipped, on emulated CPUs."""

import os
import subprocess
from pathlib import Path

import pytest
import ziglang
from elftools.elf.constants import P_FLAGS
from elftools.elf.elffile import ELFFile

from export.targets.compiled.linking import zig

pytestmark = pytest.mark.devices

HERE = Path(__file__).parent
# glibc's loaders stand in for Android's. A library that imports nothing needs no more of either.
LOADERS = {
    "aarch64": "/usr/aarch64-linux-gnu/lib/ld-linux-aarch64.so.1",
    "x86_64": "/lib64/ld-linux-x86-64.so.2",
}
ANDROID = {"aarch64": "jniLibs/arm64-v8a/libcharlstm.so", "x86_64": "jniLibs/x86_64/libcharlstm.so"}
ARM = {"cortex-a76": "Arm dot product", "cortex-a53": "portable"}
X86 = {
    "Haswell": "AVX2",
    "Haswell,-xsave": "SSE2",  # a system that does not save the AVX registers
    "SandyBridge": "SSE2",
    "Nehalem": "SSE2",
}


@pytest.fixture
def emulated(tmp_path):
    """Links driver.c to a library, and gives a function from a CPU to the lines that it prints."""

    def build(architecture, folder, path, text):
        literal = "".join(f"\\{byte:03o}" for byte in text.encode())
        options = [f"--target={architecture}-linux-gnu", "-O1", "-ffreestanding", f"-I{folder}"]
        options += ["-isystem", Path(ziglang.__file__).with_name("lib") / "include"]
        for name in ("driver", "linux"):
            source = [f'-DTEXT="{literal}"', "-c", HERE / f"{name}.c"]
            zig(tmp_path, "clang", *options, *source, "-o", f"{name}.o")
        dynamic = ["-pie", "-dynamic-linker", LOADERS[architecture], "-rpath", path.parent]
        zig(tmp_path, "ld.lld", *dynamic, "driver.o", "linux.o", path, "-o", "program")

        def run(cpu, **environment):
            command = [f"qemu-{architecture}-static", "-cpu", cpu, tmp_path / "program"]
            done = subprocess.run(
                command, capture_output=True, text=True, env=os.environ | environment
            )
            assert done.returncode == 0, (cpu, done.stderr)
            return done.stdout.splitlines()

        return run

    return build


@pytest.fixture
def android(library, emulated):
    def build(architecture, case):
        # Android gets no header, and one model's is the same for every CPU with a cache.
        header = library(
            case.model, {"aarch64": "linux-arm64", "x86_64": "linux-x64"}[architecture]
        )
        path = library(case.model, "android") / ANDROID[architecture]
        return emulated(architecture, header, path, case.text)

    return build


def test_android_on_arm_chooses_its_kernel_and_gives_the_native_engines_bits(case, android):
    run, transcript = android("aarch64", case), case.transcript
    for cpu, kernel in ARM.items():
        assert run(cpu) == [kernel, *transcript], cpu


def test_so_does_linux_on_arm(case, library, emulated):
    folder, transcript = library(case.model, "linux-arm64"), case.transcript
    run = emulated("aarch64", folder, folder / "libcharlstm.so", case.text)
    for cpu, kernel in ARM.items():
        assert run(cpu) == [kernel, *transcript], cpu


def test_it_does_not_ask_the_cpu_where_linux_would_kill_it_for_that(case_of, android):
    run = android("aarch64", case_of("lines"))
    releases = ["3.18.140", "4.9.337-perf+", "4.11.0", "4.14.190-g1a2b", "5.4.0", "10.0.1"]
    kernels = [run("cortex-a76", QEMU_UNAME=release)[0] for release in releases]
    assert kernels == ["portable"] * 2 + ["Arm dot product"] * 4


@pytest.mark.parametrize("name", ["int4", "unequal"])
def test_an_older_x86_meets_no_illegal_instruction(case_of, android, name):
    case = case_of(name)
    run, transcript = android("x86_64", case), case.transcript
    for cpu, kernel in X86.items():
        assert run(cpu) == [kernel, *transcript], cpu


def test_linux_needs_only_sse2_where_android_requires_sse4(case_of, library, emulated):
    case = case_of("int4")
    folder = library(case.model, "linux-x64")
    run = emulated("x86_64", folder, folder / "libcharlstm.so", case.text)
    assert run("qemu64") == ["SSE2", *case.transcript]


@pytest.mark.parametrize("path", ANDROID.values())
def test_android_and_google_play_accept_it(case_of, library, path):
    with (library(case_of("default").model, "android") / path).open("rb") as file:
        elf = ELFFile(file)
        loaded = list(elf.iter_segments("PT_LOAD"))
        assert {segment["p_align"] for segment in loaded} == {16384}
        for segment in [*loaded, next(elf.iter_segments("PT_GNU_STACK"))]:
            assert ~segment["p_flags"] & (P_FLAGS.PF_W | P_FLAGS.PF_X)
        tags = {tag["d_tag"] for tag in elf.get_section_by_name(".dynamic").iter_tags()}
        assert {"DT_SONAME", "DT_HASH"} <= tags  # API 21 reads no other hash table
        assert not {"DT_NEEDED", "DT_TEXTREL", "DT_RELR"} & tags
        symbols = elf.get_section_by_name(".dynsym").iter_symbols()
        assert [s.name for s in symbols if s.name and s["st_shndx"] == "SHN_UNDEF"] == []
