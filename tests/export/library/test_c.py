"""The library on this machine, through its C interface."""

import ctypes
import re
import subprocess
from ctypes import byref, c_char_p, c_float, c_int32, c_size_t, c_uint64
from dataclasses import replace
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from export.targets.compiled import platforms
from runtime import CharLSTMError, Generator, State
from runtime.engines.native.statuses import Status
from runtime.model.alphabet import Alphabet
from runtime.state import unchecked_state
from train.checkpoint import Checkpoint

HERE = Path(__file__).parent


def run_c(source, folder, tmp_path, *options):
    program, (binary,) = tmp_path / "program", folder.glob("libcharlstm.*")
    command = ["cc", "-std=c99", "-Wall", "-Werror", "-O1", *options, HERE / source, f"-I{folder}"]
    subprocess.run([*command, binary, f"-Wl,-rpath,{folder}", "-o", program], check=True)
    return subprocess.check_output([program], text=True).splitlines()


def transcript(case, folder, tmp_path):
    literal = "".join(f"\\{byte:03o}" for byte in case.text.encode())
    return run_c("driver.c", folder, tmp_path, f'-DTEXT="{literal}"')


def test_it_gives_the_native_engines_bits(case, library, tmp_path):
    assert transcript(case, library(case.model, "host"), tmp_path) == case.transcript


@pytest.mark.parametrize("kernel", platforms.HOST.kernels[1:], ids=lambda k: k.instructions.name)
@pytest.mark.parametrize("name", ["int4", "unequal"])
def test_so_do_the_kernels_for_older_cpus(kernel, name, case_of, library, tmp_path, monkeypatch):
    feature, case = kernel.instructions.feature, case_of(name)
    if feature and not llvm.get_host_cpu_features().get(feature):
        pytest.skip(f"this CPU has no {feature}")
    alone = (replace(platforms.HOST, kernels=(kernel,)),)
    monkeypatch.setitem(platforms.TARGETS, f"only-{feature}", alone)
    assert transcript(case, library(case.model, f"only-{feature}"), tmp_path) == case.transcript


@pytest.mark.parametrize("name", ["int4", "lines", "unequal"])
def test_no_input_leads_outside_a_buffer(name, case_of, library, tmp_path):
    lines = run_c(
        "fuzz.c", library(case_of(name).model, "host"), tmp_path, "-pthread", "-DROUNDS=3000"
    )
    counts = dict(map(int, line.split()) for line in lines)
    unseen = {Status(status) for status, count in counts.items() if not count}
    assert unseen == {Status.UNKNOWN_CHARACTER, Status.OTHER_MODEL, Status.SELF_TEST_FAILED}
    assert counts[0] > 2000


def test_the_program_in_the_docs_writes_pythons_text(case_of, library, tmp_path):
    page = (HERE.parents[2] / "docs/library.md").read_text("utf-8")
    (tmp_path / "main.c").write_text(re.search(r"(?s)```c\n(.*?)```", page)[1])
    case = case_of("default")
    found = run_c(tmp_path / "main.c", library(case.model, "host"), tmp_path)
    assert found == (case.generator.generate("ROMEO:", 80, seed=7) + "\n").splitlines()


class Sampling(ctypes.Structure):
    _fields_ = (
        *[("seed", c_uint64), ("position", c_uint64), ("temperature", c_float)],
        *[("top_k", c_int32), ("top_p", c_float), ("min_p", c_float)],
        *[("allowed", c_char_p), ("banned", c_char_p), ("stop", c_char_p)],
    )


class Search(ctypes.Structure):
    _fields_ = (("n", c_int32), ("max_length", c_int32), ("beam", c_int32), ("boundary", c_char_p))


def encoded(options):
    return {name: v.encode() if isinstance(v, str) else v for name, v in options.items()}


class Library:
    """One state of a library, beside Python's engine for the same file."""

    def __init__(self, model, folder):
        self.g, self.c = Generator(model), ctypes.CDLL(str(next(folder.glob("libcharlstm.*"))))
        self.state, self.text = (ctypes.create_string_buffer(1 << 16) for _ in range(2))
        self.scratch = ctypes.create_string_buffer(1 << 22), c_size_t(1 << 22)
        self.output = self.text, c_size_t(len(self.text))

    def start(self):
        assert self.c.charlstm_start(self.state, *self.scratch) == 0

    def feed(self, content):
        return self.c.charlstm_feed(self.state, content, c_size_t(len(content)), *self.scratch)

    def generate(self, length, sampling):
        size = self.c.charlstm_generate(
            self.state, length, byref(sampling), *self.output, *self.scratch
        )
        return self.text.raw[:size].decode() if size >= 0 else Status(size)

    def complete(self, search):
        found = np.zeros(search.n, "i4,i4,f4")
        count = self.c.charlstm_complete(
            self.state, byref(search), found.ctypes, *self.output, *self.scratch
        )
        results = [
            (self.text[at : at + size].decode(), p) for at, size, p in found[:count].tolist()
        ]
        return results if count >= 0 else Status(count)

    def save(self):
        size = self.c.charlstm_save(self.state, *self.output)
        return self.text.raw[:size]

    def restore(self, stored):
        return self.c.charlstm_restore(self.state, stored, c_size_t(len(stored)))


