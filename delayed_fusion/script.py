"""How text is parted into words and sentences. No other module knows that a word ends at a space.

A *prefix* is the text of a hypothesis. A separator ends it if its last word is finished.

Inside the search a separator parts all words, in every script. Where a script is written with no
spaces, each of a model's labels counts as a word, and `write` takes those separators out again.
"""

import re
import unicodedata
from collections.abc import Iterable

SEPARATOR, TURN_SEPARATOR = " ", "\n"
# The LLM reads this much of a context. More would be paid for at every call of every stream.
PROMPT_BYTES = 480
PUNCTUATION = ".,?!;:"
SENTENCE_ENDS = tuple(".?!。\uff1f\uff01")
# What a model writes, and nobody says. An apostrophe or a hyphen is part of a word's spelling.
MARKS = PUNCTUATION + '"¿¡…„“”«»。、「」『』\uff0c\uff1f\uff01'
UNKNOWN = "\N{REPLACEMENT CHARACTER}"
"""Stands in the search for bytes that are no letter. It is never written."""
# Kana and Chinese characters, and the quotation marks that open them. Thai and its neighbours are
# not here: a space means something in those, so their words are the phrases between spaces.
_UNSPACED = "[\u3040-\u30ff\u3400-\u9fff々「『]"
_UNWRITTEN = re.compile(
    f"{SEPARATOR}(?={_UNSPACED})|{SEPARATOR}?{UNKNOWN}+(?={SEPARATOR}|$)|{UNKNOWN}"
)
_BEFORE_UNSPACED = re.compile(f"(?={_UNSPACED})")
# These lengthen or change the syllable before them.
_NEVER_FIRST = "ーっゃゅょぁぃぅぇぉッャュョァィゥェォ々"
_ABBREVIATION = re.compile(r"(\w\.){2,}|\d+\.|(Dr|Mrs?|Ms|Prof|St|etc|vs)\.|.*\.\.\.")
_DOUBLED_MARKS = re.compile(r"(.*?)([.,?!。、]{2,})")
_DASHES_AND_APOSTROPHES = "-\u2013\u2014'\u2019"
_INNER_DIGIT = re.compile(r"(?<=\d)\d")
_NUMBER = re.compile(r"\d+(?:,\d{3})*(?:[.,]\d+)?")
_WITHOUT_MARKS = str.maketrans("", "", MARKS)
# Curly apostrophes become straight. A BOM, a soft hyphen and a zero-width space go.
_PLAIN = str.maketrans("\u2018\u2019\u02bc", "'''", "\ufeff\xad\u200b")


def split(text: str) -> list[str]:
    return text.split()


def join(pieces: Iterable[str]) -> str:
    """Words, or runs of words, as one text. Empty ones are left out."""
    return SEPARATOR.join(filter(None, pieces))


def write(pieces: Iterable[str]) -> str:
    """As `join`, but for a reader: with no separator in a script that has none."""
    text = join(pieces)
    return text if text.isascii() else _UNWRITTEN.sub("", text).lstrip()


def is_unspaced(text: str) -> bool:
    """Whether it begins with a letter of a script that is written with no spaces."""
    return bool(_BEFORE_UNSPACED.match(text))


def begins_unspaced_word(text: str) -> bool:
    return is_unspaced(text) and text[0] not in _NEVER_FIRST


def fold(text: str) -> str:
    """What is said: no capitals or marks, and a separator before each unspaced letter."""
    said = text.translate(_WITHOUT_MARKS).lower()
    return said if said.isascii() else _BEFORE_UNSPACED.sub(SEPARATOR, said)


def width(text: str) -> int:
    """In columns. A Chinese character takes two."""
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in text)


def continuation(words: Iterable[str], follows_text: bool) -> str:
    """Words as text that can be appended as it is, because it brings its own separator."""
    text = write(words)
    return SEPARATOR + text if text and follows_text and not is_unspaced(text) else text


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


def without_first(text: str, words: list[str]) -> str:
    """A written text, less as much as `words` make up of it."""
    if is_unspaced(text):
        return text[len(write(words)) :].lstrip()
    return write(split(text)[len(words) :])


def count(text: str) -> tuple[int, int]:
    """The words and the letters of a text that `join` made."""
    separators = text.count(SEPARATOR)
    return separators + bool(text), len(text) - separators


def ends_sentence(text: str) -> bool:
    return text.rstrip('"”“»」』').endswith(SENTENCE_ENDS)


def is_sentence_end(word: str) -> bool:
    """As `ends_sentence`, but not for what may be an abbreviation or an ordinal: "p.m.", "3."."""
    return word.endswith(SENTENCE_ENDS) and not _ABBREVIATION.fullmatch(word)


def full_stop(text: str) -> str:
    return "。" if is_unspaced(text[-1:]) else "."


def end_sentence(text: str) -> str:
    return text if ends_sentence(text) else text + full_stop(text)


def has_sound(word: str) -> bool:
    return bool(word.strip(MARKS + _DASHES_AND_APOSTROPHES))


def has_letters(word: str) -> bool:
    return any(map(str.isalpha, word))


def inner_digits(text: str) -> int:
    """The digits that follow another."""
    return len(_INNER_DIGIT.findall(text))


def numbers(text: str) -> list[str]:
    """Those that are in digits, without the marks between their thousands."""
    return [number.replace(",", "") for number in _NUMBER.findall(text)]


def bare(word: str) -> str:
    """In lower case, with no marks but those within a number or a name."""
    return word.strip(MARKS).lower()


def single_mark(word: str) -> str:
    """Of several marks at its end, only the first, unless they are an ellipsis or follow one."""
    doubled = _DOUBLED_MARKS.fullmatch(word)
    if not doubled or word.endswith("...") or (doubled[2] == ".," and _ABBREVIATION.match(word)):
        return word
    return doubled[1] + doubled[2][0]


def first_letter_cases(word: str) -> tuple[str, str]:
    """With a capital and without. "NHS" and "iPhone" have only their own form."""
    at = len(word) - len(word.lstrip(MARKS))
    marks, first, rest = word[:at], word[at : at + 1], word[at + 1 :]
    if rest != rest.lower() or len(first.upper()) > 1:  # The capital of ß is SS.
        return word, word
    return marks + first.upper() + rest, marks + first.lower() + rest


def transcript_prompt(context: str, is_written: bool) -> str:
    """What the LLM reads before speech. It prepares it for text that `is_written`, or bare."""
    if is_written:
        return punctuation_prompt(context)
    return f"{_end_of(context)}\ntranscript:".lstrip()


def punctuation_prompt(context: str) -> str:
    """Before written text. A sentence, as a web page's first line is often a title."""
    return _end_of(context) or "This is what was said."


def _end_of(context: str) -> str:
    if len(data := context.encode()) <= PROMPT_BYTES:
        return context
    end = data[-PROMPT_BYTES:].decode(errors="ignore")
    return end.partition(SEPARATOR)[2] or end


def squeeze(text: str) -> str:
    """With one separator between words, and none around them."""
    return join(split(text))


def tidy(text: str) -> str:
    """Text as people type it, in one spelling and on one line."""
    return squeeze(unicodedata.normalize("NFC", text).translate(_PLAIN))
