"""Transcribes in this process, with the stages that the Triton models run."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

from delayed_fusion.acoustic.encoder import WINDOWS_AT_ONCE
from delayed_fusion.arrays import Floats
from delayed_fusion.audio.chunking import Audio, chunks
from delayed_fusion.errors import DelayedFusionError
from delayed_fusion.fusion.driver import drive, drive_one
from delayed_fusion.fusion.task import Task
from delayed_fusion.llm.language_model import LanguageModel
from delayed_fusion.llm.request import ScoreFunction, ScoreRequest, Scores
from delayed_fusion.options import IN_FLIGHT, Options
from delayed_fusion.repository.loading import load_encoder, load_llm
from delayed_fusion.repository.manifest import Manifest
from delayed_fusion.results import Transcript, Update
from delayed_fusion.search.protocol import Encoded
from delayed_fusion.session import Engine, OnUpdate, Session, SessionState
from delayed_fusion.stream_decoder import DecoderFactory, EncodingQueue, StreamDecoder
from delayed_fusion.windowing.window import Cut, Window
from delayed_fusion.windowing.windower import Windower

# Of a file, this many chunks are read ahead of the search, so that the encoder has work.
_CHUNKS_AHEAD = 6
EncodeFunction = Callable[[Floats, int], Floats]


class Recognizer(Engine):
    """An exported repository, loaded without a server. Use it from one thread at a time.

    `encoders`, by name, and `score` stand in for the repository's own models. With `overlap`,
    files are encoded in the background while the search and the LLM work on earlier audio.
    """

    def __init__(
        self,
        repository: str | os.PathLike[str],
        *,
        encoders: Mapping[str, EncodeFunction] | None = None,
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
        self._pool = ThreadPoolExecutor(WINDOWS_AT_ONCE) if overlap else None

    @cached_property
    def llm(self) -> LanguageModel:
        """It is loaded when it is first needed."""
        return load_llm(self.repository, self.manifest)

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    def session(self, options: Options | None = None) -> "LocalSession":
        options = self.manifest.resolve(options or Options())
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
        options = self.manifest.resolve(options or Options())
        reads_ahead = bool(self._pool) and not options.stream
        ahead = _CHUNKS_AHEAD if reads_ahead else 1
        jobs = (
            _Job(index, partial(self.session, options), chunks(audio, options), ahead, on_update)
            for index, audio in enumerate(audios)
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
            searched, rest = running[:at_once], running[at_once:]
            outcomes = drive([job.decode_next() for job in searched], self._score)
            for job, outcome in zip(searched, outcomes, strict=True):
                job.record(outcome)
            running = [job for job in rest + searched if job.result is None]
            while unreported and (result := unreported[0].result) is not None:
                unreported.popleft()
                yield result

    def _start_encoding(self, options: Options, window: Window) -> Future[Encoded]:
        # Features are made here, so that the pool's threads do nothing but keep the encoder busy.
        inputs = self.manifest.model.encoder_inputs(window, options)

        def encode() -> Encoded:
            return {name: self._encoders[name](*features) for name, features in inputs.items()}

        if self._pool:
            return self._pool.submit(encode)
        (done := Future[Encoded]()).set_result(encode())
        return done

    def _ask_llm(self, requests: Sequence[ScoreRequest]) -> Sequence[Scores]:
        return self.llm.score(requests)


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

    def send(self, chunk: Floats, last: bool = False, end_turn: bool = False) -> Update:
        cut = self.accept(self._state.begin(chunk), last, end_turn)
        update = drive_one(self.decode(cut), self._score)
        self._state.end(last)
        return update

    def accept(self, samples: Floats, last: bool, end_turn: bool = False) -> Cut:
        """Cut a chunk into windows, and start to encode them."""
        cut = self._windower.push(samples, last, end_turn)
        self._encodings.add(cut.windows)
        return cut

    def decode(self, cut: Cut) -> Task[Update]:
        return self._decoder.decode(cut, self._encodings)

    def close(self) -> None:
        self._state.end(last=True)
        self._encodings.cancel()


class _Job:
    """One input of `transcribe_many`. An error in reading it comes after the chunks before it."""

    def __init__(
        self,
        index: int,
        open_session: Callable[[], LocalSession],
        source: Iterator[tuple[Floats, bool]],
        chunks_ahead: int,
        on_update: OnUpdate | None,
    ) -> None:
        self.result: Transcript | DelayedFusionError | None = None
        self._open_session, self._source, self._chunks_ahead = open_session, source, chunks_ahead
        self._report = partial(on_update, index) if on_update else None
        self._session: LocalSession | None = None
        self._cuts: deque[Cut] = deque()
        self._error: DelayedFusionError | None = None
        self._updates: list[Update] = []

    def read_ahead(self) -> None:
        if self._error:
            return
        try:
            self._session = self._session or self._open_session()
            for chunk, last in islice(self._source, self._chunks_ahead - len(self._cuts)):
                self._cuts.append(self._session.accept(chunk, last))
        except DelayedFusionError as error:
            self._error = error

    def decode_next(self) -> Task[Update]:
        if not (self._session and self._cuts):
            assert self._error
            raise self._error
        return (yield from self._session.decode(self._cuts[0]))

    def record(self, outcome: Update | DelayedFusionError) -> None:
        if isinstance(outcome, DelayedFusionError):
            self.result = outcome
            if self._session:
                self._session.close()
            return
        self._updates.append(outcome)
        if self._report:
            self._report(outcome)
        if self._cuts.popleft().last:
            self.result = Transcript.join(self._updates)
