"""Transcribes in this process, with the stages that the Triton models run."""

import os
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

from delayed_fusion.acoustic.batcher import Batcher
from delayed_fusion.acoustic.encoder import Encoder
from delayed_fusion.arrays import Floats
from delayed_fusion.audio.lanes import Chunk, Lane
from delayed_fusion.audio.recording import Audio, Recording
from delayed_fusion.audio.samples import Piece
from delayed_fusion.errors import DelayedFusionError
from delayed_fusion.fusion.driver import drive, drive_one
from delayed_fusion.fusion.task import Task
from delayed_fusion.llm.language_model import LanguageModel
from delayed_fusion.llm.request import ScoreFunction, ScoreRequest, Scores
from delayed_fusion.options import IN_FLIGHT, Options, as_options
from delayed_fusion.repository.loading import load_encoder, load_llm
from delayed_fusion.repository.manifest import Manifest
from delayed_fusion.results import Transcript, Update, Word
from delayed_fusion.session import Engine, OnUpdate, Session, SessionState, as_inputs, conclude
from delayed_fusion.stream_decoder import DecoderFactory, Encoding, EncodingQueue, StreamDecoder
from delayed_fusion.windowing.window import Cut, Window
from delayed_fusion.windowing.windower import Windower

# Of a file, this many chunks are read ahead of the search, so that the encoder has work.
_CHUNKS_AHEAD = 6


