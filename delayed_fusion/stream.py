"""The last stage: turns one stream's encoded windows into updates."""

from delayed_fusion.acoustic.frontend import Window
from delayed_fusion.acoustic.spec import AcousticSpec
from delayed_fusion.arrays import Floats
from delayed_fusion.errors import RequestError
from delayed_fusion.joint.attention import AttentionDecoder
from delayed_fusion.joint.reader import SegmentReader
from delayed_fusion.joint.search import JointSearch
from delayed_fusion.llm.tokenizer import Tokenizer
from delayed_fusion.options import MAX_UNSEARCHED_SECONDS, SAMPLE_RATE, Options
from delayed_fusion.results import Stats, Update, join_text
from delayed_fusion.search.beam_search import BeamSearch
from delayed_fusion.search.nlm import Lstm
from delayed_fusion.search.reader import FrameReader
from delayed_fusion.search.text_scorer import Scoring
from delayed_fusion.text.writer import Writer


class StreamDecoder:
    def __init__(
        self,
        spec: AcousticSpec,
        options: Options,
        tokenizer: Tokenizer | None,
        nlm: Lstm | None = None,
        attention: AttentionDecoder | None = None,
    ) -> None:
        self.options = options
        vocabulary, seconds = spec.vocabulary, spec.frame_seconds
        self._reader: FrameReader | SegmentReader
        if attention and options.joint:
            joint = JointSearch(vocabulary, attention, options, tokenizer, seconds)
            self._reader = SegmentReader(spec, joint)
        else:
            search = BeamSearch(vocabulary, options, tokenizer, seconds, nlm)
            self._reader = FrameReader(spec, search, options)
        self._writer = Writer(spec.vocabulary, options, tokenizer)
        self._windows = 0
        self._encoded_samples = 0
        self._partial = ""
        self._has_text = False

    def step(
        self, window: Window, log_probs: Floats, memories: Floats | None = None
    ) -> Scoring[Update]:
        """`log_probs` is the encoder's [frames, labels] output for `window`, with no padding.

        `memories` is the attention encoder's output for each of the window's segments.
        """
        if window.index != self._windows:
            raise RequestError(f"chunk {self._windows} of this stream failed or came out of order")
        self._windows += 1
        if window.end > window.start:
            self._encoded_samples += window.end - window.start
            self._partial = yield from self._reader.read(window, log_probs, memories)
        elif window.last:
            self._partial = ""

        final = self._reader.search.take_final()
        # While there is partial text, or audio that the search has not had, more words may come.
        unsearched = 0 if self.options.stream else MAX_UNSEARCHED_SECONDS * SAMPLE_RATE
        heard = 0 if self._partial else max(window.end, window.received - unsearched)
        words = yield from self._writer.push(final.words, heard / SAMPLE_RATE, window.last)
        text = " ".join(word.word for word in words)
        if text and self._has_text:
            text = f" {text}"
        self._has_text |= bool(text)
        audio = Stats(window.received / SAMPLE_RATE, self._encoded_samples / SAMPLE_RATE)
        stats = audio + self._reader.search.language.stats + self._writer.stats
        return Update(
            text, join_text(self._writer.held, self._partial), words, final.alternatives, stats
        )
