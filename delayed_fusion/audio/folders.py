"""Finds the recordings in a folder."""

import mimetypes
from pathlib import Path

# What lies beside recordings, and Python's table of types does not know.
_NOT_AUDIO = {".cue", ".db", ".docx", ".ini", ".jsonl", ".log", ".md", ".srt", ".vtt", ".webp"}


def visible_files(folder: Path) -> list[Path]:
    """At any depth, in order."""
    return [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file() and not any(p.startswith(".") for p in path.relative_to(folder).parts)
    ]


def recordings(folder: Path) -> list[Path]:
    """The visible files that may be audio or video, by their names."""
    types = mimetypes.MimeTypes()
    return [
        path
        for path in visible_files(folder)
        if path.suffix.lower() not in _NOT_AUDIO
        and (types.guess_type(f"/{path.name}")[0] or "audio").startswith(("audio", "video"))
    ]
