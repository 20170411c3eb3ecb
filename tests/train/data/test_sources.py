"""Corpora that hold more than plain text: pictures, archives and tables."""

import csv
import gzip
import io
import json
import lzma
import random
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from runtime.errors import InputError
from runtime.files import read_text
from train.data.columns import read_column
from train.data.sources import find_files


def picture(kind):
    Image.new("RGB", (3, 3)).save(content := io.BytesIO(), kind)
    return content.getvalue()


def zipped():
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("a.txt", "text")
    return content.getvalue()


NOT_TEXT = {
    **{f"cover.{kind}": picture(kind) for kind in ("png", "jpeg", "gif", "bmp", "webp", "pdf")},
    "more.gz": gzip.compress(b"text"),
    "more.xz": lzma.compress(b"text"),
    "more.zip": zipped(),
    "noise.txt": random.Random(0).randbytes(3000),
}


@pytest.mark.parametrize("name", NOT_TEXT)
@pytest.mark.parametrize("encoding", [None, "latin-1"])
def test_a_file_that_is_not_text_is_named_and_never_learnt(tmp_path, capsys, name, encoding):
    (tmp_path / name).write_bytes(NOT_TEXT[name])
    with pytest.raises(InputError, match=f"{name} is not text"):
        read_text(tmp_path / name, encoding)
    with pytest.raises(InputError, match=f"not text: .*{name}"):
        find_files([tmp_path], encoding)
    (tmp_path / "a.txt").write_text("text")
    assert find_files([tmp_path], encoding) == [tmp_path / "a.txt"]
    assert f"not text: {tmp_path / name}" in capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-32"])
def test_text_in_another_encoding_stays_in_the_corpus(tmp_path, encoding):
    (path := tmp_path / "a").write_text(text := "GIF89a \x02\x1b[1m“café”\f\n" * 9, encoding)
    assert find_files([tmp_path]) == [path]
    with pytest.raises(InputError, match=r"--encoding.*cp1252"):
        read_text(path)
    assert read_text(path, encoding) == text


def column(content, name="text"):
    chunks = (content[at : at + 5] for at in range(0, len(content), 5))
    return "".join(read_column(chunks, name, "the file"))


@given(
    st.lists(st.text('a春",;|\t\n{\u2028', max_size=9), min_size=1),
    st.sampled_from([",", ";", "\t", "json"]),
)
def test_a_column_is_read_as_it_was_written(fields, form):
    rows = [{"id": number, "text": field, "note": "x"} for number, field in enumerate(fields)]
    if form == "json":
        content = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    else:
        writer = csv.DictWriter(table := io.StringIO(), rows[0], delimiter=form)
        writer.writeheader()
        writer.writerows(rows)
        content = table.getvalue()
    assert column(content) == "".join(f.removesuffix("\n") + "\n" for f in fields if f.strip())


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("My export\n\nid;Text \n1;a, b\n;\n2;c", "a, b\nc\n"),
        ('id\ttext\n1\t"Hi," he said\n2\t"open\n3\tb\n', '"Hi," he said\n"open\nb\n'),
        ("id,text\n1,a\nid,text\n2,b\n", "a\nb\n"),
        ("text\na\ntext\n", "a\ntext\n"),
        ('{"text": 1.50}\n\n{"text": null}\n{}\n{"text": "\\ud83d"}', "1.50\n\ufffd\n"),
        ("id,text\n1," + "a" * 200_000, "a" * 200_000 + "\n"),
    ],
    ids=["title", "unquoted TSV", "joined", "one column", "JSON", "long"],
)
def test_tables_as_people_save_them(content, expected):
    assert column(content) == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("id,body\n1,text\n", "only 'id', 'body'"),
        ('{"body": "a"}', "only 'body'"),
        ("text,text\n", "2 columns"),
        ("id,text\n1,a\n2,b,c\n", "line 3 .* 3 fields"),
        ('id,text\n1,"a\n2,b\n', "line 2 .* not CSV"),
        ('{"text": "a"}\n[1]\n', "line 2 .* no JSON object"),
        ('{"text": ["a"]}', "list on line 1"),
    ],
)
def test_a_table_that_cannot_be_read_says_where(content, cause):
    with pytest.raises(InputError, match=cause):
        column(content)


def test_a_table_gets_a_notice_until_a_column_is_chosen(train_small, tmp_path, capsys):
    (path := tmp_path / "names.csv").write_text("id,name\n" + '1,"ann"\n' * 50)
    train_small(path, steps=1)
    assert "--column" in capsys.readouterr().err
    model = train_small(path, tmp_path / "m.pt", steps=1, column="name", lines=True)
    assert (model.alphabet.characters, capsys.readouterr().err) == ((*"\nan\ufffd",), "")
    assert train_small(path, tmp_path / "m.pt", resume=True).model_id == model.model_id
