"""Measures the English keyboard beside word trigrams, on senders that training never saw.

Run it from the repository's root, with chitchat-dataset 0.9.0 installed. Each figure's error is
a standard error, from resampling whole senders.
"""

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np

from artifacts import chitchat
from benchmarks.chromium import chromium, served
from benchmarks.keyboard.taps import Decode, TrigramDecoder, Typed, decoded, tap_out
from benchmarks.keyboard.trigram import Trigram
from examples.keyboard.replay import Suggest, keystrokes, suggestions_of
from runtime import Generator, Keyboard

Senders = list[list[str]]  # the sentences of each
Counts = np.ndarray  # for each sender, a count and what it is a share of

NAMES = """Siobhan Xiomara Oluwaseun Thaddeus Anneliese Krzysztof Priyanka Marisol Bartholomew Niamh
Takumi Ingeborg Shaniqua Caoimhe Leopoldo Wojciech Constanza Henrike Dagfinn Meilin""".split()  # noqa: SIM905
LEAST_TO_LEARN = 200  # sentences of a sender

_TYPE_IN_A_PAGE = """async (text) => {
    const model = await (await import("./charlstm.mjs")).load();
    return [...text].map((_, end) => {
        const before = text.slice(0, end), began = performance.now();
        model.suggest(before);
        return performance.now() - began;
    });
}"""


def share(counts: Counts, less: Counts | None = None) -> str:
    """As a percentage; or by how many points it exceeds another, on the same senders."""
    counts = counts if less is None else counts - less * [1, 0]
    draws = np.random.default_rng(0).integers(len(counts), size=(1000, len(counts)))
    part, whole = counts[draws].sum(1).T
    mean, error = 100 * np.divide(*counts.sum(0)), 100 * (part / np.maximum(whole, 1)).std()
    return f"{mean:.2f}% ± {error:.2f}" if less is None else f"{mean:+.2f} ± {error:.2f}"


def saved(suggest: Suggest, senders: Senders) -> Counts:
    return np.array(
        [(sum(len(s) - keystrokes(suggest, s) for s in own), sum(map(len, own))) for own in senders]
    )


def tapped(senders: Senders) -> list[list[list[Typed]]]:
    random = np.random.default_rng(0)
    return [[[tap_out(word, random) for word in s.split()] for s in own] for own in senders]


def mistakes(decode: Decode, typing: Sequence[Sequence[Sequence[Typed]]]) -> tuple[Counts, Counts]:
    """Word errors, and the rightly typed words that were changed."""
    errors, changed = [], []
    for own in typing:
        pairs = decoded(decode, own)
        right = [word != typed.meant for typed, word in pairs if typed.nearest == typed.meant]
        errors.append((sum(word != typed.meant for typed, word in pairs), len(pairs)))
        changed.append((sum(right), len(right)))
    return np.array(errors), np.array(changed)


def corrections_of(keyboard: Keyboard) -> Decode:
    def decode(before: list[str], typed: Typed) -> str:
        return keyboard.correct(" ".join([*before, typed.nearest]), taps=typed.taps).lower()

    return decode


