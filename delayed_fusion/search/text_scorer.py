"""Turns rival texts into one request to the LLM, after a prompt and what is already final."""

import math
import secrets
from collections.abc import Generator, Sequence
from typing import TypeVar

from delayed_fusion.errors import ModelError, RequestError
from delayed_fusion.llm.request import ScoreRequest, Scores
from delayed_fusion.llm.tokenizer import Tokenizer
from delayed_fusion.results import Stats, join_text
from delayed_fusion.search.hypothesis import shared_prefix

T = TypeVar("T")
Scoring = Generator[ScoreRequest, Scores, T]
"""A computation that yields a request whenever it needs the LLM, and is resumed with the answer."""

# Recent words grow to the first count, then fall back to the second. A window that slid with
# every word would miss the cache every time.
HISTORY_WORDS = 96, 24


class TextScorer:
    def __init__(self, tokenizer: Tokenizer, prompt: str, share_cache: bool) -> None:
        self.stats = Stats()
        self._tokenizer = tokenizer
        self._prompt = prompt
        self._owner = 0 if share_cache else 1 + secrets.randbits(62)
        self._history: list[str] = []
        self._tokens: dict[str, list[int]] = {}
        if len(self._encode("")) > (limit := tokenizer.max_tokens // 2):
            raise RequestError(
                f"option 'context' is longer than this LLM's limit of {limit} tokens"
            )

    def token_count(self, text: str) -> int:
        return len(self._encode(text)) - len(self._encode(""))

    def __call__(self, texts: Sequence[str]) -> Scoring[Sequence[float]]:
        """Each text's log-probability, as the LLM's tokenizer really splits it."""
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
        self._tokens = {text: self._tokens[text] for text in ("", *texts)}
        return scores.log_probs

    def commit(self, final: Sequence[str]) -> None:
        """Words have become final, and are context from now on."""
        self._history += final
        if len(self._history) > HISTORY_WORDS[0]:
            del self._history[: -HISTORY_WORDS[1]]
        self._tokens = {}

    def _encode(self, text: str) -> list[int]:
        if text not in self._tokens:
            context = join_text(self._prompt, " ".join(self._history))
            self._tokens[text] = self._tokenizer(join_text(context, text))
        return self._tokens[text]
