"""The last stage: turns one stream's encoded windows into updates."""

from delayed_fusion.acoustic.frontend import Window
from delayed_fusion.acoustic.joiner import Joiner
from delayed_fusion.acoustic.spec import AcousticSpec
from delayed_fusion.arrays import Floats
from delayed_fusion.errors import RequestError
from delayed_fusion.llm.tokenizer import Tokenizer
from delayed_fusion.options import MAX_UNSEARCHED_SECONDS, SAMPLE_RATE, Options
from delayed_fusion.results import Stats, Update, join_text
from delayed_fusion.search.beam_search import BeamSearch
from delayed_fusion.search.nlm import Lstm
from delayed_fusion.search.text_scorer import Scoring
from delayed_fusion.text.writer import Writer

# A live phrase has ended when the encoder has heard nothing for this long past its look-ahead.
ENDPOINT_SECONDS = 0.2


class StreamDecoder:
    def __init__(
        self,
        spec: AcousticSpec,
        options: Options,
        tokenizer: Tokenizer | None,
        nlm: Lstm | None = None,
    ) -> None:
        self.options = options
        self._spec = spec
        self._joiner = Joiner(spec)
        self._search = BeamSearch(spec.vocabulary, options, tokenizer, spec.frame_seconds, nlm)
        self._writer = Writer(spec.vocabulary, options, tokenizer)
        self._windows = 0
        self._encoded_samples = 0
        self._partial = ""
        self._has_text = False

    def step(self, window: Window, log_probs: Floats) -> Scoring[Update]:
        """`log_probs` is the encoder's [frames, labels] output for `window`, with no padding."""
        if window.index != self._windows:
            raise RequestError(f"chunk {self._windows} of this stream failed or came out of order")
        self._windows += 1
        if window.end > window.start:
            yield from self._decode(window, log_probs)

        final = self._search.take_final()
        # While there is partial text, or audio that the search has not had, more words may come.
        unsearched = 0 if self.options.stream else MAX_UNSEARCHED_SECONDS * SAMPLE_RATE
        heard = 0 if self._partial else max(window.end, window.received - unsearched)
        words = yield from self._writer.push(final.words, heard / SAMPLE_RATE, window.last)
        text = " ".join(word.word for word in words)
        if text and self._has_text:
            text = f" {text}"
        self._has_text |= bool(text)
        audio = Stats(window.received / SAMPLE_RATE, self._encoded_samples / SAMPLE_RATE)
        stats = audio + self._search.language.stats + self._writer.stats
        return Update(
            text, join_text(self._writer.held, self._partial), words, final.alternatives, stats
        )

    def _decode(self, window: Window, log_probs: Floats) -> Scoring[None]:
        options, search = self.options, self._search
        self._encoded_samples += window.end - window.start
        joined = self._joiner.join(window, log_probs)
        yield from search.advance(joined.log_probs, joined.first_frame)
        if window.closes:
            yield from search.finish(end_of_sentence=window.last)
        elif (
            joined.silent_seconds >= options.lookahead_seconds + ENDPOINT_SECONDS
            and not joined.tail.strip()
        ):
            yield from search.finish(end_of_sentence=False)
        elif options.stream:
            yield from search.settle(window.end / SAMPLE_RATE - options.latency)
        self._partial = " ".join((search.beam.best_text + joined.tail).split())
