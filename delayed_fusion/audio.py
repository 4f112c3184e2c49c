"""Reads whatever FFmpeg reads, as mono chunks, without holding the whole recording."""

import io
import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, cast

import av
import numpy as np
from av.audio.stream import AudioStream

from delayed_fusion.arrays import Floats
from delayed_fusion.errors import AudioError, RequestError
from delayed_fusion.options import SAMPLE_RATE, Options

Audio = str | os.PathLike[str] | BinaryIO | Floats | Iterable[Floats]
"""A file name, an open binary file or pipe, mono samples, or pieces of them as they come."""

# Without these limits FFmpeg listens to a pipe for five seconds before it yields a sample.
_PIPE = {"probesize": "4096", "analyzeduration": "1", "max_size": "4096"}


class Resampler:
    """Turns frames of any rate, layout and sample format into mono at 16 kHz."""

    def __init__(self) -> None:
        self._format: object = None
        self._resampler: av.AudioResampler | None = None
        self._products = np.zeros((1, 1))  # Of each pair of channels, over the last seconds.

    def push(self, frame: av.AudioFrame) -> Floats:
        frame.pts = None
        flushed = []
        if (format_ := (frame.sample_rate, frame.layout.name, frame.format.name)) != self._format:
            flushed = [self.flush()]
            self._format, self._resampler = format_, av.AudioResampler("flt", rate=SAMPLE_RATE)
            self._products = np.zeros((frame.layout.nb_channels,) * 2)
        return np.concatenate([*flushed, self._resample(frame)])

    def push_samples(self, samples: Floats, sample_rate: int) -> Floats:
        if sample_rate == SAMPLE_RATE or not len(samples):
            return samples
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples[None]), "flt", "mono")
        frame.sample_rate = sample_rate
        return self.push(frame)

    def flush(self) -> Floats:
        return self._resample(None)

    def _resample(self, frame: av.AudioFrame | None) -> Floats:
        frames = self._resampler.resample(frame) if self._resampler else []
        mixed = (self._mix(cast("Floats", f.to_ndarray()).reshape(f.samples, -1)) for f in frames)
        return np.concatenate([np.empty(0, np.float32), *mixed])

    def _mix(self, channels: Floats) -> Floats:
        """The mean of [samples, channels], with any that is wired backwards turned over.

        FFmpeg's own downmix would cancel that one, and drop what it takes for a subwoofer's.
        """
        if channels.shape[1] == 1:
            return channels[:, 0]
        self._products = 0.99 * self._products + channels.T @ channels
        energy = self._products.diagonal()
        opposed = self._products[energy.argmax()] < -0.5 * np.sqrt(energy * energy.max())
        mono: Floats = channels @ (np.where(opposed, -1, 1) / len(energy)).astype(np.float32)
        return mono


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


def _rechunk(pieces: Iterable[Floats], size: int) -> Iterator[tuple[Floats, bool]]:
    """Chunks of `size` samples, then a shorter or empty one. Each says if it is that last one."""
    held: list[Floats] = [np.empty(0, np.float32)]
    count = 0
    for piece in pieces:
        held.append(piece)
        count += len(piece)
        if count >= size:
            samples = np.concatenate(held)
            whole = count - count % size
            for start in range(0, whole, size):
                yield samples[start : start + size], False
            held, count = [samples[whole:]], count - whole
    yield np.concatenate(held), True


def chunks(audio: Audio, options: Options) -> Iterator[tuple[Floats, bool]]:
    """Any kind of audio, in the chunks that suit `options`. Each says if it is the last."""
    rate = options.sample_rate
    if isinstance(audio, str | os.PathLike | io.IOBase):
        if rate != SAMPLE_RATE:
            raise RequestError("option 'sample_rate' is for raw samples: a file states its own")
        pieces: Iterable[Floats] = decode(cast("str | BinaryIO", audio))
    else:
        pieces = map(
            _as_samples,
            [audio] if isinstance(audio, np.ndarray) else cast("Iterable[Floats]", audio),
        )
    return _rechunk(pieces, math.ceil(round(options.step_seconds * rate, 3)))


def _as_samples(piece: object) -> Floats:
    if not isinstance(piece, np.ndarray) or piece.ndim != 1 or piece.dtype.kind not in "fi":
        found = (
            f"{piece.dtype} {list(piece.shape)}"
            if isinstance(piece, np.ndarray)
            else type(piece).__name__
        )
        raise AudioError(
            f"expected mono samples as a float or signed integer array of shape [n], got {found}"
        )
    full_scale = np.iinfo(piece.dtype).max + 1 if piece.dtype.kind == "i" else 1
    return piece.astype(np.float32) / np.float32(full_scale)
