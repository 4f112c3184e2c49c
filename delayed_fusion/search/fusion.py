"""The language half of the search: what the LLM is asked, and what its answers add to a score."""

from collections.abc import Sequence

from delayed_fusion.acoustic.vocabulary import SENTENCE_ENDS
from delayed_fusion.llm.tokenizer import Tokenizer
from delayed_fusion.options import Options
from delayed_fusion.results import Stats
from delayed_fusion.search.hypothesis import Words
from delayed_fusion.search.text_scorer import Scoring, TextScorer

# What a word is expected to cost until the LLM has seen it, so that being scored is no handicap.
UNSCORED_WORD_NATS, UNSCORED_LETTER_NATS = 2.0, 1.0
# This prepares the LLM for text with no capitals or commas.
PROMPT = "transcript:"


class LanguageScore:
    """Without fusion, every bias is zero and nothing is requested."""

    def __init__(self, options: Options, tokenizer: Tokenizer | None) -> None:
        self._options = options
        self._scorer = None
        if tokenizer and options.fuses:
            prompt = f"{options.context}\n{PROMPT}".lstrip()
            self._scorer = TextScorer(tokenizer, prompt, options.share_cache)
        self.restart()

    @property
    def stats(self) -> Stats:
        return self._scorer.stats if self._scorer else Stats()

    def restart(self) -> None:
        """What an unscored word is charged. Until the LLM has scored some, that is nothing."""
        self.word_bias = self.letter_bias = 0.0

    def bias(self, text: str, llm: float) -> float:
        """What fusion adds to the acoustic score, for words that the LLM has scored."""
        options, spaces = self._options, text.count(" ")
        bonus = options.word_bonus * (spaces + 1) + options.letter_bonus * (len(text) - spaces)
        return options.lm_weight * llm + (bonus if text else 0.0)

    def token_count(self, words: Words) -> int:
        return self._scorer.token_count(words.text) if self._scorer else 0

    def score(
        self, rivals: Sequence[Words], end: bool = False, skip_words: int = 0
    ) -> Scoring[dict[str, float]]:
        """Each rival's LLM score, by its text, with the sentence's `end` if it has come.

        The last `skip_words` words, which all rivals share, are left out.
        """
        assert self._scorer
        texts = [words.text.rsplit(" ", skip_words)[0] for words in rivals]
        if end and not skip_words:
            texts = [text if text.endswith(SENTENCE_ENDS) else f"{text}." for text in texts]
        scores = yield from self._scorer(texts)
        options = self._options
        self.word_bias = options.word_bonus - options.lm_weight * UNSCORED_WORD_NATS
        self.letter_bias = options.letter_bonus - options.lm_weight * UNSCORED_LETTER_NATS
        return {words.text: llm for words, llm in zip(rivals, scores, strict=True)}

    def commit(self, final: Sequence[str]) -> None:
        if self._scorer:
            self._scorer.commit(final)
