"""Types held-out text on two keyboards, and counts the keystrokes that their suggestions save."""

import re
from argparse import ArgumentParser
from collections import Counter, defaultdict
from typing import Protocol

from runtime import CharLSTMError, Generator
from runtime.cli.console import Arguments, command
from runtime.files import read_text

SUGGESTIONS = 3
WORD = re.compile(r"(?:[^\W_]|['’\u200c\u200d])+")


class Keyboard(Protocol):
    def enter(self, text: str) -> None: ...

    def suggest(self, begun: str) -> list[str]:
        """Ways to finish the word of which `begun` has been typed."""


class ModelKeyboard:
    """Keeps one State, so a keystroke costs the same however long the text is."""

    def __init__(self, generator: Generator) -> None:
        self.generator, self.state = generator, generator.start()

    def enter(self, text: str) -> None:
        self.state = self.generator.feed(self.state, text)

    def suggest(self, begun: str) -> list[str]:
        return [suffix for suffix, _ in self.generator.complete(n=SUGGESTIONS, state=self.state)]


class FrequencyKeyboard:
    """Suggests the commonest words of a text that begin with what has been typed."""

    def __init__(self, text: str) -> None:
        self.endings: defaultdict[str, list[str]] = defaultdict(list)
        for word, _ in Counter(WORD.findall(text)).most_common():
            for cut in range(len(word)):
                self.endings[word[:cut]].append(word[cut:])

    def enter(self, text: str) -> None:
        pass

    def suggest(self, begun: str) -> list[str]:
        return self.endings[begun][:SUGGESTIONS]


def keystrokes(keyboard: Keyboard, text: str) -> int:
    """A key or a suggestion is one keystroke. A suggestion brings the space after its word."""
    count, entered = len(text), 0
    for word in WORD.finditer(text):
        for place in range(*word.span()):
            keyboard.enter(text[entered:place])
            entered, rest = place, text[place : word.end()]
            if rest in keyboard.suggest(text[word.start() : place]):
                count -= len(rest) + text.startswith(" ", word.end()) - 1
                break
    return count


@command
def main(arguments: Arguments) -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("model", help="an .npz, .onnx or .tflite file")
    parser.add_argument("corpus", help="the text that it was trained on")
    parser.add_argument("held_out", help="the text to type, which it has not seen")
    parser.add_argument("--characters", type=int, default=20_000, help="(default: %(default)s)")
    parser.add_argument("--encoding", help="of the corpus (default: UTF-8)")
    given = parser.parse_args(arguments)

    generator = Generator(given.model)
    paths = given.corpus, given.held_out
    corpus, held_out = (generator.normalize(read_text(path, given.encoding)) for path in paths)
    if not (text := held_out[: max(0, given.characters)]):
        raise CharLSTMError("there is nothing to type. Give a text, and --characters above 0")

    print(f"{'keyboard':18}{'keystrokes':>10}{'saved':>8}")
    for name, count in [
        ("no suggestions", len(text)),
        ("word frequencies", keystrokes(FrequencyKeyboard(corpus), text)),
        ("charlstm", keystrokes(ModelKeyboard(generator), text)),
    ]:
        print(f"{name:18}{count:10}{1 - count / len(text):8.1%}")


if __name__ == "__main__":
    raise SystemExit(main(None))
