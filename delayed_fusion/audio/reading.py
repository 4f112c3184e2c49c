"""Reads whatever FFmpeg reads, a track at a time, without holding the whole recording."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import av
import numpy as np
from av.audio.stream import AudioStream
from av.container import InputContainer

from delayed_fusion.arrays import Floats
from delayed_fusion.audio.container import describe, open_container
from delayed_fusion.audio.damage import Inspection
from delayed_fusion.audio.mixing import Mixer
from delayed_fusion.audio.resampling import FrameResampler
from delayed_fusion.audio.source import File, Source, open_source
from delayed_fusion.audio.timeline import Block, Clock
from delayed_fusion.errors import AudioError
from delayed_fusion.options import SAMPLE_RATE

Blocks = Iterator[Block]
# A seek lands this far ahead of its target, so that the decoder has settled by then.
_LEAD_SECONDS = 2


@dataclass(frozen=True)
class AudioFile:
    """A file, or `duration` seconds of it from `offset`. Its blocks pass `through` a function."""

    file: File
    offset: float = 0.0
    duration: float = math.inf
    through: Callable[[Blocks], Blocks] = iter


class Track:
    """One audio track of a source: that with a `number`, or else FFmpeg's choice."""

    def __init__(self, source: Source, number: int | None, live: bool) -> None:
        self._source, self._live = source, live
        self._container = container = open_container(source, live)
        tracks = container.streams.audio
        self.all_names = [describe(track, at) for at, track in enumerate(tracks)]
        if number is None:
            best = container.streams.best("audio")
            number = next((at for at, track in enumerate(tracks) if track is best), 0)
        if number >= len(tracks):
            container.close()
            known = ", ".join(self.all_names)
            raise AudioError(f"{source.name}: it has no audio track {number}, only {known}")
        self.number = number
        self._stream: AudioStream = tracks[number]
        self._inspection = Inspection(source, container, self._stream)

    def blocks(self, offset: float = 0.0, duration: float = math.inf) -> Blocks:
        """All that can be read, timed from `offset`, and then an error if some could not be."""
        with self._container as container:
            if not self._stream.codec_context:
                raise AudioError(f"{self._source.name}: FFmpeg has no decoder for its audio")
            origin = _origin(container)
            if offset > 2 * _LEAD_SECONDS and self._source.seekable():
                self._seek(origin + offset - _LEAD_SECONDS)
            end = 0.0
            for samples, start in self._decode(Clock(origin)):
                first = max(0, round((offset - start) * SAMPLE_RATE))
                end = start + len(samples) / SAMPLE_RATE
                if end > offset + duration:
                    samples = samples[: max(0, round((offset + duration - start) * SAMPLE_RATE))]
                if first < len(samples):
                    yield Block(samples[first:], start + first / SAMPLE_RATE - offset)
                if end > offset + duration:
                    fault = self._inspection.damage
                    break
            else:
                fault = self._inspection.fault()
                if offset and end <= offset:
                    fault = f"it ends before the offset of {offset:g} s"
        if fault:
            raise AudioError(f"{self._source.name}: {fault}")

    def _seek(self, seconds: float) -> None:
        """A format that cannot seek there is read from where it stands."""
        try:
            self._container.seek(int(seconds * av.time_base))
        except av.FFmpegError:
            return

    def _decode(self, clock: Clock) -> Blocks:
        resampler = FrameResampler(None if self._live else SAMPLE_RATE // 2)
        for packet in self._inspection.packets():
            try:
                for frame in packet.decode():
                    if gap := clock.advance(frame):
                        yield from map(clock.stamp, resampler.flush())
                        yield from clock.bridge(gap, frame.layout.nb_channels)
                    self._inspection.decoded(clock.seconds, gap)
                    yield from map(clock.stamp, resampler.push(frame))
            except av.FFmpegError as error:
                self._inspection.failed(error)
        yield from map(clock.stamp, resampler.flush())


def _origin(container: InputContainer) -> float:
    """Players count these two formats' time from 0, and the others' from their first packet."""
    if container.format.name.startswith(("matroska", "mov")):
        return 0.0
    return (container.start_time or 0) / av.time_base


def stated_seconds(file: File) -> float:
    """A recording's length, as its header has it or FFmpeg guesses it."""
    with open_source(file) as source, open_container(source, live=False) as container:
        return container.duration / av.time_base if container.duration else math.inf


def read_audio(file: File) -> Floats:
    """A recording's main track as mono samples at 16 kHz. Its channels are mixed."""
    mixer = Mixer()
    with open_source(file) as source:
        track = Track(source, None, live=False)
        source.forget()
        return np.concatenate([mixer.mix(block.samples) for block in track.blocks()])
