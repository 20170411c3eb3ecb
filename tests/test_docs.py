"""Runs the `sh` and `python` blocks of each page, in order, in a folder of their own."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import charlstm

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def run_line(line, monkeypatch):
    """Our commands run in this process, which saves loading torch for each."""
    words = shlex.split(line, comments=True)
    if words[:2] == ["python", "-m"]:
        words = ["charlstm", *words[2:]]
    if words[:1] == ["charlstm"]:
        monkeypatch.setattr(sys, "argv", words)
        assert charlstm.main() == 0, line
    elif words:
        subprocess.run(line, shell=True, check=True)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_the_examples_run(page, manual, trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("corpus.txt").write_text(manual[:20_000], "utf-8")
    shutil.copy(trained, "ckpt.pt")
    shutil.copytree(ROOT / "artifacts", "artifacts", ignore=shutil.ignore_patterns("demo*"))
    namespace = {"__name__": "__main__"}
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        else:
            for line in code.replace("\\\n", "").splitlines():
                run_line(line, monkeypatch)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```", "", page.read_text("utf-8"))
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
