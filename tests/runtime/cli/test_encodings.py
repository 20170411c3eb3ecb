import json

import pytest

from runtime.__main__ import main

RUSSIAN, CHINESE, ENGLISH = "мир и война\n", "春眠不觉晓\n", "to be\n"


@pytest.fixture
def score(exported, untrained, tmp_path, capsys):
    model = exported(untrained(characters=RUSSIAN + CHINESE + ENGLISH), ".tflite")

    def score(content, *options):
        (tmp_path / "text").write_bytes(content)
        status = main(["score", str(model), str(tmp_path / "text"), "--json", *options])
        out, err = capsys.readouterr()
        return err if status else json.loads(out)

    return score


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CHINESE, "gbk"),
        (RUSSIAN, "cp1251"),
        *(
            (text, encoding)
            for text in (RUSSIAN, CHINESE, ENGLISH)
            for encoding in ("utf-16", "utf-16-le", "utf-16-be")
        ),
    ],
)
def test_another_encoding_is_never_misread_and_works_when_named(score, text, encoding):
    assert "--encoding" in score(text.encode(encoding))
    assert score(text.encode(encoding), f"--encoding={encoding}") == score(text.encode())


def test_utf16_without_its_mark_asks_for_the_byte_order(score):
    assert "--encoding utf-16-le" in score(ENGLISH.encode("utf-16-le"), "--encoding=utf-16")


def test_zero_bytes_are_kept_on_request(score):
    assert score(b"a\0b", "--encoding=utf-8")["characters"] == 3
