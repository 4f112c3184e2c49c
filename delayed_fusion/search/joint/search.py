"""The label-synchronous loop: extend, prune, and fuse if it is due."""

import numpy as np

from delayed_fusion import script
from delayed_fusion.acoustic.frames import Frames
from delayed_fusion.acoustic.greedy import greedy_text
from delayed_fusion.acoustic.vocabulary import Vocabulary
from delayed_fusion.arrays import Floats
from delayed_fusion.fusion.driver import drive_one
from delayed_fusion.fusion.language_score import LanguageScore
from delayed_fusion.fusion.search import FusedSearch, checked_peaks
from delayed_fusion.fusion.task import Task
from delayed_fusion.options import Options
from delayed_fusion.results import Word, merge_words
from delayed_fusion.search.joint.alignment import align
from delayed_fusion.search.joint.attention import AttentionDecoder, OnnxDecoder
from delayed_fusion.search.joint.beam import LabelBeam


class JointSearch(FusedSearch[LabelBeam]):
    """Joint CTC/attention search over one stream. The LLM reads on from segment to segment."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        decoder: AttentionDecoder,
        options: Options,
        language: LanguageScore,
        frame_seconds: float = 0.02,
    ) -> None:
        super().__init__(vocabulary, options, language, frame_seconds)
        self._decoder = decoder
        self._step = 0

    def decode(
        self, log_probs: Floats, memory: Floats, first_frame: int = 0, end_of_sentence: bool = True
    ) -> Task[None]:
        """Make a segment's words final, from its CTC log-probabilities and attention memory."""
        checked_peaks(log_probs)
        # An attention decoder invents text where nothing is said.
        if not (heard := greedy_text(Frames.of(log_probs), self._vocabulary)):
            return
        decoder, trigger = self._decoder, self._trigger
        self.beam = beam = LabelBeam(
            decoder.labels,
            decoder.open(memory),
            log_probs,
            len(heard),
            self._options,
            self._language,
        )
        last_step = self._step + decoder.max_labels
        while not beam.ended:
            beam.extend(must_end=self._step == last_step)
            self._step += 1
            if not trigger.before_pruning:
                beam.prune()
            if trigger.due(beam, self._step):
                yield from self._fuse()
            elif trigger.before_pruning:
                beam.prune()
            yield None
        beam.close()
        yield from self._rank_finished(end_of_sentence)
        self._emit_best(log_probs, first_frame)
        del self.beam  # A live stream would hold its caches until the next segment.

    def _emit_best(self, log_probs: Floats, first_frame: int) -> None:
        """Make the best hypothesis final, with the times of its CTC alignment."""
        beam, decoder, wanted = self.beam, self._decoder, self._options.nbest
        best = beam.hypotheses[0]
        labels = [node.label for node in best.lineage()][:0:-1]
        spelled = decoder.labels.ctc_labels(labels)
        times = align(spelled, log_probs, self._vocabulary, first_frame, self._frame_seconds)
        words = list(map(Word, script.split(best.text), *times.tolist()))
        written = None
        if self._options.punctuate:
            written = merge_words(words, decoder.labels.written_words(labels))
        self._emit(words, beam.alternatives(wanted) if wanted > 1 else [], written)


def warm_up(vocabulary: Vocabulary, decoder: OnnxDecoder) -> None:
    """Run the decoder and every compiled function once."""
    options = Options(fusion="none", ctc_weight=0.5, margin=100)
    search = JointSearch(vocabulary, decoder, options, LanguageScore(options))
    letter = vocabulary.spelling.index(min(vocabulary.letters))
    frames = np.log(np.eye(len(vocabulary), dtype=np.float32)[[letter] * 3] + 1e-3)
    drive_one(search.decode(frames, np.zeros((2, decoder.spec.width), np.float32)))
