"""Which files make up a corpus, and the text of each."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from runtime.cli.console import notice
from runtime.errors import InputError
from runtime.files import PathLike, file_name, non_text_kind, read_chunks, read_head
from train.data.columns import TABLE_SUFFIXES, read_column
from train.options import TrainingOptions
from train.run.outputs import is_ours

_MOST_NAMED = 5  # files in a notice


def find_files(
    paths: Sequence[PathLike], encoding: str | None = None, excluded: Sequence[PathLike] = ()
) -> list[PathLike]:
    """Each path; for a folder, the text files below it, in order of name."""
    files: list[PathLike] = []
    for path in paths:
        files += _text_files(Path(path), encoding) if Path(path).is_dir() else [path]
    if not excluded:
        return files
    left_out = {Path(file).resolve() for file in excluded}
    kept = [file for file in files if Path(file).resolve() not in left_out]
    if files and not kept:
        raise InputError("--val-text is the whole corpus. Give other text to train on")
    return kept


def read_source(path: PathLike, options: TrainingOptions) -> Iterator[str]:
    chunks = read_chunks(path, options.encoding)
    if options.column is None:
        return chunks
    return read_column(chunks, options.column, file_name(path))


def notice_tables(files: Sequence[PathLike]) -> None:
    for file in files:
        if kind := TABLE_SUFFIXES.get(Path(file).suffix.lower()):
            notice(
                f"{file} looks like {kind}, and is learnt as it is, with its quotes and "
                "separators. --column NAME takes one field"
            )
            return


def _text_files(folder: Path, encoding: str | None) -> list[Path]:
    """Passes over hidden files and a training's own, and names the others that are not text."""
    texts, others = [], []
    for file in sorted(folder.rglob("*")):
        hidden = any(part.startswith(".") for part in file.relative_to(folder).parts)
        if hidden or not file.is_file() or is_ours(file):
            continue
        if kind := non_text_kind(read_head(file), encoding):
            others.append(f"{file} ({kind})")
        else:
            texts.append(file)
    named = ", ".join(others[:_MOST_NAMED])
    if len(others) > _MOST_NAMED:
        named += f" and {len(others) - _MOST_NAMED:,} more"
    if not texts:
        held = f"only files that are not text: {named}" if others else "no files of text"
        raise InputError(f"the folder {folder} holds {held}. Give a folder of text files")
    if others:
        notice(f"Left out of the corpus as not text: {named}")
    return texts
