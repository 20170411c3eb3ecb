import contextlib
import itertools

from hypothesis import example, given, settings
from hypothesis import strategies as st

from export.pipeline import candidates_for
from export.spec import SHERPA, choose_spec, fused_spec, targets
from export.tflite import export_tflite
from runtime.errors import InputError
from runtime.model.alphabet import Alphabet
from runtime.model.manifest import ACTIVATIONS
from train.checkpoint import Checkpoint
from train.network.initial import random_weights
from train.network.sizing import Shape, choose_shape, parse_size
from train.options import TrainingOptions


def test_sizes_are_read_in_decimal_and_binary_units():
    sizes = ["100kB", "1.5 MB", "64KiB", "30000"]
    assert list(map(parse_size, sizes)) == [100_000, 1_500_000, 65_536, 30_000]


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(2, 3000), st.integers(300_000, 3_000_000))
def test_the_chosen_shape_uses_most_of_the_bytes(vocabulary, size):
    shape = choose_shape(TrainingOptions(size=size), vocabulary)
    assert 0.7 * size < shape.int8_bytes(vocabulary) <= size
    assert len(shape.widths) == 1 or all(width % 16 == 0 for width in shape.widths)
    weights = random_weights(shape, vocabulary, seed=0)
    stored = sum(array.size for array in weights.arrays().values())
    unused = sum(int((matrix == 0).sum()) for matrix in (weights.embedding, weights.output))
    assert shape.parameters(vocabulary) == stored - unused


INT8_RECIPES = [fused_spec("int8")]
for suffix in (".onnx", ".tflite", ".npz"):
    for target, activations in itertools.product([None, *targets(suffix)], ACTIVATIONS):
        with contextlib.suppress(InputError):
            if target != SHERPA:  # that file also holds the recognizer's tokens
                INT8_RECIPES.append(choose_spec(suffix, "int8", activations, target))


@settings(max_examples=3)
@given(st.integers(3, 800), st.integers(0, 150_000))
@example(66, 128 * 1024 - Shape((8,), 8).int8_bytes(66))
def test_every_int8_export_fits(vocabulary, room):
    size = Shape((8,), 8).int8_bytes(vocabulary) + room
    # These characters take four bytes each, the most that a manifest can need.
    alphabet = Alphabet.of(chr(0x20000 + number) for number in range(vocabulary - 2))
    weights = random_weights(
        choose_shape(TrainingOptions(size=size), vocabulary), vocabulary, seed=0
    )
    checkpoint = Checkpoint(weights, alphabet)
    text = "".join(alphabet.characters)
    sizes = [
        len(next(candidates_for(checkpoint, recipe, text)).to_bytes()) for recipe in INT8_RECIPES
    ]
    assert size / 2 < max(sizes) <= size


def test_a_model_trained_for_128_kib_fits_a_microcontroller(train_small, prose_file, tmp_path):
    size = parse_size("128KiB")
    train_small(prose_file, tmp_path / "m.pt", size=size, hidden=None, layers=None, steps=1)
    assert 0.8 * size < export_tflite(tmp_path / "m.pt", target="micro").stat().st_size <= size
