import numba
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from runtime import CharLSTMError, Generator
from runtime.decode.draws import draws_at, keys_of
from runtime.decode.options import GenerationOptions
from runtime.decode.sampler import Sampler, unchecked
from runtime.engines.native.layout import scratch_at
from runtime.engines.native.softmax import pick
from runtime.jit.structs import aligned_zeros
from runtime.model.alphabet import Alphabet

CHANCES = np.array([0.05, 0.4, 0.1, 0.25, 0.2])
EVEN_DRAWS = (np.arange(10_000) + 0.5) / 10_000


@pytest.fixture(scope="module")
def g(exported, trained):
    return Generator(exported(trained, ".npz"))


@pytest.mark.parametrize(
    ("options", "odds"),
    [
        ({}, CHANCES),
        ({"temperature": 0.5}, CHANCES**2),
        ({"temperature": 0}, [0, 1, 0, 0, 0]),
        ({"temperature": 1e-30}, [0, 1, 0, 0, 0]),
        ({"top_k": 2}, [0, 0.4, 0, 0.25, 0]),
        ({"top_k": 99}, CHANCES),
        ({"top_p": 0.7}, [0, 0.4, 0, 0.25, 0.2]),
        ({"top_p": 1}, CHANCES),
        ({"top_k": 3, "top_p": 0.7}, [0, 0.4, 0, 0.25, 0]),
        ({"min_p": 0.2}, [0, 0.4, 0.1, 0.25, 0.2]),
        ({"allowed": "ace?"}, [0.05, 0, 0.1, 0, 0.2]),
        ({"banned": "b", "top_k": 1}, [0, 0, 0, 1, 0]),
    ],
)
@pytest.mark.parametrize("shift", [0, 100, -100])  # plain odds fit, overflow, underflow
@pytest.mark.parametrize("places", [[0, 1, 2, 3, 4], [0, 63, 64, 300, 700]])
@pytest.mark.filterwarnings("error")
def test_the_distribution_is_the_exact_one(options, odds, shift, places):
    characters = [chr(ord("一") + place) for place in range(places[-1] + 1)]
    logits = np.full(len(characters), -np.inf, np.float32)
    for place, character, chance in zip(places, "abcde", CHANCES, strict=True):
        characters[place], logits[place] = character, np.log(chance) + shift
    sampler = Sampler(
        Alphabet(tuple(characters)), GenerationOptions(1, **{"temperature": 1, **options})
    )
    tokens = sampler.pick(np.tile(logits, (len(EVEN_DRAWS), 1)), EVEN_DRAWS)
    shares = np.bincount(tokens, minlength=len(characters))[places] / len(tokens)
    np.testing.assert_allclose(shares, np.divide(odds, np.sum(odds)), atol=2e-4)
    pick_one = sampler.picker()
    with unchecked():
        assert [pick_one(logits, draw) for draw in EVEN_DRAWS[::7]] == tokens[::7].tolist()


def test_the_draws_are_splitmix64s():
    first_outputs = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    draws = draws_at(np.array([1234567], np.uint64), range(3))[:, 0]
    assert draws.tolist() == [(bits >> 11) / 2**53 for bits in first_outputs]


def test_seeds_and_repetitions_give_unrelated_draws():
    keys = np.concatenate([keys_of(seed, range(12)) for seed in (0, 1, 16, 2**80, None, None)])
    correlations = np.corrcoef(draws_at(keys, range(10_000)).T) - np.eye(len(keys))
    assert np.abs(correlations).max() < 0.07  # seven standard deviations


@numba.njit
def native_picks(directory, memory, logits, mask, numbers, draws):
    scratch = scratch_at(directory, memory)
    return [pick(scratch, logits, mask, numbers, 0, int(draw * 2**32)) for draw in draws]


@pytest.mark.parametrize("characters", [30, 300])
def test_the_native_distribution_is_the_exact_one(exported, untrained, characters):
    g = Generator(exported(untrained(characters=characters), ".npz"))
    state, sampler = g.start(), Sampler(g.manifest.alphabet, GenerationOptions(1, temperature=0.7))
    directory, size = g.engine._scratch_plan
    sampling = state.log_probs, sampler.mask, sampler.numbers, EVEN_DRAWS
    tokens = native_picks(directory, aligned_zeros(size), *sampling)
    odds = np.exp(state.log_probs / 0.7)
    odds[-1] = 0
    shares = np.bincount(tokens, minlength=characters) / len(tokens)
    np.testing.assert_allclose(shares, odds / odds.sum(), atol=2e-4)


