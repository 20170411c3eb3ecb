"""The shipped English model and its word list, as a keyboard's user meets them."""

import re
from pathlib import Path

import pytest

from runtime.keyboard.layouts import LAYOUTS

ARTIFACTS = Path(__file__).parents[2] / "artifacts"
LIST = (ARTIFACTS / "english.words").read_text("utf-8")


def words(keyboard, text, n=3, **options):
    return [word for word, _ in keyboard.suggest(text, n, **options)]


def test_the_model_and_its_list_fit_their_size_and_hold_no_digit(exported):
    model = exported(ARTIFACTS / "english.pt", ".npz", "int4")
    assert model.stat().st_size + len(LIST.encode()) <= 1_100_000
    assert not re.search(r"\d", LIST)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("I saw teh", "the"),
        ("that is becuase", "because"),
        ("see you tomprrow", "tomorrow"),
        ("have a good mornng", "morning"),
        ("have a good mornning", "morning"),
        ("I dont", "don't"),
        ("I think that'", "that's"),
        ("it was one ofthe", "of the"),
        ("you and i", "I"),
        ("I have been to london", "London"),
        ("Hello! Waht", "What"),
        ("THANK YUO", "YOU"),
    ],
)
def test_a_slip_is_mended(english, text, meant):
    keyboard = english()
    assert keyboard.correct(text) == meant
    assert meant in words(keyboard, text)


@pytest.mark.parametrize(
    "text",
    [
        *(f"Dinner with {name}" for name in ("Siobhan", "Niamh", "Xiomara", "Tham", "krzysztof")),
        *("Oluwaseun", "fill in the form", "I don’t", "it was a café", "привет", "I have 2"),
        *("see you b4", "ask @teh", "the dogs'", "say 'do it'", "x" * 33, "y" * 5000, "all done "),
    ],
    ids=lambda text: text[:24],
)
def test_a_right_word_is_left_alone(english, text):
    assert english().correct(text) == re.split("[ @]", text)[-1]


def test_completions_and_corrections_come_together_and_junk_does_not(english):
    keyboard = english()
    assert words(keyboard, "Thank ")[0] == "you"
    assert words(keyboard, "See you tomprr")[0] == "tomorrow"
    assert words(keyboard, "I don’")[0] == "don’t"
    assert words(keyboard, "I like xqzjxq") == words(keyboard, "call 555") == []


def test_taps_decide_between_neighbours(english):
    keyboard, keys = english(), LAYOUTS["qwerty"]
    assert keyboard.correct("I saw teh", taps=[(4.1, 0.2), (2.3, 0.1), (5.4, 0.8)]) == "the"
    for x, meant in (7.45, "dog"), (6.55, "dig"):
        assert keyboard.correct("I love my dig", taps=[keys["d"], (x, 0), keys["g"]]) == meant


def test_a_name_typed_twice_is_offered_within_three_letters(english):
    keyboard = english()
    for name in ("Siobhan", "Marisol", "Constanza", "Thaddeus"):
        assert name not in words(keyboard, f"ask {name[:3].lower()}")
        keyboard.learn(f"I had dinner with {name}. Tell {name} that I said hello.")
        assert name in words(keyboard, f"ask {name[:3].lower()}")
