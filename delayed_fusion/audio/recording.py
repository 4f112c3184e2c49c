"""Any kind of audio as chunks for sessions, and their answers as the updates of one recording."""

import logging
import os
from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from typing import cast

import numpy as np

from delayed_fusion import script
from delayed_fusion.audio.lanes import Chunk, Lane, Lanes
from delayed_fusion.audio.reading import AudioFile, Track
from delayed_fusion.audio.samples import Bytes, Piece, Pieces
from delayed_fusion.audio.source import File, Source, open_source
from delayed_fusion.errors import AudioError, RequestError
from delayed_fusion.options import SAMPLE_RATE, Options
from delayed_fusion.results import Stats, Update, Word

Audio = File | AudioFile | Piece | Iterable[Piece]
"""A file, as a name, an open file or pipe, or bytes. Or mono samples, or pieces as they come."""

_log = logging.getLogger("delayed_fusion")


class Recording:
    """It does no decoding. Give each lane's chunks to a session, and its answers to `place`.

    Place a `last` chunk's answer before taking another chunk: what comes next depends on it.
    """

    def __init__(self, options: Options) -> None:
        self._options = options
        self._lanes, self._pieces = Lanes(options), Pieces()
        self._speaker: Lane | None = None  # Whose words came last.
        self._work: dict[Lane, Stats] = {}
        self._overheard: dict[Lane, list[Word]] = {}
        self._ended_work = Stats()
        self._seconds = 0.0

    def chunks(self, audio: Audio) -> Generator[Chunk, None, None]:
        """If a file is damaged, the error comes after all that could be read."""
        if isinstance(audio, str | os.PathLike | Bytes) or hasattr(audio, "read"):
            audio = AudioFile(cast("File", audio))
        if isinstance(audio, AudioFile):
            yield from self._read(audio)
            return
        is_one_piece = isinstance(audio, np.ndarray | dict) or not isinstance(audio, Iterable)
        for piece in [audio] if is_one_piece else audio:
            yield from self.push(piece)
        yield from self.flush()

    def push(self, piece: object) -> list[Chunk]:
        """In place of `chunks`, for mono samples that come by themselves."""
        return self._lanes.push({None: self._pieces.samples(piece)})

    def flush(self) -> list[Chunk]:
        return self.push(b"") + self._lanes.flush()

    def take_overheard(self, lane: Lane) -> list[Word]:
        """For a lane's next chunk: what the others have said since its last one."""
        return self._overheard.pop(lane, [])

    def place(self, chunk: Chunk, update: Update) -> Update:
        """With its channel, the recording's times and totals, and a new line for a new speaker."""
        lane, text = chunk.lane, update.text
        if update.words and lane is not self._speaker:
            text = script.new_turn(text, follows_text=bool(self._speaker))
            self._speaker = lane
        for other in chunk.beside:
            if other is not lane:
                heard = (word.shifted(lane.start - other.start) for word in update.words)
                self._overheard.setdefault(other, []).extend(heard)
        self._work[lane] = update.stats
        total = sum(self._work.values(), self._ended_work)
        if chunk.last:
            self._ended_work += self._work.pop(lane)
        self._seconds = max(self._seconds, lane.start + update.stats.audio_seconds)
        stats = replace(total, audio_seconds=self._seconds)
        return replace(lane.place(update), text=text, stats=stats)

    def _read(self, audio: AudioFile) -> Iterator[Chunk]:
        if self._options.sample_rate != SAMPLE_RATE:
            raise RequestError(
                "option 'sample_rate' is for raw samples, as arrays or as an iterable of PCM bytes:"
                " a file states its own"
            )
        with open_source(audio.file) as source:
            track = Track(source, self._options.track, self._options.stream)
            names = track.all_names if self._options.track is None else []
            others = [number for number in range(len(names)) if number != track.number]
            failure = yield from self._read_track(audio, source, track, bool(others))
            while others and not self._speaker:
                track = Track(source, others.pop(0), self._options.stream)
                error = yield from self._read_track(audio, source, track, bool(others))
                failure = error if self._speaker else failure or error
            if self._speaker and len(names) > 1:
                heard = names.pop(track.number)
                note = "%r: the text is from audio track %s. Left out: %s. Choose one with --track."
                _log.warning(note, source.name, heard, ", ".join(names))
        if failure:
            raise failure

    def _read_track(
        self, audio: AudioFile, source: Source, track: Track, has_fallback: bool
    ) -> Generator[Chunk, None, AudioError | None]:
        lanes, failure, self._seconds = Lanes(self._options), None, 0.0
        try:
            for block in audio.through(track.blocks(audio.offset, audio.duration)):
                if self._speaker or not has_fallback:
                    source.forget()
                yield from lanes.push_block(block)
        except AudioError as error:
            failure = error
        yield from lanes.flush()
        return failure
