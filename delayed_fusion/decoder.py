"""Delayed fusion for those who bring their own log-probabilities."""

import numpy as np
from numpy.typing import ArrayLike

from delayed_fusion.acoustic.frames import Frames
from delayed_fusion.acoustic.vocabulary import Vocabulary
from delayed_fusion.arrays import Floats
from delayed_fusion.errors import RequestError
from delayed_fusion.fusion.driver import drive_one, no_llm
from delayed_fusion.fusion.language_score import LanguageScore
from delayed_fusion.fusion.task import Task
from delayed_fusion.llm.language_model import LanguageModel
from delayed_fusion.options import Options, as_options
from delayed_fusion.results import Stats, Transcript, text_of
from delayed_fusion.search.ctc.search import BeamSearch
from delayed_fusion.terms.term_list import terms_of
from delayed_fusion.text.punctuation import Punctuator
from delayed_fusion.text.writer import Writer

_NO_LLM = Options(fusion="none")
_NEED_MORE_MODELS = ("ctc_weight", "nlm_weight")


class Decoder:
    """CTC prefix beam search, fused with `llm` if there is one. `frame_seconds` scales times."""

    def __init__(
        self, vocabulary: Vocabulary, llm: LanguageModel | None = None, frame_seconds: float = 0.02
    ) -> None:
        self._vocabulary = vocabulary
        self._llm = llm
        self._frame_seconds = frame_seconds

    def decode(self, log_probs: ArrayLike, options: Options | None = None) -> Transcript:
        """Decode [frames, labels] natural-log probabilities, or logits."""
        options = as_options(options).over_tuned(Options() if self._llm else _NO_LLM)
        if not self._llm and (
            options.fuses or (options.punctuate and not self._vocabulary.is_written)
        ):
            use = f"fusion {options.fusion!r}" if options.fuses else "option 'punctuate'"
            raise RequestError(f"{use} needs an LLM, and none was given")
        for name in _NEED_MORE_MODELS:
            if getattr(options, name) != Options.model_fields[name].default:
                raise RequestError(f"option {name!r} needs a Recognizer or a server")
        frames = np.asarray(log_probs, np.float32)
        if frames.ndim != 2 or frames.shape[1] != len(self._vocabulary):
            raise RequestError(
                f"expected log-probabilities of shape [frames, {len(self._vocabulary)}],"
                f" got {list(frames.shape)}"
            )
        if frames.size:
            with np.errstate(invalid="ignore"):  # The search names NaN and infinity itself.
                frames = frames - frames.max(axis=1, keepdims=True)
                frames -= np.log(np.exp(frames).sum(axis=1, keepdims=True))
        return drive_one(self._decode(frames, options), self._llm.score if self._llm else no_llm)

    def _decode(self, frames: Floats, options: Options) -> Task[Transcript]:
        vocabulary, tokenizer = self._vocabulary, self._llm.tokenizer if self._llm else None
        terms, public = terms_of(options, vocabulary, tokenizer), not options.context
        language = LanguageScore(options, tokenizer, public, vocabulary.is_written, terms)
        search = BeamSearch(vocabulary, options, language, self._frame_seconds)
        punctuator = Punctuator.if_needed(vocabulary, options, tokenizer)
        writer = Writer(terms, options, punctuator)

        yield from search.advance(Frames.of(frames), 0)
        yield from search.finish()
        final = search.take_final()
        words = (yield from writer.push(final.words)) + (yield from writer.flush())
        stats = Stats(len(frames) * self._frame_seconds) + language.stats + writer.stats
        return Transcript(text_of(words), tuple(words), final.alternatives, stats)
