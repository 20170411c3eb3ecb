"""What must hold on every engine and precision."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from runtime import Generator, State
from runtime.model import known_answers
from runtime.model.reference import log_softmax

TEXT = 'The "for" statement is used to iterate'


@pytest.fixture
def g(variant, trained):
    return variant(trained)


def assert_same(g, found, expected):
    """Integer arithmetic repeats exactly; float arithmetic, to rounding."""
    exact = g.manifest.precision != "float32" and "NumPy" not in g.engine.description
    np.testing.assert_allclose(found, expected, rtol=0, atol=0 if exact else 2e-4)


def test_known_answers_hold(g):
    error, tolerance = known_answers.deviation(g.engine.step, g.manifest)
    assert error <= tolerance


@pytest.mark.parametrize("rows", [3, 64, 70])
def test_a_row_does_not_depend_on_its_neighbours(g, rows):
    random = np.random.default_rng(rows)
    tokens = random.integers(len(g.vocabulary), size=rows)
    sizes = random.uniform(0.01, 1, (rows, 1))
    h, c = (random.uniform(-1, 1, (2, rows, g.manifest.state_size)) * sizes).astype(np.float32)
    together = g.step(tokens, h, c)
    for row in (0, 1, rows - 1):
        for alone, batched in zip(g.step(tokens[[row]], h[row], c[row]), together, strict=True):
            assert_same(g, alone[0], batched[row])


def test_scores_are_those_of_raw_steps(g):
    h = c = np.zeros((1, g.manifest.state_size), np.float32)
    expected = []
    for fed, predicted in zip("\n" + TEXT, TEXT, strict=False):
        logits, h, c = g.step([g.vocabulary.index(fed)], h, c)
        expected.append(log_softmax(logits)[0, g.vocabulary.index(predicted)])
    if "native" in g.engine.description:  # whose own exp and log round unlike NumPy's
        np.testing.assert_allclose(g.score(TEXT), expected, rtol=0, atol=2e-6)
    else:
        assert_same(g, g.score(TEXT), expected)


def test_feeding_in_pieces_equals_feeding_the_whole(g):
    whole = g.feed(g.start(), TEXT * 4)
    pieces = g.start()
    for piece in (TEXT[:1], "", TEXT[1:], TEXT * 3):
        pieces = g.feed(pieces, piece)
    for name in ("h", "c", "log_probs"):
        assert_same(g, getattr(pieces, name), getattr(whole, name))


def test_batches_of_unequal_texts_equal_each_alone(g):
    texts = [TEXT[:length] for length in (5, 0, 30, 1, 5, 17)]
    states = g.feed_many([g.start()] * len(texts), texts)
    for text, scores, state in zip(texts, g.score_many(texts), states, strict=True):
        assert_same(g, scores, g.score(text))
        assert_same(g, state.c, g.feed(g.start(), text).c)


def test_a_stored_state_resumes_exactly(g):
    state = g.feed(g.start(), TEXT)
    expected = g.generate(TEXT, 80, seed=3)
    for restored in (State.from_bytes(state.to_bytes()), pickle.loads(pickle.dumps(state))):
        assert g.generate(state=restored, length=80, seed=3) == expected


@pytest.mark.parametrize("options", [{}, {"temperature": 0}, {"top_p": 0.9, "top_k": 9}])
def test_a_seed_gives_one_text_however_it_is_asked_for(g, options):
    text = g.generate("The", 70, seed=5, **options)
    assert len(text) == 70
    assert "".join(g.stream("The", 70, seed=5, **options)) == text
    assert g.generate_many(["if", "The", "x", "The"], 70, seed=5, **options)[1] == text


def test_the_engines_own_loop_picks_what_the_sampler_picks(g):
    options = {"seed": 1, "temperature": 1.3, "banned": "e"}
    step_by_step = g.generate("A", 300, min_p=1e-30, **options)  # a no-op that no fast loop takes
    assert g.generate("A", 300, **options) == step_by_step


def test_threads_can_share_a_generator(g):
    def work(seed):
        return g.generate(TEXT, 100, seed=seed), g.score(TEXT[seed:]).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == list(map(work, range(8)))


def test_a_model_of_lines_forgets_at_each_line_break(variant, untrained):
    g = variant(untrained(lines=True))
    assert_same(g, g.score("abc\nde\n")[4:], g.score("de\n"))
    assert_same(g, g.score_many(["a\nde\n", "bcd"])[0][2:], g.score("de\n"))
    assert_same(g, g.feed(g.start(), "abc\n").c, g.start().c)
    first, second = g.generate("", 600, seed=1, stop=(), temperature=2).split("\n")[:2]
    assert g.generate("", 600, seed=1, temperature=2) == first != second
    state = g.feed(g.start(), "abc")
    assert not np.allclose(g.step([0], state.h, state.c)[2][0], g.start().c)  # the raw step is raw


def test_a_file_fixed_at_one_row_takes_any_batch(exported, trained):
    fixed = Generator(exported(trained, ".tflite", "int8", None, "gpu"))
    free = Generator(exported(trained, ".tflite", "int8", None))
    prompts = ["a", "The", "a"]
    assert fixed.manifest.batch == 1
    assert fixed.generate_many(prompts, 30, seed=1) == free.generate_many(prompts, 30, seed=1)
