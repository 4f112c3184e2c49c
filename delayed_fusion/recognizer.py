"""Transcribes in this process, with the stages that the Triton models run."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path

from delayed_fusion.acoustic.encoder import Encoder
from delayed_fusion.acoustic.frontend import Frontend
from delayed_fusion.arrays import Floats
from delayed_fusion.audio import Audio, chunks
from delayed_fusion.errors import DelayedFusionError
from delayed_fusion.llm.language_model import LanguageModel
from delayed_fusion.llm.request import ScoreRequest, Scores
from delayed_fusion.options import Options
from delayed_fusion.repository import ENCODER, GRAPH, Manifest
from delayed_fusion.results import Transcript, Update
from delayed_fusion.search.driver import drive, drive_one
from delayed_fusion.search.fusion import Scoring
from delayed_fusion.stream import StreamDecoder


class Recognizer:
    """An exported repository, loaded without a server. Use it from one thread at a time."""

    def __init__(self, repository: str | os.PathLike[str]) -> None:
        self.repository = Path(repository)
        self.manifest = Manifest.read(self.repository)
        self._nlm = self.manifest.load_nlm(self.repository)

    @cached_property
    def encoder(self) -> Callable[[Floats, int], Floats]:
        return Encoder(self.repository / ENCODER / GRAPH, self.manifest.device)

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
        for step in self._steps(audio, self.manifest.resolve(options or Options())):
            yield drive_one(step, self._score)

    def transcribe_many(
        self,
        audios: Iterable[Audio],
        options: Options | None = None,
        in_flight: int = 8,
        on_update: Callable[[int, Update], object] = lambda index, update: None,
    ) -> Iterator[Transcript | DelayedFusionError]:
        """Each input's transcript or error, in order. Those in flight share their LLM calls."""
        options = self.manifest.resolve(options or Options())
        waiting = (_Job(index, self._steps(audio, options)) for index, audio in enumerate(audios))
        unreported: deque[_Job] = deque()
        running: list[_Job] = []
        while True:
            started = list(islice(waiting, in_flight - len(running)))
            unreported += started
            if not (running := running + started):
                return
            outcomes = drive([job.advance() for job in running], self._score)
            for job, outcome in zip(running, outcomes, strict=True):
                if isinstance(outcome, Update):
                    job.updates.append(outcome)
                    on_update(job.index, outcome)
                else:
                    job.result = outcome or Transcript.join(job.updates)
            running = [job for job in running if job.result is None]
            while unreported and (result := unreported[0].result) is not None:
                unreported.popleft()
                yield result

    def _steps(self, audio: Audio, options: Options) -> Iterator[Scoring[Update]]:
        """For each chunk, the search that is left to do once it has been encoded."""
        spec = self.manifest.acoustic
        frontend = Frontend(options, spec.frame_samples)
        decoder = StreamDecoder(
            spec, options, self.llm.tokenizer if options.uses_llm else None, self._nlm
        )
        for chunk, last in chunks(audio, options):
            window, samples = frontend.push(chunk, last)
            yield decoder.step(window, self.encoder(*spec.encoder_input(samples)))

    def _score(self, requests: Sequence[ScoreRequest]) -> Sequence[Scores]:
        return self.llm.score(requests)


@dataclass
class _Job:
    index: int
    steps: Iterator[Scoring[Update]]
    updates: list[Update] = field(default_factory=list)
    result: Transcript | DelayedFusionError | None = None

    def advance(self) -> Scoring[Update | None]:
        step = next(self.steps, None)
        return None if step is None else (yield from step)
