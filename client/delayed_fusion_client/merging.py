"""Sends more of a file at a time to a server that answers quickly.

A stream has one request in flight, and only the windows of one request are encoded side by side.
"""

import time
from collections.abc import Iterator

import numpy as np

from delayed_fusion.audio.lanes import Chunk, Lane
from delayed_fusion.errors import DelayedFusionError
from delayed_fusion.options import FILE_CHUNK_SECONDS, MAX_CHUNK_SECONDS

_MOST_CHUNKS = int(MAX_CHUNK_SECONDS / FILE_CHUNK_SECONDS) - 1
# Requests grow while reading and answering them takes less than this, and shrink past twice that.
_QUICK_SECONDS = 1.0


def merged(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """The time for which the caller holds a chunk is taken for the time of its answer."""
    held: dict[Lane, list[Chunk]] = {}
    count, since = 1, time.monotonic()
    try:
        for chunk in chunks:
            held.setdefault(chunk.lane, []).append(chunk)
            is_slow = time.monotonic() - since > _QUICK_SECONDS
            # What a channel overhears of another must not depend on the server's speed.
            if chunk.last or len(chunk.beside) > 1 or is_slow or len(held[chunk.lane]) >= count:
                yield from _release(held)
                took, since = time.monotonic() - since, time.monotonic()
                growth = 2 if took < _QUICK_SECONDS else 0.5 if took > 2 * _QUICK_SECONDS else 1
                count = min(max(1, int(count * growth)), _MOST_CHUNKS)
    except DelayedFusionError:  # The audio before the damage still counts.
        yield from _release(held)
        raise


def _release(held: dict[Lane, list[Chunk]]) -> Iterator[Chunk]:
    for lane in list(held):
        first, *_ = parts = held.pop(lane)
        samples = np.concatenate([part.samples for part in parts])
        yield first._replace(samples=samples, last=parts[-1].last)
