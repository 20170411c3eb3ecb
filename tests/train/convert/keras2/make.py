"""Writes this folder's files with a real Keras 2, which cannot be installed beside Keras 3.

Run it once with tensorflow-cpu 2.13, and once with tf-keras. Each model's .json holds what
that Keras predicts after TOKENS.
"""

import json
from pathlib import Path

import numpy as np

try:
    import tf_keras as keras
except ImportError:
    import keras

TOKENS = np.array([[0, 3, 6, 1, 5, 2], [4, 4, 2, 0, 6, 3]])
layers = keras.layers


def save(name, model, inputs, endings):
    random = np.random.default_rng(0)
    model.set_weights([random.normal(0, 0.7, array.shape) for array in model.get_weights()])
    stem = Path(__file__).with_name(f"{name}-{'-'.join(keras.__version__.split('.')[:2])}")
    predicted = model.predict(inputs, verbose=0).reshape(len(inputs), -1)[:, -7:]
    stem.with_suffix(".json").write_text(json.dumps([TOKENS.tolist(), predicted.tolist()]) + "\n")
    for ending in endings:
        write = model.save_weights if "weights" in ending else model.save
        write(f"{stem}{ending}")


tutorial = keras.Sequential(
    [
        layers.Embedding(7, 4, input_length=6),
        layers.LSTM(4, return_sequences=True, name="z"),
        layers.Dropout(0.2),
        layers.LSTM(4, name="a"),
        layers.Dense(7, activation="softmax"),
    ]
)
if keras.__version__.startswith("2.13"):
    save("tutorial", tutorial, TOKENS, [".keras", ".weights.h5"])
else:
    save("tutorial", tutorial, TOKENS, [".keras", ".h5", ".weights.h5", ".old-weights.h5"])
    x = source = keras.Input((6, 7), batch_size=2)
    x = layers.LSTM(5, return_sequences=True, stateful=True, use_bias=False)(x)
    x = layers.Activation("softmax")(layers.TimeDistributed(layers.Dense(7))(x))
    save(
        "stateful", keras.Model(source, x), np.eye(7)[TOKENS], [".keras", ".h5", ".old-weights.h5"]
    )
