"""What a careful user builds today, with each framework's own converter and quantizer."""

import logging
import warnings
from pathlib import Path

import numpy as np
import torch

from runtime.model.weights import GATES, Weights, reorder_gates


class _Fused(torch.nn.Module):
    """tokens [T, B], h and c [layers, B, W]. It exports as ONNX's own LSTM op."""

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.embedding = torch.nn.Embedding.from_pretrained(torch.tensor(weights.embedding))
        width, depth = weights.widths[0], len(weights.widths)
        self.lstm = torch.nn.LSTM(self.embedding.embedding_dim, width, depth)
        self.output = torch.nn.Linear(width, weights.vocabulary_size)
        arrays = [
            reorder_gates(array, GATES, "ifgo")
            for layer in weights.layers
            for array in (layer.input, layer.recurrent, layer.bias, 0 * layer.bias)
        ]
        parameters = [*self.lstm.parameters(), *self.output.parameters()]
        for parameter, array in zip(
            parameters, [*arrays, weights.output, weights.output_bias], strict=True
        ):
            parameter.data = torch.tensor(array)

    def forward(
        self, tokens: torch.Tensor, h: torch.Tensor, c: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        top, (h, c) = self.lstm(self.embedding(tokens), (h, c))
        return self.output(top), h, c


def build_onnx(weights: Weights, path: Path, int8: bool) -> None:
    from onnxruntime.quantization import quantize_dynamic

    state = torch.zeros(len(weights.widths), 1, weights.widths[0])
    free = {name: {1: "batch"} for name in ("h", "c", "h_next", "c_next")}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            _Fused(weights),
            (torch.zeros(1, 1, dtype=torch.int64), state, state.clone()),
            path,
            input_names=["tokens", "h", "c"],
            output_names=["logits", "h_next", "c_next"],
            dynamic_axes=free | {name: {0: "time", 1: "batch"} for name in ("tokens", "logits")},
            dynamo=False,  # the newer exporter unrolls the LSTM, which cannot take a sequence
        )
        if int8:
            logging.disable(logging.WARNING)
            quantize_dynamic(path, path)
            logging.disable(logging.NOTSET)


def build_tflite(weights: Weights, path: Path, int8: bool) -> None:
    """One matmul a layer on concat(x, h), and the whole state in one tensor."""
    import tensorflow as tf

    state_size = 2 * sum(weights.widths)

    @tf.function(
        input_signature=[tf.TensorSpec([None], tf.int32), tf.TensorSpec([None, state_size])]
    )
    def step(token: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        x, parts = tf.gather(weights.embedding, token), tf.split(state, 2 * len(weights.widths), 1)
        after = []
        for layer, h, c in zip(weights.layers, parts[0::2], parts[1::2], strict=True):
            gates = tf.concat([x, h], 1) @ np.hstack([layer.input, layer.recurrent]).T + layer.bias
            i, f, o, g = tf.split(gates, 4, 1)
            c = tf.sigmoid(f) * c + tf.sigmoid(i) * tf.tanh(g)
            x = tf.sigmoid(o) * tf.tanh(c)
            after += [x, c]
        return x @ weights.output.T + weights.output_bias, tf.concat(after, 1)

    converter = tf.lite.TFLiteConverter.from_concrete_functions([step.get_concrete_function()])
    converter.optimizations = [tf.lite.Optimize.DEFAULT] if int8 else []
    path.write_bytes(converter.convert())
