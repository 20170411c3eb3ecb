"""sherpa-onnx's own streaming recognizer, with our language model beside a tiny transducer."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from export.onnx import export_onnx
from export.samples import float_generator
from train.checkpoint import Checkpoint

pytestmark = pytest.mark.devices

SHERPA = Path(__file__).parents[2] / ".tools" / "sherpa-onnx"

# What the transducer hears in each frame: the piece that was said, and one that it likes better.
FRAMES = [("▁the", "▁hte"), ("▁o", "▁q"), ("b", "b"), ("ject", "jcet"), ("▁is", "▁iz")]
SYMBOLS = ["<blk>", "<sos/eos>", "<unk>", *sorted({piece for pair in FRAMES for piece in pair})]

# It runs apart from the tests, since sherpa-onnx brings its own build of ONNX Runtime.
RECOGNIZE = """
import sys, sherpa_onnx
recognizer = sherpa_onnx.OnlineRecognizer.from_transducer(
    "tokens.txt", "encoder.onnx", "decoder.onnx", "joiner.onnx", num_threads=1, model_type="lstm",
    decoding_method="modified_beam_search", lm=sys.argv[1], lm_scale=0.5)
stream = recognizer.create_stream()
stream.accept_waveform(16000, [0.0] * 16000)
recognizer.decode_stream(stream)
print(recognizer.get_result_as_json_string(stream))
"""


def write_transducer(folder):
    """Its encoder ignores the sound and gives fixed logits, which its joiner passes on."""
    size, frames = len(SYMBOLS), len(FRAMES)
    logits = np.full((frames, size), -50.0)
    for row, (said, preferred) in zip(logits, FRAMES, strict=True):
        row[SYMBOLS.index(said)], row[SYMBOLS.index(preferred)] = 0, 0.5
    values = ", ".join(map(str, logits.ravel()))
    graphs = {
        "encoder": f"""(float[1, 9, 80] x, float[1, 1, 1] h, float[1, 1, 1] c)
            => (float[1, {frames}, {size}] y, float[1, 1, 1] h_next, float[1, 1, 1] c_next) {{
            y = Constant <value = float[1, {frames}, {size}] {{{values}}}> ()
            h_next = Identity(h)
            c_next = Identity(c) }}""",
        "decoder": "(int64[N, 2] x) => (float[N, 2] y) { y = Cast <to = 1> (x) }",
        "joiner": f"""(float[N, {size}] x, float[N, 2] context) => (float[N, {size}] y) {{
            y = Identity(x) }}""",
    }
    metadata = {"T": 9, "decode_chunk_len": 4, "vocab_size": size, "context_size": 2}
    metadata |= dict.fromkeys(["num_encoder_layers", "rnn_hidden_size", "d_model"], 1)
    for name, graph in graphs.items():
        model = onnx.parser.parse_model(f'<ir_version: 7, opset_import: ["" : 13]> {name} {graph}')
        onnx.helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
        onnx.save(model, folder / f"{name}.onnx")
    lines = [f"{symbol} {token}\n" for token, symbol in enumerate(SYMBOLS)]
    (folder / "tokens.txt").write_text("".join(lines), "utf-8")


def recognize(folder, lm):
    environment = os.environ | {"PYTHONPATH": str(SHERPA)}
    command = [sys.executable, "-c", RECOGNIZE, lm]
    return json.loads(subprocess.check_output(command, cwd=folder, env=environment, timeout=60))


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-3), ("int8", 0.15)])
def test_the_language_model_corrects_the_recognizer(trained, tmp_path, precision, tolerance):
    write_transducer(tmp_path)
    options = {"target": "sherpa-onnx", "tokens": tmp_path / "tokens.txt", "precision": precision}
    export_onnx(trained, tmp_path / "lm.onnx", **options)

    assert recognize(tmp_path, "")["text"].strip() == "hte qbjcet iz"
    result = recognize(tmp_path, "lm.onnx")
    assert result["text"].strip() == "the object is"
    scores = float_generator(Checkpoint.load(trained)).score("the object is")
    by_piece = np.add.reduceat(scores, [0, 3, 5, 6, 10])
    assert result["lm_probs"] == pytest.approx(by_piece, abs=tolerance)
