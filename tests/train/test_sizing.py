import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from export.native import export_native
from export.onnx import export_onnx
from export.tflite import export_tflite
from train.initial import random_weights
from train.options import Options
from train.sizing import choose_shape, parse_size


def test_sizes_are_read_in_decimal_and_binary_units():
    sizes = ["100kB", "1.5 MB", "64KiB", "30000"]
    assert list(map(parse_size, sizes)) == [100_000, 1_500_000, 65_536, 30_000]


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(2, 3000), st.integers(300_000, 3_000_000))
def test_the_chosen_shape_uses_most_of_the_bytes(vocabulary, size):
    shape = choose_shape(Options(size=size), vocabulary)
    assert 0.7 * size < shape.int8_bytes(vocabulary) <= size
    arrays = random_weights(shape, vocabulary, seed=0).arrays().values()
    assert shape.parameters(vocabulary) == sum(array.size for array in arrays)


@pytest.mark.parametrize(("vocabulary", "size"), [(60, 30_000), (60, 100_000), (1500, 200_000)])
def test_every_int8_export_fits(train_small, tmp_path, vocabulary, size):
    # These characters take four bytes each, the most that a manifest can need.
    text = "".join(chr(0x20000 + number) for number in range(vocabulary))
    (tmp_path / "a").write_text(text * 3, "utf-8")
    train_small(tmp_path / "a", tmp_path / "m.pt", size=size, hidden=None, layers=None, steps=1)
    for export in (export_tflite, export_onnx, export_native):
        assert size / 2 < export(tmp_path / "m.pt", precision="int8").stat().st_size <= size
