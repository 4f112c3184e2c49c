"""The label-synchronous loop: extend, prune, and fuse if it is due."""

import numpy as np

from delayed_fusion.acoustic.joiner import greedy_text
from delayed_fusion.acoustic.vocabulary import Vocabulary
from delayed_fusion.arrays import Floats
from delayed_fusion.joint.alignment import align
from delayed_fusion.joint.attention import AttentionDecoder, OnnxDecoder
from delayed_fusion.joint.beam import LabelBeam
from delayed_fusion.llm.tokenizer import Tokenizer
from delayed_fusion.options import Options
from delayed_fusion.results import Word, merge_words
from delayed_fusion.search.driver import drive_one
from delayed_fusion.search.fused import FusedSearch
from delayed_fusion.search.text_scorer import Scoring


class JointSearch(FusedSearch[LabelBeam]):
    """Joint CTC/attention search over one stream. The LLM reads on from segment to segment."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        decoder: AttentionDecoder,
        options: Options,
        tokenizer: Tokenizer | None = None,
        frame_seconds: float = 0.02,
    ) -> None:
        super().__init__(vocabulary, options, tokenizer, frame_seconds)
        self._decoder = decoder
        self._step = 0

    def decode(
        self, log_probs: Floats, memory: Floats, first_frame: int = 0, end_of_sentence: bool = True
    ) -> Scoring[None]:
        """Make a segment's words final, from its CTC log-probabilities and attention memory."""
        log_probs, _ = self._checked(log_probs)
        # An attention decoder invents text where nothing is said.
        if not (heard := greedy_text(log_probs, self._vocabulary)):
            return
        decoder, trigger = self._decoder, self._trigger
        self.beam = beam = LabelBeam(
            decoder.labels,
            decoder.open(memory),
            log_probs,
            len(heard),
            self._options,
            self.language,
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
        beam.close()
        yield from self._conclude(end_of_sentence)

        best, wanted = beam.hypotheses[0], self._options.nbest
        labels = [node.label for node in best.lineage()][:0:-1]
        spelled = decoder.labels.ctc_labels(labels)
        times = align(spelled, log_probs, self._vocabulary, first_frame, self._frame_seconds)
        words = list(map(Word, best.text.split(), *times.tolist()))
        written = None
        if self._options.punctuate:
            written = merge_words(words, decoder.labels.written_words(labels))
        self._emit(words, beam.alternatives(wanted), written)
        self.language.restart()
        del self.beam  # A live stream would hold its caches until the next segment.


def warm_up(vocabulary: Vocabulary, decoder: OnnxDecoder) -> None:
    """Run the decoder and every compiled function once."""
    search = JointSearch(vocabulary, decoder, Options(fusion="none", ctc_weight=0.5, margin=100))
    letter = vocabulary.spelling.index(min(vocabulary.letters))
    frames = np.log(np.eye(len(vocabulary), dtype=np.float32)[[letter] * 3] + 1e-3)
    drive_one(search.decode(frames, np.zeros((2, decoder.spec.width), np.float32)), lambda _: [])
