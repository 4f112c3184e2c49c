"""The input audio buffer: cuts what a client appends into chunks for the server."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import av
import numpy as np

from delayed_fusion.arrays import Floats
from delayed_fusion.audio.chunking import Chunker
from delayed_fusion.audio.samples import Pieces, as_samples
from delayed_fusion.options import Options
from delayed_fusion_gateway.errors import ApiError
from delayed_fusion_gateway.realtime.config import Config

# New options need a new stream. So that no word is cut, that waits this long for a pause.
_PAUSE_AWAITED_SECONDS = 10
_G711 = {"audio/pcmu": "pcm_mulaw", "audio/pcma": "pcm_alaw"}


@dataclass(eq=False)
class Stream:
    """One session on the server. It starts this many seconds into the connection's audio."""

    options: Options
    start: float
    received: int = 0
    sent: int = 0

    def seconds(self, position: int) -> float:
        """Times come from counts of samples, so they cannot drift."""
        return self.start + position / self.options.sample_rate


class Chunk(NamedTuple):
    """Times are in the connection's audio. `sound_began` is where the last pause ended."""

    stream: Stream
    config: Config
    samples: Floats
    start: float
    end: float
    sound_began: float
    last: bool
    commits: bool


class InputBuffer:
    def __init__(self) -> None:
        self.config = Config()
        self.seconds = 0.0
        """Of all the audio that has been appended."""
        self._stream: Stream | None = None
        self._chunker, self._pieces = Chunker(self.config.options), Pieces()
        self._outdated_at: float | None = None  # When the stream's options were replaced.
        self._is_empty = True

    def configure(self, config: Config) -> None:
        self.config = config
        if not self._stream or self._stream.options == config.options:
            self._outdated_at = None
        elif self._outdated_at is None:
            self._outdated_at = self.seconds

    def append(self, data: bytes) -> list[Chunk]:
        codec = _G711.get(self.config.format.type)
        samples = _levels(codec)[np.frombuffer(data, "u1")] if codec else self._pieces.samples(data)
        if not len(samples):
            return []
        chunks = self.end_stream() if self._is_time_for_new_options() else []
        if not (stream := self._stream):
            stream = self._stream = Stream(self.config.options, self.seconds)
            self._chunker = Chunker(stream.options)
        stream.received += len(samples)
        self.seconds, self._is_empty = stream.seconds(stream.received), False
        return chunks + [self._chunk(stream, piece) for piece in self._chunker.push(samples)]

    def commit(self) -> Chunk:
        if self._is_empty:
            message = "there is no audio to commit"
            raise ApiError(message, code="input_audio_buffer_commit_empty")
        self._is_empty = True
        stream = self._stream or Stream(self.config.options, self.seconds)
        last = not self._stream or self._outdated_at is not None
        return self._chunk(stream, self._chunker.flush(), last, commits=True)

    def clear(self) -> None:
        self._chunker.flush()
        self._stream, self._outdated_at, self._is_empty = None, None, True
        self._pieces = Pieces()

    def end_stream(self) -> list[Chunk]:
        """Make all words final, and free the place on the server. More audio takes a new one."""
        return [self._chunk(self._stream, self._chunker.flush(), last=True)] if self._stream else []

    def _is_time_for_new_options(self) -> bool:
        if self._outdated_at is None or not self._stream:
            return False
        return (
            self._stream.options.sample_rate != self.config.options.sample_rate
            or self._chunker.is_paused
            or self.seconds - self._outdated_at >= _PAUSE_AWAITED_SECONDS
        )

    def _chunk(
        self, stream: Stream, samples: Floats, last: bool = False, commits: bool = False
    ) -> Chunk:
        positions = stream.sent, stream.sent + len(samples), self._chunker.sound_began
        start, end, sound_began = map(stream.seconds, positions)
        stream.sent += len(samples)
        if last:
            self._stream, self._outdated_at = None, None
        return Chunk(stream, self.config, samples, start, end, sound_began, last, commits)


@cache
def _levels(codec: str) -> Floats:
    """The sample that each byte stands for."""
    decoder = av.CodecContext.create(codec, "r")
    assert isinstance(decoder, av.AudioCodecContext)
    decoder.sample_rate, decoder.layout = 8000, av.AudioLayout("mono")
    (frame,) = decoder.decode(av.Packet(bytes(range(256))))
    return as_samples(frame.to_ndarray()[0])
