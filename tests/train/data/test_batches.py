from collections import Counter
from contextlib import closing

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from runtime.model.alphabet import Alphabet
from train.data.batches import Batches
from train.data.paged_text import PagedText
from train.recipe import Recipe


def read_batches(text, epochs, lines=False, **recipe):
    alphabet = Alphabet.of(text, lines)
    with closing(PagedText()) as paged_text:
        paged_text.append(text)
        batches = Batches(paged_text, alphabet, Recipe(**recipe), seed=0)
        taken = []
        while batches.characters <= epochs * len(text):
            taken.append(batches.take(8 + len(taken) % 25))
    return alphabet, *(torch.cat(part) for part in zip(*taken, strict=True))


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(1, 3000), st.integers(2, 400))
def test_every_character_is_a_target_about_equally_often_after_its_predecessor(length, line):
    text = "".join(chr(0x4E00 + n) if (n + 1) % line else "\n" for n in range(length))
    alphabet, tokens, targets, resets = read_batches(text, 8, unknown_share=0)
    counts = Counter(alphabet.decode(targets.flatten()).replace("\n", ""))
    assert set(counts) == set(text) - {"\n"}
    assert max(counts.values()) - min(counts.values()) <= tokens.shape[1]
    pairs = zip(alphabet.decode(tokens[~resets]), alphabet.decode(targets[~resets]), strict=True)
    assert set(pairs) <= set(zip("\n" + text, text, strict=False))


def test_zero_states_meet_the_start_token_even_without_line_breaks(prose):
    for text in (prose, prose.replace("\n", " ")):
        alphabet, tokens, _, resets = read_batches(text, 5)
        assert 10 < resets.sum() < resets.numel() / 100
        assert (tokens[resets] == alphabet.start).all()


def test_line_mode_zeroes_the_state_before_every_line_and_nowhere_else(prose):
    alphabet, tokens, _, resets = read_batches(prose + "\n", 2, lines=True, unknown_share=0.2)
    assert torch.equal(resets, tokens == alphabet.reset)
    assert abs(resets.float().mean() - prose.count("\n") / len(prose)) < 0.002


def test_the_unknown_character_is_read_but_never_a_target(prose):
    alphabet, tokens, targets, _ = read_batches(prose, 2)
    assert 0 < (tokens == alphabet.unknown).float().mean() < 0.01
    assert not (targets == alphabet.unknown).any()
