"""The parity table on every engine and precision, and proof that the check can fail."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from export.formats.candidate import Candidate
from export.parity import check_parity, main
from export.quantize.packing import pack, pack_gptq
from export.samples import calibration_tokens
from export.spec import choose_spec
from export.verify.step import check_step
from export.verify.verdict import judge
from runtime import Generator
from runtime.model import reference
from runtime.model.manifest import BLANK_DIGEST, Manifest
from runtime.model.model_file import digest
from runtime.model.packed import Dense
from runtime.model.weights import GATES, reorder_gates
from train import train
from train.checkpoint import Checkpoint

SHIPPED = Path(__file__).parents[3] / "artifacts/shakespeare.pt"

# precision: the largest rise in loss, and the least share of equal top characters
TABLE = {
    "float32": (1e-5, 0.9995),
    "int8": (0.002, 0.98),
    "int4": (0.005, 0.95),
    "int8 activations": (0.005, 0.95),
    "int16 activations": (0.002, 0.98),
}

SHAPES = {
    "one layer, two characters": ((5,), 2, 3),
    "three unequal layers": ((37, 70, 19), 45, 11),
    "one-hot": ((24, 24), 100, 0),
    "6,000 characters": ((33, 20), 6000, 13),
}


def assert_float_parity(run):
    assert max(run.logits_error, run.h_error, run.c_error) <= 1e-4
    assert run.same_greedy_text


def test_the_table_holds_for_the_default_model(every_variant, manual, held_out, tmp_path):
    (tmp_path / "manual.txt").write_text(manual[:200_000], "utf-8")
    checkpoint = train(
        tmp_path / "manual.txt", tmp_path / "model.pt", steps=150, threads=1, quiet=True
    )
    verdicts = judge(checkpoint, every_variant(tmp_path / "model.pt"), held_out, 10_000)
    assert {verdict.precision for verdict in verdicts} == set(TABLE)
    for verdict in verdicts:
        run, (loss_change, same_top) = verdict.long_run, TABLE[verdict.precision]
        assert verdict.failures == [], verdict
        assert run.characters == 10_000
        assert run.loss_change <= loss_change, verdict
        assert run.same_top >= same_top, verdict
        if verdict.precision == "float32":
            assert_float_parity(run)


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_passes(variant, untrained, shape):
    checkpoint = untrained(*SHAPES[shape], gain=0.8)
    (verdict,) = judge(Checkpoint.load(checkpoint), [("file", variant(checkpoint))], None, 300)
    assert verdict.failures == []
    if verdict.precision == "float32":
        assert_float_parity(verdict.long_run)


def test_parity_holds_where_the_cell_state_passes_100(every_variant, counting, held_out):
    checkpoint = Checkpoint.load(counting)
    exact = Generator.from_weights(checkpoint.weights, checkpoint.alphabet)
    assert np.abs(exact.feed(exact.start(), held_out[:2000]).c).max() > 100
    verdicts = judge(checkpoint, every_variant(counting), held_out, 10_000)
    assert [verdict for verdict in verdicts if not verdict.passed] == []


@pytest.fixture(scope="session")
def counting(trained, tmp_path_factory):
    """`trained`, with a unit in each layer that counts characters, as Adam's models grow."""
    checkpoint = Checkpoint.load(trained)
    for layer in checkpoint.weights.layers:
        rows = np.s_[:: layer.width]
        layer.input[rows], layer.recurrent[rows], layer.bias[rows] = 0, 0, [3, 5.5, -2, 2]
    path = tmp_path_factory.mktemp("counting") / "model.pt"
    Checkpoint(checkpoint.weights, checkpoint.alphabet).save(path)
    return path


