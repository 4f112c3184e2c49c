"""The language half of the search: re-tokenizes hypotheses, and turns LLM scores into biases."""

import math
import secrets
from collections.abc import Generator, Sequence
from typing import TypeVar

from delayed_fusion.errors import ModelError, RequestError
from delayed_fusion.llm.request import ScoreRequest, Scores
from delayed_fusion.llm.tokenizer import Tokenizer
from delayed_fusion.options import Options
from delayed_fusion.results import Stats, join_text
from delayed_fusion.search.hypothesis import Words, shared_prefix

T = TypeVar("T")
Scoring = Generator[ScoreRequest, Scores, T]
"""A computation that yields a request whenever it needs the LLM, and is resumed with the answer."""

# Recent words grow to the first count, then fall back to the second. A window that slid with
# every word would miss the cache every time.
HISTORY_WORDS = 96, 24
# What a word is expected to cost until the LLM has seen it, so that being scored is no handicap.
UNSCORED_WORD_NATS, UNSCORED_LETTER_NATS = 2.0, 1.0
# With no context of the user's, this prepares the LLM for text with no capitals or commas.
PROMPT = "transcript:"


class LanguageScore:
    """With no tokenizer, or a weight of zero, every bias is zero and nothing is requested."""

    def __init__(self, options: Options, tokenizer: Tokenizer | None) -> None:
        self._tokenizer = tokenizer if options.uses_llm else None
        self._options = options
        # What an unscored word is charged. Until the LLM has scored some, the search is acoustic.
        self.word_bias = self.letter_bias = 0.0
        self.stats = Stats()
        self._prompt = " ".join(options.context.split()) or PROMPT
        self._owner = 0 if options.share_cache else 1 + secrets.randbits(62)
        self._history: list[str] = []
        self._tokens: dict[str, list[int]] = {}
        if self._tokenizer and len(self._encode("")) > (limit := self._tokenizer.max_tokens // 2):
            raise RequestError(
                f"option 'context' is longer than this LLM's limit of {limit} tokens"
            )

    def bias(self, text: str, llm: float) -> float:
        """What fusion adds to the acoustic score, for words that the LLM has scored."""
        options, spaces = self._options, text.count(" ")
        bonus = options.word_bonus * (spaces + 1) + options.letter_bonus * (len(text) - spaces)
        return options.lm_weight * llm + (bonus if text else 0.0)

    def token_count(self, words: Words) -> int:
        return len(self._encode(words.text)) - len(self._encode("")) if self._tokenizer else 0

    def score(
        self, rivals: Sequence[Words], end: bool = False, skip_words: int = 0
    ) -> Scoring[dict[str, float]]:
        """Each rival's LLM score, by its text, with the sentence's `end` if it has come.

        The last `skip_words` words, which all rivals share, are left out.
        """
        assert self._tokenizer
        texts = [words.text.rsplit(" ", skip_words)[0] for words in rivals]
        if end and not skip_words:
            texts = [text if text.endswith(tuple(".?!")) else f"{text}." for text in texts]
        while max(len(self._encode(text)) for text in texts) > self._tokenizer.max_tokens:
            if not self._history:
                raise RequestError("the undecided text is longer than the LLM can read")
            del self._history[: (len(self._history) + 1) // 2]
            self._tokens = {}
        rows = [self._encode(text) for text in texts]
        # A new word can change how the context's end is split, so only what is shared is given.
        given = shared_prefix([self._encode(""), *rows])
        scores = yield ScoreRequest(rows[0][:given], [row[given:] for row in rows], self._owner)
        if not math.isfinite(sum(scores.log_probs)):
            raise ModelError("the LLM returned a score that is not finite")
        self.stats += Stats(llm_calls=1, llm_tokens=scores.tokens, llm_seconds=scores.seconds)
        options = self._options
        self.word_bias = options.word_bonus - options.lm_weight * UNSCORED_WORD_NATS
        self.letter_bias = options.letter_bonus - options.lm_weight * UNSCORED_LETTER_NATS
        self._tokens = {text: self._tokens[text] for text in ("", *texts)}
        return {words.text: llm for words, llm in zip(rivals, scores.log_probs, strict=True)}

    def commit(self, final: Sequence[str]) -> None:
        """Words have become final, and are context from now on."""
        self._history += final
        if len(self._history) > HISTORY_WORDS[0]:
            del self._history[: -HISTORY_WORDS[1]]
        self._tokens = {}

    def restart(self) -> None:
        """The beam is empty again, and so holds nothing that the LLM has scored."""
        self.word_bias = self.letter_bias = 0.0

    def _encode(self, text: str) -> list[int]:
        if text not in self._tokens:
            assert self._tokenizer
            context = join_text(self._prompt, " ".join(self._history))
            self._tokens[text] = self._tokenizer(join_text(context, text))
        return self._tokens[text]
