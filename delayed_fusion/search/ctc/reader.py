"""Takes overlapping windows to the CTC search, and decides when its words are final."""

import numpy as np

from delayed_fusion import script
from delayed_fusion.acoustic.frames import Frames
from delayed_fusion.acoustic.spec import AcousticSpec
from delayed_fusion.fusion.language_score import LanguageScore
from delayed_fusion.fusion.task import Task
from delayed_fusion.options import SAMPLE_RATE, Options
from delayed_fusion.results import TURN_PAUSE_SECONDS
from delayed_fusion.search.ctc.nlm import Lstm
from delayed_fusion.search.ctc.search import BeamSearch
from delayed_fusion.search.ctc.spec import ENCODER
from delayed_fusion.search.protocol import Encoded, Reading
from delayed_fusion.windowing.joiner import Joiner
from delayed_fusion.windowing.lead_in import without_lead_in
from delayed_fusion.windowing.nonspeech import without_nonspeech
from delayed_fusion.windowing.window import Window

# A phrase has ended when the encoder has heard nothing for this long past its look-ahead.
PHRASE_END_SECONDS = 0.2
# Another hypothesis may begin a phrase this long before the best labels do.
_PHRASE_LEAD_SECONDS = 0.16


class FrameReader:
    def __init__(
        self, spec: AcousticSpec, nlm: Lstm | None, options: Options, language: LanguageScore
    ) -> None:
        self._search = BeamSearch(spec.vocabulary, options, language, spec.frame_seconds, nlm)
        self._spec, self._options, self._language = spec, options, language
        self._last_spoken = -np.inf  # The last frame in which the search has had a sound.
        pause = spec.context.lookahead_seconds(options) + PHRASE_END_SECONDS
        self._joiner = Joiner(spec, pause, options.turn_silence if options.stream else np.inf)

    def read(self, window: Window, encoded: Encoded) -> Task[Reading]:
        judged = self._joiner.spoken_frames(window)
        frames = without_lead_in(Frames.of(encoded[ENCODER]), window, self._spec)
        frames = without_nonspeech(frames, window.samples, self._spec, judged)
        search, joined = self._search, self._joiner.join(window, frames)
        yield from self._advance(joined.frames, joined.first_frame)
        if window.closes or joined.paused:
            yield from search.finish(end_of_sentence=window.ends_turn)
        elif self._options.stream:
            yield from search.settle(window.end / SAMPLE_RATE - self._options.latency)
        return Reading(search.take_final(), script.squeeze(search.partial + joined.tail))

    def _advance(self, frames: Frames, first_frame: int) -> Task[None]:
        """Where this speaker answers another, the LLM first reads what the other has said."""
        done = 0
        for start in self._phrase_starts(frames, first_frame) if self._options.fuses else ():
            seconds = (first_frame + start) * self._spec.frame_seconds
            if self._language.overheard.first_end <= seconds:
                yield from self._search.advance(frames[done:start], first_frame + done)
                yield from self._search.finish(end_of_sentence=False)
                self._language.read_overheard(seconds)
                done = start
        yield from self._search.advance(frames[done:], first_frame + done)

    def _phrase_starts(self, frames: Frames, first_frame: int) -> list[int]:
        """Indices a little before each sound that follows a pause."""
        spoken = np.flatnonzero(self._spec.vocabulary.is_spoken[frames.best])
        gaps = np.diff(first_frame + spoken, prepend=self._last_spoken) * self._spec.frame_seconds
        if len(spoken):
            self._last_spoken = first_frame + spoken[-1]
        lead = round(_PHRASE_LEAD_SECONDS / self._spec.frame_seconds)
        return [max(0, start - lead) for start in spoken[gaps >= TURN_PAUSE_SECONDS].tolist()]
