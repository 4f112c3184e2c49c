"""Takes overlapping windows to the CTC search, and decides when its words are final."""

from delayed_fusion.acoustic.frontend import Window
from delayed_fusion.acoustic.joiner import Joiner
from delayed_fusion.acoustic.spec import AcousticSpec
from delayed_fusion.arrays import Floats
from delayed_fusion.options import SAMPLE_RATE, Options
from delayed_fusion.search.beam_search import BeamSearch
from delayed_fusion.search.text_scorer import Scoring

# A live phrase has ended when the encoder has heard nothing for this long past its look-ahead.
ENDPOINT_SECONDS = 0.2


class FrameReader:
    def __init__(self, spec: AcousticSpec, search: BeamSearch, options: Options) -> None:
        self.search = search
        self._options = options
        self._joiner = Joiner(spec)

    def read(self, window: Window, log_probs: Floats, memories: Floats | None) -> Scoring[str]:
        """Returns the partial text."""
        options, search = self._options, self.search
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
        return " ".join((search.beam.best_text + joined.tail).split())
