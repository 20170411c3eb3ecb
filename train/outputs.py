"""What a run leaves on disk: the checkpoint, its metrics and their plot."""

import itertools
import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from runtime.console import notice
from runtime.errors import InputError
from runtime.files import PathLike
from runtime.output_files import check_output, replacing
from train.checkpoint import Checkpoint
from train.options import Options

History = list[dict[str, Any]]


class Outputs:
    """Made before any work is done, so that a path that cannot be written costs no time."""

    def __init__(self, path: PathLike | None, options: Options, inputs: Sequence[PathLike]) -> None:
        self.path = None if path is None else Path(path)
        self._plot = options.plot
        self._keep_earlier = not (options.resume or options.overwrite)
        if self.path is not None:
            check_writable(self.path, inputs)
            check_output(_metrics_path(self.path), *inputs)
        if self._plot is not None:
            check_writable(Path(self._plot), inputs)
            _check_plot(Path(self._plot), self.path)

    def save(self, checkpoint: Checkpoint) -> None:
        history = checkpoint.training["history"]
        if self.path is not None:
            if self._keep_earlier and self.path.exists():
                copy_aside(self.path)
            self._keep_earlier = False
            checkpoint.save(self.path)
            with replacing(_metrics_path(self.path)) as scratch:
                scratch.write_text("".join(json.dumps(record) + "\n" for record in history))
        if self._plot is not None:
            _plot(history, self._plot)


def _metrics_path(checkpoint: Path) -> Path:
    return checkpoint.with_suffix(".metrics.jsonl")


def check_writable(path: Path, inputs: Sequence[PathLike]) -> None:
    check_output(path, *inputs)
    folder = next(parent for parent in path.resolve().parents if os.path.exists(parent))  # noqa: PTH110
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"cannot write {path}: {folder} is no writable folder. Choose another")


def _check_plot(path: Path, checkpoint: Path | None) -> None:
    from matplotlib.backend_bases import FigureCanvasBase

    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise InputError(f"--plot is {path}, which is no image. End it in .png, .svg or .pdf")
    if checkpoint is not None and path.resolve() == checkpoint.resolve():
        raise InputError(f"--plot and the checkpoint are both {path}. Choose another name")


def copy_aside(path: Path) -> None:
    names = (path.with_stem(f"{path.stem}.{number}") for number in itertools.count(1))
    copy = next(name for name in names if not name.exists())
    with replacing(copy) as scratch:
        shutil.copyfile(path, scratch)
    notice(f"The earlier {path} is kept as {copy}. --overwrite keeps no copy")


def _plot(history: History, path: PathLike) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    epochs = [record["epoch"] for record in history]
    for key, label in (("train_loss", "training"), ("val_loss", "held out")):
        axes.plot(epochs, [record[key] for record in history], marker=".", label=label)
    axes.set(xlabel="epochs", ylabel="nats per character")
    axes.legend()
    with replacing(path) as scratch:
        figure.savefig(scratch)