def test_the_reference_agrees_with_torch_lstm(untrained):
    weights = Checkpoint.load(untrained((12, 12, 12), 20, 7)).weights
    lstm = torch.nn.LSTM(7, 12, 3).requires_grad_(False)
    for ours, theirs in zip(weights.layers, lstm.all_weights, strict=True):
        arrays = (ours.input, ours.recurrent, ours.bias / 2, ours.bias / 2)
        for array, parameter in zip(arrays, theirs, strict=True):
            i, f, o, g = np.split(array, 4)
            parameter.copy_(torch.tensor(np.concatenate([i, f, g, o])))
    tokens = np.random.default_rng(0).integers(20, size=(200, 3), dtype=np.int32)
    outputs, final = lstm(torch.tensor(weights.embedding[tokens]))

    h = c = np.zeros((3, 36), np.float32)
    for column, output in zip(tokens, outputs.numpy(), strict=True):
        logits, h, c = reference.step(weights, column, h, c)
        np.testing.assert_allclose(
            logits, output @ weights.output.T + weights.output_bias, atol=1e-5
        )
    np.testing.assert_allclose([h, c], [np.hstack(part.numpy()) for part in final], atol=1e-5)


def with_gates(weights, order):
    def swap(layer):
        return replace(layer, **{k: reorder_gates(v, GATES, order) for k, v in vars(layer).items()})

    return replace(weights, layers=(*weights.layers[:-1], swap(weights.layers[-1])))


@pytest.fixture(params=["trained", "barely trained"])
def subject(request, trained, untrained):
    return trained if request.param == "trained" else untrained((48, 48), 30, 48, gain=0.6)


@pytest.mark.parametrize("corruption", ["fiog", "ofig", "ifgo", "other weights"])
@pytest.mark.parametrize(
    "spec",
    [
        (".onnx", "float32"),
        (".tflite", "int8"),
        (".npz", "int4"),
        (".tflite", "int8", "int8"),
    ],
)
def test_wrong_weights_fail_under_a_right_manifest(
    exported, subject, trained, held_out, tmp_path, spec, corruption
):
    checkpoint = Checkpoint.load(subject)
    if corruption == "other weights":
        random, arrays = np.random.default_rng(0), checkpoint.weights.arrays().items()
        shuffled = {name: random.permutation(array) for name, array in arrays}
        weights = checkpoint.weights.from_arrays(shuffled)
    else:
        weights = with_gates(checkpoint.weights, corruption)
    manifest = replace(Generator(exported(subject, *spec)).manifest, digest=BLANK_DIGEST)
    path, chosen = tmp_path / f"wrong{spec[0]}", choose_spec(*spec)
    path.write_bytes(Candidate(pack(weights, chosen), chosen, manifest).to_bytes())
    (verdict,) = check_parity(subject, path, text=held_out, length=200)
    assert not verdict.faithful.passed


def test_every_swap_of_gates_in_the_shipped_int4_file_is_caught_with_a_wide_margin():
    checkpoint, spec = Checkpoint.load(SHIPPED), choose_spec(".npz", "int4")
    tokens = calibration_tokens(checkpoint, None, 128, 32)
    packed = pack_gptq(checkpoint.weights, spec, tokens, None)
    manifest = Manifest(checkpoint.alphabet, packed.widths, checkpoint.model_id, "int4")

    def share(order):
        top = packed.layers[-1]
        parts = (reorder_gates(part, GATES, order) for part in (top.values, top.scale, top.bias))
        swapped = replace(packed, layers=(packed.layers[0], Dense(*parts, 4)))
        faithful = check_step(checkpoint, Candidate(swapped, spec, manifest).load())
        return max(vars(faithful).values())

    assert share(GATES) < 0.7
    assert min(map(share, ["fiog", "ofig", "gfoi", "iofg", "igof", "ifgo"])) > 4


def rewired(source, target, edit):
    """An ONNX file with an edited graph and a digest that is in order."""
    model = onnx.load(source)
    edit(model.graph)
    stated = json.loads(model.metadata_props[0].value)["digest"]
    content = model.SerializeToString()
    target.write_bytes(content.replace(stated.encode(), digest(content, ".onnx", stated).encode()))
    return target


def renaming(names, end):
    def edit(graph):
        for node in graph.node:
            getattr(node, end)[:] = [names.get(name, name) for name in getattr(node, end)]

    return edit


