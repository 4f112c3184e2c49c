"""Reads the common layouts of speech with references. Every fault is found before decoding."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from delayed_fusion.errors import DatasetError
from delayed_fusion.text.files import read_lines


@dataclass(frozen=True)
class Utterance:
    """`origin` is the file and line that it came from."""

    audio: Path
    reference: str
    origin: str


def read_dataset(path: Path) -> list[Utterance]:
    """A NeMo JSONL manifest, a Common Voice TSV, a Kaldi folder or a LibriSpeech folder."""
    if path.is_dir():
        rows = _kaldi(path) if (path / "wav.scp").exists() else _librispeech(path)
    else:
        rows = _common_voice(path) if path.suffix.lower() == ".tsv" else _nemo(path)
    utterances = list(rows)
    if not utterances:
        raise DatasetError(f"{path}: no utterances found (a folder needs wav.scp or *.trans.txt)")
    for utterance in utterances:
        if not utterance.audio.is_file():
            raise DatasetError(f"{utterance.origin}: the audio {utterance.audio} is missing")
    return utterances


def _nemo(path: Path) -> Iterator[Utterance]:
    for origin, line in read_lines(path):
        try:
            row = json.loads(line)
        except ValueError as error:
            raise DatasetError(
                f"{origin}: not one JSON object ({error.args[0].partition(':')[0]})"
            ) from None
        for key in ("audio_filepath", "text"):
            if not isinstance(row, dict) or not isinstance(row.get(key), str):
                raise DatasetError(f"{origin}: expected an object with the string {key!r}")
        if row.get("offset") is not None and row["offset"] != 0:
            raise DatasetError(f"{origin}: 'offset' is not supported; give each utterance a file")
        yield Utterance(path.parent / Path(row["audio_filepath"]).expanduser(), row["text"], origin)


def _common_voice(path: Path) -> Iterator[Utterance]:
    # Common Voice does not quote its fields, and its sentences hold unpaired quotation marks.
    rows = [
        (origin, [cell.strip() for cell in line.split("\t")]) for origin, line in read_lines(path)
    ]
    header = [name.lower() for name in rows[0][1]] if rows else []
    if not {"path", "sentence"} <= set(header):
        raise DatasetError(f"{path}:1: expected tab-separated columns 'path' and 'sentence'")
    name, sentence = header.index("path"), header.index("sentence")
    clips = path.parent / "clips" if (path.parent / "clips").is_dir() else path.parent
    for origin, cells in rows[1:]:
        if not max(name, sentence) < len(cells) <= len(header):
            raise DatasetError(f"{origin}: {len(cells)} columns, but the header has {len(header)}")
        yield Utterance(clips / cells[name], cells[sentence], origin)


def _kaldi(folder: Path) -> Iterator[Utterance]:
    if (folder / "segments").exists():
        raise DatasetError(f"{folder}: 'segments' is not supported; give each utterance a file")
    recordings, texts = _table(folder / "wav.scp"), _table(folder / "text")
    for table, other, name in ((recordings, texts, "text"), (texts, recordings, "wav.scp")):
        for key, (origin, _) in table.items():
            if key not in other:
                raise DatasetError(f"{origin}: {key} has no line in {name}")
    for key, (origin, audio) in recordings.items():
        if audio.endswith("|"):
            raise DatasetError(f"{origin}: commands are never run; give the path of an audio file")
        # Kaldi's own paths are relative to the working directory.
        beside = folder / audio
        yield Utterance(beside if beside.exists() else Path(audio), texts[key][1], origin)


def _librispeech(folder: Path) -> Iterator[Utterance]:
    for path in sorted(folder.rglob("*.trans.txt")):
        for key, (origin, text) in _table(path).items():
            yield Utterance(path.with_name(f"{key}.flac"), text, origin)


def _table(path: Path) -> dict[str, tuple[str, str]]:
    """Lines of an id and a value, as each id's origin and value."""
    table: dict[str, tuple[str, str]] = {}
    for origin, line in read_lines(path):
        key, *value = line.split(maxsplit=1)
        if key in table:
            raise DatasetError(f"{origin}: {key} is also on {table[key][0]}")
        table[key] = origin, "".join(value).strip()
    return table
