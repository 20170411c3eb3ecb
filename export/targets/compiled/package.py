"""A checkpoint to the folder that a target gets: built, run where that is possible, and written."""

from pathlib import Path

from export.outputs import check_replaceable
from export.pipeline import build
from export.spec import ExportSpec
from export.targets.compiled.assembly import build_platform, class_name, fill
from export.targets.compiled.platforms import Platform, platforms_of
from export.targets.compiled.running import self_test
from export.targets.compiled.sealing import sealed
from runtime import Generator
from runtime.engines.base import Placement
from runtime.engines.native import NativeEngine
from runtime.errors import InputError, ModelError
from runtime.files import PathLike
from runtime.keyboard.word_list import WordList, read_word_list
from runtime.model.model_file import ModelFile
from runtime.model.packed import Packed
from runtime.output_files import check_output, replace_all
from train.checkpoint import Checkpoint

# The source files beside the binaries, and their templates.
_HEADER = {"{name}.h": "library.h"}
_SOURCES = {
    "wasm": {
        "{name}.mjs": "library.mjs",
        "{name}.d.mts": "library.d.mts",
        "index.html": "index.html",
    },
    "android": {"java/charlstm/{class_name}.java": "Library.java"},
    "ios": _HEADER | {"module.modulemap": "module.modulemap"},
}


def write_library(
    checkpoint: PathLike,
    folder: Path,
    target: str,
    spec: ExportSpec,
    name: str,
    text: str | None,
    overwrite: bool,
    words: PathLike | None,
) -> tuple[list[Path], list[str]]:
    """The paths, and for each binary, whether it was run."""
    platforms = platforms_of(target)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"the output {folder} is a file. Give a folder for the library's files")
    paths = [folder / path for path in _paths(target, platforms, name)]
    for path in paths:
        check_output(path, checkpoint, words)
    check_replaceable(paths, overwrite)
    word_list = None if words is None else read_word_list(words)

    content = build(Checkpoint.load(checkpoint), spec, text)
    files, reports = library_files(
        ModelFile.parse(content, spec.suffix, name), target, name, word_list
    )
    replace_all({folder / path: data for path, data in files.items()})
    return paths, reports


def library_files(
    file: ModelFile, target: str, name: str, words: WordList | None = None
) -> tuple[dict[str, bytes], list[str]]:
    """For a native file that has passed parity: each file by its path, and the reports."""
    files: dict[str, bytes] = {}
    packed, reports = Packed.from_npz(file), []
    generator = Generator.from_engine(NativeEngine(file.manifest, packed, Placement()))
    for platform in platforms_of(target):
        binaries, values = build_platform(generator, packed, platform, name, words)
        path = platform.path.format(name)
        sizes = values["state_bytes"], values["scratch_bytes"]
        status = self_test(platform, binaries[path], name, sizes)
        if status:
            raise ModelError(
                f"{path} does not compute what the native engine does, so nothing was written. "
                "Try other versions of llvmlite and numba, and report this"
            )
        outcome = "ran and checked" if status == 0 else "compiled and linked, but not run here"
        reports.append(f"{path}, {len(binaries[path]) / 1000:,.0f} kB: {outcome}")
        files |= binaries
    for path, template in _SOURCES.get(target, _HEADER).items():
        files[path.format(**values)] = sealed(template, fill(template, values))
    return files, reports


def _paths(target: str, platforms: tuple[Platform, ...], name: str) -> list[str]:
    sources = _SOURCES.get(target, _HEADER)
    binaries = [path for platform in platforms for path in platform.paths(name)]
    return binaries + [path.format(name=name, class_name=class_name(name)) for path in sources]
