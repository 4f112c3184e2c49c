"""How text is parted into words and sentences. No other module knows that a word ends at a space.

A *prefix* is the text of a hypothesis. A separator ends it if its last word is finished.
"""

import unicodedata
from collections.abc import Iterable

SEPARATOR, TURN_SEPARATOR = " ", "\n"
PUNCTUATION = ".,?!;:"
SENTENCE_ENDS = tuple(".?!。")
# Curly apostrophes become straight. A BOM, a soft hyphen and a zero-width space go.
_PLAIN = str.maketrans("\u2018\u2019\u02bc", "'''", "\ufeff\xad\u200b")


def split(text: str) -> list[str]:
    return text.split()


def join(pieces: Iterable[str]) -> str:
    """Words, or runs of words, as one text. Empty ones are left out."""
    return SEPARATOR.join(filter(None, pieces))


def continuation(words: Iterable[str], follows_text: bool) -> str:
    """Words as text that can be appended as it is, because it brings its own separator."""
    text = join(words)
    return SEPARATOR + text if text and follows_text else text


def new_turn(text: str, follows_text: bool) -> str:
    """A `continuation` that begins a line of its own."""
    return TURN_SEPARATOR * follows_text + text.removeprefix(SEPARATOR)


def finished(prefix: str) -> str:
    """A prefix without its word in progress."""
    return prefix.rpartition(SEPARATOR)[0]


def word_in_progress(prefix: str) -> str:
    return prefix.rpartition(SEPARATOR)[2]


def without_last(text: str, words: int) -> str:
    return text.rsplit(SEPARATOR, words)[0]


def count(text: str) -> tuple[int, int]:
    """The words and the letters of a text that `join` made."""
    separators = text.count(SEPARATOR)
    return separators + bool(text), len(text) - separators


def end_sentence(text: str) -> str:
    return text if text.endswith(SENTENCE_ENDS) else f"{text}."


def transcript_prompt(context: str) -> str:
    """What the LLM reads before speech. It prepares it for text with no capitals or commas."""
    return f"{context}\ntranscript:".lstrip()


def punctuation_prompt(context: str) -> str:
    """A sentence, because the first line of a web page is often a heading in title case."""
    return context or "This is what was said."


def squeeze(text: str) -> str:
    """With one separator between words, and none around them."""
    return join(split(text))


def tidy(text: str) -> str:
    """Text as people type it, in one spelling and on one line."""
    return squeeze(unicodedata.normalize("NFC", text).translate(_PLAIN))