@given(size=st.sampled_from([5, 640, 700]), seed=st.integers(0, 1000), spread=st.just(1))
@example(size=5, seed=0, spread=0)
def test_the_ends_of_the_draws_never_pick_a_banned_character(size, seed, spread):
    characters = tuple(chr(ord("一") + place) for place in range(size))
    sampler = Sampler(
        Alphabet(characters), GenerationOptions(1, banned=characters[0] + characters[-1])
    )
    logits = spread * np.random.default_rng(seed).random((2, size), np.float32)
    draws = np.array([0, np.nextafter(1, 0)])
    assert sampler.pick(logits, draws).tolist() == [1, size - 2]
    assert list(map(sampler.picker(), logits, draws.tolist())) == [1, size - 2]


def test_top_k_of_one_is_greedy_when_logits_tie():
    sampler = Sampler(Alphabet(tuple("abc")), GenerationOptions(1, top_k=1))
    assert sampler.pick(np.float32([[0, 1, 1]]), np.array([0.99])).tolist() == [1]


def test_seeded_first_characters_follow_the_model(g):
    firsts = g.generate_many(["the "] * 4000, 1, seed=0, temperature=1)
    shares = [firsts.count(character) / 4000 for character in g.vocabulary]
    np.testing.assert_allclose(shares, np.exp(g.feed(g.start(), "the ").log_probs), atol=0.025)


def test_equal_prompts_get_different_texts_and_no_seed_is_random(g):
    assert len(set(g.generate_many(["A"] * 70, 40, seed=1))) == 70
    assert g.generate(length=60) != g.generate(length=60)


def test_the_unknown_character_is_never_generated(g):
    assert set(g.generate(length=5000, temperature=1000, seed=0)) == set(g.vocabulary[:-1])


@given(st.lists(st.tuples(st.integers(0, 190), st.integers(1, 9)), min_size=1, max_size=3))
def test_a_text_ends_before_the_first_stop_string(g, spans):
    text = g.generate("The", 200, seed=2)
    stops = [text[begin : begin + length] for begin, length in spans]
    end = next(end for end in range(201) if text[:end].endswith(tuple(stops)))
    expected = text[: end - max(len(stop) for stop in stops if text[:end].endswith(stop))]
    assert g.generate("The", 200, seed=2, stop=stops) == expected
    assert "".join(g.stream("The", 200, seed=2, stop=stops)) == expected
    assert g.generate_many(["x", "The"], 200, seed=2, stop=stops)[1] == expected


def test_the_beginning_of_a_stop_string_is_not_lost_at_the_end(g):
    text = g.generate("The", 20, seed=2)
    assert g.generate("The", 20, seed=2, stop=text[-3:] + "😀") == text


def test_a_stream_is_lazy(g):
    assert len(next(g.stream(length=10**12))) == 1


def test_the_repetition_penalty_divides_the_odds_of_recent_characters(g):
    seen = {}

    def watch(text, logits):
        seen[text] = logits
        return logits

    text = g.generate("A", 9, seed=1, repetition_penalty=3, repetition_window=4, constraint=watch)
    recent = [character in text[4:8] for character in g.vocabulary]
    expected = g.feed(g.start(), "A" + text[:8]).log_probs - np.log(3) * np.array(recent)
    np.testing.assert_allclose(seen[text[:8]], expected, atol=1e-5)
    strict = g.generate(length=200, temperature=0, repetition_penalty=1e6, repetition_window=5)
    assert all(len(set(strict[at : at + 6])) == 6 for at in range(195))


def test_a_constraint_can_hold_the_text_to_a_list(g):
    words = ["while.", "with.", "yield."]

    def spell_a_word(text, logits):
        fits = [any(word.startswith(text + c) for word in words) for c in g.vocabulary]
        return np.where(fits, logits, -np.inf)

    texts = g.generate_many([""] * 40, constraint=spell_a_word, stop=".", temperature=9, seed=0)
    assert set(texts) == {"while", "with", "yield"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"length": -1}, "length is -1"),
        ({"length": 2.5}, "length is 2.5"),
        ({"temperature": float("nan")}, "temperature is nan"),
        ({"temperature": -1}, "temperature is -1"),
        ({"top_k": 0}, "top_k is 0"),
        ({"top_p": 1.5}, "top_p is 1.5"),
        ({"min_p": 2}, "min_p is 2"),
        ({"seed": -1}, "seed is -1"),
        ({"stop": [""]}, "stop string is empty"),
        ({"allowed": "😀"}, "leave none"),
        ({"prompt": b"bytes"}, "not bytes"),
        ({"constraint": lambda text, logits: logits[1:]}, "must return"),
        ({"constraint": lambda text, logits: logits * np.nan}, "must return"),
        ({"constraint": lambda text, logits: logits - np.inf}, "allows no character"),
    ],
)
def test_absurd_options_are_refused(g, options, cause):
    with pytest.raises(CharLSTMError, match=cause):
        g.generate(**options)