class Recognizer(Engine):
    """An exported repository, loaded without a server. Use it from one thread at a time.

    `encoders`, by name, and `score` stand in for the repository's own models. With `overlap`,
    files are encoded in the background while the search and the LLM work on earlier audio.
    """

    def __init__(
        self,
        repository: str | os.PathLike[str],
        *,
        encoders: Mapping[str, Encoder] | None = None,
        score: ScoreFunction | None = None,
        overlap: bool = True,
    ) -> None:
        self.repository = Path(repository)
        self.manifest = manifest = Manifest.read(self.repository)
        self._decoders = DecoderFactory.load(self.repository, manifest)
        self._encoders = encoders or {
            name: load_encoder(self.repository, manifest, name) for name in manifest.model.encoders
        }
        self._score = score or self._ask_llm
        self._batchers = {
            name: Batcher(encoder, manifest.batching(name))
            for name, encoder in self._encoders.items()
            if overlap
        }
        self._close = weakref.finalize(self, _close_all, self._batchers.values())

    @cached_property
    def llm(self) -> LanguageModel:
        """It is loaded when it is first needed."""
        return load_llm(self.repository, self.manifest)

    def close(self) -> None:
        self._close()

    def session(self, options: Options | None = None) -> "LocalSession":
        options = self.manifest.resolve(as_options(options))
        return LocalSession(
            self.manifest.model.windower(options),
            EncodingQueue(partial(self._start_encoding, options)),
            self._decoders.open(options),
            self._score,
        )

    def transcribe_many(
        self,
        audios: Iterable[Audio],
        options: Options | None = None,
        in_flight: int = IN_FLIGHT,
        on_update: OnUpdate | None = None,
    ) -> Iterator[Transcript | DelayedFusionError]:
        options = self.manifest.resolve(as_options(options))
        reads_ahead = bool(self._batchers) and not options.stream
        ahead = _CHUNKS_AHEAD if reads_ahead else 1
        jobs = (
            _Job(
                partial(self.session, options),
                audio,
                options,
                ahead,
                on_update and partial(on_update, index),
            )
            for index, audio in enumerate(as_inputs(audios))
        )
        # Half are searched at a time, so that the encoder has the other half to work on.
        return self._run_rounds(jobs, in_flight, (in_flight + 1) // 2 if reads_ahead else in_flight)

    def _run_rounds(
        self, waiting: Iterator["_Job"], in_flight: int, at_once: int
    ) -> Iterator[Transcript | DelayedFusionError]:
        """Who shares an LLM call depends on no timing, so a run can be repeated exactly."""
        unreported: deque[_Job] = deque()
        running: list[_Job] = []
        while (started := list(islice(waiting, in_flight - len(running)))) or running:
            unreported += started
            running += started
            for job in running:
                job.read_ahead()
            running = [job for job in running if job.result is None]
            searched, rest = running[:at_once], running[at_once:]
            outcomes = drive([job.decode_next() for job in searched], self._score)
            for job, outcome in zip(searched, outcomes, strict=True):
                job.record(outcome)
            running = [job for job in rest + searched if job.result is None]
            while unreported and (result := unreported[0].result) is not None:
                unreported.popleft()
                yield result

    def _start_encoding(self, options: Options, window: Window) -> Encoding:
        inputs = self.manifest.model.encoder_inputs(window, options)
        return {name: self._submit(name, features) for name, features in inputs.items()}

    def _submit(self, name: str, features: Floats) -> Future[Floats]:
        if self._batchers:
            return self._batchers[name].submit([features])[0]
        (done := Future[Floats]()).set_result(*self._encoders[name]([features]))
        return done

    def _ask_llm(self, requests: Sequence[ScoreRequest]) -> Sequence[Scores]:
        return self.llm.score(requests)


def _close_all(batchers: Iterable[Batcher]) -> None:
    for batcher in batchers:
        batcher.close()


class LocalSession(Session):
    """A stream in this process. `send` is `accept` and then `decode`."""

    def __init__(
        self,
        windower: Windower,
        encodings: EncodingQueue,
        decoder: StreamDecoder,
        score: ScoreFunction,
    ) -> None:
        self._windower = windower
        self._encodings = encodings
        self._decoder = decoder
        self._score = score
        self._state = SessionState()

    def send(
        self,
        chunk: Piece,
        last: bool = False,
        end_turn: bool = False,
        overheard: Sequence[Word] = (),
    ) -> Update:
        cut = self.accept(self._state.begin(chunk), last, end_turn)
        update = drive_one(self.decode(cut, overheard), self._score)
        self._state.end(last)
        return update

    def accept(self, samples: Floats, last: bool, end_turn: bool = False) -> Cut:
        """Cut a chunk into windows, and start to encode them."""
        cut = self._windower.push(samples, last, end_turn)
        self._encodings.add(cut.windows)
        return cut

    def decode(self, cut: Cut, overheard: Sequence[Word]) -> Task[Update]:
        return self._decoder.decode(cut, self._encodings, overheard)

    def close(self) -> None:
        self._state.end(last=True)
        self._encodings.cancel()


class _Job:
    """One input of `transcribe_many`. An error in reading it comes after the chunks before it."""

    def __init__(
        self,
        open_session: Callable[[], LocalSession],
        audio: Audio,
        options: Options,
        chunks_ahead: int,
        report: Callable[[Update], object] | None,
    ) -> None:
        self.result: Transcript | DelayedFusionError | None = None
        self._open_session, self._chunks_ahead, self._report = open_session, chunks_ahead, report
        self._recording = Recording(options)
        self._chunks = self._recording.chunks(audio)
        self._sessions: dict[Lane, LocalSession] = {}
        self._queue: deque[tuple[Chunk, Cut]] = deque()
        self._error: DelayedFusionError | None = None
        self._updates: list[Update] = []

    def read_ahead(self) -> None:
        """Then it has a chunk to decode, or else its result."""
        try:
            while self._has_room() and (chunk := next(self._chunks, None)):
                if chunk.lane not in self._sessions:
                    self._sessions[chunk.lane] = self._open_session()
                cut = self._sessions[chunk.lane].accept(chunk.samples, chunk.last)
                self._queue.append((chunk, cut))
        except DelayedFusionError as error:
            self._error = error
        if not self._queue:
            self._finish()

    def decode_next(self) -> Task[Update]:
        chunk, cut = self._queue[0]
        return self._sessions[chunk.lane].decode(cut, self._recording.take_overheard(chunk.lane))

    def record(self, outcome: Update | DelayedFusionError) -> None:
        if isinstance(outcome, DelayedFusionError):
            self._error = outcome
            self._finish()
            return
        chunk, _ = self._queue.popleft()
        self._updates.append(update := self._recording.place(chunk, outcome))
        if self._report:
            self._report(update)
        if chunk.last:
            self._sessions.pop(chunk.lane).close()
            self.read_ahead()

    def _has_room(self) -> bool:
        awaits_last = bool(self._queue) and self._queue[-1][0].last
        return not (self._error or awaits_last) and len(self._queue) < self._chunks_ahead

    def _finish(self) -> None:
        self.result = conclude(self._updates, self._error)
        self._chunks.close()
        for session in self._sessions.values():
            session.close()
