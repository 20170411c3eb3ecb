"""Character LSTMs trained in Keras or PyTorch, as our checkpoints. Frameworks load on use."""

from typing import TYPE_CHECKING

from runtime.files import PathLike

if TYPE_CHECKING:
    from train.convert.conversion import Conversion

__all__ = ["convert"]


def convert(
    model: PathLike,
    output: PathLike | None = None,
    *,
    vocabulary: PathLike | None = None,
    vocabulary_from: PathLike | None = None,
    text: PathLike | None = None,
    encoding: str | None = None,
    window: int | None = None,
    adapt: bool = False,
    steps: int | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> "Conversion":
    """Read a model, verify it, and with text, measure it and adapt it to carrying its state.

    Keywords are the command's options. Without `output`, nothing is written.
    """
    from train.convert.conversion import ConvertOptions, run

    sources = (vocabulary, vocabulary_from, text, encoding)
    return run(ConvertOptions(model, output, *sources, window, adapt, steps, overwrite, quiet))
