"""What a teacher hands to its student, compared with the reference step."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy

from runtime.model import reference
from runtime.model.alphabet import UNKNOWN, Alphabet
from train.checkpoint import Checkpoint
from train.data.batches import Batch
from train.distillation.teacher import Teacher
from train.network.initial import random_weights
from train.network.model import CharLSTM
from train.network.sizing import Shape
from train.network.soft_targets import SoftTargets
from train.recipe import Recipe
from train.run.hardware import Hardware

CORPUS_ROWS = 2


def random_teacher(alphabet, shape=Shape((12, 7), 5)):  # noqa: B008
    weights = random_weights(shape, len(alphabet), seed=1)
    return Checkpoint(replace(weights, output=8 * weights.output), alphabet)


def taught(model, student, text, windows=2, written_rows=3, bf16=False):
    """Tokens, targets, resets, probabilities and weights, each [time, rows, ...], and the mask."""
    hardware = Hardware(torch.device("cpu"), bf16)
    teacher = Teacher(model, student, CORPUS_ROWS, Recipe(written_rows=written_rows), hardware)
    tokens = torch.from_numpy(student.encode("\n" + text)).long()[:, None].repeat(1, CORPUS_ROWS)
    resets = tokens[:-1] == (-1 if student.reset is None else student.reset)
    resets[0] = True
    parts = []
    for seed, steps in enumerate(torch.arange(len(text)).chunk(windows)):
        batch, soft = teacher.teach(Batch(tokens[:-1], tokens[1:], resets).part(steps), seed)
        parts.append([*batch, *(x.unflatten(0, batch.tokens.shape) for x in soft[:2])])
    return *(torch.cat(part).numpy() for part in zip(*parts, strict=True)), soft.mask.numpy()


@given(
    order=st.permutations("abc \n"),
    has_unknown=st.booleans(),
    has_start=st.booleans(),
    widths=st.lists(st.integers(1, 20), min_size=1, max_size=3).map(tuple),
    embedding=st.integers(0, 6),
)
def test_targets_are_the_teachers_predictions_in_any_token_order(
    order, has_unknown, has_start, widths, embedding
):
    characters = (*order, *[UNKNOWN] * has_unknown)
    own = Alphabet(characters, order.index("\n") if has_start else None, 5 if has_unknown else None)
    model, student = random_teacher(own, Shape(widths, embedding)), Alphabet.of("abc Z")
    tokens, targets, resets, probabilities, weights, mask = taught(
        model, student, "ab Zc\nca b" * 2
    )

    known = student.encode("".join(order))
    assert set(np.flatnonzero(mask == 0)) == set(known)
    h, c = np.zeros((2, tokens.shape[1], sum(widths)), np.float32)
    substitute = UNKNOWN if has_unknown else " "
    for t, column in enumerate(tokens):
        read = own.encode(student.decode(column).replace("Z", substitute))
        read[resets[t]] = own.encode("\n" if has_start else substitute)
        h[resets[t]] = c[resets[t]] = 0
        logits, h, c = reference.step(model.weights, read, h, c)
        expected = np.exp(reference.log_softmax(logits[:, :5]))
        np.testing.assert_allclose(probabilities[t][:, known], expected, atol=1e-4)
    np.testing.assert_array_equal(tokens[1:][~resets[1:]], targets[:-1][~resets[1:]])
    assert (weights[:, CORPUS_ROWS:] == 1).all()
    assert weights[:5, 0].tolist() == [0.5, 0.5, 0.5, 0, 0.5]  # the teacher lacks Z


@pytest.mark.parametrize("bf16", [False, True])
def test_written_text_is_drawn_from_the_teachers_distributions(bf16):
    alphabet = Alphabet.of("abcdef")
    results = taught(random_teacher(alphabet), alphabet, "abc" * 50, written_rows=64, bf16=bf16)
    _, targets, _, probabilities, _ = (part[:, CORPUS_ROWS:] for part in results[:-1])
    shares = np.bincount(targets.ravel(), minlength=len(alphabet)) / targets.size
    np.testing.assert_allclose(shares, probabilities.mean((0, 1)), atol=0.015)
    assert shares[alphabet.unknown] == 0
    drawn = np.take_along_axis(probabilities, targets[..., None], 2)
    assert drawn.mean() == pytest.approx((probabilities**2).sum(2).mean(), abs=0.015)


def test_written_lines_start_from_a_zero_state_and_are_never_empty():
    student = Alphabet.of("ab", lines=True)
    model = random_teacher(Alphabet.of("ab"))
    tokens, targets, resets, probabilities, *_ = taught(model, student, "ab\nb\n" * 20)
    np.testing.assert_array_equal(resets, tokens == student.reset)
    assert resets[1:, CORPUS_ROWS:].any()
    assert not (targets[resets] == student.reset).any()
    assert np.ptp(probabilities[resets], axis=0).max() < 1e-6


def test_characters_beyond_the_students_vocabulary_add_up_as_the_unknown_one():
    whole, cut = Alphabet.of("abcd"), Alphabet.of("ab")
    model = random_teacher(whole)
    full, summed = (taught(model, student, "abba")[3] for student in (whole, cut))
    dropped = full[..., whole.encode("cd")].sum(2)
    np.testing.assert_allclose(summed[..., cut.unknown], dropped, atol=1e-6)


@pytest.mark.parametrize("vocabulary", [9, 6000])
def test_the_loss_mixes_both_targets_and_spares_characters_that_the_teacher_lacks(vocabulary):
    torch.manual_seed(0)
    model = CharLSTM(random_weights(Shape((8,), 8), vocabulary, seed=0))
    top, targets = torch.randn(400, 8), torch.randint(vocabulary, (400,))
    known = torch.randn(400, vocabulary - 1).softmax(1)
    mask = torch.tensor([0] * (vocabulary - 1) + [-1e4])

    def loss(weight):
        probabilities = torch.nn.functional.pad(known, (0, 1))
        soft = SoftTargets(probabilities, torch.full((400,), weight), mask)
        return soft.loss(model, top, targets, torch.float32) / 400

    logits = model.predict(top)
    expected = 0.3 * cross_entropy(logits[:, :-1], known) + 0.7 * cross_entropy(logits, targets)
    assert loss(0.3).item() == pytest.approx(expected.item(), abs=1e-4)
    loss(1.0).backward()
    assert model.output_bias.grad[-1] == 0
