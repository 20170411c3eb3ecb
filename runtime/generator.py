"""The library's front: text in, text and scores out, on whichever engine the file needs."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Self, Unpack

import numpy as np
from numpy.typing import ArrayLike

from runtime.arguments import checked_state, checked_step, each
from runtime.decode.completion import BEAM, LONGEST_SUFFIX, MAX_LENGTH, Boundary, Completion
from runtime.decode.decoding import Decoder
from runtime.decode.options import GenerationKeywords, GenerationOptions, characters_of
from runtime.decode.pieces import LONG_PIECE, Piece, join, own_scores
from runtime.decode.scoring import feed_texts
from runtime.engines import open_engine
from runtime.engines.base import ROWS, Engine, Placement
from runtime.engines.numpy import NumpyEngine
from runtime.errors import InputError
from runtime.files import PathLike
from runtime.limits import MAX_BATCH, check_whole
from runtime.model.alphabet import Alphabet, checked_text, last_boundary, normalize, recut
from runtime.model.manifest import Manifest
from runtime.model.model_file import ModelFile
from runtime.model.reference import LogProbs, StateBatch, Step
from runtime.model.weights import Floats, Weights, model_id_of
from runtime.state import State, batch_of, states_of

DEFAULT_LENGTH = 500


class Generator:
    """Runs an exported model. It keeps nothing between calls, so threads may share one."""

    def __init__(
        self,
        path: PathLike,
        *,
        threads: int = 1,
        device: PathLike | None = None,
        engine: str | None = None,
    ) -> None:
        device = os.fspath(device) if isinstance(device, os.PathLike) else device
        placement = Placement(threads, "cpu" if device is None or device == "" else device)
        self.engine = open_engine(ModelFile.read(path), placement, engine)

    @classmethod
    def from_engine(cls, engine: Engine) -> Self:
        generator = cls.__new__(cls)
        generator.engine = engine
        return generator

    @classmethod
    def from_weights(cls, weights: Weights, alphabet: Alphabet, model_id: str = "") -> Self:
        """Run float weights that are in no file, on the NumPy reference."""
        if not (isinstance(weights, Weights) and isinstance(alphabet, Alphabet)):
            raise InputError("expected the `weights` and the `alphabet` of a checkpoint")
        if len(alphabet) != weights.vocabulary_size:
            raise InputError(
                f"the alphabet has {len(alphabet)} characters, but the weights predict "
                f"{weights.vocabulary_size}. Take both from one checkpoint"
            )
        manifest = Manifest(alphabet, weights.widths, model_id or model_id_of(weights, alphabet))
        return cls.from_engine(NumpyEngine(manifest, weights))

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
        """The state after reading `text`. Any pieces of a text give the state of the whole."""
        return self._feed([state], [text])[0]

    def feed_many(self, states: Iterable[State], texts: Iterable[str]) -> list[State]:
        """Advance each state by its own text, as one batch."""
        states, texts = list(each("states", states)), list(each("texts", texts))
        if len(states) != len(texts):
            raise InputError(f"got {len(states)} states and {len(texts)} texts. Give a text each")
        return self._feed(states, texts)

    def score(self, text: str, *, state: State | None = None) -> Floats:
        """The natural-log probability of each character."""
        return self.score_many([text], state=state)[0]

    def score_many(self, texts: Iterable[str], *, state: State | None = None) -> list[Floats]:
        """`score` for texts that each follow the same state, as one batch."""
        pieces = self._following(state, each("texts", texts))
        scores: dict[int, Floats] = {}
        for rows, _, part in self._batches(pieces, scoring=True):
            scores.update(zip(rows, part, strict=True))
        return [self._own_scores(piece, scores[row]) for row, piece in enumerate(pieces)]

    def score_stream(
        self, chunks: Iterable[str], *, state: State | None = None
    ) -> Iterator[Floats]:
        """`score` of the joined chunks, piece by piece and in constant memory."""
        chunks = [chunks] if isinstance(chunks, str) else chunks
        texts = recut(map(checked_text, each("texts", chunks)))
        (first,) = self._following(state, [next(texts, "")])
        if first.text:
            carried, (scores,) = self._read([first], scoring=True)
            yield self._own_scores(first, scores)
            for text in texts:
                carried, (scores,) = feed_texts(self.engine, carried, [self.normalize(text)], True)
                yield scores

    def generate(
        self,
        prompt: str = "",
        length: int = DEFAULT_LENGTH,
        *,
        state: State | None = None,
        **options: Unpack[GenerationKeywords],
    ) -> str:
        """What follows the prompt: `length` characters, or those before a stop string."""
        return "".join(
            self._generated(prompt, state, GenerationOptions(length, **options), eager=True)
        )

    def stream(
        self,
        prompt: str = "",
        length: int = DEFAULT_LENGTH,
        *,
        state: State | None = None,
        **options: Unpack[GenerationKeywords],
    ) -> Iterator[str]:
        """The text of `generate`, lazily, in pieces."""
        return self._generated(prompt, state, GenerationOptions(length, **options), eager=False)

    def generate_many(
        self,
        prompts: Iterable[str],
        length: int = DEFAULT_LENGTH,
        *,
        state: State | None = None,
        **options: Unpack[GenerationKeywords],
    ) -> list[str]:
        """A text for each prompt, as one batch. Equal prompts get different texts."""
        decoder = Decoder(self.engine, GenerationOptions(length, **options))
        prompts = list(map(checked_text, each("prompts", prompts)))
        seen: Counter[str] = Counter()
        texts: list[str] = []
        for begin in range(0, len(prompts), ROWS):
            part, repetitions = prompts[begin : begin + ROWS], []
            for prompt in map(self.normalize, part):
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
        boundary: Iterable[str] | None = None,
        max_length: int = MAX_LENGTH,
        beam: int = BEAM,
    ) -> list[Completion]:
        """The n likeliest non-empty suffixes up to a word's end, or to any of `boundary`."""
        check_whole("n", n, 1, MAX_BATCH)
        check_whole("beam", beam, 1, MAX_BATCH)
        check_whole("max_length", max_length, 1, LONGEST_SUFFIX)
        if boundary is None:
            ends = self._word_end
        else:
            ends = Boundary.of(self.manifest.alphabet, characters_of("boundary", boundary))
        return self.engine.complete(self._after(state, [prompt]), ends, n, max_length, max(beam, n))

    def step(self, tokens: ArrayLike, h: ArrayLike, c: ArrayLike) -> Step:
        """The raw step: tokens [B], h and c [B, S] to logits [B, V] and the next h and c."""
        return self.engine.step(*checked_step(self.engine, tokens, h, c))

    @cached_property
    def _start(self) -> State:
        alphabet, zero = self.manifest.alphabet, np.zeros((1, self.manifest.state_size), np.float32)
        log_probs, h, c = state = LogProbs(alphabet.uniform_log_probs[None]), zero, zero
        if alphabet.start is not None:
            tokens = np.array([[alphabet.start]], np.int32)
            _, (log_probs, h, c) = self.engine.score(tokens, state, scoring=False)
        return State(h[0], c[0], log_probs[0], self.manifest.model_id)

    @cached_property
    def _word_end(self) -> Boundary:
        return Boundary.of(self.manifest.alphabet, None)

    def _generated(
        self, prompt: str, state: State | None, options: GenerationOptions, eager: bool
    ) -> Iterator[str]:
        pieces = Decoder(self.engine, options).run(self._after(state, [prompt]), [0], eager)
        return (piece for _, piece in pieces)

    def _feed(self, states: Sequence[State], texts: Sequence[str]) -> list[State]:
        manifest = self.manifest
        pieces, is_long = [], False
        for state, text in zip(states, texts, strict=True):
            piece = join(manifest.alphabet, checked_state(manifest, state), checked_text(text))
            pieces.append(piece)
            is_long |= len(piece.rewind[-1]) > LONG_PIECE if piece.rewind else bool(text)
        if is_long:
            cuts = list(zip(states, texts, map(last_boundary, texts), strict=True))
            heads = [join(manifest.alphabet, state, text[:cut]) for state, text, cut in cuts]
            pieces = [
                join(manifest.alphabet, state, text[cut:])
                for state, (_, text, cut) in zip(self._states_after(heads), cuts, strict=True)
            ]
        return self._states_after(pieces)

    def _states_after(self, pieces: Sequence[Piece]) -> list[State]:
        after = [piece.start for piece in pieces]
        for rows, batch, _ in self._batches(pieces, scoring=False):
            states = states_of(batch, self.manifest.model_id, [pieces[row].rewind for row in rows])
            for row, state in zip(rows, states, strict=True):
                after[row] = state
        return after

    def _following(self, state: State | None, texts: Iterable[str]) -> list[Piece]:
        start = self._start if state is None else checked_state(self.manifest, state)
        return [join(self.manifest.alphabet, start, checked_text(text)) for text in texts]

    def _own_scores(self, piece: Piece, scores: Floats) -> Floats:
        if not piece.reread:
            return scores
        withdrawn = self.score(piece.reread, state=piece.start)
        return own_scores(self.manifest.alphabet, piece, scores, withdrawn)

    def _after(self, state: State | None, prompts: Sequence[str]) -> StateBatch:
        """A row for each prompt, after `state`. Equal prompts are read once."""
        different = dict.fromkeys(map(checked_text, prompts))
        places = {prompt: place for place, prompt in enumerate(different)}
        (log_probs, h, c), _ = self._read(self._following(state, places), scoring=False)
        rows = [places[prompt] for prompt in prompts] if len(places) < len(prompts) else slice(None)
        return LogProbs(log_probs[rows]), h[rows], c[rows]

    def _batches(
        self, pieces: Sequence[Piece], scoring: bool
    ) -> Iterator[tuple[Sequence[int], StateBatch, list[Floats]]]:
        """(rows, their states, their scores), in batches of texts of similar length."""
        if len(pieces) == 1:
            yield (0,), *self._read(pieces, scoring)
            return
        order = sorted(range(len(pieces)), key=lambda row: len(pieces[row].text))
        for begin in range(0, len(order), ROWS):
            rows = order[begin : begin + ROWS]
            yield rows, *self._read([pieces[row] for row in rows], scoring)

    def _read(self, pieces: Sequence[Piece], scoring: bool) -> tuple[StateBatch, list[Floats]]:
        starts, texts, _, _ = zip(*pieces, strict=True)
        nfc = self.manifest.alphabet.nfc
        return feed_texts(
            self.engine, batch_of(starts), [normalize(t, nfc) for t in texts], scoring
        )
