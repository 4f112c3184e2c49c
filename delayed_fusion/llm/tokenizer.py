"""The LLM's tokenizer, without transformers."""

from collections.abc import Callable
from pathlib import Path

import tokenizers
from sentencepiece import SentencePieceProcessor

from delayed_fusion.llm.spec import LlmSpec

SENTENCEPIECE_FILE = "tokenizer.model"
TOKENIZERS_FILE = "tokenizer.json"


class Tokenizer:
    """Text to the ids that the LLM reads. The spelling of a special token stays text."""

    def __init__(self, folder: Path, spec: LlmSpec) -> None:
        self.max_tokens = spec.max_tokens
        self._start_token = spec.start_token
        self._encode = open_tokenizer(folder)

    def __call__(self, text: str) -> list[int]:
        return [self._start_token, *self._encode(text)]


def open_tokenizer(folder: Path) -> Callable[[str], list[int]]:
    """A SentencePiece model wins, because its conversions do not always split text as it does."""
    if (folder / SENTENCEPIECE_FILE).exists():
        pieces = SentencePieceProcessor(str(folder / SENTENCEPIECE_FILE))
        return lambda text: pieces.encode(text)
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / TOKENIZERS_FILE))
    tokenizer.encode_special_tokens = True
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return lambda text: tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids
