"""Flash, RAM and instructions of the library on an emulated Cortex-M4 and Cortex-M55.

    python -m benchmarks.microcontroller CHECKPOINT [--length 100]

It needs qemu-system-arm, which counts instructions and knows nothing of cycles. The instructions
include sampling. The weights are those that a step multiplies by, without the table of inputs.
"""

import argparse
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path
from typing import NamedTuple

import ziglang
from elftools.elf.elffile import ELFFile

from benchmarks.report import markdown
from export.library import export_library
from export.native import export_native
from export.targets.compiled.linking import zig
from runtime.cli.console import Arguments, command, show
from runtime.model.model_file import ModelFile
from runtime.model.packed import Packed

SOURCES = Path(__file__).with_name("board")


class Board(NamedTuple):
    machine: str  # as qemu names it
    flash: int
    ram: int


BOARDS = {
    "cortex-m4": Board("mps2-an386", 0x400, 0x2000_0000),
    "cortex-m55": Board("mps3-an547", 0x2800_0000, 0x2100_0000),
}


def link_options(cpu: str) -> list[str]:
    board = BOARDS[cpu]
    places = [f"--defsym=flash_start={board.flash}", f"--defsym=ram_start={board.ram}"]
    return [*places, f"--script={SOURCES / 'board.ld'}", "--fatal-warnings"]


def build_firmware(cpu: str, library: Path, source: Path, folder: Path, *options: str) -> Path:
    """Links a C program to the library in the folder `library`, with no libc."""
    target = ["--target=thumb-none-eabihf", f"-mcpu={cpu}", "-O1", "-ffreestanding"]
    target += ["-isystem", str(Path(ziglang.__file__).with_name("lib") / "include")]
    for output, path in {"board.o": SOURCES / "board.c", "main.o": source}.items():
        zig(folder, "clang", *target, f"-I{library}", *options, "-c", str(path), "-o", output)
    objects = ["board.o", "main.o", str(library / "libcharlstm.a")]
    zig(folder, "ld.lld", *link_options(cpu), *objects, "-o", "firmware.elf")
    return folder / "firmware.elf"


def run_firmware(cpu: str, firmware: Path) -> list[str]:
    """The lines that it prints."""
    qemu = ["qemu-system-arm", "-M", BOARDS[cpu].machine, "-nodefaults", "-display", "none"]
    qemu += ["-icount", "shift=0", "-kernel", str(firmware)]
    qemu += ["-chardev", "stdio,id=out", "-semihosting-config", "enable=on,chardev=out"]
    done = subprocess.run(qemu, input="", capture_output=True, text=True, check=True, timeout=300)
    return done.stdout.splitlines()


def multiplied_weights(native: Path) -> int:
    return sum(dense.values.size for dense in Packed.from_npz(ModelFile.read(native)).matrices)


def measure(cpu: str, library: Path, length: int, folder: Path) -> dict[str, float]:
    firmware = build_firmware(cpu, library, SOURCES / "measure.c", folder, f"-DLENGTH={length}")
    instructions, *ram = (int(line, 16) for line in run_firmware(cpu, firmware))
    with firmware.open("rb") as file:
        flash = ELFFile(file).get_section_by_name(".text").data_size
    return {
        "flash, kB": flash / 1000,
        **dict(zip(["state, bytes", "scratch, bytes", "stack, bytes"], ram, strict=True)),
        "RAM, KiB": sum(ram) / 1024,
        "instructions a character": instructions / length,
    }


@command
def main(arguments: Arguments) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkpoint")
    parser.add_argument("--length", type=int, default=100, help="characters (default: 100)")
    parser.add_argument("--cpus", nargs="+", choices=BOARDS, default=list(BOARDS))
    parser.add_argument("--precisions", nargs="+", default=["int8", "int4"])
    given, table = parser.parse_args(arguments), {}
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        export_native(given.checkpoint, folder / "model.npz")
        weights = multiplied_weights(folder / "model.npz")
        for cpu, precision in product(given.cpus, given.precisions):
            library = folder / f"{cpu}-{precision}"
            export_library(given.checkpoint, library, target=cpu, precision=precision)
            row = table[f"{cpu} {precision}"] = measure(cpu, library, given.length, folder)
            row["instructions for 100 weights"] = 100 * row["instructions a character"] / weights
    show(markdown(table))


if __name__ == "__main__":
    sys.exit(main(None))
