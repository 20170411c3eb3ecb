import errno
import io
import json
import os
import signal
import subprocess
import sys
import tracemalloc
from stat import S_ISCHR

import pytest

from runtime import Generator
from runtime.__main__ import main
from runtime.cli import score_report


@pytest.fixture
def model(exported, trained):
    return exported(trained, ".tflite")


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        out, err = capsys.readouterr()
        return err if status else out

    return run


def test_generate_prints_the_librarys_text(run, model):
    text = Generator(model).generate("The", 60, seed=4, top_k=5, banned="\n")
    arguments = ["generate", model, "--prompt=The", "--length=60", "--seed=4", "--top-k=5"]
    assert run(*arguments, r"--banned=\n") == f"The{text}\n"
    assert run(*arguments, r"--banned=\n", "--no-prompt") == f"{text}\n"
    texts = json.loads(run(*arguments, r"--banned=\n", "--count=3", "--json"))["texts"]
    assert texts[0] == text
    assert len(set(texts)) == 3


def test_a_model_of_lines_gives_whole_different_items(run, exported, untrained):
    model = exported(untrained(characters="ab", lines=True, gain=0.3), ".npz")
    items = run("generate", model, "--count=20", "--seed=1", "--length=6").splitlines()
    assert len(set(items)) == len(items) == 20
    assert all(0 < len(item) <= 6 for item in items)


def test_score_reads_a_file_standard_input_or_text(run, model, tmp_path, monkeypatch):
    expected = Generator(model).score("for x\nin y")
    saved = b"\xef\xbb\xbffor x\r\nin y"
    (tmp_path / "文 本.txt").write_bytes(saved)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(saved)))
    for source in ([tmp_path / "文 本.txt"], ["--text", "for x\nin y"], []):
        fields = json.loads(run("score", model, *source, "--json", "--per-character"))
        assert fields["log_probabilities"] == pytest.approx(expected, abs=1e-5)
        assert fields["nats_per_character"] == pytest.approx(-expected.mean())
    assert "bits per character" in run("score", model, "--text", "a")


def test_score_lines_ranks_hypotheses(run, model):
    out = run("score", model, "--lines", "--json", "--text", "the value\n\ntbe va1ue")
    right, blank, wrong = map(json.loads, out.splitlines())
    assert (right["text"], blank["text"], wrong["text"]) == ("the value", "", "tbe va1ue")
    assert right["log_probability"] == pytest.approx(Generator(model).score("the value\n").sum())
    assert right["log_probability"] > wrong["log_probability"]


def test_complete_prints_the_librarys_suggestions(run, model):
    found = json.loads(run("complete", model, "--prompt", "the val", "-n", 2, "--json"))
    assert [tuple(row.values()) for row in found] == Generator(model).complete("the val", 2)


def test_info_names_the_engine_and_prints_the_manifest(run, model):
    fields = json.loads(run("info", model, "--json"))
    assert fields.items() >= Generator(model).manifest.fields().items()
    assert "LiteRT" in fields["engine"]
    assert "[64, 64]" in run("info", model)


def test_bench_reports_each_feature(run, exported, trained):
    fields = json.loads(run("bench", exported(trained, ".npz"), "--json", "--seconds", 0.01))
    assert list(fields["microseconds_per_character"]) == [
        "generate",
        "score",
        "generate 64 at once",
    ]


def test_check_passes_a_good_file_and_fails_a_damaged_weight(run, model, tmp_path):
    assert run("check", model).startswith("pass")
    content = bytearray(model.read_bytes())
    content[len(content) // 2] ^= 1
    (tmp_path / "bad.tflite").write_bytes(content)
    assert "damaged" in run("check", tmp_path / "bad.tflite", status=1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["generate", "--temperature=-1"], "temperature is -1"),
        (["generate", "--count=0"], "--count is 0"),
        (["generate", "--threads=0"], "threads is 0"),
        (["generate", "--engine=native"], "does not run"),
        (["score", "absent.txt"], "cannot read absent.txt"),
        (["score", "--text="], "empty"),
        (["score", "x.txt", "--encoding=klingon"], "no known encoding"),
    ],
)
def test_a_mistake_gets_one_line(run, model, arguments, cause):
    (line,) = run(arguments[0], model, *arguments[1:], status=1).splitlines()
    assert cause in line


