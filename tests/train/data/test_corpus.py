import io
import sys
import tracemalloc
from collections import Counter
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runtime.errors import InputError
from train.data import paged_text, splitting
from train.data.corpus import Corpus
from train.data.paged_text import PagedText
from train.data.sources import find_files
from train.options import TrainingOptions


def read(*paths, **options):
    with closing(Corpus()) as text:
        text.read(find_files(paths), TrainingOptions(**options))
        return text.training[:], text.held_out[:], text.characters(), text.digest


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.text(max_size=8), st.integers(0, 400)), max_size=5), st.data())
def test_a_paged_text_slices_and_splits_like_a_str(pieces, data):
    text = ""
    with closing(PagedText()) as first, closing(PagedText()) as second:
        for piece, repeats in pieces:
            first.append(piece * repeats)
            text += piece * repeats
        begin, end, cut = (data.draw(st.integers(0, len(text))) for _ in range(3))
        assert (len(first), first[begin:end]) == (len(text), text[begin:end])
        first.move_end(cut, second)
        assert (first[:], second[:]) == (text[:cut], text[cut:])


@pytest.mark.parametrize("lines", [False, True])
def test_a_corpus_as_people_save_it_reads_like_a_clean_one(tmp_path, lines):
    clean, saved = tmp_path / "clean.txt", tmp_path / "我的 语料.txt"
    clean.write_bytes("café\n月光\n".encode() * 20)
    saved.write_bytes(("\ufeff" + "cafe\u0301\r\n月光\r\n" * 20).encode())
    assert read(saved, lines=lines) == read(clean, lines=lines)


def test_folders_files_and_standard_input_join_at_line_starts(tmp_path, monkeypatch):
    for name, text in {"b.txt": "two\n", "a/x.txt": "one", ".git/x": "hidden", "c": ""}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"three")))
    assert read(tmp_path, "-", val_fraction=0)[0] == "one\ntwo\nthree"


@pytest.mark.parametrize("block", [1000, 10**6])
def test_lines_are_shuffled_and_split_whole_without_the_blank_ones(tmp_path, monkeypatch, block):
    monkeypatch.setattr(splitting, "_SHUFFLED_TOGETHER", block)
    items = [f"item {number}" for number in range(30_000)]
    (tmp_path / "a").write_text("\n \n\n".join(items))
    training, held_out = (part.splitlines() for part in read(tmp_path / "a", lines=True)[:2])
    assert Counter(training + held_out) == Counter(items)
    assert abs(len(held_out) - 3000) <= 3
    assert 1000 < len(set(held_out) & set(items[:15_000])) < 2000


@pytest.mark.parametrize("content", ["", "\ufeff", " \n\n"])
def test_a_blank_corpus_is_refused(tmp_path, content):
    (tmp_path / "a").write_text(content, "utf-8")
    with pytest.raises(InputError, match="empty"):
        read(tmp_path / "a")


def test_memory_does_not_grow_with_the_corpus(tmp_path, monkeypatch, prose):
    monkeypatch.setattr(paged_text, "_BYTES_IN_MEMORY", 1 << 16)
    (tmp_path / "a").write_text(prose * 1000, "utf-8")
    with closing(Corpus()) as text:
        tracemalloc.start()
        text.read([tmp_path / "a"], TrainingOptions(val_fraction=0.01))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert len(text.training) + len(text.held_out) == 1000 * len(prose)
    assert peak < 1000 * len(prose) / 2
