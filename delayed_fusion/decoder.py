"""Delayed fusion for those who bring their own log-probabilities."""

import numpy as np
from numpy.typing import ArrayLike

from delayed_fusion.acoustic.vocabulary import Vocabulary
from delayed_fusion.errors import RequestError
from delayed_fusion.llm.language_model import LanguageModel
from delayed_fusion.options import Options
from delayed_fusion.results import Stats, Transcript
from delayed_fusion.search.beam_search import BeamSearch
from delayed_fusion.search.driver import drive_one
from delayed_fusion.search.text_scorer import Scoring
from delayed_fusion.text.writer import Writer

_NO_LLM = Options(fusion="none")


class Decoder:
    """With no `llm` this is plain CTC prefix beam search. `frame_seconds` scales word times."""

    def __init__(
        self, vocabulary: Vocabulary, llm: LanguageModel | None = None, frame_seconds: float = 0.02
    ) -> None:
        self._vocabulary = vocabulary
        self._llm = llm
        self._frame_seconds = frame_seconds

    def decode(self, log_probs: ArrayLike, options: Options | None = None) -> Transcript:
        """Decode [frames, labels] natural-log probabilities, or logits."""
        options = (options or Options()).with_defaults(Options() if self._llm else _NO_LLM)
        if options.uses_llm and not self._llm:
            raise RequestError(f"{options.llm_use} needs an LLM, and none was given")
        if options.nlm_weight or options.joint:
            name = "ctc_weight" if options.joint else "nlm_weight"
            raise RequestError(f"option {name!r} needs a Recognizer or a server")
        frames = np.asarray(log_probs, np.float32)
        if frames.ndim == 2 and frames.size:
            with np.errstate(invalid="ignore"):  # The search names NaN and infinity itself.
                frames = frames - frames.max(axis=1, keepdims=True)
                frames -= np.log(np.exp(frames).sum(axis=1, keepdims=True))
        tokenizer = self._llm.tokenizer if self._llm else None
        search = BeamSearch(self._vocabulary, options, tokenizer, self._frame_seconds)

        writer = Writer(self._vocabulary, options, tokenizer)

        def run() -> Scoring[Transcript]:
            yield from search.advance(frames, 0)
            yield from search.finish()
            final = search.take_final()
            words = yield from writer.push(final.words, last=True)
            stats = Stats(len(frames) * self._frame_seconds) + search.language.stats + writer.stats
            return Transcript(" ".join(w.word for w in words), words, final.alternatives, stats)

        return drive_one(run(), self._llm.score if self._llm else lambda _: [])
