import contextlib
import io
import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from export.formats.npz import append_archive
from runtime import Generator
from runtime.errors import ModelError
from runtime.model import known_answers
from runtime.model.model_file import ModelFile, digest
from runtime.model.packed import Packed

SUFFIXES = [".onnx", ".tflite", ".npz"]


@pytest.fixture(params=SUFFIXES)
def good(request, exported, untrained):
    return exported(untrained(), request.param, "int8")


def opened(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    return Generator(tmp_path / name)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ModelError, match=r"cannot read .*absent\.onnx"):
        Generator(tmp_path / "absent.onnx")


def test_a_checkpoint_is_sent_to_export(untrained):
    with pytest.raises(ModelError, match="export it first"):
        Generator(untrained())


@pytest.mark.parametrize("kept", [0, 0.5, 0.9999])
def test_a_truncated_file_is_refused(good, tmp_path, kept):
    content = good.read_bytes()
    with pytest.raises(ModelError, match=r"cut short|damaged"):
        opened(tmp_path, good.name, content[: int(len(content) * kept)])


def test_a_file_of_another_format_is_refused(good, tmp_path):
    for suffix in set(SUFFIXES) - {good.suffix}:
        with pytest.raises(ModelError):
            opened(tmp_path, f"renamed{suffix}", good.read_bytes())


def test_someone_elses_arrays_are_refused(tmp_path):
    np.savez(tmp_path / "other.npz", weights=np.ones(3))
    with pytest.raises(ModelError, match="no readable charlstm manifest"):
        Generator(tmp_path / "other.npz")


def test_no_changed_byte_goes_unnoticed_unless_it_means_nothing(good):
    content = good.read_bytes()
    original = ModelFile.parse(content, good.suffix, "model")
    zip_bookkeeping = content.rfind(b"PK\3\4") if good.suffix != ".onnx" else len(content)
    for at in range(0, len(content), 3):
        damaged = content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]
        with contextlib.suppress(ModelError):
            assert ModelFile.parse(damaged, good.suffix, "model").manifest == original.manifest
            assert at >= zip_bookkeeping


def test_a_later_format_version_says_so(exported, untrained, tmp_path):
    content = exported(untrained(), ".onnx").read_bytes().replace(b'"version":1', b'"version":3')
    with pytest.raises(ModelError, match=r"version 3.*Upgrade"):
        opened(tmp_path, "later.onnx", content)


def sealed_npz(arrays, manifest):
    entries = {}
    for name, array in arrays.items():
        np.save(entry := io.BytesIO(), array)
        entries[f"{name}.npy"] = entry.getvalue()
    blank = replace(manifest, digest="0" * 64)
    sealed = replace(blank, digest=digest(append_archive(b"", entries, blank), ".npz"))
    return append_archive(b"", entries, sealed)


SPOILERS = [
    lambda a: a[1:],
    lambda a: a[..., 1:],
    lambda a: a[None],
    lambda a: np.concatenate([a, a], -1),
    lambda a: a.astype(np.float64),
    lambda a: a.astype(object),
    lambda a: np.full(a.shape, np.nan, np.float32),
    lambda a: a[:0],
]


@settings(max_examples=150)
@given(data=st.data(), precision=st.sampled_from(["float32", "int8", "int4"]))
def test_inconsistent_arrays_never_reach_the_kernel(exported, untrained, tmp_path, data, precision):
    file = ModelFile.read(exported(untrained(), ".npz", precision))
    arrays = Packed.from_npz(file).arrays()
    name = data.draw(st.sampled_from(sorted(arrays)))
    arrays[name] = data.draw(st.sampled_from(SPOILERS))(arrays[name])
    with pytest.raises(ModelError, match="do not fit"):
        opened(tmp_path, "spoiled.npz", sealed_npz(arrays, file.manifest))


def test_weights_that_would_saturate_on_some_cpus_are_refused(exported, untrained, tmp_path):
    file = ModelFile.read(exported(untrained(), ".npz", "int8"))
    arrays = Packed.from_npz(file).arrays()
    assert opened(tmp_path, "same.npz", sealed_npz(arrays, file.manifest)).generate(length=3)
    arrays["layer1"][0, :2] = 100
    with pytest.raises(ModelError, match="layer1"):
        opened(tmp_path, "spoiled.npz", sealed_npz(arrays, file.manifest))


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3),
)


@settings(max_examples=300)
@given(data=st.data(), value=JSON)
def test_any_manifest_with_a_right_digest_runs_or_gives_our_error(
    exported, untrained, tmp_path, data, value
):
    file = ModelFile.read(exported(untrained(), ".onnx"))
    fields = replace(file.manifest, digest="0" * 64).fields()
    owner = data.draw(st.sampled_from([fields, fields["known_answers"]]))
    owner[data.draw(st.sampled_from(sorted(set(owner) - {"format", "digest"})))] = value
    body = file.content[: file.content.rindex(b'{"format"')]
    room = len(file.content) - len(body)
    content = body + json.dumps(fields, ensure_ascii=False, separators=",:").encode().ljust(room)
    content = content.replace(b"0" * 64, digest(content, ".onnx").encode())
    with contextlib.suppress(ModelError):
        g = opened(tmp_path, "odd.onnx", content)
        assert len(g.generate(length=5, stop=())) == 5
        error, tolerance = known_answers.deviation(g.engine.step, g.manifest)
        assert (error <= tolerance) in (True, False)
