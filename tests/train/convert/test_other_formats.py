"""Each format that cannot be converted is refused by its true name."""

import json
import pickle
import shutil
from pathlib import Path

import pytest
import tensorflow as tf
from torch import nn

from runtime.errors import ModelError
from train.convert import convert


def assert_refused(paths, cause):
    assert paths
    for path in paths:
        with pytest.raises(ModelError, match=cause):
            convert(path)


def test_any_file_of_a_tensorflow_checkpoint(tmp_path):
    folder = tmp_path / "training_checkpoints"
    prefix = tf.train.Checkpoint(kernel=tf.Variable([1.0])).save(folder / "ckpt")
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        session.run(tf.Variable([1.0]).initializer)
        tf.compat.v1.train.Saver().save(session, str(folder / "model.ckpt"))
    archive = shutil.make_archive(tmp_path / "all", "zip", folder)
    assert_refused([folder, prefix, archive, *folder.iterdir()], "TensorFlow checkpoint")


def test_a_saved_model(tmp_path):
    module = tf.Module()
    module.kernel = tf.Variable([1.0])
    tf.saved_model.save(module, tmp_path)
    assert_refused([tmp_path, *tmp_path.glob("*.pb")], "TensorFlow SavedModel")


def test_any_file_of_a_tensorflow_js_model(tmp_path):
    manifest = [{"paths": ["group1-shard1of1.bin"], "weights": []}]
    described = {"format": "layers-model", "modelTopology": {}, "weightsManifest": manifest}
    (tmp_path / "model.json").write_text(json.dumps(described))
    (tmp_path / "group1-shard1of1.bin").write_bytes(b"\x80\x02\x11\x3e")  # begins like a pickle
    assert_refused([tmp_path, *tmp_path.iterdir()], r"TensorFlow\.js")


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_what_pickle_dump_wrote(protocol, tmp_path):
    path = Path(tmp_path, "model.pkl")
    path.write_bytes(pickle.dumps(nn.LSTM(2, 2), protocol))
    assert_refused([path], r"pickled torch\.nn\.modules\.rnn\.LSTM, .* could run code")
    path.write_bytes(pickle.dumps({"a": 0, "b": 1}, protocol))
    assert_refused([path], "give it with --vocabulary")
