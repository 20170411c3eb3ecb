"""Which parts of a corpus are held out. Seeds are fixed, so every run holds out the same."""

from collections.abc import Iterable, Iterator

import numpy as np

from runtime.model.alphabet import LINE_BREAK

Split = Iterator[tuple[str, str]]  # pieces of the training text and of the held-out text

_SHUFFLED_TOGETHER = 1 << 23  # characters; lines are shuffled within blocks of this size
_SPLIT_TOGETHER = 1 << 19  # characters; each block of this size gives its share of stretches
_STRETCHES = 64  # in a block, at most
_SHORTEST_STRETCH = 256  # characters, since a stretch begins without its context


def training_length(count: int, val_fraction: float) -> int:
    """How many of `count` characters or lines are trained on. Training always keeps something."""
    return min(count, max(1, int(count * (1 - val_fraction))))


def split_stretches(chunks: Iterable[str], val_fraction: float) -> Split:
    """Cut the text into equal parts, and hold out a stretch from a random place in each."""
    random = np.random.default_rng(0)
    for block in _blocks(chunks):
        wanted = len(block) - training_length(len(block), val_fraction)
        count = min(_STRETCHES, max(1, wanted // _SHORTEST_STRETCH))
        part, length = len(block) // count, wanted // count
        reach = min(length, part - length) // 2
        training, held_out, end = [], [], 0
        for index in range(count if length else 0):
            drawn = index * part + int(random.integers(1, part - length + 1))
            begin = max(end, _border(block, drawn, reach))
            training.append(block[end:begin])
            end = _border(block, begin + length, reach)
            held_out.append(block[begin:end])
        yield "".join([*training, block[end:]]), "".join(held_out)


def split_lines(chunks: Iterable[str], val_fraction: float) -> Split:
    """Shuffle the lines that are not blank, and hold out the last of each block."""
    random = np.random.default_rng(0)

    def split(text: str) -> tuple[str, str]:
        lines = np.array(list(filter(str.strip, text.split(LINE_BREAK))), object)
        shuffled = random.permutation(lines).tolist()
        cut = training_length(len(shuffled), val_fraction)
        return LINE_BREAK.join([*shuffled[:cut], ""]), LINE_BREAK.join([*shuffled[cut:], ""])

    pending = ""
    for chunk in chunks:
        pending += chunk
        if len(pending) >= _SHUFFLED_TOGETHER and LINE_BREAK in chunk:
            block, _, pending = pending.rpartition(LINE_BREAK)
            yield split(block)
    yield split(pending)


def _blocks(chunks: Iterable[str]) -> Iterator[str]:
    pending = ""
    for chunk in chunks:
        pending += chunk
        while len(pending) > _SPLIT_TOGETHER:
            yield pending[:_SPLIT_TOGETHER]
            pending = pending[_SPLIT_TOGETHER:]
    yield pending


def _border(text: str, place: int, reach: int) -> int:
    """The nearest start of a line within reach; failing that, of a word; failing that, `place`."""
    for mark in (LINE_BREAK, " "):
        before = text.rfind(mark, max(0, place - reach), place)
        after = text.find(mark, place, place + reach)
        if starts := [found + 1 for found in (before, after) if found >= 0]:
            return min(starts, key=lambda start: abs(start - place))
    return place
