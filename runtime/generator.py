"""The library's front: text in, text and scores out, on whichever engine the file needs."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Self, Unpack

from numpy.typing import ArrayLike

from runtime import reading
from runtime.alphabet import Alphabet, Tokens, normalize_stream
from runtime.arguments import checked_step, stacked
from runtime.completion import BEAM, MAX_LENGTH, Boundary, Completion, search
from runtime.decoding import Decoder
from runtime.engines import open_engine
from runtime.engines.base import ROWS, Engine, Placement
from runtime.engines.numpy import NumpyEngine
from runtime.errors import InputError
from runtime.files import PathLike
from runtime.limits import MAX_BATCH, check_whole
from runtime.manifest import Manifest
from runtime.model_file import ModelFile
from runtime.options import OptionFields, Options
from runtime.reference import Step, log_softmax
from runtime.state import State
from runtime.weights import Floats, Weights

DEFAULT_LENGTH = 500


class Generator:
    """Runs an exported model. It keeps nothing between calls, so threads may share one."""

    def __init__(
        self,
        path: PathLike,
        *,
        threads: int = 1,
        device: str | None = None,
        engine: str | None = None,
    ) -> None:
        placement = Placement(threads, device or "cpu")
        self.engine = open_engine(ModelFile.read(path), placement, engine)

    @classmethod
    def from_engine(cls, engine: Engine) -> Self:
        generator = cls.__new__(cls)
        generator.engine = engine
        return generator

    @classmethod
    def from_weights(cls, weights: Weights, alphabet: Alphabet, model_id: str = "") -> Self:
        """Run float weights that are in no file, on the NumPy reference."""
        return cls.from_engine(NumpyEngine(Manifest(alphabet, weights.widths, model_id), weights))

    @property
    def manifest(self) -> Manifest:
        return self.engine.manifest

    @property
    def vocabulary(self) -> tuple[str, ...]:
        """The characters, in token order."""
        return self.manifest.alphabet.characters

    def normalize(self, text: str) -> str:
        """The text as the model reads it. Scores line up with this."""
        return self.manifest.alphabet.normalize(text)

    def start(self) -> State:
        """The state before any text."""
        return self._start

    def feed(self, state: State, text: str) -> State:
        """The state after reading `text`."""
        return self.feed_many([state], [text])[0]

    def feed_many(self, states: Sequence[State], texts: Sequence[str]) -> list[State]:
        """Advance each state by its own text, as one batch."""
        after = list(states)
        for rows, (log_probs, h, c), _ in self._read(states, texts, scoring=False):
            for place, row in enumerate(rows):
                after[row] = State(h[place], c[place], log_probs[place], self.manifest.model_id)
        return after

    def score(self, text: str, *, state: State | None = None) -> Floats:
        """The natural-log probability of each character."""
        return self.score_many([text], state=state)[0]

    def score_many(self, texts: Sequence[str], *, state: State | None = None) -> list[Floats]:
        """`score` for texts that each follow the same state, as one batch."""
        scores: dict[int, Floats] = {}
        for rows, _, part in self._read([state or self._start] * len(texts), texts, scoring=True):
            scores.update(zip(rows, part, strict=True))
        return [scores[row] for row in range(len(texts))]

    def score_stream(
        self, chunks: Iterable[str], *, state: State | None = None
    ) -> Iterator[Floats]:
        """`score` of the joined chunks, piece by piece and in constant memory."""
        alphabet = self.manifest.alphabet
        carried = stacked(self.manifest, [state or self._start])
        for text in normalize_stream(chunks, alphabet.nfc):
            carried, scores = reading.read(self.engine, carried, [alphabet.encode(text)], True)
            yield scores[0]

    def generate(
        self,
        prompt: str = "",
        length: int = DEFAULT_LENGTH,
        *,
        state: State | None = None,
        **options: Unpack[OptionFields],
    ) -> str:
        """What follows the prompt: `length` characters, or those before a stop string."""
        return "".join(self._pieces(prompt, state, Options(length, **options), eager=True))

    def stream(
        self,
        prompt: str = "",
        length: int = DEFAULT_LENGTH,
        *,
        state: State | None = None,
        **options: Unpack[OptionFields],
    ) -> Iterator[str]:
        """The text of `generate`, lazily, in pieces."""
        return self._pieces(prompt, state, Options(length, **options), eager=False)

    def generate_many(
        self,
        prompts: Sequence[str],
        length: int = DEFAULT_LENGTH,
        *,
        state: State | None = None,
        **options: Unpack[OptionFields],
    ) -> list[str]:
        """A text for each prompt, as one batch. Equal prompts get different texts."""
        decoder = Decoder(self.engine, Options(length, **options))
        prompts = self._normalize_many(prompts)
        seen: Counter[str] = Counter()
        texts: list[str] = []
        for begin in range(0, len(prompts), ROWS):
            part, repetitions = prompts[begin : begin + ROWS], []
            for prompt in part:
                repetitions.append(seen[prompt])
                seen[prompt] += 1
            pieces: list[list[str]] = [[] for _ in part]
            for row, piece in decoder.run(self._after(state, part), repetitions, eager=True):
                pieces[row].append(piece)
            texts += map("".join, pieces)
        return texts

    def complete(
        self,
        prompt: str = "",
        n: int = 3,
        *,
        state: State | None = None,
        boundary: str | None = None,
        max_length: int = MAX_LENGTH,
        beam: int = BEAM,
    ) -> list[Completion]:
        """The n likeliest non-empty suffixes up to a word's end, or to any of `boundary`."""
        check_whole("n", n, 1, MAX_BATCH)
        check_whole("beam", beam, 1, MAX_BATCH)
        check_whole("max_length", max_length, 1, 4096)
        ends = self._word_end if boundary is None else Boundary.of(self.manifest.alphabet, boundary)
        return search(self.engine, self._after(state, [prompt]), ends, n, max_length, max(beam, n))

    def step(self, tokens: ArrayLike, h: ArrayLike, c: ArrayLike) -> Step:
        """The raw step: tokens [B], h and c [B, S] to logits [B, V] and the next h and c."""
        return self.engine.step(*checked_step(self.engine, tokens, h, c))

    @cached_property
    def _start(self) -> State:
        logits, h, c = self.engine.start()
        return State(h[0], c[0], log_softmax(logits)[0], self.manifest.model_id)

    @cached_property
    def _word_end(self) -> Boundary:
        return Boundary.of(self.manifest.alphabet, None)

    def _pieces(
        self, prompt: str, state: State | None, options: Options, eager: bool
    ) -> Iterator[str]:
        pieces = Decoder(self.engine, options).run(self._after(state, [prompt]), [0], eager)
        return (piece for _, piece in pieces)

    def _normalize_many(self, texts: Sequence[str]) -> list[str]:
        if isinstance(texts, str):
            raise InputError("expected a list of texts, not one str. Put it in a list")
        return [self.normalize(text) for text in texts]

    def _after(self, state: State | None, prompts: Sequence[str]) -> Step:
        """A row for each prompt, after `state`. Equal prompts are read once."""
        places = {prompt: place for place, prompt in enumerate(dict.fromkeys(prompts))}
        tokens = [self.manifest.alphabet.encode(self.normalize(prompt)) for prompt in places]
        start = stacked(self.manifest, [self._start if state is None else state] * len(places))
        (log_probs, h, c), _ = reading.read(self.engine, start, tokens, scoring=False)
        rows = [places[prompt] for prompt in prompts] if len(places) < len(prompts) else slice(None)
        return log_probs[rows], h[rows], c[rows]

    def _read(
        self, states: Sequence[State], texts: Sequence[str], scoring: bool
    ) -> Iterator[tuple[list[int], Step, list[Floats]]]:
        """(rows, their states, their scores), in batches of texts of similar length."""
        tokens: list[Tokens] = list(map(self.manifest.alphabet.encode, self._normalize_many(texts)))
        if len(states) != len(tokens):
            raise InputError(f"got {len(states)} states and {len(tokens)} texts. Give a text each")
        order = sorted(range(len(tokens)), key=lambda row: len(tokens[row]))
        for begin in range(0, len(order), ROWS):
            rows = order[begin : begin + ROWS]
            start = stacked(self.manifest, [states[row] for row in rows])
            yield rows, *reading.read(self.engine, start, [tokens[row] for row in rows], scoring)
