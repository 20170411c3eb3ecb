"""A library's keyboard gives the bits of Python's, in C, JavaScript, Java and the page."""

import functools
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from benchmarks.chromium import chromium, served
from runtime import Generator, Keyboard
from runtime.keyboard.word_list import read_word_list
from runtime.model.model_file import ModelFile

HERE = Path(__file__).parent
WORDS = ["the", "then", "of", "with", "window", "London", "with\tLondon"]
TAPS = [(4.1, 0.2), (2.3, 0.1), (5.4, 0.8)]


@pytest.fixture(scope="module")
def model(exported, untrained):
    letters = "abcdefghijklmnopqrstuvwxyz "
    return exported(untrained((16,), letters, lines=True, gain=0.2), ".npz")


@pytest.fixture(scope="module")
def folder_of(model, tmp_path_factory):
    from export.targets.compiled.package import library_files

    @functools.cache
    def make(target):
        folder = tmp_path_factory.mktemp(target)
        files, _ = library_files(ModelFile.read(model), target, "charlstm", read_word_list(WORDS))
        for path, content in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content)
        return folder

    return make


@pytest.fixture(scope="module")
def transcript(model):
    def answer(keyboard, text, taps=None):
        found = keyboard.suggest(text, taps=taps)
        lines = [f"{word} {np.float32(score).view(np.int32)}" for word, score in found]
        return [*lines, keyboard.correct(text, taps=taps)]

    keyboard = Keyboard(Generator(model), WORDS, blocked=["THEN"])
    keyboard.learn("With Žofia and Siobhan")
    keyboard.forget("siobhan")
    stored, layout = keyboard.save_learnt(), dict(zip("xqw", TAPS, strict=True))
    other = Keyboard(Generator(model), WORDS, blocked=["THEN"], layout=layout, learnt=stored)
    texts = "With ", "😀 Of wnidow", "with žo"
    lines = [line for text in texts for line in answer(keyboard, text)]
    return [*lines, *answer(keyboard, "of teh", TAPS), *answer(other, "of qindow"), stored.hex()]


def run_node(folder, body):
    program = f"const model = await (await import('{folder.as_uri()}/charlstm.mjs')).load();{body}"
    command = ["node", "--input-type=module", "--eval", program]
    return subprocess.check_output(command, encoding="utf-8").splitlines()


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
def test_without_a_word_list_the_error_says_how_to_get_one(case_of, library):
    body = "try { model.suggest('a'); } catch (error) { console.log(error.message); }"
    assert "--words" in run_node(library(case_of("lines").model, "wasm"), body)[0]


# The rest compile the keyboard for each instruction set, which takes minutes in all.


@pytest.mark.devices
def test_in_javascript(folder_of, transcript):
    body = f"""const taps = {json.dumps(TAPS)};
        const answer = (text, options) => {{
            for (const {{ word, logProbability }} of model.suggest(text, options))
                console.log(word, `${{new Int32Array(Float32Array.of(logProbability).buffer)}}`);
            console.log(model.correct(text, options));
        }};
        model.block("THEN"), model.learn("With Z\\u030cofia and Siobhan"), model.forget("siobhan");
        const stored = model.saveLearnt();
        model.learn("window"), model.restoreLearnt(stored), model.complete("of", {{ n: 50 }});
        answer("With "), answer("😀 Of wnidow"), answer("with žo"), answer("of teh", {{ taps }});
        model.setLayout({{ x: taps[0], q: taps[1], w: taps[2] }}), answer("of qindow");
        console.log(Buffer.from(stored).toString("hex"));
        for (const options of [{{ taps: [[1, 2]] }}, {{ taps: [1, 2] }}, {{ n: 0 }}])
            try {{ model.suggest("of", options); }} catch (error) {{ console.log(error.name); }}"""
    assert run_node(folder_of("wasm"), body) == [*transcript, *["CharLSTMError"] * 3]


@pytest.mark.devices
def test_in_c(folder_of, transcript, tmp_path):
    folder = folder_of("host")
    options = ["-std=c99", "-Wall", "-Werror", f"-I{folder}", f"-Wl,-rpath,{folder}"]
    sources = [HERE / "keyboard.c", *folder.glob("libcharlstm.*")]
    subprocess.run(["cc", *options, *sources, "-o", tmp_path / "program"], check=True)
    assert subprocess.check_output([tmp_path / "program"]).decode().splitlines() == transcript


@pytest.mark.devices
def test_it_links_for_a_microcontroller_with_no_c_library(folder_of):
    assert b"charlstm_suggest" in (folder_of("cortex-m4") / "libcharlstm.a").read_bytes()


@pytest.mark.devices
def test_in_java(folder_of, transcript, tmp_path):
    folder = folder_of("android")
    strict = ["--release", "8", "-Xlint:all,-options", "-Werror", "-encoding", "UTF-8"]
    sources = [*folder.glob("java/charlstm/*.java"), HERE / "Typist.java"]
    subprocess.run(["javac", *strict, "-d", tmp_path, *sources], check=True)
    options = ["-Xcheck:jni", f"-Djava.library.path={folder}/jniLibs/x86_64", "-cp", tmp_path]
    assert subprocess.check_output(["java", *options, "Typist"]).decode().splitlines() == transcript


@pytest.mark.devices
def test_the_page_suggests_corrects_and_learns(folder_of):
    with chromium() as browser, served(folder_of("wasm")) as address:
        page = browser.new_page()
        page.goto(address)
        page.wait_for_selector("#suggestions button")
        page.keyboard.type("of wnidow ")
        assert page.input_value("#prompt") == "of window "
        page.keyboard.press("Control+z")
        assert page.input_value("#prompt") == "of wnidow "
        page.fill("#prompt", "")
        page.keyboard.type("with Siobhan. of sio")
        page.get_by_role("button", name="Siobhan").click()
        assert page.input_value("#prompt") == "with Siobhan. of Siobhan "
        assert page.text_content("#error") == ""