def handing_back(name):
    def edit(graph):
        renaming({f"{name}_next": "unused"}, "output")(graph)
        graph.node.append(onnx.helper.make_node("Identity", [name], [f"{name}_next"]))

    return edit


def forgetting(name):
    def edit(graph):
        renaming({name: "zero"}, "input")(graph)
        graph.node.insert(0, onnx.helper.make_node("Sub", [name, name], ["zero"]))

    return edit


def poisoning(graph):
    renaming({"logits": "finite"}, "output")(graph)
    graph.node.append(onnx.helper.make_node("Sqrt", ["finite"], ["logits"]))


EDITS = {
    "h and c swapped going in": renaming({"h": "c", "c": "h"}, "input"),
    "h and c swapped coming out": renaming({"h_next": "c_next", "c_next": "h_next"}, "output"),
    "h is not advanced": handing_back("h"),
    "c is not advanced": handing_back("c"),
    "h is not read": forgetting("h"),
    "c is not read": forgetting("c"),
    "NaN": poisoning,
}


@pytest.mark.parametrize("precision", ["float32", "int4"])
@pytest.mark.parametrize("edit", EDITS)
def test_a_wrong_graph_fails_under_a_right_manifest(
    exported, subject, tmp_path, capsys, edit, precision
):
    path = rewired(exported(subject, ".onnx", precision), tmp_path / "wrong.onnx", EDITS[edit])
    (tmp_path / "text.txt").write_text("the list of a")
    assert main([str(subject), str(path), "--text", str(tmp_path / "text.txt"), "--json"]) == 1
    (report,) = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)["files"]
    assert not report["passed"]
    assert any("not faithful" in failure for failure in report["failures"])


@pytest.mark.parametrize("order", [GATES, "fiog", "ofig"])
def test_a_narrow_range_of_c_excuses_no_swap(exported, untrained, tmp_path, order):
    checkpoint, spec = untrained((48, 48), 30, 48, gain=0.6), (".tflite", "int8", "int8")
    manifest = Generator(exported(checkpoint, *spec)).manifest
    narrow = replace(manifest, digest=BLANK_DIGEST, ranges=replace(manifest.ranges, c=0.25))
    path, chosen = tmp_path / "narrow.tflite", choose_spec(*spec)
    weights = with_gates(Checkpoint.load(checkpoint).weights, order)
    path.write_bytes(Candidate(pack(weights, chosen), chosen, narrow).to_bytes())
    (verdict,) = check_parity(checkpoint, path, length=200)
    assert verdict.faithful.passed == (order == GATES)


def test_a_file_that_is_faithful_but_saturates_too_soon_is_not_good(exported, trained, tmp_path):
    spec, checkpoint = choose_spec(".tflite", "int8", "int8"), Checkpoint.load(trained)
    manifest = Generator(exported(trained, ".tflite", "int8", "int8")).manifest
    manifest = replace(manifest, ranges=replace(manifest.ranges, c=0.5), digest=BLANK_DIGEST)
    path = tmp_path / "narrow.tflite"
    path.write_bytes(Candidate(pack(checkpoint.weights, spec), spec, manifest).to_bytes())
    (verdict,) = check_parity(trained, path, length=500)
    assert verdict.faithful.passed
    assert "not good" in verdict.failures[0]


def test_the_command_prints_a_row_a_file_and_fails_on_another_checkpoint(
    exported, untrained, capsys
):
    own, other, unlike = untrained(), untrained(seed=1), untrained((8,))
    files = [str(exported(checkpoint, ".onnx")) for checkpoint in (own, other, unlike)]
    assert main([str(own), files[0], "--length=50"]) == 0
    capsys.readouterr()
    assert main([str(own), *files, "--length=50"]) == 1
    out = capsys.readouterr().out
    assert [line.split()[-1] for line in out.splitlines()[1:4]] == ["pass", "FAIL", "FAIL"]
    assert "another checkpoint" in out
    assert "not this checkpoint's" in out
