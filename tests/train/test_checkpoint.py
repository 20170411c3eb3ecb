import contextlib
import io
import os
import tracemalloc
import zipfile

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from export.samples import float_generator
from runtime.errors import ModelError
from train.checkpoint import Checkpoint


@pytest.fixture
def good(untrained):
    return untrained(widths=(2,), characters=4, embedding=2)


@pytest.fixture
def load(tmp_path):
    def load(content):
        (tmp_path / "odd.pt").write_bytes(content)
        return Checkpoint.load(tmp_path / "odd.pt")

    return load


def resaved(path, **changes):
    """With other content, under right CRCs."""
    torch.save(torch.load(path) | changes, content := io.BytesIO())
    return content.getvalue()


def rezipped(path, ending, change, compression=zipfile.ZIP_STORED):
    """With the bytes of one entry changed, under a right CRC."""
    content = io.BytesIO()
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(content, "w", compression) as target:
        for name in source.namelist():
            entry = source.read(name)
            target.writestr(name, change(entry) if name.endswith(ending) else entry)
    return content.getvalue()


def flipped(content, at, bits=1):
    return content[:at] + bytes([content[at] ^ bits]) + content[at + 1 :]


def test_a_changed_or_lost_byte_is_refused_or_changes_nothing(good, load):
    content, model_id = good.read_bytes(), Checkpoint.load(good).model_id
    for at in range(0, len(content), 11):
        with pytest.raises(ModelError):
            load(content[:at])
        with contextlib.suppress(ModelError):
            assert load(flipped(content, at)).model_id == model_id


def test_a_changed_weight_is_caught_even_under_a_right_crc(good, load):
    assert load(rezipped(good, "data/1", bytes)).model_id
    with pytest.raises(ModelError, match="its weights changed"):
        load(rezipped(good, "data/1", lambda entry: flipped(entry, 0)))


def test_a_changed_byte_of_the_resume_state_is_caught(good, load):
    moments = torch.arange(100.0)
    content = resaved(good, training={"moments": moments})
    assert load(content).training["moments"].equal(moments)
    with pytest.raises(ModelError):
        load(flipped(content, content.index(moments.numpy().tobytes()) + 50))


def test_a_later_version_says_so(good, load):
    with pytest.raises(ModelError, match=r"version 3.*Upgrade"):
        load(resaved(good, version=3, weights="in another form"))


@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
@settings(max_examples=300)
@given(at=st.integers(0, 10**6), bits=st.integers(1, 255))
def test_a_damaged_pickle_is_refused_or_changes_nothing(good, load, at, bits):
    content = rezipped(good, "data.pkl", lambda entry: flipped(entry, at % len(entry), bits))
    with contextlib.suppress(ModelError):
        assert load(content).model_id == Checkpoint.load(good).model_id


TENSORS = st.builds(
    lambda shape, kind: torch.ones(shape, dtype=kind),
    st.lists(st.integers(0, 8), max_size=3),
    st.sampled_from([torch.float32, torch.float64, torch.bfloat16, torch.int64, torch.bool]),
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=2) | TENSORS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=5,
)


@settings(max_examples=300)
@given(data=st.data(), value=VALUES)
def test_any_value_in_any_place_runs_or_gives_our_error(good, load, data, value):
    stored = torch.load(good)
    owner = data.draw(st.sampled_from([stored, stored["weights"], stored["vocabulary"]]))
    owner[data.draw(st.sampled_from(list(owner) if isinstance(owner, dict) else [0, 1]))] = value
    with contextlib.suppress(ModelError):
        assert len(float_generator(load(resaved(good, **stored))).generate(length=3)) == 3


class Call:
    """Unpickles as a call."""

    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def test_a_pickle_runs_no_code(good, load, tmp_path):
    with pytest.raises(ModelError):
        load(resaved(good, training=Call(os.mkdir, str(tmp_path / "ran"))))
    assert not (tmp_path / "ran").exists()


def doubled(times):
    return ["x"] if times == 0 else [doubled(times - 1)] * 2


def circular():
    (items := []).append(items)
    return items


def vast_model(path, width=4096):
    shapes = {"layer0.input": (4 * width, 2), "layer0.recurrent": (4 * width, width)}
    shapes |= {"layer0.bias": (4 * width,), "output": (4, width)}
    vast = {name: torch.zeros(1).expand(shape) for name, shape in shapes.items()}
    return resaved(path, weights=torch.load(path)["weights"] | vast)


SWELLING = {
    "weights": vast_model,
    "resume state": lambda path: resaved(path, training={"h": torch.zeros(1).expand(10**10)}),
    "bytearray": lambda path: resaved(path, training={"x": Call(bytearray, 10**8)}),
    "lists": lambda path: resaved(path, vocabulary=doubled(24)),
    "circle": lambda path: resaved(path, training={"x": circular()}),
    "zip": lambda path: rezipped(path, "data/1", lambda _: bytes(10**7), zipfile.ZIP_DEFLATED),
}


@pytest.mark.parametrize("kind", SWELLING)
def test_a_small_file_cannot_take_much_memory(good, load, kind):
    content = SWELLING[kind](good)
    tracemalloc.start()
    try:
        with pytest.raises(ModelError, match="not a whole charlstm checkpoint"):
            load(content)
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()
