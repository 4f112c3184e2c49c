"""Text files as editors and spreadsheets save them."""

import re
from collections.abc import Iterator
from pathlib import Path

from bs4.dammit import UnicodeDammit

from delayed_fusion.errors import DatasetError

_KNOWN = "utf-", "windows-1252"
_EMPTY = {"".encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-32")}


def read_text(path: Path) -> str:
    """From UTF-8, UTF-16 with a byte order mark, or Windows-1252. Every line ends in a newline."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise DatasetError(f"{path}: {error.strerror}") from error
    if data in _EMPTY:
        return ""
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    text, encoding = decoded.unicode_markup or "", decoded.original_encoding or ""
    is_guess = decoded.contains_replacement_characters or not encoding.startswith(_KNOWN)
    if is_guess or "\0" in text:
        raise DatasetError(f"{path}: not text, or its encoding is not marked; save it as UTF-8")
    return re.sub("\r\n?", "\n", text)


def read_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Each line that is not blank, after its file and number."""
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            yield f"{path}:{number}", line