class Benchmark:
    def __init__(self, given: Namespace) -> None:
        model, words, part, every = given.model, given.words, given.senders, given.every
        self.library = given.library
        parts = {
            name: [[sentence.lower() for sentence in own] for own in senders.values() if own]
            for name, senders in chitchat.split(given.dataset).items()
        }
        self.training = [sentence for own in parts["training"] for sentence in own]
        self.tuning, self.whole_senders, self.every = parts["tuning"], parts[part], every
        self.senders = [own[::every] for own in self.whole_senders]
        self.bytes = model.stat().st_size + words.stat().st_size
        generator = Generator(model)
        self.new_keyboard: Callable[[], Keyboard] = lambda: Keyboard(generator, words)

    @cached_property
    def trigram(self) -> Trigram:
        return Trigram(self.training)

    def keystrokes(self) -> None:
        best, pruned = -1, self.trigram
        for min_count, discount in product((2, 3), (0.7, 1.0)):
            candidate = Trigram(self.training, min_count)
            candidate.prune(self.bytes, discount)
            if (count := saved(candidate.suggest, self.tuning)[:, 0].sum()) > best:
                best, pruned = count, candidate
        rivals = {"whole": self.trigram, "pruned": pruned}
        counts = {name: saved(trigram.suggest, self.senders) for name, trigram in rivals.items()}
        ours = saved(suggestions_of(self.new_keyboard()), self.senders)
        print(f"keystrokes saved, of {ours[:, 1].sum():,}")
        print(f"  ours, {self.bytes:,} bytes: {share(ours)}")
        for name, theirs in counts.items():
            print(
                f"  {name} trigram, {rivals[name].bytes:,} bytes: {share(theirs)}; "
                f"ours {share(ours, theirs)}"
            )

    def taps(self) -> None:
        decoder, tuning, errors = TrigramDecoder(self.trigram), tapped(self.tuning), {}
        for decoder.literal in product((-9.0, -12.0, -15.0), (-1.5, -2.0, -2.5, -3.0)):
            errors[decoder.literal] = mistakes(decoder, tuning)[0][:, 0].sum()
        decoder.literal = min(errors, key=errors.__getitem__)
        theirs = mistakes(decoder, typing := tapped(self.senders))
        ours = mistakes(correct := corrections_of(self.new_keyboard()), typing)
        print(f"word errors in {ours[0][:, 1].sum():,} words; rightly typed words changed")
        print(f"  nearest keys: {share(mistakes(lambda _, typed: typed.nearest, typing)[0])}")
        print(f"  ours: {share(ours[0])}; {share(ours[1])}")
        print(f"  whole trigram {decoder.literal}: {share(theirs[0])}; {share(theirs[1])}")
        print(f"  our word errors less its: {share(ours[0], theirs[0])}")
        exact = [[[Typed(w, w, None) for w in s.split()] for s in own] for own in self.senders]
        print(
            f"  ours, changed in the text as it is, no taps: {share(mistakes(correct, exact)[1])}"
        )

    def learning(self) -> None:
        """The keyboard learns a sender's earlier half, and then types the later one."""
        plain, counts, letters = self.new_keyboard(), [], []
        for own in self.whole_senders:
            if len(own) < LEAST_TO_LEARN:
                continue
            keyboard, half = self.new_keyboard(), len(own) // 2
            keyboard.learn("\n".join(own[:half]))
            later = [own[half :: self.every]]
            rows = [saved(suggestions_of(each), later)[0] for each in (plain, keyboard)]
            counts.append([*rows, np.zeros(2, int)])
            for place, sentence in enumerate(own[half:]):
                if place % self.every == 0:
                    counts[-1][2] += saved(suggestions_of(keyboard), [[sentence]])[0]
                keyboard.learn(sentence)
            letters += [_letters_to_offer(keyboard, name) for name in NAMES]
        without, halted, going_on = np.array(counts).transpose(1, 0, 2)
        print(f"learning, on {without[:, 1].sum():,} later characters of {len(counts)} senders")
        print(f"  keystrokes saved without: {share(without)}")
        print(f"  with the earlier half learnt: {share(halted, without)}")
        print(f"  and each sentence once it is typed: {share(going_on, without)}")
        found = ", ".join(f"{n}: {count}" for n, count in enumerate(np.bincount(letters)) if count)
        print(f"  letters until a name that was typed twice is offered, and how often: {found}")

    def time(self) -> None:
        """Every keystroke of one long text with mistyped words, as the nearest keys spell it."""
        keyboard, times = self.new_keyboard(), []
        sentences = [s for own in tapped(self.senders) for s in own]
        text = ". ".join(" ".join(typed.nearest for typed in s) for s in sentences)[:10_000]
        for end in range(len(text)):
            before, began = text[:end], time.perf_counter()
            keyboard.suggest(before)
            times.append(1000 * (time.perf_counter() - began))
        places = {"Python": times}
        if self.library:
            with chromium() as browser, served(self.library) as address:
                (page := browser.new_page()).goto(address)
                places["Chromium"] = page.evaluate(_TYPE_IN_A_PAGE, text)
        print(f"ms for each of {len(text):,} keystrokes: median, 95th percentile, 99th, most")
        for place, own in places.items():
            print(f"  {place}:", *(f"{ms:.2f}" for ms in np.percentile(own, [50, 95, 99, 100])))


def _letters_to_offer(keyboard: Keyboard, name: str) -> int:
    """In a context in which it was not learnt, and typed without its capital."""
    keyboard.learn(f"I had dinner with {name} yesterday. Tell {name} that I said hello.")
    for letters in range(len(name) + 1):
        if name in dict(keyboard.suggest(f"have you heard from {name[:letters].lower()}")):
            break
    keyboard.forget(name)
    return letters


def main() -> None:
    measures = ["keystrokes", "taps", "learning", "time"]
    parser = ArgumentParser("python -m benchmarks.keyboard.measure", description=__doc__)
    parser.add_argument("model", type=Path, help="an .npz file")
    parser.add_argument("words", type=Path)
    parser.add_argument("--measure", nargs="+", choices=measures, default=measures)
    parser.add_argument("--senders", choices=["test", "tuning"], default="test")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="type each Nth sentence")
    parser.add_argument("--library", type=Path, help="a wasm library's folder, to time in Chromium")
    parser.add_argument("--dataset", type=Path, help="(default: the package's dataset.json)")
    given = parser.parse_args()
    benchmark = Benchmark(given)
    for measure in given.measure:
        getattr(benchmark, measure)()


if __name__ == "__main__":
    main()
