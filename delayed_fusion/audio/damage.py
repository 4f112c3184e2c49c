"""Tells a cut-off or damaged file from a complete one, while FFmpeg reads all that it can."""

import re
from collections.abc import Iterator
from typing import cast

import av
from av.audio.stream import AudioStream
from av.container import InputContainer

from delayed_fusion.audio.source import Source

Packet = av.Packet[AudioStream]

_TOLERANCE_SECONDS = 0.5
_MAX_DEMUX_ERRORS = 100
# The formats whose header can be trusted for the length of each track, or only of the longest.
# FLAC is not one: it keeps the length of the file that it was trimmed from.
_STATES_EACH, _STATES_LONGEST = {"aiff", "au", "mov", "mp3", "wav", "wv"}, {"asf", "matroska"}
# A capture of a broadcast begins in mid-frame, and so with a few packets that cannot be decoded.
_BAD_FIRST_PACKETS = 3
# Programs that write a WAV to a pipe leave a length of 0, or one near 2 or 4 GB.
_WAV_PLACEHOLDERS = range(0x7FFF0000, 0x80010000), range(0xFFFF0000, 2**32), range(1)
# What may follow a WAV's samples: a chunk of under 16 MB, or a tag.
_WAV_TRAILER = re.compile(rb"\0?(?!RIFF)([A-Za-z_][\w ]{3}...\0|ID3[\2-\4]\0|TAG[ -~\0]{5})", re.S)
_MP3_TAG = re.compile(
    rb"(?:TAG.{125})?(?:ID3[\2-\4]..(....)|APETAGEX....(....))|TAG|LYRICS|\0+\Z", re.S
)


class Inspection:
    """One reading of a track. The reader says what became of each packet."""

    def __init__(self, source: Source, container: InputContainer, track: AudioStream) -> None:
        self._source, self._container, self._track = source, container, track
        self._format = container.format.name.partition(",")[0]
        is_riff = self._format == "wav" and source.peek(0, 4) == b"RIFF"
        self._wav_end = _end_of_wav_samples(source) if is_riff else None
        self._stated_seconds = 0 if is_riff else self._length_in_header()
        self._seconds = 0.0  # Of the audio so far, by the container's clock.
        self._reached = 0.0  # The end of the latest packet.
        self.damage: str | None = None
        self._damaged_at, self._early_failures = 0.0, 0
        self._position = self._packet_bytes = 0
        self._skipped_bytes_at = -float("inf")

    def packets(self) -> Iterator[Packet]:
        """The track's packets, without any that only hold tags."""
        packets = self._demux()
        if self._wav_end:
            return _until_trailer(packets, self._wav_end, self._source)
        return _without_tags(packets) if self._format == "mp3" else packets

    def decoded(self, seconds: float, gap: float) -> None:
        """A frame ended at `seconds`, after a `gap` in the timestamps."""
        # A sender may pause. But a FLAC cannot, and a gap where bytes were skipped is a loss.
        is_loss = self._format == "flac" or self._seconds - self._skipped_bytes_at < 2
        if gap > 0 and self._seconds and is_loss:
            self._note("audio is missing")
        self._seconds = seconds

    def failed(self, error: av.FFmpegError) -> None:
        self._early_failures += not self._seconds
        if self._seconds or self._early_failures > _BAD_FIRST_PACKETS:
            self._note(error.strerror)

    def fault(self) -> str | None:
        """What was wrong with the file, once it has all been read."""
        if not self._seconds:
            return "cut off or damaged before any audio" if self.damage else "the audio is empty"
        if self.damage and self._seconds > self._damaged_at + _TOLERANCE_SECONDS:
            return self.damage
        if self._reached < self._stated_seconds - _TOLERANCE_SECONDS:
            return f"the file is cut off at {self._reached:.1f} s of {self._stated_seconds:.1f} s"
        lacks_samples = self._wav_end and self._source.size < self._wav_end - 8
        if lacks_samples or (self._format == "ogg" and _ends_inside_a_page(self._source)):
            return f"the file is cut off at {self._seconds:.1f} s"
        return self.damage

    def _note(self, cause: str | None) -> None:
        if not self.damage:
            self._damaged_at = self._seconds
            self.damage = f"damaged or cut off at {self._seconds:.1f} s ({cause})"

    def _length_in_header(self) -> float:
        """0 where it has none, and FFmpeg has only a guess."""
        if self._container.duration_estimation_method != "stream":
            return 0
        if self._format in _STATES_LONGEST:
            return (self._container.duration or 0) / av.time_base
        seconds = float((self._track.duration or 0) * (self._track.time_base or 0))
        return seconds if self._format in _STATES_EACH else 0

    def _demux(self) -> Iterator[Packet]:
        for _ in range(_MAX_DEMUX_ERRORS):
            try:
                for packet in self._container.demux():
                    is_ours = packet.stream_index == self._track.index
                    if packet.pts is not None and (is_ours or self._format in _STATES_LONGEST):
                        end = (packet.pts + (packet.duration or 0)) * float(packet.time_base)
                        self._reached = max(self._reached, end)
                    if self._format in ("matroska", "ogg") and packet.pos:
                        self._count_bytes(packet.pos, packet.size)
                    elif is_ours and packet.is_corrupt:
                        self._skipped_bytes_at = self._seconds
                    if is_ours:
                        yield cast("Packet", packet)
                return
            except av.FFmpegError as error:
                self.failed(error)

    def _count_bytes(self, position: int, size: int) -> None:
        """These formats skip what they cannot read in silence. It shows as bytes in no packet."""
        if position > self._position:
            if self._position and position - self._position > 1.1 * self._packet_bytes + 300:
                self._skipped_bytes_at = self._seconds
            self._position, self._packet_bytes = position, 0
        self._packet_bytes += size


