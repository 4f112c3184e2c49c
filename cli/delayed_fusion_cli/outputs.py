"""What `transcribe` writes, and to which files."""

import json
import secrets
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from itertools import chain, count
from pathlib import Path
from typing import Literal

from delayed_fusion.results import Transcript, document_of
from delayed_fusion.text.subtitles import subtitles

Format = Literal["text", "json", "srt", "vtt"]


def render(name: str, result: Transcript, format_: Format, error: Exception | None = None) -> str:
    if format_ == "text":
        return document_of(result.words)
    if format_ == "json":
        fault = {"error": str(error)} if error else {}
        return json.dumps({"file": name, **asdict(result), **fault}) + "\n"
    return "".join(subtitles(result.words, format_))


def output_paths(places: Sequence[Path], format_: Format) -> list[Path]:
    """A distinct file for each input, even where names differ only in case.

    talk.wav gives talk.srt, or talk.wav.srt beside talk.mp3, or talk.wav-2.srt as the second.
    """
    suffix = "txt" if format_ == "text" else format_
    stems = Counter(str(place.with_suffix("")).casefold() for place in places)
    paths: dict[str, Path] = {}
    for place in places:
        stem = place.with_suffix("")
        base = stem if stems[str(stem).casefold()] == 1 else place
        names = (f"{base}{tag}.{suffix}" for tag in chain([""], (f"-{n}" for n in count(2))))
        name = next(name for name in names if name.casefold() not in paths)
        paths[name.casefold()] = Path(name)
    return list(paths.values())


def replace_file(path: Path, text: str) -> None:
    """An existing file is replaced only by a complete one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(8)}.unfinished")
    try:
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
