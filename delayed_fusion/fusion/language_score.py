"""The language half of a search: what the LLM is asked, and what its answers add to a score."""

from collections.abc import Sequence
from typing import NamedTuple

from delayed_fusion import script
from delayed_fusion.fusion.beam import Prefix
from delayed_fusion.fusion.task import Task
from delayed_fusion.fusion.text_scorer import TextScorer
from delayed_fusion.llm.tokenizer import Tokenizer
from delayed_fusion.options import Options
from delayed_fusion.results import Stats

# What a word is expected to cost until the LLM has seen it, so that being scored is no handicap.
UNSCORED_WORD_NATS, UNSCORED_LETTER_NATS = 2.0, 1.0
# The LLM cannot foresee a number's digits, and would drop some. So it gets back what they cost.
DIGIT_NATS = 2.0


class Estimate(NamedTuple):
    """The bias of a word that the LLM has not scored: so much a word, and so much a letter."""

    word: float = 0.0
    letter: float = 0.0


class LanguageScore:
    """Turns the LLM's log-probability of a prefix into its *bias*, which a search adds to the
    acoustic score. With `public`, the `context` option is the operator's and no secret. The
    search's text `is_written` if it has capitals and marks.
    """

    def __init__(
        self,
        options: Options,
        tokenizer: Tokenizer | None = None,
        public: bool = False,
        is_written: bool = False,
    ) -> None:
        self._estimate = Estimate(
            options.word_bonus - options.lm_weight * UNSCORED_WORD_NATS,
            options.letter_bonus - options.lm_weight * UNSCORED_LETTER_NATS,
        )
        self._options = options
        self._scorer = None
        self._has_a_say = True
        if tokenizer and options.fuses:
            introduce = script.punctuation_prompt if is_written else script.transcript_prompt
            prompt = introduce(options.context)
            self._scorer = TextScorer(tokenizer, prompt, options.share_cache, public)

    @property
    def estimate(self) -> Estimate:
        return self._estimate if self._has_a_say else Estimate()

    @property
    def stats(self) -> Stats:
        return self._scorer.stats if self._scorer else Stats()

    def bias(self, text: str, llm: float) -> float:
        """The bias of words that the LLM has scored."""
        if not self._has_a_say:
            return 0.0
        options, (words, letters) = self._options, script.count(text)
        llm += DIGIT_NATS * script.inner_digits(text)
        return options.lm_weight * llm + options.word_bonus * words + options.letter_bonus * letters

    def token_count(self, prefix: Prefix) -> int:
        return self._scorer.token_count(prefix.text) if self._scorer else 0

    def score(
        self, texts: Sequence[str], end: bool = False, skip_words: int = 0
    ) -> Task[dict[str, float]]:
        """The LLM's score for each text, with the sentence's `end` if it has come.

        The last `skip_words` words, which all texts share, are left out. In a language that it
        does not know, the LLM is not asked and has no say: every score and bias is 0.
        """
        assert self._scorer
        self._has_a_say = self._scorer.knows_language(texts[:1])
        if not self._has_a_say:
            return dict.fromkeys(texts, 0.0)
        shortened = [script.without_last(text, skip_words) for text in texts]
        scores = yield from self._scorer(shortened, end and not skip_words)
        return dict(zip(texts, scores, strict=True))

    def commit(self, final: Sequence[str]) -> None:
        if self._scorer:
            self._scorer.commit(final)
