"""The files that go into a microcontroller's firmware, written all together or not at all."""

from contextlib import ExitStack
from pathlib import Path

from export.builders import arena
from export.builders.flatbuffer import parse
from export.c_sources import MARK, c_sources
from export.recipes import Recipe
from export.vela import Npu, compile_for
from export.writing import output_path
from runtime.errors import InputError
from runtime.files import PathLike
from runtime.model_file import ModelFile
from runtime.output_files import check_output, replacing


def write_firmware(
    checkpoint: PathLike, output: PathLike | None, recipe: Recipe, text: str | None, npu: Npu | None
) -> tuple[list[Path], str]:
    """The paths, with the checked .tflite file first, and what the device must provide."""
    path = output_path(checkpoint, output, recipe.suffix)
    header, source = path.with_suffix(".h"), path.with_suffix(".c")
    compiled_path = path.with_stem(f"{path.stem}_vela")
    for written in (header, source):
        check_output(written, checkpoint)
        _check_ours(written)
    if npu:
        npu.check()
        check_output(compiled_path, checkpoint)

    from export.pipeline import build  # loads torch
    from train.checkpoint import Checkpoint

    content = build(Checkpoint.load(checkpoint), recipe, text)
    manifest = ModelFile.parse(content, recipe.suffix, str(path)).manifest
    files, summary = {path: content}, ""
    if npu:
        compiled = compile_for(npu, content)
        content = files[compiled_path] = compiled.content
        summary = f"{compiled.estimates}\n"
    files[header], files[source] = (part.encode() for part in c_sources(content, manifest))
    with ExitStack() as pending:
        for target, data in files.items():
            pending.enter_context(replacing(target)).write_bytes(data)
    return list(files), (
        f"{summary}TFLite Micro needs {len(content) / 1024:,.0f} KiB of flash for the model "
        f"and an arena of {arena.required_bytes(parse(content)) // 1024:,} KiB"
    )


def _check_ours(path: Path) -> None:
    try:
        with path.open("rb") as file:
            ours = file.readline(len(MARK)).strip() == MARK.strip().encode()
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Choose another -o") from None
    if not ours:
        raise InputError(
            f"the export would replace {path}, which charlstm did not write. "
            "Move it, or choose another name with -o"
        )
