"""Drives a file with a stock engine and docs/file-format.md alone. Prints what it computed.

Usage: stranger.py ENGINE MODEL...
"""

import importlib
import json
import sys
import zipfile

import numpy as np


def open_onnx(module, path):
    session = module.InferenceSession(path, providers=["CPUExecutionProvider"])
    manifest = json.loads(session.get_modelmeta().custom_metadata_map["charlstm"])
    zero = np.zeros(sum(manifest["widths"]), np.float32)

    def step(token, h, c):
        return session.run(None, {"token": token, "h": h, "c": c})

    return manifest, step, zero, zero, (0, 0)


def open_tflite(module, path):
    interpreter = module.Interpreter(model_path=path)
    manifest = json.loads(zipfile.ZipFile(path).read("charlstm.json"))
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()

    def step(*arrays):  # by position
        for detail, array in zip(inputs, arrays, strict=True):
            interpreter.resize_tensor_input(detail["index"], array.shape, strict=True)
        interpreter.allocate_tensors()
        for detail, array in zip(inputs, arrays, strict=True):
            interpreter.set_tensor(detail["index"], array)
        interpreter.invoke()
        return [interpreter.get_tensor(detail["index"]) for detail in outputs]

    h, c = (np.full(d["shape"][1], d["quantization"][1], d["dtype"]) for d in inputs[1:])
    return manifest, step, h, c, outputs[0]["quantization"]


def known_answers(module, path, rows):
    opener = open_onnx if path.endswith(".onnx") else open_tflite
    manifest, step, h, c, (scale, zero_point) = opener(module, path)
    h, c = np.tile(h, (rows, 1)), np.tile(c, (rows, 1))
    answers, found = manifest["known_answers"], []
    for token, probes in zip(answers["tokens"], answers["probes"], strict=True):
        logits, h, c = step(np.full(rows, token, np.int32), h, c)
        found.append((logits[-1, probes].astype(float) - zero_point) * (scale or 1))
    return float(np.abs(np.array(found) - answers["logits"]).max()), answers["tolerance"]


if __name__ == "__main__":
    engine = importlib.import_module(sys.argv[1])
    engine = engine.lite if sys.argv[1] == "tensorflow" else engine
    print(json.dumps([known_answers(engine, p, rows) for p in sys.argv[2:] for rows in (1, 3, 64)]))
