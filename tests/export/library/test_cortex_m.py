"""The libraries for microcontrollers, on emulated CPUs."""

import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest
import unicorn
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from unicorn import arm_const as arm

from benchmarks.microcontroller import (
    BOARDS,
    SOURCES,
    build_firmware,
    link_options,
    measure,
    multiplied_weights,
    run_firmware,
)

DRIVER = Path(__file__).with_name("driver.c")
SHIPPED = Path(__file__).parents[3] / "artifacts/shakespeare.pt"
LENGTH, MB = 4, 2**20

on_each_cpu = pytest.mark.parametrize("cpu", BOARDS)


def text_option(case):
    return '-DTEXT="{}"'.format("".join(f"\\{byte:03o}" for byte in case.text.encode()))


def on_unicorn(library, folder):
    """The instructions a character and the RAM of `generate`, on an M4 whose flash is read-only."""
    firmware = build_firmware(
        "cortex-m4", library, SOURCES / "measure.c", folder, f"-DLENGTH={LENGTH}"
    )
    cpu = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB | unicorn.UC_MODE_MCLASS)
    cpu.ctl_set_cpu_model(arm.UC_CPU_ARM_CORTEX_M4)
    cpu.mem_map(0, 4 * MB, unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC)
    cpu.mem_map(BOARDS["cortex-m4"].ram, 4 * MB)
    with firmware.open("rb") as file:
        elf = ELFFile(file)
        for segment in elf.iter_segments("PT_LOAD"):
            cpu.mem_write(segment["p_vaddr"], segment.data())
        symbols = list(elf.get_section_by_name(".symtab").iter_symbols())
    at, size = ({s.name: s[field] for s in symbols} for field in ("st_value", "st_size"))
    top, blocks, stack_pointers = at["stack_top"] - 16, Counter(), set()

    def on_block(_, address, length, __):
        blocks[address, length] += 1
        stack_pointers.add(cpu.reg_read(arm.UC_ARM_REG_SP))

    def call(name, *arguments):
        for number, value in enumerate(arguments[:4]):
            cpu.reg_write(arm.UC_ARM_REG_R0 + number, value)
        cpu.mem_write(top, b"".join(value.to_bytes(4, "little") for value in arguments[4:]))
        cpu.reg_write(arm.UC_ARM_REG_SP, top)
        cpu.reg_write(arm.UC_ARM_REG_LR, at["reset"])
        cpu.emu_start(at[name], at["reset"] & ~1)
        return cpu.reg_read(arm.UC_ARM_REG_R0)

    def instructions_in(address, length):
        code, place, count = cpu.mem_read(address, length), 0, 0
        while place < length:
            place, count = place + (4 if code[place + 1] >= 0xE8 else 2), count + 1  # Thumb-2
        return count

    cpu.hook_add(unicorn.UC_HOOK_BLOCK, on_block)
    text, scratch = ((at[name], size[name]) for name in ("text", "scratch"))
    assert call("charlstm_start", at["state"], *scratch) == 0
    blocks.clear()
    assert call("charlstm_generate", at["state"], LENGTH, at["sampling"], *text, *scratch) == LENGTH
    instructions = sum(times * instructions_in(*block) for block, times in blocks.items())
    return instructions / LENGTH, size["state"] + size["scratch"] + top - min(stack_pointers)


@pytest.mark.parametrize("precision", ["int8", pytest.param("int4", marks=pytest.mark.devices)])
def test_the_default_model_fits_a_cortex_m4(exported, library, tmp_path, precision):
    model = exported(SHIPPED, ".npz", *["int4"] * (precision == "int4"))
    folder = library(model, "cortex-m4")
    instructions, ram = on_unicorn(folder, tmp_path)
    assert instructions <= 2 * multiplied_weights(model)
    assert ram <= 24 * 1024

    archive = (folder / "libcharlstm.a").read_bytes()
    (tmp_path / "member.o").write_bytes(archive[archive.index(b"\x7fELF") :])
    with (tmp_path / "member.o").open("rb") as file:
        sections = ELFFile(file).iter_sections()
        assert [s.name for s in sections if s["sh_flags"] & SH_FLAGS.SHF_WRITE] == []


@pytest.mark.devices
@on_each_cpu
def test_it_gives_the_native_engines_bits(case, library, tmp_path, cpu):
    firmware = build_firmware(cpu, library(case.model, cpu), DRIVER, tmp_path, text_option(case))
    assert run_firmware(cpu, firmware) == case.transcript


@pytest.mark.devices
@on_each_cpu
@pytest.mark.parametrize("float_abi", ["hard", "softfp"])
def test_gnu_tools_link_it_with_either_float_abi(case_of, library, tmp_path, cpu, float_abi):
    case = case_of("unequal")
    folder, firmware = library(case.model, cpu), tmp_path / "firmware.elf"
    command = ["arm-none-eabi-gcc", f"-mcpu={cpu}", f"-mfloat-abi={float_abi}", "-O1"]
    command += ["-ffreestanding", "-nostdlib", "-Wl,--gc-sections", text_option(case)]
    command += [f"-Wl,{option}" for option in link_options(cpu)]
    command += [f"-I{folder}", SOURCES / "board.c", DRIVER, folder / "libcharlstm.a"]
    subprocess.run([*command, "-o", firmware], check=True)
    assert run_firmware(cpu, firmware) == case.transcript


@pytest.mark.devices
@on_each_cpu
def test_llvm_links_it_with_floats_in_integer_registers(case_of, library, tmp_path, cpu):
    case = case_of("unequal")
    options = text_option(case), "-mfloat-abi=softfp"
    firmware = build_firmware(cpu, library(case.model, cpu), DRIVER, tmp_path, *options)
    assert run_firmware(cpu, firmware) == case.transcript


@pytest.mark.devices
def test_the_m55_multiplies_with_helium(case_of, library, tmp_path):
    folders = {cpu: library(case_of("default").model, cpu) for cpu in BOARDS}
    objdump = ["arm-none-eabi-objdump", "-d", "-marmv8.1-m.main", "libcharlstm.a"]
    listing = subprocess.check_output(objdump, cwd=folders["cortex-m55"], text=True)
    assert re.search(r"vmla(da)?va\.s8", listing)
    m4, m55 = (measure(cpu, folders[cpu], LENGTH, tmp_path) for cpu in BOARDS)
    assert m55["instructions a character"] < m4["instructions a character"] / 3


@pytest.mark.devices
def test_the_benchmark_agrees_with_a_second_emulator(case_of, library, tmp_path):
    folder = library(case_of("default").model, "cortex-m4")
    row = measure("cortex-m4", folder, LENGTH, tmp_path)
    found = row["instructions a character"], 1024 * row["RAM, KiB"]
    assert found == pytest.approx(on_unicorn(folder, tmp_path), rel=0.01)
