"""Recordings of every kind, made from the bundled speech."""

import io
from fractions import Fraction

import av
import numpy as np
from scipy.signal import fftconvolve

from tests.helpers import CLIPS

# The two sides of a call. The bundled clips have one reader, which makes them hard to tell apart.
LEFT, RIGHT = CLIPS[0], CLIPS[2]
CODECS = {
    "wav": "pcm_s16le",
    "flac": "flac",
    "mp3": "libmp3lame",
    "m4a": "aac",
    "ts": "aac",
    "mkv": "flac",
    "ogg": "libopus",
    "webm": "libopus",
}


def write(path, *tracks, codec=None, rate=16000, layout=None, start=0, gap=None, **settings):
    """Each track is [samples] or [samples, channels]. `gap` is when, and for how long."""
    with av.open(str(path), "w", **settings) as container:
        codec, streams = codec or CODECS[path.suffix[1:]], []
        for track in tracks:
            own = "mono" if track.ndim == 1 else f"{track.shape[1]}c"
            stream = container.add_stream(codec, rate=rate, layout=layout or own, bit_rate=64000)
            streams.append((stream, own))
        for track, (stream, own) in zip(tracks, streams, strict=True):
            for packet in _encode(track, own, stream):
                if packet.pts is not None:
                    is_after_gap = gap and packet.pts * packet.time_base >= gap[0]
                    shift = round((start + (gap[1] if is_after_gap else 0)) / packet.time_base)
                    packet.pts = packet.dts = packet.pts + shift
                container.mux(packet)
    return path


def _encode(track, layout, stream):
    for start in range(0, len(track), 1000):
        samples = track[start : start + 1000].astype(np.float32).reshape(1, -1)
        frame = av.AudioFrame.from_ndarray(samples, "flt", layout)
        frame.sample_rate, frame.pts, frame.time_base = 16000, start, Fraction(1, 16000)
        yield from stream.encode(frame)
    yield from stream.encode(None)


def together(*channels):
    length = max(map(len, channels))
    return np.stack([np.pad(samples, (0, length - len(samples))) for samples in channels], axis=1)


def delayed(samples, seconds):
    return np.pad(samples, (round(seconds * 16000), 0))


def reverberated(samples, seconds):
    """With no direct sound, in a room that falls by 60 dB in `seconds`."""
    decay = np.logspace(0, -3, round(seconds * 16000))
    response = np.random.default_rng(0).normal(size=len(decay)) * decay
    return fftconvolve(samples, response / np.linalg.norm(response)).astype(np.float32)


class Pipe(io.RawIOBase):
    """It cannot seek, and gives a little at a time."""

    def __init__(self, data):
        self._data = io.BytesIO(data)

    def read(self, count=-1):
        return self._data.read(min(count, 3001))
