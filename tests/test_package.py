import ast
import io
import json
import os
import re
import subprocess
import sys
import sysconfig
import tomllib
from collections import Counter
from graphlib import TopologicalSorter
from importlib import import_module
from pathlib import Path

import pytest

import charlstm
from runtime import Generator

ROOT = Path(__file__).parents[1]
LAYERS = ["runtime", "train", "export", "charlstm"]  # each may import those before it
HEAVY = {"torch", "tensorflow", "keras", "onnx", "onnxruntime", "ai_edge_litert", "numba"}
SCRIPT = Path(sysconfig.get_path("scripts"), "charlstm")
# Python takes the C locale for UTF-8 unless it is told not to.
ASCII_LOCALE = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def python(code, *arguments):
    command = [sys.executable, "-c", f"import json, sys\n{code}", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def modules_after(code, *arguments):
    done = python(f"{code}\nprint(json.dumps(list(sys.modules)))", *arguments)
    assert done.returncode == 0, done.stderr
    return set(json.loads(done.stdout))


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield (node.module or "").partition(".")[0]


@pytest.mark.parametrize("package", LAYERS[:-1])
def test_imports_go_one_way(package):
    barred = set(LAYERS[LAYERS.index(package) + 1 :])
    if package == "runtime":
        barred |= {"torch", "tensorflow", "keras", "onnx"}
    found = {path: barred & set(imported_by(path)) for path in (ROOT / package).rglob("*.py")}
    assert found
    assert not {path: names for path, names in found.items() if names}


def source_modules():
    paths = [path for package in LAYERS for path in (ROOT / package).rglob("*.py")]
    names = (".".join(path.relative_to(ROOT).with_suffix("").parts) for path in paths)
    return {name.removesuffix(".__init__"): path for name, path in zip(names, paths, strict=True)}


def test_no_import_leads_back_to_its_module():
    """Imports inside functions count too."""
    modules, graph = source_modules(), TopologicalSorter()
    for name, path in modules.items():
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                graph.add(name, *(alias.name for alias in node.names))
            elif isinstance(node, ast.ImportFrom):
                members = (f"{node.module}.{alias.name}" for alias in node.names)
                graph.add(name, *(m if m in modules else node.module for m in members))
    assert set(graph.static_order()) > {"runtime.generator", "runtime.engines.litert.devices"}


def test_no_folder_lists_more_than_a_dozen_modules():
    folders = Counter(p.parent for p in source_modules().values() if p.name != "__init__.py")
    assert {folder: count for folder, count in folders.items() if count > 12} == {}


def test_importing_the_packages_loads_no_framework_and_no_command():
    commands = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts)
        for package in LAYERS
        for path in (ROOT / package).rglob("*.py")
        if b'__name__ == "__main__"' in path.read_bytes()
    }
    assert commands >= {"runtime.__main__", "export.parity"}
    packages = {name.rpartition(".")[0] for name in commands} | set(LAYERS)
    assert not modules_after(f"import {', '.join(packages)}") & (HEAVY | commands)


@pytest.mark.parametrize(
    ("suffix", "engine"),
    [(".onnx", "onnxruntime"), (".tflite", "ai_edge_litert"), (".npz", "numba")],
)
def test_a_file_loads_its_own_engine_alone(exported, untrained, suffix, engine):
    code = "from runtime import Generator; Generator(sys.argv[1]).generate(length=3)"
    loaded = modules_after(code, exported(untrained(), suffix))
    assert loaded & (HEAVY | {"train", "export"}) == {engine}


def test_onnx_runtime_keeps_no_telemetry(exported, untrained, tmp_path):
    command = [SCRIPT, "check", exported(untrained(), ".onnx")]
    subprocess.run(command, env={"HOME": str(tmp_path)}, check=True)
    assert not list(tmp_path.iterdir())


def test_the_public_names():
    public = {
        "runtime": ["CharLSTMError", "Generator", "Keyboard", "Score", "State"],
        "train": ["train"],
        "train.convert": ["convert"],
    }
    assert {name: import_module(name).__all__ for name in public} == public
    for module, function in [
        ("onnx", "export_onnx"),
        ("tflite", "export_tflite"),
        ("native", "export_native"),
        ("__main__", "export_usual_set"),
        ("parity", "check_parity"),
    ]:
        assert callable(getattr(import_module(f"export.{module}"), function))
    assert {name for name in vars(Generator) if not name.startswith("_")} == {
        *("from_engine", "from_weights", "manifest", "vocabulary", "normalize"),
        *("start", "feed", "feed_many", "step", "score", "score_many", "score_stream"),
        *("generate", "generate_many", "stream", "complete"),
    }
    assert all((ROOT / package / "py.typed").exists() for package in LAYERS[:-1])


