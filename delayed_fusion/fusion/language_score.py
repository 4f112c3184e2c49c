"""The language half of a search: what the LLM is asked, and what its answers add to a score."""

from collections.abc import Sequence
from typing import NamedTuple

from delayed_fusion import script
from delayed_fusion.fusion.beam import Prefix
from delayed_fusion.fusion.doubt import Doubt
from delayed_fusion.fusion.fluency import fluent
from delayed_fusion.fusion.overheard import Overheard
from delayed_fusion.fusion.task import Task
from delayed_fusion.fusion.text_scorer import TextScorer
from delayed_fusion.llm.tokenizer import Tokenizer
from delayed_fusion.options import Options
from delayed_fusion.results import Stats
from delayed_fusion.terms.term_list import NO_TERMS, TermList

# What a word is expected to cost until the LLM has seen it, so that being scored is no handicap.
UNSCORED_WORD_NATS, UNSCORED_LETTER_NATS = 2.0, 1.0
# The LLM cannot foresee a number's digits, and would drop some. So it gets back what they cost.
DIGIT_NATS = 2.0
# More weight makes every word dearer, which would delete some. So each gets back this much.
WORD_NATS = 4.5


class Estimate(NamedTuple):
    """The bias of a word that the LLM has not scored: so much a word, and so much a letter."""

    word: float = 0.0
    letter: float = 0.0


class LanguageScore:
    """Turns the LLM's log-probability of a prefix into its *bias*, which a search adds to the
    acoustic score. With `public`, the `context` option is the operator's and no secret. The
    search's text `is_written` if it has capitals and marks. `terms` are what the user
    expects to hear, which a search favours itself.
    """

    def __init__(
        self,
        options: Options,
        tokenizer: Tokenizer | None = None,
        public: bool = False,
        is_written: bool = False,
        terms: TermList = NO_TERMS,
    ) -> None:
        self.terms = terms
        self.doubt, self.overheard = Doubt(), Overheard()
        self._options = options
        self._scorer = None
        self._has_a_say, self._weight = True, options.lm_weight
        self._last_final = ""
        self._fluent_texts: dict[str, str] = {}
        if tokenizer and options.fuses:
            prompt = script.transcript_prompt(options.context, is_written)
            self._scorer = TextScorer(tokenizer, prompt, options.share_cache, public)

    @property
    def estimate(self) -> Estimate:
        if not self._has_a_say:
            return Estimate()
        return Estimate(
            self._word_bonus - self._weight * UNSCORED_WORD_NATS,
            self._options.letter_bonus - self._weight * UNSCORED_LETTER_NATS,
        )

    @property
    def stats(self) -> Stats:
        return self._scorer.stats if self._scorer else Stats()

    def bias(self, text: str, llm: float) -> float:
        """The bias of words that the LLM has scored."""
        if not self._has_a_say:
            return 0.0
        text = self._fluent(text)
        options, (words, letters) = self._options, script.count(text)
        llm += DIGIT_NATS * script.inner_digits(text)
        return self._weight * llm + self._word_bonus * words + options.letter_bonus * letters

    def token_count(self, prefix: Prefix) -> int:
        return self._scorer.token_count(self._fluent(prefix.text)) if self._scorer else 0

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
        share = self._options.doubt_share
        self._weight = self._options.lm_weight * (1 - share + share * self.doubt.level)
        self._fluent_texts = {}
        shortened = [self._fluent(script.without_last(text, skip_words)) for text in texts]
        scores = yield from self._scorer(shortened, end and not skip_words)
        return dict(zip(texts, scores, strict=True))

    def commit(self, final: Sequence[str]) -> None:
        if self._scorer and (words := fluent(final, self._last_final)):
            self._scorer.commit(words)
            self._last_final, self._fluent_texts = words[-1], {}

    def read_overheard(self, until_seconds: float) -> None:
        """Others' words up to a time become context. No word may be undecided."""
        self.commit(self.overheard.take(until_seconds))

    @property
    def _word_bonus(self) -> float:
        added_weight = max(0.0, self._weight - self._options.lm_weight)
        return self._options.word_bonus + added_weight * WORD_NATS

    def _fluent(self, text: str) -> str:
        if text not in self._fluent_texts:
            self._fluent_texts[text] = script.join(fluent(script.split(text), self._last_final))
        return self._fluent_texts[text]
