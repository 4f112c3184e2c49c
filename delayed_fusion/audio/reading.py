"""Reads whatever FFmpeg reads, as mono samples, without holding the whole recording."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np
from av.audio.stream import AudioStream

from delayed_fusion.arrays import Floats
from delayed_fusion.audio.resampling import Resampler
from delayed_fusion.errors import AudioError
from delayed_fusion.options import SAMPLE_RATE

# Without these limits FFmpeg listens to a pipe for five seconds before it yields a sample.
_PIPE = {"probesize": "4096", "analyzeduration": "1", "max_size": "4096"}


def read_audio(source: str | os.PathLike[str] | BinaryIO) -> Floats:
    """A whole recording, as mono samples at 16 kHz."""
    return np.concatenate(list(decode(source)))


def decode(source: str | os.PathLike[str] | BinaryIO) -> Iterator[Floats]:
    """Mono samples at 16 kHz, in pieces, as they are decoded from a file or a pipe."""
    if not isinstance(source, str | os.PathLike):
        yield from _decode(source, getattr(source, "name", "<stream>"), _PIPE, None)
        return
    path = Path(source)
    if path.is_file() and path.stat().st_size == 0:
        raise AudioError(f"{path}: the file is empty")
    # A name is never a URL, and a playlist cannot make us fetch one.
    yield from _decode(
        f"file:{path}", path, {"protocol_whitelist": "file"}, path if path.is_file() else None
    )


def _decode(
    source: str | BinaryIO, name: object, settings: dict[str, str], file: Path | None
) -> Iterator[Floats]:
    samples = 0
    try:
        with av.open(
            source, "r", container_options=settings, metadata_errors="ignore"
        ) as container:
            stream = container.streams.best("audio")
            if not isinstance(stream, AudioStream):
                raise AudioError(f"{name}: it has no audio track")
            if file and _lacks_its_end(file):
                raise AudioError(f"{name}: the file is cut off")
            resampler = Resampler()
            for frame in container.decode(stream):
                samples += len(piece := resampler.push(frame))
                yield piece
            samples += len(piece := resampler.flush())
            yield piece
            if file and not samples:
                raise AudioError(f"{name}: the audio is empty")
            seconds = samples / SAMPLE_RATE
            if file and seconds < (stated := _stated_seconds(stream)) - 0.5:
                raise AudioError(
                    f"{name}: the file is cut off at {seconds:.1f} s of {stated:.1f} s"
                )
    except OSError as error:
        raise AudioError(f"{name}: {error.strerror or error}") from error
    except av.FFmpegError as error:
        where = f"damaged or cut off at {samples / SAMPLE_RATE:.1f} s"
        cause = where if samples else "not audio, or cut off before any"
        raise AudioError(f"{name}: {cause} ({error.strerror})") from error


def _stated_seconds(stream: AudioStream) -> float:
    """The length in the file's header, or 0 where FFmpeg has only a guess from the bit rate."""
    container = stream.container
    kind = container.format.name.split(",")[0]
    if kind == "matroska" and len(container.streams) == 1:
        return (getattr(container, "duration", None) or 0) / av.time_base - float(
            (stream.start_time or 0) * (stream.time_base or 0)
        )
    # An MP3 has a start time only if it has the header that counts its frames.
    if kind in ("flac", "mov", "aiff") or (kind == "mp3" and stream.start_time):
        return float((stream.duration or 0) * (stream.time_base or 0))
    return 0.0


def _lacks_its_end(path: Path) -> bool:
    """FFmpeg takes the length of WAV and Ogg from what is there, and so never notices."""
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(8)
        if head.startswith(b"RIFF"):
            # Programs that write to a pipe leave a placeholder near 2 or 4 GB.
            return size < int.from_bytes(head[4:], "little") - 8 < 0x7FFF0000
        if head.startswith(b"OggS"):
            file.seek(max(0, size - 2**16))
            page = file.read().rpartition(b"OggS\0")[2]
            table = page[22 : 22 + page[21]] if len(page) > 21 else b""
            return len(page) < 22 + len(table) + sum(table)
    return False