def run_without(module, *arguments):
    code = f"sys.modules[{module!r}] = None\nimport charlstm\nsys.exit(charlstm.main())"
    return python(code, *arguments)


@pytest.mark.parametrize(
    ("suffix", "options", "module", "package"),
    [
        (".onnx", [], "onnxruntime", "onnxruntime"),
        (".tflite", [], "ai_edge_litert", "ai-edge-litert"),
        (".npz", ["--engine=native"], "numba", "numba"),
    ],
)
def test_a_missing_engine_gets_its_pip_line(exported, untrained, suffix, options, module, package):
    done = run_without(module, "generate", exported(untrained(), suffix), *options)
    message = f"error: {module} is not installed. Run: pip install {package}\n"
    assert (done.returncode, done.stdout, done.stderr) == (1, "", message)


def test_without_numba_an_npz_runs_on_numpy(exported, untrained):
    done = run_without("numba", "check", exported(untrained(), ".npz"))
    assert done.stdout.startswith("pass: NumPy reference")


@pytest.fixture
def script(monkeypatch, capsys):
    """The console script, in this process."""

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["charlstm", *map(str, words)])
        try:
            status = charlstm.main()
        except SystemExit as ending:
            status = ending.code
        return status, *capsys.readouterr()

    return run


def test_every_listed_subcommand_reaches_its_own_parser(script):
    status, out, _ = script("--help")
    names = re.findall(r"^  (\w+(?: \w+)?)  ", out, re.MULTILINE)
    assert status == 0
    assert set(names) >= {"train", "convert", "export", "export tflite", "parity", "generate"}
    spelled_as_modules = ["train.convert", "export.parity", "export.onnx", "runtime generate"]
    for name in names + spelled_as_modules:
        status, out, _ = script(*name.split(), "--help")
        assert status == 0
        assert re.match(rf"usage: charlstm [\w ]*{re.split('[ .]', name)[-1]}\s", out)


def test_the_version_is_the_projects_and_the_changelogs(script):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
    assert script("--version") == (0, f"charlstm {version}\n", "")
    assert f"\n## {version}\n" in (ROOT / "CHANGELOG.md").read_text("utf-8")


def test_a_wrong_subcommand_gets_the_list(script):
    status, out, err = script("trian")
    assert (status, out) == (2, "")
    assert "'trian' is not a command" in err
    assert "generate" in err


def test_the_script_works_beside_a_users_train_py_in_an_ascii_locale(tmp_path):
    def run(*words):
        done = subprocess.run([SCRIPT, *words], cwd=tmp_path, env=ASCII_LOCALE, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode()

    for name in LAYERS:
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the script of the user ran')")
    (tmp_path / "唐 诗.txt").write_text("春眠不觉晓\n" * 50, "utf-8")
    assert "Wrote 诗.pt" in run("train", "唐 诗.txt", "-o", "诗.pt", "--steps=3", "--hidden=8")
    assert run("export", "tflite", "诗.pt") == "诗.tflite\n"
    g = Generator(tmp_path / "诗.tflite")
    text = g.generate("春眠", 20, seed=1, banned="晓")
    options = ["--prompt=春眠", "--length=20", "--seed=1", "--banned=晓"]
    assert run("generate", "诗.tflite", *options) == f"春眠{text}\n"
    scored = json.loads(run("score", "诗.tflite", "--text=春眠", "--json"))
    assert scored["log_probability"] == pytest.approx(g.score("春眠").sum())


def test_a_prompt_that_does_not_decode_is_refused(script):
    status, _, err = script("generate", "model.npz", "--prompt", "caf\udce9")
    assert status == 2
    assert "neither UTF-8 nor in the locale's encoding" in err


@pytest.mark.parametrize(("terminal", "encoding"), [(True, "gbk"), (False, "utf-8")])
def test_a_terminal_gets_its_own_encoding_and_a_pipe_utf8(
    script, exported, untrained, monkeypatch, terminal, encoding
):
    model, output = exported(untrained(), ".tflite"), io.TextIOWrapper(io.BytesIO(), "gbk")
    output.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stdout", output)
    script("generate", model, "--prompt=春", "--length=0")
    assert output.buffer.getvalue() == "春\n".encode(encoding)
