"""Transcribes in this process, with the stages that the Triton models run."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

from delayed_fusion.acoustic.encoder import WINDOWS_AT_ONCE, Encoder
from delayed_fusion.acoustic.frontend import Window
from delayed_fusion.arrays import Floats
from delayed_fusion.audio import Audio, chunks
from delayed_fusion.errors import DelayedFusionError
from delayed_fusion.llm.language_model import LanguageModel
from delayed_fusion.llm.request import ScoreRequest, Scores
from delayed_fusion.options import IN_FLIGHT, Options
from delayed_fusion.repository import ATTENTION_ENCODER, ENCODER, GRAPH, Manifest
from delayed_fusion.results import Transcript, Update
from delayed_fusion.search.driver import drive, drive_one
from delayed_fusion.search.text_scorer import Scoring
from delayed_fusion.stream import StreamDecoder

# Of a file, this many chunks are on their way through the encoder while one is searched.
_CHUNKS_AHEAD = 6
# A window, and for each encoder a function that gives its output.
_Encoded = tuple[Window, list[Callable[[], Floats]]]


class Recognizer:
    """An exported repository, loaded without a server. Use it from one thread at a time."""

    overlaps = True
    """Encode files in the background, while the search and the LLM work on earlier audio."""

    def __init__(self, repository: str | os.PathLike[str]) -> None:
        self.repository = Path(repository)
        self.manifest = Manifest.read(self.repository)
        self.nlm = self.manifest.load_nlm(self.repository)
        self.attention_decoder = self.manifest.load_attention_decoder(self.repository)
        self.pool = ThreadPoolExecutor(WINDOWS_AT_ONCE)

    @cached_property
    def encoder(self) -> Callable[[Floats, int], Floats]:
        return Encoder(self.repository / ENCODER / GRAPH, self.manifest.encoder_device)

    @cached_property
    def attention_encoder(self) -> Callable[[Floats, int], Floats]:
        return Encoder(self.repository / ATTENTION_ENCODER / GRAPH, self.manifest.encoder_device)

    @cached_property
    def llm(self) -> LanguageModel:
        return LanguageModel.from_repository(self.repository)

    def transcribe(self, audio: Audio, options: Options | None = None) -> Transcript:
        return Transcript.join(self.updates(audio, options))

    def stream(self, audio: Audio, options: Options | None = None) -> Iterator[Update]:
        """Decode live, with an update after each step."""
        return self.updates(audio, (options or Options()).over(Options(stream=True)))

    def updates(self, audio: Audio, options: Options | None = None) -> Iterator[Update]:
        """The answer to each chunk, live or not."""
        job = _Job(self, 0, audio, self.manifest.resolve(options or Options()))
        while update := drive_one(job.advance(), self._score):
            yield update

    def transcribe_many(
        self,
        audios: Iterable[Audio],
        options: Options | None = None,
        in_flight: int = IN_FLIGHT,
        on_update: Callable[[int, Update], object] = lambda index, update: None,
    ) -> Iterator[Transcript | DelayedFusionError]:
        """Each input's transcript or error, in order. Those in flight share their LLM calls."""
        options = self.manifest.resolve(options or Options())
        waiting = (_Job(self, index, audio, options) for index, audio in enumerate(audios))
        unreported: deque[_Job] = deque()
        running: list[_Job] = []
        while True:
            started = list(islice(waiting, in_flight - len(running)))
            unreported += started
            if not (running := running + started):
                return
            for job in running:
                job.read_ahead()
            # Half are searched, so that the encoder has the other half to work on meanwhile.
            turn = running[: (in_flight + 1) // 2] if running[0].overlaps else running
            outcomes = drive([job.advance() for job in turn], self._score)
            for job, outcome in zip(turn, outcomes, strict=True):
                if isinstance(outcome, Update):
                    job.updates.append(outcome)
                    on_update(job.index, outcome)
                if isinstance(outcome, DelayedFusionError):
                    job.result = outcome
                elif job.ended:
                    job.result = Transcript.join(job.updates)
            running = [job for job in running[len(turn) :] + turn if job.result is None]
            while unreported and (result := unreported[0].result) is not None:
                unreported.popleft()
                yield result

    def _score(self, requests: Sequence[ScoreRequest]) -> Sequence[Scores]:
        return self.llm.score(requests)


class _Job:
    """One input on its way through the stages."""

    def __init__(self, owner: Recognizer, index: int, audio: Audio, options: Options) -> None:
        self.index = index
        self.overlaps = owner.overlaps and not options.stream
        self.ended = False
        self.updates: list[Update] = []
        self.result: Transcript | DelayedFusionError | None = None
        self._owner, self._options = owner, options
        self._windows = self._encode(audio)
        self._ahead: deque[_Encoded | DelayedFusionError] = deque()

    def read_ahead(self) -> None:
        try:
            while len(self._ahead) < (_CHUNKS_AHEAD if self.overlaps else 1):
                self._ahead.append(next(self._windows))
        except StopIteration:
            pass
        except DelayedFusionError as error:
            self._ahead.append(error)

    def advance(self) -> Scoring[Update | None]:
        """The answer to the next chunk, or None after the last."""
        if self.ended:
            return None
        self.read_ahead()
        decoder = self._decoder
        if isinstance(step := self._ahead.popleft(), DelayedFusionError):
            raise step
        window, outputs = step
        self.ended = window.last
        return (yield from decoder.step(window, *(output() for output in outputs)))

    @cached_property
    def _decoder(self) -> StreamDecoder:
        owner, options = self._owner, self._options
        tokenizer = owner.llm.tokenizer if options.uses_llm else None
        spec = owner.manifest.acoustic
        return StreamDecoder(spec, options, tokenizer, owner.nlm, owner.attention_decoder)

    def _encode(self, audio: Audio) -> Iterator[_Encoded]:
        owner, manifest = self._owner, self._owner.manifest
        frontend = manifest.frontend(self._options)
        for chunk, last in chunks(audio, self._options):
            window, samples = frontend.push(chunk, last)
            runs = [partial(owner.encoder, *manifest.acoustic.encoder_input(samples))]
            if manifest.attention_spec and window.segments:
                features = manifest.attention_spec.encoder_input(samples, window.segments)
                runs.append(partial(owner.attention_encoder, *features))
            yield window, [owner.pool.submit(run).result if self.overlaps else run for run in runs]
