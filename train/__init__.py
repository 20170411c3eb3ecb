"""From text to a checkpoint. Importing this package does not load torch; calling it does."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack

from runtime.files import PathLike
from train.options import TrainingKeywords, TrainingOptions

if TYPE_CHECKING:
    from train.checkpoint import Checkpoint

__all__ = ["train"]


def train(
    corpus: PathLike | Sequence[PathLike],
    output: PathLike | None = None,
    **options: Unpack[TrainingKeywords],
) -> "Checkpoint":
    """Train on files, folders or "-", and return the weights with the best held-out loss.

    Keywords are the command's options. Without `output`, nothing is written. The result's
    `training["loss"]` is its held-out loss, and `training["history"]` its learning curve.
    """
    from train.run.session import run

    paths = corpus if isinstance(corpus, Sequence) and not isinstance(corpus, str) else [corpus]
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    return run(paths, output, TrainingOptions(**given), given.keys())
