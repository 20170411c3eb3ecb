import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.install

ROOT = Path(__file__).parents[2]
STORED = ROOT / "tests/fixtures/0.1.0"
PACKAGES = ("charlstm", "export", "runtime", "train")
FILES = ["ckpt.onnx", "ckpt.tflite", "ckpt.npz"]
NOBODY = 65534


def test_the_packages_hold_all_the_code_and_nothing_else(built, repository):
    source, wheel = built
    code = {
        path.relative_to(repository).as_posix()
        for package in PACKAGES
        for pattern in ("*.py", "py.typed")
        for path in (repository / package).rglob(pattern)
    }
    names = set(zipfile.ZipFile(wheel).namelist())
    assert {name for name in names if ".dist-info/" not in name} == code
    assert any(name.endswith("/LICENSE") for name in names)
    with tarfile.open(source) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert names >= code | {"LICENSE", "CHANGELOG.md", "Makefile", "tests/conftest.py"}


def run_pipeline(environment, launcher, folder, manual):
    def run(*arguments):
        return environment.run(*launcher, *arguments, folder=folder)

    folder.mkdir()
    (folder / "corpus.txt").write_text(manual[:20_000], "utf-8")
    assert "Held-out loss" in run("train", "corpus.txt", "--steps=20", "--hidden=16")
    for name in ("onnx", "tflite", "native"):
        run(f"export.{name}", "ckpt.pt")
    assert run("export.parity", "ckpt.pt", *FILES).count("pass") == len(FILES)
    for file in FILES:
        assert len(run("runtime", "generate", file, "--prompt=The", "--length=20")) == 24


@pytest.fixture(scope="module", params=["wheel", "git"])
def full(request, environment, wheel, repository):
    url = repository.as_uri().replace("file://", "file://localhost")  # older pips want a host
    sources = {"wheel": f"{wheel}[all]", "git": f"charlstm[all] @ git+{url}"}
    made = environment("all")
    made.install_cpu_torch()
    made.install(sources[request.param])
    return made


@pytest.mark.parametrize("launcher", ["python -m", "charlstm"])
def test_all_runs_the_pipeline(full, tmp_path, manual, launcher):
    run_pipeline(full, launcher.split(), tmp_path / "我的 model", manual)


@pytest.mark.parametrize(
    ("extra", "file", "engine"),
    [
        ("base", "int8.npz", "NumPy"),
        ("onnx", "float32.onnx", "ONNX Runtime"),
        ("tflite", "int8.tflite", "LiteRT"),
        ("native", "int8.npz", "native"),
    ],
)
def test_the_runtime_needs_one_engine_and_no_framework(environment, wheel, extra, file, engine):
    small = environment(extra)
    small.install(wheel if extra == "base" else f"{wheel}[{extra}]")
    present = {
        package["name"].lower() for package in json.loads(small.pip("list", "--format=json"))
    }
    assert not present & {"torch", "tensorflow", "tensorflow-cpu", "tensorflow_cpu", "onnx"}
    assert extra != "base" or present == {"charlstm", "numpy"}
    assert small.run("charlstm", "check", STORED / file).startswith(f"pass: {engine}")
    assert len(small.run("python", "-m", "runtime", "generate", STORED / file, "--length=9")) == 10


@pytest.fixture
def public_folder():
    """One that another user can enter, which pytest's own are not."""
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


def test_a_read_only_install_with_no_home_runs_every_engine(environment, wheel, public_folder):
    site = public_folder / "site"
    environment("build").pip("install", "--no-compile", "-t", site, f"{wheel}[onnx,tflite,native]")
    shutil.copytree(STORED, public_folder / "models")
    python, user = Path(sys.executable).resolve(), {}
    variables = {"PYTHONPATH": str(site), "HOME": str(public_folder / "absent")}
    if os.geteuid() == 0:  # root may write anywhere, and its Python may be closed to others
        user = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        if not all(folder.stat().st_mode & 1 for folder in python.parents):
            home = public_folder / "python"
            unused = shutil.ignore_patterns("site-packages", "test", "*.a")
            shutil.copytree(sys.base_prefix, home, ignore=unused)
            python = home / python.relative_to(Path(sys.base_prefix).resolve())
            variables["LD_LIBRARY_PATH"] = str(home / "lib")
    subprocess.run(["chmod", "-R", "a=rX", public_folder], check=True)

    for file, engine in [
        ("float32.onnx", "ONNX Runtime"),
        ("int8.tflite", "LiteRT"),
        ("int8.npz", "native"),
    ]:
        command = [python, "-m", "runtime", "check", f"models/{file}"]
        done = subprocess.run(
            command, cwd=public_folder, env=variables, capture_output=True, text=True, **user
        )
        assert (done.returncode, done.stderr) == (0, "")
        assert done.stdout.startswith(f"pass: {engine}")
    assert not list(site.rglob("*.nbi"))  # numba's cache


def lower_bounds():
    """Each dependency of `[all]`, at the earliest release that pyproject.toml allows."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = project["optional-dependencies"]
    listed = project["dependencies"] + [r for name in extras.keys() - {"dev"} for r in extras[name]]
    outside = sorted(r for r in listed if not r.startswith("charlstm"))
    assert all(">=" in requirement for requirement in outside)
    return [re.sub(">=", "==", requirement, count=1) for requirement in outside]


@pytest.fixture(scope="module")
def lowest(environment, wheel):
    made = environment("lowest")
    made.install(f"{wheel}[all]", *lower_bounds())
    return made


def test_the_lower_bounds_run_the_pipeline(lowest, tmp_path, manual):
    run_pipeline(lowest, ["charlstm"], tmp_path / "model", manual)


def test_the_lower_bounds_run_every_precision_and_extra(lowest, tmp_path):
    def run(*arguments):
        return lowest.run("charlstm", *arguments, folder=tmp_path)

    for file in sorted(STORED.glob("*.*")):
        if file.suffix in (".onnx", ".tflite", ".npz"):
            assert run("check", file).startswith("pass")
    checkpoint = STORED / "checkpoint.pt"
    for name, precision in [("onnx", "int8"), ("onnx", "int4"), ("tflite", "int4")]:
        run("export", name, checkpoint, f"--precision={precision}", f"--output=m.{name}")
    npu = ["--target=ethos-u", "--accelerator=ethos-u55-128"]
    run("export", "tflite", checkpoint, *npu, "--output=npu.tflite")
    run("train", STORED / "corpus.txt", "--steps=2", "--hidden=8", "--plot=loss.png")
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")

    model = ROOT / "tests/train/convert/keras2/tutorial-2-22.keras"
    (tmp_path / "characters.json").write_text(json.dumps(list("abcdefg")))
    assert "Verified" in run("convert", model, "--vocabulary=characters.json", "-o", "keras.pt")