def _end_of_wav_samples(source: Source) -> int | None:
    """As the header states it, if it does."""
    position = 12
    while len(header := source.peek(position, 8)) == 8:
        size = int.from_bytes(header[4:], "little")
        if header.startswith(b"data"):
            is_placeholder = any(size in sizes for sizes in _WAV_PLACEHOLDERS)
            return None if is_placeholder else position + 8 + size
        position += 8 + size + size % 2
    return None


def _until_trailer(packets: Iterator[Packet], end: int, source: Source) -> Iterator[Packet]:
    """A WAV ends where its header says, unless more samples follow."""
    for packet in packets:
        kept = end - (packet.pos or 0)
        if 0 <= kept < packet.size and _WAV_TRAILER.match(source.peek(end, 9)):
            if kept:
                last = cast("Packet", av.Packet(bytes(packet)[:kept]))
                last.stream = packet.stream
                yield last
            return
        yield packet


def _without_tags(packets: Iterator[Packet]) -> Iterator[Packet]:
    """Joined MP3s have tags between their frames, and a picture in one can pass for frames."""
    tag_end = skipped = 0
    for packet in packets:
        if tag := _MP3_TAG.match(bytes(packet)):
            id3_size = sum(byte << 7 * at for at, byte in enumerate(reversed(tag[1] or b"")))
            ape_size = int.from_bytes(tag[2] or b"", "little")
            tag_end = (packet.pos or 0) + tag.end() + id3_size + ape_size
        if packet.pos is not None and packet.pos < tag_end:
            skipped += packet.duration or 0
            continue
        if packet.pts is not None:
            packet.pts -= skipped
        yield packet


def _ends_inside_a_page(source: Source) -> bool:
    """FFmpeg takes an Ogg's length from what is there, and so never notices a cut."""
    start = max(0, source.size - 2**16)
    page = source.peek(start, source.size - start).rpartition(b"OggS\0")[2]
    table = page[22 : 22 + page[21]] if len(page) > 21 else b""
    return len(page) < 22 + len(table) + sum(table)
