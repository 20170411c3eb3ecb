"""Compiling a .tflite file for an Ethos-U NPU with Arm's Vela."""

import configparser
import csv
import struct
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from importlib import import_module, resources
from pathlib import Path
from typing import Any

from runtime.errors import EngineError, InputError
from runtime.files import PathLike, read_text

_NPU_OPERATOR = "ethos-u"
_SCRATCH, _FAST_SCRATCH = 2, 3  # among that operator's inputs, after its commands and weights
_CACHE_LINE = 32  # of a Cortex-M, and a multiple of the 16 bytes that the NPU needs


@dataclass(frozen=True)
class Npu:
    """The chip to compile for. The last three are Vela's own options, and have its defaults."""

    accelerator: str  # such as ethos-u55-128
    system_config: str | None = None
    memory_mode: str | None = None
    config: PathLike | None = None  # the .ini file that defines those two

    def check(self) -> None:
        """Refuse names that Vela does not know, before any work is done."""
        accelerators = import_module("ethosu.vela.architecture_features").Accelerator
        if self.config and not (self.system_config and self.memory_mode):
            raise InputError("--vela-config needs both --system-config and --memory-mode")
        stock = resources.files("ethosu") / "config_files" / "Arm" / "vela.ini"
        sections = configparser.ConfigParser()
        try:
            sections.read_string(read_text(self.config) if self.config else stock.read_text())
        except configparser.Error:
            raise InputError(f"{self.config} is no Vela configuration. Give an .ini file") from None

        def names(kind: str) -> list[str]:
            return [name.removeprefix(kind) for name in sections if name.startswith(kind)]

        for option, value, choices in [
            ("--accelerator", self.accelerator, [member.value for member in accelerators]),
            ("--system-config", self.system_config, names("System_Config.")),
            ("--memory-mode", self.memory_mode, names("Memory_Mode.")),
        ]:
            if value is not None and value not in choices:
                listed = ", ".join(choices) or "another --vela-config"
                raise InputError(f"Vela has no {option} {value!r}. Choose {listed}")


@dataclass(frozen=True)
class Compiled:
    content: bytes
    system: str
    seconds: float  # this and the rest are Vela's estimates for one step
    kibibytes: dict[str, float]  # by the memory that holds them
    fast_bytes: int

    @property
    def estimates(self) -> str:
        memories = (f"{size:,.1f} KiB of {name}" for name, size in self.kibibytes.items() if size)
        fast = f"\nGive ethosu_init {self.fast_bytes:,} bytes of fast memory, apart from the arena"
        return (
            f"100% of the operators are on the NPU: {self.system}\n"
            f"Vela's estimates: {self.seconds * 1000:.2f} ms a character, {', '.join(memories)}"
        ) + (fast if self.fast_bytes else "")


def fast_memory_bytes(model: Any) -> int:
    """What a parsed file needs of the NPU's dedicated SRAM: 0 unless it was compiled for that."""
    from export.formats.tflite.flatbuffer import operator_names

    graph = model.subgraphs[0]
    inputs = graph.operators[0].inputs
    if operator_names(model) != [_NPU_OPERATOR] or inputs[_FAST_SCRATCH] == inputs[_SCRATCH]:
        return 0
    return int(graph.tensors[inputs[_FAST_SCRATCH]].shape[0])


def compile_for(npu: Npu, content: bytes) -> Compiled:
    """Fails unless the whole graph lands on the NPU."""
    from export.formats.tflite.flatbuffer import operator_names, parse  # loads LiteRT

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "step.tflite").write_bytes(content)
        _run(npu, folder)
        compiled = (folder / "step_vela.tflite").read_bytes()
        (summary,) = folder.glob("*.csv")
        (row,) = csv.DictReader(summary.read_text("utf-8").splitlines())
    if on_cpu := sorted(set(operator_names(parse(compiled))) - {_NPU_OPERATOR}):
        raise EngineError(
            f"Vela leaves {', '.join(on_cpu)} on the CPU beside {npu.accelerator}, so nothing was "
            "written. Try the other --activations, a smaller model or another version of Vela"
        )

    def used(memory: str) -> float:
        return float(row[f"{memory}_memory_used"])

    fast_bytes = fast_memory_bytes(parse(compiled))
    return Compiled(
        _with_fast_scratch_apart(compiled) if fast_bytes else compiled,
        f"{npu.accelerator} at {float(row['core_clock']) / 1e6:,.0f} MHz, "
        f"{row['system_config']}, {row['memory_mode']}",
        float(row["inference_time"]),
        {
            "SRAM": used("sram"),
            "DRAM": used("dram"),
            "flash": used("on_chip_flash") + used("off_chip_flash"),
        },
        fast_bytes,
    )


def _with_fast_scratch_apart(compiled: bytes) -> bytes:
    """Move `scratch_fast` to the end of the arena's plan.

    Vela puts it over h, c and the logits, and counts on the driver to move it into fast memory.
    A driver that was given none would overwrite them, with no error.
    """
    from export.formats.tflite import arena
    from export.formats.tflite.flatbuffer import parse

    model = parse(compiled)
    graph, offsets = model.subgraphs[0], arena.offsets(model)
    scratch, fast = graph.operators[0].inputs[[_SCRATCH, _FAST_SCRATCH]]
    end = offsets[scratch] + int(graph.tensors[scratch].shape[0])  # the ports lie inside it
    layout = struct.Struct(f"<{len(offsets) + 1}i")
    before, after = compiled.split(layout.pack(len(offsets), *offsets))
    offsets[fast] = -(-end // _CACHE_LINE) * _CACHE_LINE
    return before + layout.pack(len(offsets), *offsets) + after


def _run(npu: Npu, folder: Path) -> None:
    """In a process of its own: Vela prints from native code, and aborts on some inputs."""
    options = {
        "accelerator-config": npu.accelerator,
        "system-config": npu.system_config,
        "memory-mode": npu.memory_mode,
        "config": npu.config and Path(npu.config).absolute(),
    }
    command = [sys.executable, "-m", "ethosu.vela", "step.tflite", "--output-dir=."]
    command += [f"--{name}={value}" for name, value in options.items() if value]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        said = (done.stderr.strip() or done.stdout.strip()).rpartition("\n")[2]
        cause = said.rpartition("Error: ")[2].strip("'\". ")
        raise EngineError(
            f"Vela cannot compile for {npu.accelerator}: {cause}. "
            "Check that --system-config and --memory-mode suit this NPU"
        )
