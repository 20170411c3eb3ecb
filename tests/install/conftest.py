"""Clean environments outside the checkout, filled as a stranger would fill them."""

import os
import shutil
import subprocess
import sys
import venv
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def call(*command, folder, **options):
    """Standard output of a command that must succeed, and that cannot see the checkout."""
    options.setdefault("env", {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")})
    done = subprocess.run(
        list(map(str, command)), cwd=folder, capture_output=True, encoding="utf-8", **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@dataclass
class Environment:
    path: Path

    def run(self, program, *arguments, folder=None, **options):
        return call(self.path / "bin" / program, *arguments, folder=folder or self.path, **options)

    def pip(self, *arguments):
        python = self.path / "bin/python"
        return call(sys.executable, "-m", "pip", "--python", python, *arguments, folder=self.path)

    def install(self, *requirements):
        """charlstm itself always anew, since its version does not change between runs."""
        self.pip("uninstall", "--yes", "charlstm")
        self.pip("install", "--no-compile", *requirements)

    def install_cpu_torch(self):
        """As the Makefile does: the plain wheel for Linux brings gigabytes of CUDA."""
        if not version("torch").endswith("+cpu"):
            return
        wanted = ["install", "--no-compile", "--no-deps", f"torch=={version('torch')}"]
        try:
            self.pip(*wanted)
        except AssertionError:
            self.pip(*wanted, "--index-url", "https://download.pytorch.org/whl/cpu")


@pytest.fixture(scope="session")
def environment(tmp_path_factory):
    """Makes an empty one by name. CHARLSTM_TEST_ENVIRONMENTS names a folder that keeps them."""
    kept = os.environ.get("CHARLSTM_TEST_ENVIRONMENTS")
    folder = Path(kept or tmp_path_factory.mktemp("environments"))

    def make(name):
        venv.create(folder / name, symlinks=True)
        return Environment(folder / name)

    yield make
    if not kept:
        shutil.rmtree(folder)  # gigabytes, which pytest would keep for three runs


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """A git repository of the work tree as it is now, without what git ignores."""
    folder = tmp_path_factory.mktemp("repository")
    listed = call("git", "ls-files", "-z", "-co", "--exclude-standard", folder=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Test"]):
        call("git", *arguments, folder=folder)
    return folder


@pytest.fixture(scope="session")
def built(repository, environment, tmp_path_factory):
    """The source package, and the wheel that is built from it."""
    builder, folder = environment("build"), tmp_path_factory.mktemp("dist")
    builder.pip("install", "build")
    builder.run("python", "-m", "build", "--outdir", folder, repository)
    (source,), (wheel,) = folder.glob("*.tar.gz"), folder.glob("*.whl")
    return source, wheel


@pytest.fixture(scope="session")
def wheel(built):
    return built[1]
