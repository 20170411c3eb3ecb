"""`python -m export.tflite`: a checkpoint to a .tflite file."""

from argparse import Namespace
from pathlib import Path

from export.arguments import given_text, parser_for, report
from export.outputs import output_path, write
from export.spec import choose_spec
from export.targets.micro.firmware import firmware_paths, write_firmware
from export.targets.micro.vela import Npu
from runtime.cli.console import Arguments, command, notice, show
from runtime.errors import InputError
from runtime.files import PathLike
from runtime.model.manifest import ACTIVATIONS


def export_tflite(
    checkpoint: PathLike,
    output: PathLike | None = None,
    *,
    precision: str | None = None,
    activations: str | None = None,
    target: str | None = None,
    text: str | None = None,
    npu: Npu | None = None,
    overwrite: bool = False,
) -> Path:
    """Write a checked file and give its path. `text` calibrates and checks it.

    The target micro also gets NAME.h and NAME.c. An `npu` gets those and NAME_vela.tflite.
    `overwrite` also replaces files that charlstm did not write.
    """
    return _export(checkpoint, output, precision, activations, target, text, npu, overwrite)[0][0]


def _export(
    checkpoint: PathLike,
    output: PathLike | None,
    precision: str | None,
    activations: str | None,
    target: str | None,
    text: str | None,
    npu: Npu | None,
    overwrite: bool,
) -> tuple[list[Path], str | None]:
    if npu and (target := target or "ethos-u") != "ethos-u":
        raise InputError(f"--accelerator names an Ethos-U NPU. Use --target ethos-u, not {target}")
    spec = choose_spec(".tflite", precision, activations, target)
    if npu or target == "micro":
        return write_firmware(checkpoint, output, spec, text, npu, overwrite)
    return [write(checkpoint, output, spec, text, overwrite)], None


def _npu(given: Namespace) -> Npu | None:
    system = given.system_config, given.memory_mode, given.vela_config
    if given.accelerator is not None:
        return Npu(given.accelerator, *system)
    if any(system):
        raise InputError("Vela's options need an NPU. Add one, such as --accelerator ethos-u55-128")
    return None


@command
def main(arguments: Arguments) -> None:
    parser = parser_for("tflite", ".tflite")
    parser.add_argument(
        "--activations", choices=ACTIVATIONS, help="(default: float; int8 for micro and ethos-u)"
    )
    add = parser.add_argument_group("compiling for the target ethos-u with Arm's Vela").add_argument
    add("--accelerator", metavar="NPU", help="such as ethos-u55-128, ethos-u65-256, ethos-u85-256")
    add("--system-config", metavar="NAME", help="clocks and memories (default: Vela's)")
    add("--memory-mode", metavar="NAME", help="such as Shared_Sram (default: Vela's)")
    add("--vela-config", metavar="FILE", help="your board's .ini file that defines those two")
    given = parser.parse_args(arguments)

    npu, choices = _npu(given), (given.precision, given.activations, given.target)
    path = output_path(given.checkpoint, given.output, ".tflite")
    text = given_text(
        given, *firmware_paths(path, npu) if npu or given.target == "micro" else [path]
    )
    paths, needs = _export(given.checkpoint, path, *choices, text, npu, given.overwrite)
    report(paths[0])
    if needs:
        show("\n".join([*map(str, paths[1:]), needs]))
    elif given.precision == "int4":
        notice(
            "int4 needs a recent engine: LiteRT 2.5 and TensorFlow 2.22 run it, "
            "tflite-runtime 2.14 does not"
        )
    elif given.target == "ethos-u":
        notice(
            "this file is Vela's input. To compile it and get C sources, name your NPU: "
            "add --accelerator ethos-u55-128, for example"
        )


if __name__ == "__main__":
    raise SystemExit(main(None))
