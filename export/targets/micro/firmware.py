"""The files that go into a microcontroller's firmware, written all together or not at all."""

from pathlib import Path

from export.outputs import check_replaceable, output_path
from export.spec import ExportSpec
from export.targets.micro.vela import Npu, compile_for
from runtime.files import PathLike
from runtime.model.model_file import ModelFile
from runtime.output_files import check_output, replace_all


def firmware_paths(path: Path, npu: Npu | None) -> list[Path]:
    compiled = [path.with_stem(f"{path.stem}_vela")] if npu else []
    return [path, *compiled, path.with_suffix(".h"), path.with_suffix(".c")]


def write_firmware(
    checkpoint: PathLike,
    output: PathLike | None,
    spec: ExportSpec,
    text: str | None,
    npu: Npu | None,
    overwrite: bool,
) -> tuple[list[Path], str]:
    """The paths, with the checked .tflite file first, and what the device must provide."""
    paths = firmware_paths(output_path(checkpoint, output, spec.suffix), npu)
    if npu:
        npu.check()
    for path in paths:
        check_output(path, checkpoint, npu.config if npu else None)
    check_replaceable(paths, overwrite)

    from export.formats.tflite import arena  # loads LiteRT
    from export.formats.tflite.flatbuffer import parse
    from export.pipeline import build  # loads torch
    from export.targets.micro.c_sources import c_sources
    from train.checkpoint import Checkpoint

    content = build(Checkpoint.load(checkpoint), spec, text)
    manifest = ModelFile.parse(content, spec.suffix, str(paths[0])).manifest
    contents, summary = [content], ""
    if npu:
        compiled = compile_for(npu, content)
        content, summary = compiled.content, f"{compiled.estimates}\n"
        contents.append(content)
    contents += [part.encode() for part in c_sources(content, manifest)]
    replace_all(dict(zip(paths, contents, strict=True)))
    return paths, (
        f"{summary}TFLite Micro needs {len(content) / 1024:,.0f} KiB of flash for the model "
        f"and an arena of {arena.required_bytes(parse(content)) // 1024:,} KiB"
    )
