"""What is done to a reference and a transcript before they are compared."""

from collections.abc import Callable
from functools import cache, lru_cache
from itertools import groupby
from typing import Literal

from delayed_fusion.english import FILLERS, USUAL_SPELLINGS

Normalizer = Literal["english", "conversation", "basic", "none"]
NORMALIZERS: dict[Normalizer, str] = {
    "english": "Whisper's EnglishTextNormalizer",
    "conversation": "Whisper's EnglishTextNormalizer, less fillers and immediate repeats",
    "basic": "Whisper's BasicTextNormalizer",
    "none": "lower case only",
}
FOR_ENGLISH: tuple[Normalizer, ...] = "english", "conversation"


@lru_cache(2**14)
def normalized_words(text: str, normalizer: Normalizer) -> list[str]:
    # Whisper's normalisers know only the straight apostrophe.
    text = _function(normalizer)(text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))
    return _fluent(text.split()) if normalizer == "conversation" else text.split()


def _fluent(words: list[str]) -> list[str]:
    """Without what transcribers keep or drop at will. A repeated number or letter is meant."""
    said = " ".join(USUAL_SPELLINGS.get(w, w) for w in words if w not in FILLERS).split()
    fluent: list[str] = []
    for word, run in groupby(said):
        is_meant = not word.isalpha() or (len(word) == 1 and word not in "ai")
        fluent += run if is_meant else [word]
    return fluent


@cache
def _function(normalizer: Normalizer) -> Callable[[str], str]:
    from whisper_normalizer.basic import BasicTextNormalizer
    from whisper_normalizer.english import EnglishTextNormalizer

    if normalizer == "none":
        return str.lower
    function: Callable[[str], str]
    function = EnglishTextNormalizer() if normalizer in FOR_ENGLISH else BasicTextNormalizer()
    return function
