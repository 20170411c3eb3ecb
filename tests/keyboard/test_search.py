"""Suggestions and corrections, on models with random weights and lists of a few words."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from runtime import CharLSTMError, Generator, Keyboard
from runtime.engines.native.keyboard.lexicon import Lexicon, Setting
from runtime.engines.native.keyboard.memory import CONTEXT, READ, Memory, plan_memory
from runtime.keyboard.layouts import LAYOUTS

WORDS = ["the", "then", "London", "I", "iPhone", "don't", "café", "darn", "garden", "of", "window"]
TEXTS = st.text(st.sampled_from("thedonLI '’.,\n\r\0é\u0301ж😀7\ud800"), max_size=200)


def words(keyboard, text, n=3, **options):
    return [word for word, _ in keyboard.suggest(text, n, **options)]


@pytest.fixture(scope="module")
def keyboard(model_of):
    return Keyboard(model_of(), WORDS)


@pytest.mark.parametrize("seed", range(3))
def test_the_search_finds_what_scoring_every_word_does(exported, untrained, seed):
    g = Generator(exported(untrained((16,), "abc ", lines=True, seed=seed), ".npz", "float32"))
    random = np.random.default_rng(seed)
    listed = sorted({"".join(random.choice([*"abc"], random.integers(1, 5))) for _ in range(25)})
    keyboard = Keyboard(g, listed)
    share = Lexicon.view(*keyboard._compiled.lexicon, "settings")[Setting.LISTED_SHARE]
    state = g.feed(g.start(), "ab ca ")
    own = [sum(np.exp(g.score(word + end, state=state).sum()) for end in " \n") for word in listed]
    scores = np.log((1 - share) * np.array(own) + share / len(listed))
    best = np.argsort(-scores)[:5]
    found = keyboard.suggest("ab ca ", 5)
    assert [word for word, _ in found] == [listed[place] for place in best]
    assert [score for _, score in found] == pytest.approx(scores[best], abs=1e-3)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *((typed, "window") for typed in ("wibdow", "wixdow", "windw", "indow", "winndow")),
        *((typed, "window") for typed in ("wnidow", "iwndow", "windwo", "winxdow")),
        ("dont", "don't"),
        ("cafe", "café"),
        ("gardenwindow", "garden window"),
    ],
)
def test_each_kind_of_slip_is_mended(keyboard, typed, meant):
    assert words(keyboard, f"of {typed}")[0] == meant


@pytest.mark.parametrize(
    ("typed", "shown"),
    [("gar", "garden"), ("Gar", "Garden"), ("GAR", "GARDEN"), ("lon", "London"), ("iph", "iPhone")],
)
@pytest.mark.parametrize("cased", [False, True])
def test_capitals_follow_the_typing_and_the_list(model_of, typed, shown, cased):
    letters = "abcdefghijklmnopqrstuvwxyz"
    keyboard = Keyboard(model_of(f"{letters}{letters.upper() * cased}' "), WORDS)
    assert words(keyboard, f"'{typed}")[0] == shown


def test_a_wrong_letter_follows_the_layout_in_any_alphabet(model_of):
    g, listed = model_of("абвгдежзийклмнопрстуфхцчшщъыьэюя "), ["кот", "кит", "Москва"]
    assert words(Keyboard(g, listed, layout="jcuken"), "это КЛТ")[0] == "КОТ"
    assert words(Keyboard(g, listed, layout="jcuken"), "это кмт")[0] == "кит"
    assert words(Keyboard(g, listed, layout="jcuken"), "моксв") == ["Москва"]
    adlam = {"𞤢": (0, 0), "𞤣": (1, 0), "𞤤": (5, 0), "𞤥": (6, 0)}
    keyboard = Keyboard(model_of("𞤢𞤣𞤤𞤥 "), ["𞤥𞤢𞤥𞤥", "𞤥𞤤𞤥𞤥"], layout=adlam)
    assert words(keyboard, "𞤃𞤣𞤥")[0] == "𞤃𞤢𞤥𞤥"


def test_a_tap_counts_by_where_it_lies(model_of):
    keyboard, keys = Keyboard(model_of(), ["cat's", "cut's"]), LAYOUTS["qwerty"]
    for meant, tap in ("cut's", (5.45, 0)), ("cat's", (0.9, 1)):
        typed, taps = (
            f"c{'y' if meant[1] == 'u' else 's'}t's",
            [keys["c"], tap, keys["t"], keys["s"]],
        )
        found = keyboard.suggest(typed, taps=taps)
        assert found[0].word == meant
        assert found[0].log_probability > keyboard.suggest(typed)[0].log_probability + 3
        assert keyboard.suggest(typed, taps=[*taps[:3], (9, 9), taps[3]]) == found


@pytest.mark.parametrize(
    ("listed", "blocked"), [("darn", "DARN"), ("Straße", "STRASSE"), ("οδος", "ΟΔΟΣ")]
)
def test_a_blocked_word_is_never_offered_but_can_be_typed(model_of, listed, blocked):
    near = listed[:-1] + "x"
    assert listed in words(Keyboard(model_of(), [listed, near, "of"]), listed[:3].lower())
    keyboard = Keyboard(model_of(), [listed, near, "of"], blocked=[blocked])
    keyboard.learn(f"of {listed} " * 50)
    for typed in ("", listed[:3], listed[:3].upper(), listed, f"of{listed}", f"{listed}of"):
        assert listed.casefold() not in " ".join(words(keyboard, f"of {typed}", 32)).casefold()
    assert keyboard.correct(f"of {listed}") == listed
    assert keyboard.correct(f"of {listed}{listed[-1]}") != listed


def test_a_phrase_raises_its_word_after_its_context_alone(model_of):
    lines = ["aa", "bb", "cc", "longword", "otherword", "aa\tlongword", "bb aa\totherword", ".\tcc"]
    keyboard = Keyboard(model_of(), lines)
    for text, first in ("cc AA, ", "longword"), ("bb aa ", "otherword"), ("aa. ", "cc"):
        assert keyboard.suggest(text)[0] == (first, pytest.approx(np.log(0.45), abs=0.1))
    assert dict(keyboard.suggest("aa bb ", 9))["longword"] < -4


def test_without_a_list_the_model_spells_the_words(trained, exported):
    keyboard = Keyboard(Generator(exported(trained, ".npz")))
    assert "statement" in words(keyboard, 'The "if" statem')
    assert keyboard.correct("This is the statemnet") == "statement"
    keyboard.learn("Žofia, Žofia")
    assert words(keyboard, "the ž")[0] == "Žofia"


@given(TEXTS, TEXTS)
def test_any_text_gets_listed_words_whatever_was_typed_before(keyboard, model_of, earlier, text):
    keyboard.suggest(earlier)
    keyboard.correct(text[: len(text) // 2])
    found = keyboard.suggest(text, 5)
    assert found == Keyboard(model_of(), WORDS).suggest(text, 5)
    assert [score for _, score in found] == sorted((score for _, score in found), reverse=True)
    offered = " ".join(word for word, _ in found).lower().replace("’", "'").split()
    assert set(offered) <= {word.lower() for word in WORDS}
    assert text.endswith(keyboard.last_word(text))


@pytest.mark.parametrize("lines", [False, True])
def test_the_model_reads_a_bounded_end_of_any_text(model_of, lines):
    g, text = model_of(lines=lines), "the window of the garden in London " * 10
    keyboard = Keyboard(g, WORDS)
    assert keyboard.suggest("then " * 10**6 + text) == keyboard.suggest(text)
    numbers = Memory.view(
        plan_memory(16, len(g.vocabulary))[0], keyboard._compiled.memory, "numbers"
    )
    assert CONTEXT // 4 < numbers[READ] <= CONTEXT + 1
    assert keyboard.suggest(text + "I ") != keyboard.suggest(text + "then I ")


def test_threads_take_turns(keyboard):
    texts = ["of the", "gar", "I wnid", "then lon"] * 100
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(keyboard.suggest, texts)) == list(map(keyboard.suggest, texts))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda k, g: k.suggest(b"the"), "not bytes"),
        (lambda k, g: k.suggest("the", 0), "n is 0"),
        (lambda k, g: k.suggest("the", taps=[(1, 1)]), "point for each letter"),
        (lambda k, g: k.correct("the", taps=[(1, 1)] * 4), "point for each letter"),
        (lambda k, g: k.correct("of", taps=[(1, 1), (np.nan, 1)]), "finite point"),
        (lambda k, g: k.correct("of", taps=[1, 2]), "pairs of numbers"),
        (lambda k, g: Keyboard("model.npz"), "Give Generator"),
        (lambda k, g: Keyboard(g, []), "list is empty"),
        (lambda k, g: Keyboard(g, "absent.words"), "cannot read absent.words"),
        (lambda k, g: Keyboard(g, ["a", "two words"]), "entry 2 of the words"),
        (lambda k, g: Keyboard(g, ["the\t1234"]), "no word and no phrase"),
        (lambda k, g: Keyboard(g, blocked=["two words"]), "not one word"),
        (lambda k, g: Keyboard(g, blocked=map(str, range(9000))), "no more words"),
        (lambda k, g: Keyboard(g, layout="dvorak"), "Choose qwerty"),
        (lambda k, g: Keyboard(g, layout={"ab": (0, 0)}), "not one character"),
        (lambda k, g: Keyboard(g, layout={"a": (np.inf, 0)}), "finite point"),
    ],
)
def test_a_mistake_is_named(keyboard, model_of, call, message):
    with pytest.raises(CharLSTMError, match=message):
        call(keyboard, model_of())
    assert words(keyboard, "gard")[0] == "garden"


def test_another_engine_is_refused(exported, untrained):
    with pytest.raises(CharLSTMError, match="needs the native engine"):
        Keyboard(Generator(exported(untrained(), ".npz"), engine="numpy"))