@pytest.fixture(scope="module", params=["lines", "unequal"])
def both(request, case_of, library):
    model = case_of(request.param).model
    return Library(model, library(model, "host"))


def or_nothing_allowed(call):
    try:
        return call()
    except CharLSTMError as error:
        assert re.search("leave none|no character of the boundary", str(error))
        return Status.NOTHING_ALLOWED


CHARACTERS = st.text("abcd \né€😀z", max_size=3)
SHARES = st.sampled_from([0.05, 0.5, 0.75, 1.0])


@given(
    st.fixed_dictionaries(
        {"seed": st.integers(0, 2**64 - 1), "temperature": st.sampled_from([0, 0.3, 0.8, 5])},
        optional={"top_k": st.integers(1, 20), "top_p": SHARES, "min_p": SHARES}
        | {"allowed": CHARACTERS, "banned": CHARACTERS, "stop": CHARACTERS.filter(bool)},
    )
)
def test_every_sampling_option_gives_pythons_text(both, options):
    both.start()
    expected = or_nothing_allowed(lambda: both.g.generate("", 150, **options))
    assert both.generate(150, Sampling(**encoded(options))) == expected


@given(
    st.fixed_dictionaries(
        {"n": st.integers(1, 30), "max_length": st.integers(1, 9), "beam": st.integers(1, 40)},
        optional={"boundary": CHARACTERS},
    )
)
def test_every_search_option_gives_pythons_completions(both, options):
    both.start()
    expected = or_nothing_allowed(lambda: both.g.complete(**options))
    assert both.complete(Search(**encoded(options))) == expected


def test_a_second_call_goes_on_with_the_text(both):
    both.start()
    sampling = Sampling(seed=4, temperature=1, stop=b"")
    text = "".join(both.generate(length, sampling) for length in (1, 0, 30, 9))
    assert text == both.g.generate("", 40, seed=4, temperature=1, stop=())
    assert both.save() == both.g.feed(both.g.start(), text).to_bytes()


EDGES = [0x0D, 0x0A, 0x61, 0x7F, 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF, 0xC1, 0xC2, 0xE0, 0xED, 0xF0]


def test_it_takes_the_utf8_that_python_takes(both):
    random, valid = np.random.default_rng(0), 0
    for _ in range(20_000):
        content = bytes(random.choice([*EDGES, 0xF4, 0xF5], random.integers(1, 5)).tolist())
        try:
            expected, valid = len(content.decode().replace("\r\n", "\n")), valid + 1
        except UnicodeDecodeError:
            expected = Status.INVALID_UTF8
        assert both.feed(content) == expected, content
    assert valid > 1000


def test_states_of_other_models_and_with_nan_are_refused(both, case_of):
    start = both.g.start()
    assert both.restore(start.to_bytes()) == 0
    assert (
        both.restore(State(start.h, start.c, start.log_probs, "0" * 32).to_bytes())
        == Status.OTHER_MODEL
    )
    assert both.restore(case_of("int4").generator.start().to_bytes()) == Status.OTHER_MODEL
    infinite = np.float32(np.inf).tobytes() + start.content[4:]
    damaged = unchecked_state(infinite, start.state_size, start.model_id, None)
    assert both.restore(damaged.to_bytes()) == Status.DAMAGED_STATE
    assert both.save() == start.to_bytes()


def test_a_converted_model_has_no_start_and_refuses_unknown_characters(
    untrained, exported, library, tmp_path
):
    weights = Checkpoint.load(untrained(characters=6)).weights
    Checkpoint(weights, Alphabet(tuple("z\0€ba "))).save(tmp_path / "model.pt")
    model = exported(tmp_path / "model.pt", ".npz")
    both = Library(model, library(model, "host"))
    both.start()
    assert both.feed(b"ab?") == Status.UNKNOWN_CHARACTER
    assert both.save() == both.g.start().to_bytes()
    assert both.feed("a\0€z".encode()) == 4
    assert both.save() == both.g.feed(both.g.start(), "a\0€z").to_bytes()
