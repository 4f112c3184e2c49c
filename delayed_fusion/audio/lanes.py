"""Cuts one track into chunks, in a lane for each signal that is decoded apart."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from delayed_fusion.arrays import Floats
from delayed_fusion.audio.channels import Router, Signals, router
from delayed_fusion.audio.chunking import Chunker
from delayed_fusion.audio.timeline import Block, Timeline
from delayed_fusion.options import SAMPLE_RATE, Options
from delayed_fusion.results import Update, Word


@dataclass(frozen=True, eq=False)
class Lane:
    """What one session decodes: a channel or the mix, from `start` seconds into the track."""

    channel: int | None
    start: float
    timeline: Timeline

    def place(self, update: Update) -> Update:
        """A session's update, with this channel and the recording's times."""
        return replace(
            update,
            words=tuple(map(self._place, update.words)),
            alternatives=tuple(replace(a, channel=self.channel) for a in update.alternatives),
            channel=self.channel,
        )

    def _place(self, word: Word) -> Word:
        shift = self.start + self.timeline.shift_at(self.start + word.start)
        return replace(word.shifted(shift), channel=self.channel)


class Chunk(NamedTuple):
    """The next samples of a lane. `beside` are the lanes that run with it, itself included."""

    lane: Lane
    samples: Floats
    last: bool
    beside: tuple[Lane, ...]


class Lanes:
    """A lane ends, and others begin, where the channels come to be mixed in another way."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._timeline = Timeline()
        self._router: Router | None = None
        self._channels = self._samples = 0
        self._chunkers: dict[Lane, Chunker] = {}

    def push_block(self, block: Block) -> list[Chunk]:
        self._timeline.add(block)
        routed = []
        if not self._router or block.samples.shape[1] != self._channels:
            routed = self._router.flush() if self._router else []
            self._channels = block.samples.shape[1]
            self._router = router(self._channels, self._options)
        routed += self._router.push(block.samples)
        return [chunk for signals in routed for chunk in self.push(signals)]

    def push(self, signals: Signals) -> list[Chunk]:
        chunks = self._end([lane for lane in self._chunkers if lane.channel not in signals])
        running = {lane.channel for lane in self._chunkers}
        for channel in (channel for channel in signals if channel not in running):
            lane = Lane(channel, self._samples / SAMPLE_RATE, self._timeline)
            self._chunkers[lane] = Chunker(self._options)
        beside = tuple(self._chunkers)
        for lane, chunker in self._chunkers.items():
            chunks += (
                Chunk(lane, cut, False, beside) for cut in chunker.push(signals[lane.channel])
            )
        self._samples += len(next(iter(signals.values())))
        return chunks

    def flush(self) -> list[Chunk]:
        routed = self._router.flush() if self._router else []
        chunks = [chunk for signals in routed for chunk in self.push(signals)]
        return chunks + self._end(list(self._chunkers))

    def _end(self, lanes: list[Lane]) -> list[Chunk]:
        return [
            Chunk(lane, self._chunkers.pop(lane).flush(), True, tuple(lanes[at:]))
            for at, lane in enumerate(lanes)
        ]
