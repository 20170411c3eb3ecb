"""Every benchmark runs, at a tiny size, and its peers compute what our files do. No time counts."""

import ast
import json
import re
import runpy
import shlex
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from benchmarks import models, report
from benchmarks.features import FEATURES
from benchmarks.stock_check import StockCheck
from benchmarks.stock_loops import BLOCK, Stock
from runtime import Generator
from runtime.decode.options import GenerationOptions
from runtime.decode.sampler import Sampler
from runtime.model.weights import GATES, reorder_gates
from train.checkpoint import Checkpoint

ROOT = Path(__file__).parents[1]
SOURCES = sorted((ROOT / "benchmarks").rglob("*.py"))
ONCE = "--folder {files} --length 64 --loads 1 --rounds 1"


def run(arguments, prints, *marks):
    """Python's arguments, and a pattern that the output must hold. `places` fills each {name}."""
    script = re.search(r"benchmarks[./]([\w./]+?)(\.py)? ", arguments + " ")[1]
    return pytest.param(arguments, prints, id=script.replace("/", "."), marks=marks)


RUNS = [
    run(
        f"-m benchmarks.speed {{model}} {ONCE} --routes '.tflite int8' --second-thread --processes "
        "--long 100 --plot {out}/speed.png",
        r"(?s)one thread.*on two threads.*first character.*commands on 100 characters",
    ),
    run(
        "-m benchmarks.keyboard.measure {native} {words} --dataset {chats} --every 40",
        r"(?s)pruned trigram.*word errors.*earlier half learnt.*Python: \d",
    ),
    run("benchmarks/soak.py {steady} --length 100", r"pass: .* 100 characters"),
    run("benchmarks/training.py race {corpus} --loss 9 --minutes 0.002", r"Adam +\d+ +\d\.\d{4}"),
    run("benchmarks/training.py versus {corpus} --minutes 0.002", r"its best +\d+ +\d\.\d{4}"),
    run("benchmarks/training.py windows {corpus} {model}", r"windows of 256 +\d\.\d{4}"),
    run(
        "benchmarks/training_sizes.py {corpus} --sizes 20kB --steps 2 --teacher {model} "
        "--plot {out}/sizes.png",
        r"20kB +with a teacher .* \d\.\d{3} ",
    ),
    run("benchmarks/training_threads.py {corpus} --minutes 0.002 --ways python", r"python +[1-9]"),
    run(f"-m benchmarks.library {{model}} {ONCE}", r"(?s)generate +\d.*keystroke +\d"),
    run(
        "-m benchmarks.browser --rounds 1 --length 20 --sentence ab",
        r"(?s)library.*LiteRT.js.*onnxruntime-web",
        pytest.mark.devices,
    ),
    run(
        "-m benchmarks.microcontroller {model} --length 2 --precisions int8",
        r"(?s)cortex-m4.*cortex-m55",
        pytest.mark.devices,
    ),
    run(
        "-m benchmarks.devices {trained} {corpus} --length 300",
        r"(?s)Cortex-A76.*software GPU.*Chromium.*TFLite Micro.*ethos-u85",
        pytest.mark.devices,
    ),
]


@pytest.fixture(scope="module")
def model(untrained):
    return untrained((16, 16), embedding=16)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("benchmark files")


@pytest.fixture(scope="module")
def stock_routes(model, folder):
    files = models.build_files(model, models.STOCK, folder)
    manifest = float_model(model).manifest
    return {route: Stock(path, manifest) for route, (path, _) in files.items()}


@pytest.fixture
def places(request, model, folder, manual, untrained, exported, tmp_path):
    def corpus():
        (path := tmp_path / "corpus.txt").write_text(manual[:6000], "utf-8")
        return path

    def chats():
        """Senders whose names fall to the test, to tuning and to training."""
        own = {"37": manual[:30_000], "23": manual[30_000:31_000], "0": manual[31_000:70_000]}
        turn = [{"sender": name, "text": text, "timestamp": ""} for name, text in own.items()]
        (path := tmp_path / "chats.json").write_text(json.dumps({"": {"messages": [turn]}}))
        return path

    def words():
        (path := tmp_path / "words").write_text("the\nof\nstatement\n")
        return path

    def files():
        request.getfixturevalue("stock_routes")
        return folder

    return {
        "model": lambda: model,
        "student": lambda: untrained((12, 8)),
        "trained": lambda: request.getfixturevalue("trained"),
        # Its characters are all equally likely, so that even a short stream's loss cannot drift.
        "steady": lambda: exported(untrained(gain=0), ".tflite", "float32"),
        "corpus": corpus,
        "native": lambda: exported(model, ".npz", "float32"),
        "chats": chats,
        "words": words,
        "files": files,
        "out": lambda: tmp_path,
    }


@pytest.fixture
def python(places, monkeypatch, capsys):
    """Runs a script as Python would, and gives its output. Here, torch is imported only once."""

    def output_of(arguments):
        words = [
            re.sub(r"\{(\w+)}", lambda name: str(places[name[1]]()), word)
            for word in shlex.split(arguments)
        ]
        monkeypatch.chdir(ROOT)
        if words[0] == "-m":
            start, words = runpy.run_module, words[1:]
        else:
            start = runpy.run_path
            monkeypatch.syspath_prepend(ROOT / "benchmarks")
        monkeypatch.setattr(sys, "argv", words)
        capsys.readouterr()
        try:
            start(words[0], run_name="__main__")
        except SystemExit as ending:
            if ending.code:
                raise
        return capsys.readouterr().out

    return output_of


