"""The files that most users want, each with its size, loss and speed."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from export.ownership import check_ours
from export.recipes import Recipe, choose_recipe
from export.samples import LENGTH
from export.writing import output_path
from runtime import Generator
from runtime.cli.timing import time_generation
from runtime.files import PathLike
from runtime.output_files import replace_all

if TYPE_CHECKING:
    from export.verify.verdict import Verdict

_RECIPES = {
    ".onnx": choose_recipe(".onnx"),
    ".int8.onnx": choose_recipe(".onnx", "int8"),
    ".tflite": choose_recipe(".tflite"),
    ".npz": choose_recipe(".npz"),
}


@dataclass(frozen=True)
class Exported:
    path: Path
    size: int  # bytes
    microseconds: float  # a generated character, on one thread of this machine
    verdict: "Verdict"


def usual_paths(checkpoint: PathLike, folder: PathLike | None) -> dict[Path, Recipe]:
    source = Path(checkpoint)
    base = Path(folder or source.parent)
    return {
        output_path(source, base / (source.stem + ending), recipe.suffix): recipe
        for ending, recipe in _RECIPES.items()
    }


def export_usual_set(
    checkpoint: PathLike,
    folder: PathLike | None = None,
    *,
    text: str | None = None,
    overwrite: bool = False,
) -> list[Exported]:
    """Write all the files or none. Loss is measured on `text`, or else on the model's own."""
    recipes = usual_paths(checkpoint, folder)
    check_ours(recipes, overwrite)

    from export.pipeline import checked_drafts  # loads torch
    from export.verify.verdict import judge
    from train.checkpoint import Checkpoint

    loaded = Checkpoint.load(checkpoint)
    drafts = checked_drafts(loaded, list(recipes.values()), text)
    contents = {path: draft.sealed() for path, draft in zip(recipes, drafts, strict=True)}
    replace_all(contents)
    files = [(str(path), Generator(path)) for path in contents]
    verdicts = judge(loaded, files, text, LENGTH)
    return [
        Exported(path, len(contents[path]), time_generation(generator), verdict)
        for path, (_, generator), verdict in zip(contents, files, verdicts, strict=True)
    ]
