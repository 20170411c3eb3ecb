"""The Java class on a JDK, through JNI and the x86-64 Android library."""

import functools
import os
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.devices

DRIVER = Path(__file__).with_name("Driver.java")


def compile_classes(classes, *folders):
    """As Java 8, which is Android's level."""
    sources = [source for folder in folders for source in folder.glob("java/charlstm/*.java")]
    strict = ["--release", "8", "-encoding", "ascii", "-Xlint:all,-options", "-Werror"]
    subprocess.run(["javac", *strict, "-d", classes, *sources], check=True)


def run_java(classes, folders, *arguments):
    libraries = os.pathsep.join(str(folder / "jniLibs/x86_64") for folder in folders)
    # -Xcheck:jni puts guard bytes around each array that is lent, and reports any misuse of JNI.
    options = ["-Xcheck:jni", f"-Djava.library.path={libraries}", "-cp", classes]
    done = subprocess.run(
        ["java", *options, *arguments], cwd=classes, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stdout[-2000:]
    return done.stdout.splitlines()


@pytest.fixture(scope="session")
def java(library, tmp_path_factory):
    """Gives the lines of a method of Driver.java."""

    @functools.cache
    def classes_of(folder):
        compile_classes(classes := tmp_path_factory.mktemp("classes"), folder)
        subprocess.run(["javac", "-cp", classes, "-d", classes, DRIVER], check=True)
        return classes

    def run(method, model, text):
        folder = library(model, "android")
        return run_java(classes_of(folder), [folder], "Driver", method, text.encode().hex())

    return run


def test_it_gives_the_native_engines_bits(case, java):
    assert java("transcript", *case) == case.transcript


def test_threads_share_a_model(case_of, java):
    case = case_of("default")
    assert java("threads", *case) == case.transcript


def test_text_and_options_mean_what_they_do_in_python(case_of, java):
    case, text = case_of("unequal"), "e\u0301\r\n\0😀\ra"
    g = case.generator
    fed = g.feed(g.start(), text)
    expected = [
        "".join(g.vocabulary).encode(),
        g.normalize(text).encode(),
        g.score(text, state=fed).tobytes(),
        fed.log_probs.tobytes(),
        b"",
        g.generate(text, 70, seed=1).encode(),
        g.generate(text, 70, seed=2, allowed="ae\u0301😀").encode(),
        g.generate(text, 500, seed=3, stop="e\u0301").encode(),
        *(s.encode() for s, _ in g.complete(text, 20, boundary="b", max_length=30, beam=40)),
    ]
    assert java("options", case.model, text) == [*map(bytes.hex, expected), "differ true"]


def test_a_mistake_throws_and_says_why(case_of, java):
    reasons = [
        *["half of a surrogate pair"] * 2,
        "U+0000",
        "topK is 0",
        "topP is 0",
        "topP NaN",
        "temperature -1",
        "no character that this model can write",
        "outside its range (length -1",
        "length is 2147483647",
        "outside its range (n -1",
        "needs over 2 GB",
        "maxLength -2147483648",
        "token 70000",
        *["cut short or damaged"] * 2,
    ]
    for line, reason in zip(java("errors", *case_of("unequal")), reasons, strict=True):
        assert line.startswith("java.lang.IllegalArgumentException: ") and reason in line


def test_the_native_methods_check_whatever_they_are_passed(case_of, java):
    statuses = [int(line) for line in java("statuses", *case_of("unequal"))]
    assert statuses == [-9, -8, -7, -6, -4, -3, -2, -1, 0]


def test_an_app_holds_two_models_under_any_names(case_of, library, tmp_path):
    """The second name is also that of a class inside the Java class."""
    cases = {"my_2nd_model": case_of("lines"), "search": case_of("unequal")}
    folders = [library(case.model, "android", name) for name, case in cases.items()]
    compile_classes(tmp_path, *folders)
    calls = "".join(
        f"System.out.println(new charlstm.{name}().vocabulary().size());"
        for name in ("My2NdModel", "SearchModel")
    )
    (tmp_path / "App.java").write_text(
        f"class App {{ public static void main(String[] arguments) {{ {calls} }} }}"
    )
    sizes = [str(len(case.generator.vocabulary)) for case in cases.values()]
    assert run_java(tmp_path, folders, "App.java") == sizes