def test_control_characters_cannot_drive_a_terminal(run, exported, untrained, monkeypatch):
    arguments = ["generate", exported(untrained(characters="\x1b\x9ba"), ".npz"), "--temperature=9"]
    assert set(run(*arguments)) == set("\x1b\x9ba\n")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert set(run(*arguments)) == set("\\x1b9a\n")


@pytest.mark.parametrize(("ending", "status"), [("close", 0), ("interrupt", 130)])
def test_a_closed_pipe_or_ctrl_c_ends_quietly(exported, trained, ending, status):
    command = [sys.executable, "-m", "runtime", "generate", exported(trained, ".npz")]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*command, "--length", str(10**12)], **pipes) as process:
        assert len(process.stdout.read(100)) == 100
        if ending == "close":
            process.stdout.close()
        else:
            process.send_signal(signal.SIGINT)
            process.stdout.read()
        assert (process.wait(60), process.stderr.read()) == (status, b"")


def test_a_row_holds_no_raw_tab_or_line_break(run, exported, untrained):
    model = exported(untrained(characters="ab\t\\\u2028"), ".npz")
    out = run("complete", model, "--boundary=b", "-n", 99, "--max-length=1")
    cells = {suffix for suffix, _ in (row.split("\t") for row in out.splitlines())}
    assert cells == {"a", r"\n", r"\t", r"\\", r"\u2028"}
    (row,) = run("score", model, "--lines", "--text", "a\tb\u2028\\").splitlines()
    assert row.split("\t")[1:] == [r"a\tb\u2028\\"]


@pytest.mark.parametrize("options", [[], ["--json"], ["--json", "--per-character"]])
def test_a_long_line_is_scored_as_a_short_one(run, exported, untrained, monkeypatch, options):
    text = "ab\n" + 'a"\t😀e\u0301' * 9 + "\r\n\nb\n" + "c" * 70 + "\n" + "d" * 70
    arguments = ["score", exported(untrained(), ".npz"), "--lines", "--prompt=c", *options]

    def rows():
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        return run(*arguments).splitlines()

    short = rows()
    monkeypatch.setattr("runtime.files._CHUNK_BYTES", 7)
    monkeypatch.setattr(score_report, "_BLOCK", 10)
    assert rows() == short and len(short) == 6


@pytest.mark.parametrize("options", [["--lines"], ["--lines", "--json"], ["--per-character"]])
def test_score_needs_no_more_memory_for_a_longer_line(
    exported, untrained, tmp_path, monkeypatch, options
):
    arguments = ["score", str(exported(untrained(), ".npz")), str(tmp_path / "line"), *options]
    monkeypatch.setattr("runtime.files._CHUNK_BYTES", 1000)
    monkeypatch.setattr(score_report, "_BLOCK", 1000)

    def peak(length):
        (tmp_path / "line").write_text("a" * length)
        with (tmp_path / "out").open("w") as out:
            monkeypatch.setattr(sys, "stdout", out)
            tracemalloc.start()
            assert main(arguments) == 0
            _, highest = tracemalloc.get_traced_memory()
            tracemalloc.stop()
        assert (tmp_path / "out").stat().st_size > length
        return highest

    peak(10)
    assert peak(200_000) < peak(10_000) + 100_000


def test_output_has_no_crlf_where_the_platform_would_write_it(model, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252", newline="\r\n"))
    assert main(["generate", str(model), "--prompt=a\nb", "--length=0"]) == 0
    assert sys.stdout.buffer.getvalue() == b"a\nb\n"


def test_a_pipe_closed_on_windows_ends_quietly(model, monkeypatch, tmp_path, capsys):
    def invalid(*_):
        raise OSError(errno.EINVAL, "Invalid argument")

    class ClosedPipe(io.FileIO):
        def write(self, data):
            return len(data) if S_ISCHR(os.fstat(self.fileno()).st_mode) else invalid()

    with io.TextIOWrapper(io.BufferedWriter(ClosedPipe(tmp_path / "pipe", "w"))) as pipe:
        monkeypatch.setattr(sys, "stdout", pipe)
        assert main(["generate", str(model)]) == 0
        assert not capsys.readouterr().err
        monkeypatch.setattr("runtime.cli.commands.info", invalid)
        with pytest.raises(OSError, match="Invalid"):  # from elsewhere, it is no success
            main(["info", str(model)])
