"""`python -m train.words`: a corpus to a keyboard's word list."""

from argparse import ArgumentParser
from collections.abc import Iterator
from pathlib import Path

from runtime import Generator
from runtime.cli.console import Arguments, command, notice
from runtime.errors import InputError
from runtime.files import STANDARD_INPUT
from runtime.keyboard.word_list import MIN_COUNT, MOST_WORDS, common_words, sentences
from runtime.limits import check_whole
from runtime.output_files import check_output, replace_all
from train.data.sources import find_files, read_source
from train.network.sizing import parse_size
from train.options import TrainingOptions
from train.words.phrases import choose_phrases


def _joined(lines: list[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


@command
def main(arguments: Arguments) -> None:
    parser = ArgumentParser("charlstm words", description=__doc__.partition(": ")[2])
    add = parser.add_argument
    add("corpus", nargs="+", help="text files, folders, or - for standard input")
    add("-o", "--output", required=True, metavar="FILE", help="the list, a word on each line")
    add("--min-count", type=int, default=MIN_COUNT, help="uses of a word (default: %(default)s)")
    add("--max-words", type=int, default=MOST_WORDS, help="keep only the commonest")
    add("--model", help="an exported model; adds the phrases that it predicts least well")
    add("--size", help="of the list with its phrases, such as 300kB")
    add("--encoding", help="of the corpus (default: UTF-8)")
    add("--column", metavar="NAME", help="the field to read, of CSV, TSV or JSON Lines")
    add("--overwrite", action="store_true", help="replace a file at the output path")
    given = parser.parse_args(arguments)
    check_whole("--min-count", given.min_count, 1, 10**12)
    check_whole("--max-words", given.max_words, 1, MOST_WORDS)

    output, options = (
        Path(given.output),
        TrainingOptions(encoding=given.encoding, column=given.column),
    )
    files = find_files(given.corpus, given.encoding)
    check_output(output, given.model, *files)
    size = None if given.size is None else parse_size(given.size)
    if (size is None) != (given.model is None) or (given.model and STANDARD_INPUT in files):
        raise InputError("phrases need --model and --size, and a corpus in files. Give all three")
    generator = Generator(given.model) if given.model else None

    def corpus() -> Iterator[list[str]]:
        for file in files:
            yield from sentences(read_source(file, options))

    words = common_words(corpus(), given.min_count)[: given.max_words]
    if not words:
        raise InputError(
            f"no word is used {given.min_count:,} times. Give more text, or lower --min-count"
        )
    content = _joined(words)
    if generator and size is not None:
        if size < len(content):
            raise InputError(
                f"--size is {size:,} bytes, but the words alone take {len(content):,}. "
                "Raise it, or lower --max-words"
            )
        room = size - len(content)
        content += _joined(choose_phrases(generator, corpus(), words, room, given.min_count))
    # A list has no mark of ours, and people edit theirs.
    if not given.overwrite and output.exists() and output.read_bytes() not in (b"", content):
        raise InputError(f"{output} exists. Choose another name with -o, or add --overwrite")
    replace_all({output: content})
    notice(f"{output}: {len(words):,} words, {len(content) / 1000:,.0f} kB")


if __name__ == "__main__":
    raise SystemExit(main(None))
