"""Types held-out text with three suggestions on show, and counts the keystrokes that they save."""

import re
from argparse import ArgumentParser
from collections.abc import Callable

from runtime import CharLSTMError, Generator, Keyboard
from runtime.cli.console import Arguments, command
from runtime.files import read_text

SUGGESTIONS = 3
WORD = re.compile(r"[^\W_]+(?:['’\u200c\u200d][^\W_]+)*")

Suggest = Callable[[str], list[str]]  # from the text before the caret to words in small letters


def suggestions_of(keyboard: Keyboard) -> Suggest:
    return lambda text: [word.lower() for word, _ in keyboard.suggest(text, SUGGESTIONS)]


def keystrokes(suggest: Suggest, text: str) -> int:
    """A key or a suggestion is one keystroke. A suggestion brings the space after its word."""
    count = len(text)
    for word in WORD.finditer(text):
        for place in range(*word.span()):
            if word[0].lower() in suggest(text[:place]):
                count -= word.end() - place + text.startswith(" ", word.end()) - 1
                break
    return count


@command
def main(arguments: Arguments) -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("model", help="an .npz file")
    parser.add_argument("text", help="a file of text that it has not seen")
    parser.add_argument("--words", help="a word list (default: any word may be suggested)")
    parser.add_argument("--characters", type=int, default=20_000, help="(default: %(default)s)")
    parser.add_argument("--encoding", help="of the text (default: UTF-8)")
    given = parser.parse_args(arguments)

    generator = Generator(given.model)
    whole = generator.normalize(read_text(given.text, given.encoding))
    if not (text := whole[: max(0, given.characters)]):
        raise CharLSTMError("there is nothing to type. Give a text, and --characters above 0")
    count = keystrokes(suggestions_of(Keyboard(generator, given.words)), text)
    print(f"{len(text)} characters took {count} keystrokes: {1 - count / len(text):.1%} saved")


if __name__ == "__main__":
    raise SystemExit(main(None))
