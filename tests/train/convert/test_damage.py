import json
import random
import zipfile
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from torch import nn

from runtime.errors import ModelError
from train.convert.readers import hdf5, keras_file
from train.convert.reading import read_model

KERAS_2 = Path(__file__).with_name("keras2")


def torch_file(path, zipped):
    torch.manual_seed(0)
    model = nn.ModuleList([nn.Embedding(7, 3), nn.LSTM(3, 4), nn.Linear(4, 7)])
    stored = {
        "model": model.state_dict(),
        "chars": np.array(list("abcdefg")),
        "loss": np.float32(2),
    }
    torch.save(stored, path, _use_new_zipfile_serialization=zipped)
    return path


def damaged(data, seed, changes=1):
    chance = random.Random(seed)
    if seed % 5 == 0:
        return data[: chance.randrange(len(data))]
    changed = bytearray(data)
    for _ in range(changes):
        changed[chance.randrange(len(data))] ^= chance.randrange(1, 256)
    return bytes(changed)


def survivors(original, path, seeds, changes=1):
    """What still reads after damage. Any error but ours fails the test."""
    data, sources = original.read_bytes(), []
    for seed in seeds:
        path.write_bytes(damaged(data, seed, changes))
        with suppress(ModelError):
            sources.append(read_model(path))
    assert len(sources) < len(seeds)
    return sources


@pytest.mark.parametrize(("framework", "trials"), [("keras", 40), ("torch", 200)])
def test_a_damaged_archive_is_refused_or_reads_the_same(framework, trials, tmp_path):
    original = KERAS_2 / "tutorial-2-22.keras"
    if framework == "torch":
        original = torch_file(tmp_path / "m.pt", zipped=True)
    expected = read_model(original).weights.arrays()
    for source in survivors(original, tmp_path / "damaged", range(trials)):
        np.testing.assert_equal(source.weights.arrays(), expected)


def test_a_tensor_marked_as_a_folder_is_refused(tmp_path):
    data = bytearray(torch_file(tmp_path / "m.pt", zipped=True).read_bytes())
    data[data.rindex(b"m/data/1") - 8] |= 0x10  # its attributes, which no checksum covers
    (tmp_path / "m.pt").write_bytes(data)
    with pytest.raises(ModelError, match="marked as a folder"):
        read_model(tmp_path / "m.pt")


def test_damaged_files_without_checksums_give_only_our_error(tmp_path, monkeypatch):
    monkeypatch.setattr(hdf5, "TIMEOUT_SECONDS", 2)
    survivors(torch_file(tmp_path / "m.pt", zipped=False), tmp_path / "damaged", range(200))
    # In the HDF5 library of h5py 3.14, seed 71 is a crash and seed 298 an endless loop.
    seeds = [*range(5), 71, 298]
    survivors(KERAS_2 / "tutorial-2-22.h5", tmp_path / "damaged", seeds, changes=6)


def places(node):
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from places(node[key])


def test_any_value_in_a_description_is_refused_or_harmless(tmp_path, monkeypatch):
    with zipfile.ZipFile(KERAS_2 / "stateful-2-22.keras") as archive:
        text, weights = archive.read("config.json"), archive.read("model.weights.h5")
    contents = hdf5.read_hdf5(weights)
    monkeypatch.setattr(keras_file, "read_hdf5", lambda data: contents)  # one child for all
    expected = read_model(KERAS_2 / "stateful-2-22.keras").weights.arrays()
    chance, refused = random.Random(0), 0
    for _ in range(300):
        config = json.loads(text)
        node, key = chance.choice(list(places(config)))
        node[key] = chance.choice([None, -1, 10**12, "x", [], {}, [[]], 0.5])
        with zipfile.ZipFile(tmp_path / "m.keras", "w") as archive:
            archive.writestr("config.json", json.dumps(config))
            archive.writestr("model.weights.h5", weights)
        try:
            np.testing.assert_equal(read_model(tmp_path / "m.keras").weights.arrays(), expected)
        except ModelError:
            refused += 1
    assert refused


def link(file, name, other):
    file[name] = h5py.ExternalLink(other, name)


def external(file, name, other):
    file.create_dataset(name, (7,), "f4", external=[(other, 0, 28)])


def virtual(file, name, other):
    layout = h5py.VirtualLayout((7,), "f4")
    layout[:] = h5py.VirtualSource(other, name, (7,))
    file.create_virtual_dataset(name, layout)


def huge(file, name, other):
    file.create_dataset(name, (10**6, 10**6), "f4", chunks=(1, 8))


@pytest.mark.parametrize(
    ("plant", "cause"),
    [(link, "link"), (external, "elsewhere"), (virtual, "elsewhere"), (huge, "larger than")],
)
def test_only_what_lies_in_the_file_is_read(plant, cause, tmp_path):
    other, path = KERAS_2 / "tutorial-2-22.weights.h5", tmp_path / "m.h5"
    path.write_bytes(other.read_bytes())
    with h5py.File(path, "r+") as file:
        del file["layers/dense/vars/1"]
        plant(file, "layers/dense/vars/1", str(other))
    with pytest.raises(ModelError, match=cause):
        read_model(path)


def test_a_tensor_larger_than_its_storage_is_refused(tmp_path):
    torch.save({"weight_hh_l0": torch.zeros(1).expand(4 * 10**6, 10**6)}, tmp_path / "m.pt")
    with pytest.raises(ModelError, match="larger than"):
        read_model(tmp_path / "m.pt")


@pytest.mark.parametrize("content", [b"", b"To be", b"PK", b"\x80\x02."])
def test_other_files_are_refused(content, tmp_path):
    (tmp_path / "m").write_bytes(content)
    with pytest.raises(ModelError, match=str(tmp_path)):
        read_model(tmp_path / "m")
