"""Takes the segmenter's windows to the joint search."""

from delayed_fusion.acoustic.frames import Frames
from delayed_fusion.acoustic.greedy import greedy_text
from delayed_fusion.acoustic.spec import AcousticSpec
from delayed_fusion.fusion.language_score import LanguageScore
from delayed_fusion.fusion.task import Task
from delayed_fusion.options import SAMPLE_RATE, Options
from delayed_fusion.search.ctc.spec import ENCODER
from delayed_fusion.search.joint.attention import AttentionDecoder
from delayed_fusion.search.joint.search import JointSearch
from delayed_fusion.search.joint.spec import ATTENTION_ENCODER
from delayed_fusion.search.protocol import Encoded, Reading
from delayed_fusion.windowing.window import Window


class SegmentReader:
    """Decodes each window's segment. Partial text is the CTC model's greedy reading of the rest."""

    def __init__(
        self,
        spec: AcousticSpec,
        decoder: AttentionDecoder,
        options: Options,
        language: LanguageScore,
    ) -> None:
        self._search = JointSearch(spec.vocabulary, decoder, options, language, spec.frame_seconds)
        self._spec, self._language = spec, language

    def read(self, window: Window, encoded: Encoded) -> Task[Reading]:
        size, frames = self._spec.frame_samples, Frames.of(encoded[ENCODER])
        vocabulary, trusted = self._spec.vocabulary, (window.trusted_end - window.start) // size
        if ATTENTION_ENCODER in encoded:
            (memory,), log_probs = (
                encoded[ATTENTION_ENCODER],
                frames[:trusted].dense(len(vocabulary)),
            )
            # A segment starts with up to a second of the silence in which the other spoke.
            self._language.read_overheard(window.start / SAMPLE_RATE + 1)
            yield from self._search.decode(
                log_probs, memory, window.start // size, window.ends_turn
            )
        partial = "" if window.closes else greedy_text(frames[trusted:], vocabulary)
        return Reading(self._search.take_final(), partial)
