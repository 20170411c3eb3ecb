"""Telling the user which characters of a text the model read as its unknown one."""

from collections.abc import Iterable, Iterator

from runtime.cli.console import notice
from runtime.model.alphabet import Alphabet, recut

_MOST_NAMED = 10


class UnknownCharacters:
    def __init__(self, alphabet: Alphabet) -> None:
        self._alphabet = alphabet
        self._count = 0
        self._first: list[str] = []  # one more than are named, which shows that there are others

    def add(self, text: str) -> None:
        """Look through text that is already normalized."""
        (places,) = (self._alphabet.encode(text) == self._alphabet.unknown).nonzero()
        self._count += len(places)
        if len(self._first) <= _MOST_NAMED:
            met = dict.fromkeys(self._first + [text[place] for place in places.tolist()])
            self._first = list(met)[: _MOST_NAMED + 1]

    def watch(self, chunks: Iterable[str], prompt: str) -> Iterator[str]:
        """Pass the text on, looking through it and the prompt that it follows."""
        for text in recut(chunks):
            self.add(self._alphabet.normalize(prompt + text))
            prompt = ""
            yield text

    def report(self) -> None:
        if self._count:
            names = ", ".join(f"{c!r} (U+{ord(c):04X})" for c in self._first[:_MOST_NAMED])
            others = " and others" if len(self._first) > _MOST_NAMED else ""
            notice(
                f"not in the vocabulary, so read as the unknown character ({self._count:,} in "
                f"all): {names}{others}"
            )
