from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from export.parity import check_parity
from export.quantize.gptq import round_gptq
from export.quantize.packing import pack, round_to_nearest
from export.quantize.sensitivity import CalibrationStats
from export.spec import ExportSpec
from runtime import Generator
from runtime.model.packed import PAIR_LIMIT
from train.checkpoint import Checkpoint

MATRICES = arrays(
    np.float32, array_shapes(min_dims=2, max_dims=2), elements=st.floats(-99, 99, width=32)
)


@given(MATRICES, st.sampled_from([8, 4]))
def test_rounding_is_within_half_a_step_and_cannot_saturate(matrix, bits):
    dense = round_to_nearest(matrix, np.ones(len(matrix), np.float32), bits)
    values = dense.values.astype(int)
    assert dense.values.dtype == np.int8
    assert np.abs(values).max() < 2 ** (bits - 1)
    assert np.abs(values[:, 1:] + values[:, :-1]).max(initial=0) <= PAIR_LIMIT
    assert (np.abs(dense.real() - matrix) <= 0.5001 * dense.scale[:, None]).all()
    assert (dense.scale <= np.abs(matrix).max(1) / (63 if bits == 8 else 6.99) + 1e-4).all()


def test_feedback_along_rows_and_down_columns_each_lower_the_error_on_unseen_steps():
    random = np.random.default_rng(0)

    def correlated(size):
        mixing = random.normal(size=(size, size)) / np.arange(1, size + 1)[:, None]
        return (random.normal(size=(2, 2000, size)) @ mixing).astype("f4")

    matrix = random.normal(size=(40, 70)).astype("f4")
    inputs, gradients = correlated(70) + 1, correlated(40)
    stats = CalibrationStats.empty(40, 70)
    stats.add(inputs[0], gradients[0])

    def error(dense):
        outputs = inputs[1] @ (dense.real() - matrix).T + dense.bias
        return np.square((outputs * gradients[1]).sum(1)).mean()

    nearest = round_to_nearest(matrix, np.zeros(40, "f4"), 4)
    along_rows = round_gptq(matrix, nearest, replace(stats, gradient_products=None))
    both = round_gptq(matrix, nearest, stats)
    assert -8 <= both.values.min() < both.values.max() <= 7
    assert 20 * error(both) < 10 * error(along_rows) < error(nearest)


@pytest.mark.parametrize(
    ("precision", "activations", "within"),
    [("float32", "float", 1e-5), ("int8", "float", 0.1), ("int8", "int8", 0.1)],
)
@pytest.mark.parametrize(("characters", "embedding"), [(8, 40), (8, 0), (200, 4), (200, 0)])
def test_every_form_of_the_first_layer_keeps_the_scores(
    untrained, characters, embedding, precision, activations, within
):
    """StepErrors allows what `pack` loses, so `pack` itself is held to a fixed bound here."""
    checkpoint = Checkpoint.load(untrained((10, 10), characters, embedding))
    packed = pack(checkpoint.weights, ExportSpec("", precision, activations))
    assert packed.folded == (activations == "float" and embedding != 4)
    exact, stored = (
        Generator.from_weights(weights, checkpoint.alphabet)
        for weights in (checkpoint.weights, packed.unpack())
    )
    text = exact.generate(length=200, seed=0, temperature=2)
    np.testing.assert_allclose(stored.score(text), exact.score(text), atol=within)


def test_int8_logits_are_shifted_where_that_makes_their_steps_finer(exported, untrained, tmp_path):
    checkpoint = Checkpoint.load(untrained((24,), 300, gain=0.8))
    checkpoint.weights.output[:] += 20  # moves all of a step's logits alike, and far
    Checkpoint(checkpoint.weights, checkpoint.alphabet).save(path := tmp_path / "wandering.pt")
    file = exported(path, ".tflite", "int8", "int8")
    ranges = Generator(file).manifest.ranges
    assert ranges.shifted
    assert ranges.logits[1] - ranges.logits[0] < 12
    (verdict,) = check_parity(path, file, length=500)
    assert verdict.failures == []
