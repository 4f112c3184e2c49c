"""The LLM's tokenizer, without transformers."""

import re
from collections.abc import Callable
from functools import lru_cache
from itertools import chain
from pathlib import Path

import tokenizers
from sentencepiece import SentencePieceProcessor

from delayed_fusion import script
from delayed_fusion.llm.spec import LlmSpec

SENTENCEPIECE_FILE = "tokenizer.model"
TOKENIZERS_FILE = "tokenizer.json"
# A token that goes on past the end of a word. Byte-level and SentencePiece vocabularies each have
# their own sign for a space.
_SPANS_WORDS = re.compile(r"[^ Ġ▁Ċĉč\s][ Ġ▁]")
_ANCHOR = "a"
_REMEMBERED_WORDS = 512
Encode = Callable[[str], list[int]]


class Tokenizer:
    """Text to the ids that the LLM reads. The spelling of a special token stays text."""

    def __init__(self, folder: Path, spec: LlmSpec) -> None:
        self.max_tokens = spec.max_tokens
        self._start_token = spec.start_token
        self._encode, vocabulary = _open(folder)
        self._keeps_words_apart = not any(map(_SPANS_WORDS.search, vocabulary))
        self._anchor_tokens = len(self._encode(_ANCHOR))

    def __call__(self, text: str) -> list[int]:
        return [self._start_token, *self._encode(text)]

    def after(self, prompt: str) -> Encode:
        """For one stream: the ids of `prompt` and a text, as if they were split together.

        If no token spans two words, each word is split only once. That memory is the stream's
        own, so that timing tells nobody what others have said.
        """
        if not self._keeps_words_apart:
            return lambda text: self(script.join([prompt, text]))
        head, word_tokens = self(prompt), lru_cache(_REMEMBERED_WORDS)(self._later_word)
        return lambda text: [*head, *chain.from_iterable(map(word_tokens, script.split(text)))]

    def count(self, words: str) -> int:
        """The tokens that these words take within a text."""
        return len(self._later_word(words))

    def _later_word(self, word: str) -> list[int]:
        """A text's first word may be split in a way of its own."""
        return self._encode(script.join([_ANCHOR, word]))[self._anchor_tokens :]


def open_tokenizer(folder: Path) -> Encode:
    return _open(folder)[0]


def _open(folder: Path) -> tuple[Encode, list[str]]:
    """A SentencePiece model wins, because its conversions do not always split text as it does."""
    if (folder / SENTENCEPIECE_FILE).exists():
        pieces = SentencePieceProcessor(str(folder / SENTENCEPIECE_FILE))
        return pieces.encode, pieces.id_to_piece(list(range(len(pieces))))
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / TOKENIZERS_FILE))
    tokenizer.encode_special_tokens = True
    tokenizer.no_padding()
    tokenizer.no_truncation()

    def encode(text: str) -> list[int]:
        ids: list[int] = tokenizer.encode(text, add_special_tokens=False).ids
        return ids

    return encode, list(tokenizer.get_vocab())
