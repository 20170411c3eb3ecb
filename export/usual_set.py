"""The files that most users want, each with its size, loss and speed."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from export.parity import LENGTH
from export.recipes import choose_recipe
from export.writing import output_path, save
from runtime import Generator
from runtime.files import PathLike
from runtime.timing import time_generation

if TYPE_CHECKING:
    from export.verdict import Verdict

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


def export_usual_set(
    checkpoint: PathLike, folder: PathLike | None = None, *, text: str | None = None
) -> list[Exported]:
    """Loss is measured on `text`, or else on text that the float model writes."""
    from export.pipeline import build  # loads torch
    from export.verdict import judge
    from train.checkpoint import Checkpoint

    loaded, source = Checkpoint.load(checkpoint), Path(checkpoint)
    contents = {
        output_path(source, Path(folder or source.parent, source.stem + ending), recipe.suffix): (
            build(loaded, recipe)
        )
        for ending, recipe in _RECIPES.items()
    }
    for path, content in contents.items():  # only now, so that a failure leaves no mixed set
        save(path, content)
    files = [(str(path), Generator(path)) for path in contents]
    verdicts = judge(loaded, files, text, LENGTH)
    return [
        Exported(path, len(contents[path]), time_generation(generator), verdict)
        for path, (_, generator), verdict in zip(contents, files, verdicts, strict=True)
    ]
