"""Reads the common layouts of speech with references. Every fault is found before decoding."""

import json
import logging
import math
import os
import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from delayed_fusion.audio.folders import recordings, visible_files
from delayed_fusion.audio.reading import AudioFile, stated_seconds
from delayed_fusion.errors import DatasetError
from delayed_fusion.evaluation.tables import read_table
from delayed_fusion.script import squeeze
from delayed_fusion.text.files import read_lines, read_text

# A duration with no offset that is this near a file's length is that length, rounded.
_ROUNDING_SECONDS = 1.0
_log = logging.getLogger("delayed_fusion")


@dataclass(frozen=True)
class Utterance:
    """`duration` seconds of `audio` from `offset`. `origin` is the file and line that it is on."""

    audio: Path
    reference: str
    origin: str
    offset: float = 0.0
    duration: float = math.inf

    @property
    def clip(self) -> AudioFile:
        return AudioFile(self.audio, self.offset, self.duration)

    @property
    def name(self) -> str:
        return f"{self.audio} at {self.offset:g} s" if self.offset else str(self.audio)


def read_dataset(path: Path) -> list[Utterance]:
    """A NeMo manifest, a CSV or TSV table, or a folder: Kaldi's, LibriSpeech's, or one of pairs."""
    if (path / "wav.scp").exists():
        rows = _kaldi(path)
    elif path.is_dir():
        lists = [file for file in visible_files(path) if file.name.endswith(".trans.txt")]
        rows = _librispeech(lists) if lists else _pairs(path)
    else:
        is_json = path.suffix.lower().startswith(".json") or read_text(path).lstrip()[:1] == "{"
        rows = _nemo(path) if is_json else _table(path)
    if not (utterances := list(rows)):
        raise DatasetError(f"{path}: no utterances found")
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
        audio = _find(row["audio_filepath"], origin, path.parent)
        offset, duration = _span(row, origin)
        is_start = row.get("offset") is None and duration < math.inf
        if is_start and stated_seconds(audio) < duration + _ROUNDING_SECONDS:
            duration = math.inf
        yield Utterance(audio, row["text"], origin, offset, duration)


def _table(path: Path) -> Iterator[Utterance]:
    for origin, row in read_table(path):
        for key in ("audio", *(["offset"] if row.get("end") else [])):
            if row.get(key) == "":
                raise DatasetError(f"{origin}: the cell for the {key} is empty")
        audio = _find(row["audio"], origin, path.parent / "clips", path.parent)
        if not row.get("offset"):  # Alone, it describes the file, in units that are not known.
            row.pop("duration", None)
        yield Utterance(audio, row["text"], origin, *_span(row, origin))


def _kaldi(folder: Path) -> Iterator[Utterance]:
    files, texts = _by_id(folder / "wav.scp"), _by_id(folder / "text")
    is_cut = (folder / "segments").exists()
    parts = _by_id(folder / "segments") if is_cut else files
    listing = "segments" if is_cut else "wav.scp"
    for table, other, name in ((parts, texts, "text"), (texts, parts, listing)):
        for key, (origin, _) in table.items():
            if key not in other:
                raise DatasetError(f"{origin}: {key} has no line in {name}")
    for key, (origin, part) in parts.items():
        recording, span = _segment(part, origin) if is_cut else (key, (0.0, math.inf))
        if recording not in files:
            raise DatasetError(f"{origin}: {recording} has no line in wav.scp")
        listed_at, audio = files[recording]
        if audio.endswith("|"):
            raise DatasetError(f"{listed_at}: commands are never run; give an audio file's path")
        yield Utterance(_find(audio, listed_at, folder), texts[key][1], origin, *span)


def _segment(line: str, origin: str) -> tuple[str, tuple[float, float]]:
    """Its recording's id, and its offset and duration. An end of -1 is the recording's."""
    if len(fields := line.split()) != 3:
        raise DatasetError(f"{origin}: expected an utterance, a recording, a start and an end")
    recording, start, end = fields
    times = {"offset": start, "end": None if re.fullmatch(r"-1(\.0*)?", end) else end}
    return recording, _span(times, origin)


def _librispeech(lists: list[Path]) -> Iterator[Utterance]:
    for path in lists:
        for key, (origin, text) in _by_id(path).items():
            yield Utterance(_find(f"{key}.flac", origin, path.parent), text, origin)


def _pairs(folder: Path) -> Iterator[Utterance]:
    """talk.wav, with its reference in talk.txt or talk.wav.txt."""
    texts = {p.with_suffix(""): p for p in visible_files(folder) if p.suffix.lower() == ".txt"}
    unused = set(texts.values())
    for audio in recordings(folder):
        if text := texts.get(audio) or texts.get(audio.with_suffix("")):
            unused.discard(text)
            yield Utterance(audio, squeeze(read_text(text)), str(text))
        elif audio.suffix:  # LICENSE is no recording.
            raise DatasetError(f"{audio}: it has no reference beside it, in {audio.stem}.txt")
    for text in sorted(unused):
        _log.warning("%r is left out: it has no audio beside it.", str(text))


def _by_id(path: Path) -> dict[str, tuple[str, str]]:
    """Lines of an id and a value, as each id's origin and value."""
    table: dict[str, tuple[str, str]] = {}
    for origin, line in read_lines(path):
        key, *value = line.split(maxsplit=1)
        if key in table:
            raise DatasetError(f"{origin}: {key} is also on {table[key][0]}")
        table[key] = origin, "".join(value).strip()
    return table


def _find(name: str, origin: str, *folders: Path) -> Path:
    """In one of `folders` or the working directory. Windows or macOS may have spelt the name."""
    typed = os.path.expanduser(name)  # noqa: PTH111 - Path's raises for an unknown user.
    portable = typed.replace("\\", "/")
    spellings = typed, *(unicodedata.normalize(form, portable) for form in ("NFC", "NFD"))
    for path in (folder / spelling for folder in (*folders, Path()) for spelling in spellings):
        if os.path.isfile(path):  # noqa: PTH113 - Path's raises for a name that is too long.
            return path
    raise DatasetError(f"{origin}: the audio {folders[-1] / typed} is missing")


def _span(row: Mapping[str, object], origin: str) -> tuple[float, float]:
    """The offset and the duration. A duration of 0 is the rest of the file, as in NeMo."""
    offset, duration, end = (_seconds(row, key, origin) for key in ("offset", "duration", "end"))
    offset = offset or 0.0
    if end is not None and end <= offset:
        raise DatasetError(f"{origin}: the end, {end:g}, is not after the start, {offset:g}")
    return offset, (duration or math.inf) if end is None else end - offset


def _seconds(row: Mapping[str, object], key: str, origin: str) -> float | None:
    """From 62.5, 62,5 or 0:01:02.5."""
    if (value := row.get(key)) is None or value == "":
        return None
    if not re.fullmatch(
        r"(\d+:){0,2}(\d+[.,]?\d*|\.\d+)([eE][-+]?\d\d?)?", text := str(value).strip()
    ):
        raise DatasetError(f"{origin}: the {key} {value!r} is not a time in seconds")
    parts = reversed(text.replace(",", ".").split(":"))
    return sum(float(part) * 60.0**place for place, part in enumerate(parts))