def float_model(path):
    checkpoint = Checkpoint.load(path)
    return Generator.from_weights(checkpoint.weights, checkpoint.alphabet)


def test_the_table_has_every_script():
    scripts = {
        ".".join(path.relative_to(ROOT / "benchmarks").with_suffix("").parts)
        for path in SOURCES
        if b'__name__ == "__main__"' in path.read_bytes()
    }
    assert scripts == {each.id for each in RUNS}


def test_no_benchmark_imports_from_the_tests():
    imported = {
        (path.name, name.partition(".")[0])
        for path in SOURCES
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for name in [getattr(node, "module", None) or alias.name for alias in node.names]
    }
    assert ("speed.py", "runtime") in imported
    assert {file for file, package in imported if package in ("tests", "conftest")} == set()


@pytest.mark.parametrize(("arguments", "prints"), RUNS)
def test_the_script_runs(arguments, prints, python):
    assert re.search(prints, python(arguments))


def test_every_file_of_a_model_and_its_student_is_timed_on_every_feature(python, folder):
    output = python(f"-m benchmarks.speed {{model}} --student {{student}} {ONCE}")
    (times,) = json.loads((folder / "default.json").read_text()).values()
    for route in [*models.OURS, *(f"student {route}" for route in models.OURS), *models.STOCK]:
        assert set(FEATURES) - set(times[route]) == ({"bare call"} if "native" in route else set())
    assert re.search(r"\| student \.onnx int8 \| [\d.,]+ \([\d.]+x, [\d.]+x\)", output)


def test_a_file_is_kept_until_its_model_or_its_exporter_changes(
    model, untrained, tmp_path, monkeypatch
):
    def built(checkpoint):
        return models.build_files(checkpoint, ["native float32"], tmp_path)["native float32"]

    path, seconds = built(model)
    assert built(model) == (path, seconds)
    assert built(untrained())[0] != path
    monkeypatch.setattr(models, "PROJECT", tmp_path)
    assert built(model)[1] != seconds


def test_speedups_are_against_the_fastest_stock_route_and_the_same_engine():
    times = {
        "native int8": 1,
        "student .onnx int8": 2,
        ".tflite float32": 16,
        "stock LiteRT int8": 4,
        "stock LiteRT float32": 32,
        "stock ONNX Runtime int8": 10,
        "stock ONNX Runtime float32": 6,
    }
    table = {route: {"score": time} for route, time in times.items()}
    found = [report.speedups(table, route, "score") for route in times]
    assert found == [[4], [2, 3], [0.25, 2], [], [], [], []]


@pytest.mark.parametrize("route", [route for route in models.STOCK if "float32" in route])
def test_the_stock_loops_write_and_score_what_the_checkpoint_does(stock_routes, model, route):
    stock, g = stock_routes[route], float_model(model)
    zeros = np.zeros((1, g.manifest.state_size), np.float32)
    logits, h, c = g.step([0], zeros, zeros)
    start = replace(g.start(), h=h[0], c=c[0], log_probs=logits[0] - np.log(np.exp(logits).sum()))
    greedy = Sampler(g.manifest.alphabet, GenerationOptions(30, temperature=0))
    expected = g.generate("", 30, state=start, temperature=0)
    assert [stock.generate(30, greedy), *stock.generate_many(3, 30, greedy)] == [expected] * 4

    text = g.generate("", BLOCK + 30, seed=0)
    np.testing.assert_allclose(stock.score(text), g.score(text, state=start), atol=1e-4)
    before, after = g.vocabulary[0] + text[:-1], g.feed(start, text)
    ((_, state),) = stock.feed_many(stock.feed(before), text[-1])
    np.testing.assert_allclose(state.reshape(2, -1), [after.h, after.c], atol=1e-4)


def with_two_gates_swapped(weights):
    *others, top = weights.layers
    arrays = {name: reorder_gates(array, GATES, "fiog") for name, array in vars(top).items()}
    return replace(weights, layers=(*others, replace(top, **arrays)))


@pytest.mark.parametrize("route", models.STOCK)
def test_the_check_passes_a_true_peer_and_stops_a_wrong_one(stock_routes, model, route):
    stock, weights, precision = (
        stock_routes[route],
        Checkpoint.load(model).weights,
        route.split()[-1],
    )
    tokens = np.random.default_rng(0).integers(weights.vocabulary_size, size=200, dtype=np.int32)
    check = StockCheck(weights, tokens)
    assert check.require(route, stock, precision) <= 1
    with pytest.raises(SystemExit, match="does not compute the checkpoint's logits"):
        StockCheck(with_two_gates_swapped(weights), tokens).require(route, stock, precision)
    if precision == "int8":
        with pytest.raises(SystemExit, match="float32 explains"):
            check.require(route, stock, "float32")


def test_a_wrong_peer_ends_the_benchmark_before_any_timing(python, places, tmp_path, capsys):
    copy = shutil.copytree(places["files"](), tmp_path / "files")
    shutil.copy(*(next(copy.glob(f"*LiteRT {kind}.tflite")) for kind in ("int8", "float32")))
    places["files"] = lambda: copy
    with pytest.raises(SystemExit, match="stock LiteRT float32 does not compute"):
        python(f"-m benchmarks.speed {{model}} {ONCE} --routes 'native int8'")
    assert capsys.readouterr().out == ""
