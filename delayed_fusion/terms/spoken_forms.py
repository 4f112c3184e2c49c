"""The ways in which a CTC model may write a term: "B12" as "b12", "b 12" or "b twelve"."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice, product

from delayed_fusion import script
from delayed_fusion.acoustic.vocabulary import Vocabulary

_MOST_FORMS = 24
_LONGEST_ACRONYM, _LONGEST_NUMBER = 6, 9
# A number, an acronym, a word or a part of a CamelCase one, or a symbol.
_PIECE = re.compile(
    r"\d+(?:st|nd|rd|th)\b|\d+(?:,\d{3})*(?:\.\d+)?|[A-Z]+(?![^\W\dA-Z_]|')"
    r"|[^\W\d_](?:[^\W\dA-Z_]|')*|\S"
)
_SYMBOLS = {
    **{"&": ["and"], "+": ["plus"], "%": ["percent"], "@": ["at"], "#": ["sharp", "number"]},
    **{".": ["", "dot"], "/": ["", "slash"], "=": ["equals"], "-": [""], "_": [""]},
}
_SHORT_FORMS = {
    **{"mr": "mister", "mrs": "missus", "dr": "doctor", "st": "saint", "prof": "professor"},
    **{"mg": "milligrams", "mcg": "micrograms", "kg": "kilograms", "ml": "milliliters"},
    **{"mm": "millimeters", "cm": "centimeters", "km": "kilometers", "gb": "gigabytes"},
}
_OTHER_FORMS = _SHORT_FORMS | {long: short for short, long in _SHORT_FORMS.items()}


def spoken_forms(term: str, vocabulary: Vocabulary) -> list[str]:
    """Those that the model can spell, folded as `script.fold` does it. Numbers are English."""
    words = script.split(term)
    return _joined([_word_forms(word, vocabulary, len(words) > 1) for word in words])


def is_acronym(word: str) -> bool:
    return bool(re.fullmatch(r"([A-Z]\.?){2,}", word))


def inflections(form: str) -> dict[str, str]:
    """An English noun's plural and possessive, each with the ending that makes it."""
    if not (form[-1:].isascii() and form[-1:].isalpha()):
        return {}
    plural = "es" if form.endswith(("s", "x", "z", "ch", "sh")) else "s"
    return {form + ending: ending for ending in ("'s", plural, "'" if plural == "es" else "s'")}


def _word_forms(word: str, vocabulary: Vocabulary, in_phrase: bool) -> list[str]:
    def spellable(texts: Iterable[str]) -> list[str]:
        forms = dict.fromkeys(map(vocabulary.spoken, texts))
        return [form for form in forms if not vocabulary.lacks(form)]

    pieces = _PIECE.findall(word.rstrip(script.MARKS))
    may_expand = in_phrase or len(pieces) > 1
    apart = _joined([spellable(_readings(piece, may_expand)) for piece in pieces])
    # A model that lacks a symbol would leave it out, and so hear "C++" in "C".
    whole = spellable([word, word.replace("-", "")]) if apart or not pieces else []
    return list(dict.fromkeys([*whole, *apart])) or ([""] if not pieces else [])


def _readings(piece: str, may_expand: bool) -> Iterator[str]:
    if piece in _SYMBOLS:
        yield from _SYMBOLS[piece]
        return
    if piece[0].isdigit() and piece.isascii():
        yield from _number_readings(piece)
    yield piece
    if is_acronym(piece) and len(piece) <= _LONGEST_ACRONYM:
        yield script.join(piece)
    if may_expand and piece.lower() in _OTHER_FORMS:
        yield _OTHER_FORMS[piece.lower()]


@lru_cache(1000)
def _number_readings(number: str) -> list[str]:
    from num2words import num2words

    digits = number.rstrip("stndrh").replace(",", "")
    readings = []
    if len(digits) <= _LONGEST_NUMBER and not re.match(r"0\d", digits):
        whole = num2words(digits, ordinal=number[-1].isalpha() and digits.isdigit())
        readings += [whole, whole.replace(" and ", " ")]
    if number.isdigit():
        if len(number) in (3, 4) and number[-2] != "0":  # As in "three sixty five".
            readings.append(script.join(map(num2words, (number[:-2], number[-2:]))))
        readings.append(script.join(map(num2words, number)))
    return [reading.replace("-", " ") for reading in readings]


def _joined(choices: list[list[str]]) -> list[str]:
    return list(dict.fromkeys(map(script.join, islice(product(*choices), _MOST_FORMS))))
