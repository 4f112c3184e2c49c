"""Takes overlapping windows to the CTC search, and decides when its words are final."""

from delayed_fusion import script
from delayed_fusion.acoustic.frames import Frames
from delayed_fusion.acoustic.spec import AcousticSpec
from delayed_fusion.fusion.language_score import LanguageScore
from delayed_fusion.fusion.task import Task
from delayed_fusion.options import SAMPLE_RATE, Options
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


class FrameReader:
    def __init__(
        self, spec: AcousticSpec, nlm: Lstm | None, options: Options, language: LanguageScore
    ) -> None:
        self._search = BeamSearch(spec.vocabulary, options, language, spec.frame_seconds, nlm)
        self._spec, self._options = spec, options
        pause = spec.context.lookahead_seconds(options) + PHRASE_END_SECONDS
        self._joiner = Joiner(spec, min(pause, options.turn_silence) if options.stream else pause)

    def read(self, window: Window, encoded: Encoded) -> Task[Reading]:
        judged = self._joiner.spoken_frames(window)
        frames = without_lead_in(Frames.of(encoded[ENCODER]), window, self._spec)
        frames = without_nonspeech(frames, window.samples, self._spec, judged)
        search, joined = self._search, self._joiner.join(window, frames)
        yield from search.advance(joined.frames, joined.first_frame)
        if window.closes or joined.paused:
            yield from search.finish(end_of_sentence=window.ends_turn)
        elif self._options.stream:
            yield from search.settle(window.end / SAMPLE_RATE - self._options.latency)
        return Reading(search.take_final(), script.squeeze(search.partial + joined.tail))
