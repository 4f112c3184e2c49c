"""Opens a source with FFmpeg, and says why if it cannot."""

import re
from pathlib import PurePath

import av
from av.audio.stream import AudioStream
from av.container import InputContainer

from delayed_fusion.audio.source import Source
from delayed_fusion.errors import AudioError

SIGNATURE = re.compile(rb"RIFF|RF64|FORM|\.snd|fLaC|OggS|ID3[\2-\4]|\x1aE\xdf\xa3|\0...ftyp", re.S)
"""How the common kinds of audio file begin."""

_TELEPHONE = {".ul": "mulaw", ".ulaw": "mulaw", ".al": "alaw", ".alaw": "alaw"}
# FFmpeg would guess at these: a rate of 44.1 kHz, or any format that the samples resemble.
_HEADERLESS = {".raw", ".pcm", ".sb", ".sw", ".ub", ".uw"}
_HOW_TO_GIVE_RATE = "give it a header, as with ffmpeg -f s16le -ar RATE -i IN OUT.wav"
_PLAYLIST = re.compile(rb"(\xef\xbb\xbf)?(#EXTM3U|ffconcat|\[playlist\]|v=0\s)")
# An MP4's index may be at its end, and FFmpeg trusts an MP3's length only if it knows its size.
_NEEDS_ITS_END = re.compile(rb"....ftyp|ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]", re.S)
# Without these limits FFmpeg listens to a pipe for five seconds before it yields a sample.
_LIVE_PIPE = {"probesize": "4096", "analyzeduration": "1"}


def open_container(source: Source, live: bool) -> InputContainer:
    """From the source's first byte. It has at least one audio track."""
    if not (head := source.peek(0, 12)):
        raise AudioError(f"{source.name}: the file is empty")
    if _PLAYLIST.match(head):
        raise AudioError(f"{source.name}: it is a playlist, and what it names is never opened")
    if _NEEDS_ITS_END.match(head) and not live:
        source.spool()
    settings = {"protocol_whitelist": "none"}  # Whatever it is, it can open nothing else.
    if live and not source.seekable():
        settings |= _LIVE_PIPE
    if head.startswith(b"RIFF") and head.endswith(b"WAVE"):
        settings["ignore_length"] = "1"  # A recorder may have stopped before it updated that.
        settings |= {"max_size": "4096"} if live else {}
    if raw_format := None if SIGNATURE.match(head) else _raw_format(source.name):
        settings["sample_rate"] = "8000"
    source.seek(0)
    try:
        container = av.open(source, "r", raw_format, container_options=settings)
    except av.FFmpegError as error:
        cause = "cut off or damaged before any audio"
        if not SIGNATURE.match(head):
            cause = "not audio, or raw samples with no header to state their rate"
        raise AudioError(f"{source.name}: {cause} ({error.strerror})") from error
    if not container.streams.audio:
        container.close()
        raise AudioError(f"{source.name}: it has no audio track")
    return container


def describe(track: AudioStream, number: int) -> str:
    tags = [track.metadata.get("title"), track.language != "und" and track.language]
    known = ", ".join(repr(tag) for tag in tags if tag)
    return f"{number} ({known})" if known else str(number)


def _raw_format(name: str) -> str | None:
    """What the name of a file with no header says that it is."""
    if (suffix := PurePath(name).suffix.lower()) in _HEADERLESS:
        raise AudioError(f"{name}: it has no header to state its sample rate; {_HOW_TO_GIVE_RATE}")
    return _TELEPHONE.get(suffix)
