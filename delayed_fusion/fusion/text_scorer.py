"""Asks the LLM about competing texts, after a prompt and the words that are already final."""

import math
import secrets
from collections.abc import Sequence
from functools import lru_cache

from delayed_fusion import script
from delayed_fusion.errors import ModelError, RequestError
from delayed_fusion.fusion.beam import shared_prefix
from delayed_fusion.fusion.task import Task
from delayed_fusion.llm.request import SHARED, ScoreRequest
from delayed_fusion.llm.tokenizer import Tokenizer
from delayed_fusion.results import Stats

# Recent words grow to the first count, then fall back to the second. A window that slid with
# every word would miss the cache every time.
HISTORY_WORDS = 96, 24
# More texts than this are tokenized, and then sent, in several goes, so that others get a turn.
TEXTS_AT_ONCE = 64
# A tokenizer packs this many bytes into a token in a language that it knows, or else this share of
# what it packs in English. A few words prove little, so they are given some bytes of grace.
_BYTES_A_TOKEN, _SHARE_OF_ENGLISH = 3.5, 0.75
_GRACE_BYTES, _JUDGED_WORDS = 12, 24
_ENGLISH = "we asked whether anyone would bring a jacket because the weather might change quickly"


class TextScorer:
    """Scores one stream's texts.

    What the LLM caches for them is the stream's own, because the cost of a request would tell
    another stream whether it had guessed them. `share_cache` gives that up. A `public` prompt is
    the operator's, and is cached once for all.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        prompt: str,
        share_cache: bool = False,
        public: bool = False,
        history_words: tuple[int, int] = HISTORY_WORDS,
    ) -> None:
        self.stats = Stats()
        self._tokenizer = tokenizer
        self._after_prompt = tokenizer.after(prompt)
        self._owner = SHARED if share_cache else SHARED + 1 + secrets.randbits(62)
        self._history: list[str] = []
        self._history_words = history_words
        self._tokens: dict[tuple[str, bool], list[int]] = {}
        if len(tokens := self._encode("")) > (limit := tokenizer.max_tokens // 2):
            raise RequestError(
                f"option 'context' is longer than this LLM's limit of {limit} tokens"
            )
        self._prompt_tokens = len(tokens)
        self._public = tokens if public else tokens[:1]

    def token_count(self, text: str) -> int:
        return len(self._encode(text)) - len(self._encode(""))

    def knows_language(self, words: Sequence[str]) -> bool:
        """Whether the recent words and these are in a language that the LLM was made for.

        Its tokenizer tells, at no cost: it breaks the words of any other into small pieces.
        """
        recent = script.join([*self._history[-_JUDGED_WORDS:], *words])
        text = script.write(filter(script.has_letters, script.split(script.fold(recent))))
        tokens = len(self._after_prompt(text)) - self._prompt_tokens
        return len(text.encode()) + _GRACE_BYTES >= _least_packing(self._tokenizer) * tokens

    def __call__(self, texts: Sequence[str], end: bool = False) -> Task[list[float]]:
        """Each text's log-probability as the LLM really splits it, with the sentence's `end`."""
        rows = yield from self._rows(texts, end)
        # A new word can change how the context's end is split, so only what is shared is given.
        context = rows[0][: shared_prefix([self._encode(""), *rows])]
        public_tokens = shared_prefix([self._public, context])
        log_probs: list[float] = []
        while rest := rows[len(log_probs) : len(log_probs) + TEXTS_AT_ONCE]:
            continuations = [row[len(context) :] for row in rest]
            scores = yield ScoreRequest(context, continuations, self._owner, public_tokens)
            if scores.error:
                raise RequestError(f"the LLM refused this stream's text: {scores.error}")
            if not math.isfinite(sum(scores.log_probs)):
                raise ModelError("the LLM returned a score that is not finite")
            self.stats += Stats(llm_calls=1, llm_tokens=scores.tokens, llm_seconds=scores.seconds)
            log_probs += scores.log_probs
        recent = [("", False), *((text, end) for text in texts)]
        self._tokens = {key: self._tokens[key] for key in recent}
        return log_probs

    def commit(self, final: Sequence[str]) -> None:
        """Words have become final, and are context from now on."""
        self._history += final
        if len(self._history) > self._history_words[0]:
            del self._history[: -self._history_words[1]]
        self._tokens = {}

    def _rows(self, texts: Sequence[str], end: bool) -> Task[list[list[int]]]:
        """Each text's tokens, after as much of the history as the LLM has room for."""
        rows: list[list[int]] = []
        while len(rows) < len(texts):
            rows.append(self._encode(texts[len(rows)], end))
            if len(rows[-1]) > self._tokenizer.max_tokens:
                if not self._history:
                    raise RequestError("the undecided text is longer than the LLM can read")
                del self._history[: (len(self._history) + 1) // 2]
                self._tokens, rows = {}, []
            elif len(rows) % TEXTS_AT_ONCE == 0:
                yield None
        return rows

    def _encode(self, text: str, end: bool = False) -> list[int]:
        if (text, end) not in self._tokens:
            spoken = script.write([*self._history, text])
            whole = script.end_sentence(spoken) if end else spoken
            self._tokens[text, end] = self._after_prompt(whole)
        return self._tokens[text, end]


@lru_cache(4)
def _least_packing(tokenizer: Tokenizer) -> float:
    return min(_BYTES_A_TOKEN, _SHARE_OF_ENGLISH * len(_ENGLISH) / (len(tokenizer(_ENGLISH)) - 1))
