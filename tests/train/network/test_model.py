import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy

from runtime.model import reference
from train.data.batches import Batch
from train.network.initial import random_weights
from train.network.model import CharLSTM
from train.network.sizing import Shape
from train.network.window import WindowLoss

VOCABULARY = 11
shapes = st.builds(
    Shape, st.lists(st.integers(1, 40), min_size=1, max_size=3).map(tuple), st.integers(0, 9)
)
quick = settings(max_examples=15, derandomize=True, deadline=None)


def random_model(shape):
    model = CharLSTM(random_weights(shape, VOCABULARY, seed=1))
    generator = torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        if parameter.requires_grad:  # biases start at zero, which would hide a wrong gate order
            parameter.data += 0.2 * torch.randn(parameter.shape, generator=generator)
    return model


def random_window(model, time=7, rows=3):
    generator = torch.Generator().manual_seed(0)
    tokens, targets = torch.randint(VOCABULARY, (2, time, rows), generator=generator)
    resets = torch.rand(time, rows, generator=generator) < 0.2
    h, c = torch.randn(2, rows, sum(model.widths), generator=generator)
    return Batch(tokens, targets, resets), (h.tanh(), 3 * c)


def stepwise_loss(model, batch, state):
    total, (h, c) = 0, state
    for tokens, targets, resets in zip(*batch, strict=True):
        logits, h, c = model(tokens[None], h * ~resets[:, None], c * ~resets[:, None])
        total += cross_entropy(logits[0], targets, reduction="sum")
    return total, (h.detach(), c.detach())


def with_gradients(model, loss, state):
    learned = [parameter for parameter in model.parameters() if parameter.requires_grad]
    return [loss.detach(), *state, *torch.autograd.grad(loss, learned)]


@quick
@given(shapes)
def test_weights_survive_the_round_trip(shape):
    weights = random_model(shape).weights()
    np.testing.assert_equal(CharLSTM(weights).weights().arrays(), weights.arrays())


@quick
@given(shapes)
def test_the_whole_sequence_model_equals_the_reference_step(shape):
    model = random_model(shape)
    batch, state = random_window(model)
    with torch.no_grad():
        logits, *last = model(batch.tokens, *state)
    h, c = (part.numpy() for part in state)
    for tokens, expected in zip(batch.tokens.numpy(), logits, strict=True):
        stepped, h, c = reference.step(model.weights(), tokens, h, c)
        np.testing.assert_allclose(stepped, expected, atol=1e-4)
    np.testing.assert_allclose([h, c], last, atol=1e-4)


@pytest.mark.parametrize("use_nn_lstm", [False, True])
@quick
@given(shapes)
def test_the_training_pass_has_the_gradients_of_torch_lstm(use_nn_lstm, shape):
    model = random_model(shape)
    window = random_window(model)
    assert window[0].resets[1:].any()
    ours = with_gradients(model, *WindowLoss(model, use_nn_lstm=use_nn_lstm)(*window))
    theirs = with_gradients(model, *stepwise_loss(model, *window))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


def test_the_nn_lstm_pass_calls_each_layer_once_however_many_lines_begin():
    model, calls = random_model(Shape((12, 9), 5)), []
    for layer in model.layers:
        layer.register_forward_hook(lambda layer, *_: calls.append(layer))
    WindowLoss(model, use_nn_lstm=True)(*random_window(model, time=96, rows=32))
    assert calls == list(model.layers)


def test_both_passes_drop_the_same_things():
    model = random_model(Shape((12, 9), 5))
    window = random_window(model)
    results = []
    for use_nn_lstm in (False, True):
        torch.manual_seed(0)
        results.append(
            with_gradients(model, *WindowLoss(model, use_nn_lstm=use_nn_lstm)(*window, (0.3, 0.3)))
        )
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
    assert abs(results[0][0] - WindowLoss(model)(*window)[0]) > 0.01


@pytest.mark.parametrize("embedding", [0, 8])
def test_bf16_rounds_the_products_and_keeps_float_states(embedding):
    model = random_model(Shape((16, 24), embedding))
    window = random_window(model)
    rounded = with_gradients(model, *WindowLoss(model, bf16=True)(*window))
    exact = with_gradients(model, *WindowLoss(model)(*window))
    for ours, theirs in zip(rounded, exact, strict=True):
        assert ours.dtype == torch.float32
        assert 0 < (ours - theirs).norm() < 0.02 * theirs.norm()
