import pytest

from delayed_fusion.errors import DatasetError
from delayed_fusion.text.files import read_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize(
    "text", ["", "Zoë", "5 \u20ac\nO\u2019Brien\n", '<?xml encoding="koi8-r"?>é']
)
def test_text_is_the_same_in_any_usual_encoding(text, encoding, tmp_path, caplog):
    (tmp_path / "terms").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert read_text(tmp_path / "terms") == text
    assert not caplog.text


@pytest.mark.parametrize(
    "data", ["Zoë".encode("utf-16-le"), b"PK\3\4\0\0", "こんにちは、世界".encode("sjis")]
)
def test_what_cannot_be_told_is_named(data, tmp_path):
    (tmp_path / "terms").write_bytes(data)
    with pytest.raises(DatasetError, match=r"terms: .*save it as UTF-8"):
        read_text(tmp_path / "terms")
