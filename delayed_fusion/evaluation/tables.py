"""Reads a CSV or TSV file as spreadsheets and people write it."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

from delayed_fusion.errors import DatasetError
from delayed_fusion.text.files import read_text

# What each column may be called, in lower case and with nothing but letters.
_NAMES = {
    "audio": "(audio|wave?|clip|recording)?(file)?(name|path)|(audio|wave?)?file|audio|wave?|clip"
    "|recording",
    "text": "(reference|ref|target|groundtruth)(text|transcript|transcription)?"
    "|text|sentence|transcript|transcription|wrd",
    "offset": "offset|(start|begin)(time)?(s|sec|seconds)?",
    "end": "(end|stop)(time)?(s|sec|seconds)?",
    "duration": "duration(s|sec|seconds)?",
}
_SEPARATORS = "\t;|,"
_MAX_TITLE_LINES = 20
Row = tuple[int, list[str]]


def read_table(path: Path) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row's file and line, and its cells under the keys of `_NAMES`."""
    lines = read_text(path).split("\n")
    at, separator, header = _find_header(path, lines)
    columns = _columns(header, f"{path}:{at}")
    needed = max(columns["audio"], columns["text"]) + 1
    for number, cells in _rows("\n".join(lines[at:]), separator):
        origin = f"{path}:{at + number}"
        if not any(cells) or cells == header:
            continue
        if len(header) == needed == 2 and columns["text"] == 1:  # Its text may lack quotes.
            cells[1:] = [f"{separator} ".join(filter(None, cells[1:]))] if cells[1:] else []
        if len(cells) < needed or any(cells[len(header) :]):
            raise DatasetError(f"{origin}: {len(cells)} columns, but the header has {len(header)}")
        yield origin, {key: cells[index] for key, index in columns.items() if index < len(cells)}


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The number of its line, the separator, and its cells. Two columns need no header."""
    candidates = [
        (number, separator, cells)
        for number, line in enumerate(lines[:_MAX_TITLE_LINES], 1)
        for separator in _SEPARATORS
        for _, cells in _rows(line, separator)
    ]
    for number, separator, cells in candidates:
        if {"audio", "text"} <= set(map(_meaning, cells)):
            return number, separator, cells
    for number, separator, cells in candidates:
        if len(cells) == 2 and re.fullmatch(r"[^\t;|,]+\.\w{2,4}", cells[0]):
            return number - 1, separator, ["audio", "text"]
    first = next((line for line in lines if line.strip()), "")
    raise DatasetError(
        f"{path}: expected a header with a column of audio files, such as 'path', and one of"
        f" references, such as 'text'; it begins {first[:80]!r}"
    )


def _columns(header: list[str], origin: str) -> dict[str, int]:
    columns: dict[str, int] = {}
    for index, name in enumerate(header):
        if (key := _meaning(name)) and columns.setdefault(key, index) != index:
            other = header[columns[key]]
            raise DatasetError(f"{origin}: {other!r} or {name!r} may be the {key}; rename one")
    return columns


def _meaning(name: str) -> str | None:
    letters = re.sub("[^a-z]", "", name.lower())
    return next((key for key, names in _NAMES.items() if re.fullmatch(names, letters)), None)


def _rows(text: str, separator: str) -> list[Row]:
    """Quoted as in CSV, unless the quotes do not pair up: Common Voice's are part of its text."""
    try:
        rows = _parse(text, separator, quoted=True)
        if not any("\t" in cell and "\n" in cell for _, cells in rows for cell in cells):
            return rows
    except csv.Error:
        pass
    return _parse(text, separator, quoted=False)


def _parse(text: str, separator: str, quoted: bool) -> list[Row]:
    # The library's limit on a field is that of a reference for about two hours of speech.
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(
        io.StringIO(re.sub(f'" +(?=[{separator}\n]|$)', '"', text)),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    return [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
