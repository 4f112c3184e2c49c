"""Reads text, word times and confidences off the hypotheses' chains of tokens."""

from functools import lru_cache

import numpy as np
from numba import njit

from delayed_fusion import script
from delayed_fusion.acoustic.vocabulary import Vocabulary, as_bytes
from delayed_fusion.arrays import Float64s, Int32s
from delayed_fusion.script import SEPARATOR
from delayed_fusion.search.ctc.records import NONE, TOKEN, Alphabet, Bytes, Records

_SPACE, _NEWLINE = ord(SEPARATOR), ord("\n")


@lru_cache(8)
def alphabet_of(vocabulary: Vocabulary) -> Alphabet:
    pieces = [*vocabulary.spelling, ""]
    starts_word = [*vocabulary.starts_word, True]
    # A word's own start is the search's to mark. Only those within a label are spelled.
    spoken = [
        script.fold(piece).removeprefix(SEPARATOR * starts)
        for piece, starts in zip(pieces, starts_word, strict=True)
    ]
    letters = np.array(list(map(len, pieces)), np.int32)
    return Alphabet(
        *_packed(pieces), *_packed(spoken), letters, np.array(starts_word), vocabulary.blank
    )


def _packed(pieces: list[str]) -> tuple[Bytes, Int32s]:
    encoded = list(map(as_bytes, pieces))
    bounds = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return np.array(list(b"".join(encoded)), np.uint8), bounds


@njit(cache=True)
def spell(hypotheses: Records, tokens: Records, alphabet: Alphabet) -> Bytes:
    """A line of UTF-8 for each hypothesis. A space follows each word that is finished."""
    text, bounds, starts_word = alphabet.text, alphabet.bounds, alphabet.starts_word
    size = len(hypotheses)
    for h in hypotheses:
        for at in _chain(tokens, h.token):
            size += bounds[tokens[at].label + 1] - bounds[tokens[at].label] + 1
    lines, used = np.empty(size + len(hypotheses), np.uint8), 0
    for h in hypotheses:
        in_word = False
        for at in _chain(tokens, h.token):
            label = tokens[at].label
            if in_word and starts_word[label]:
                lines[used], used, in_word = _SPACE, used + 1, False
            for i in range(bounds[label], bounds[label + 1]):
                lines[used], used, in_word = text[i], used + 1, True
        if in_word and not h.letters:
            lines[used], used = _SPACE, used + 1
        lines[used], used = _NEWLINE, used + 1
    return lines[: used - 1]


@njit(cache=True)
def word_times(tokens: Records, last: int, alphabet: Alphabet, frame_seconds: float) -> Float64s:
    """[3, words]: starts and ends in seconds, and confidences, all rounded for show."""
    spans = _word_spans(tokens, last, alphabet)
    times = np.empty((3, len(spans)))
    for i in range(len(spans)):
        times[0, i] = np.rint(spans[i, 0] * frame_seconds * 1e3) / 1e3
        times[1, i] = np.rint(spans[i, 1] * frame_seconds * 1e3) / 1e3
        times[2, i] = np.rint(spans[i, 2] * 1e4) / 1e4
    return times


@njit(cache=True)
def _word_spans(tokens: Records, last: int, alphabet: Alphabet) -> Float64s:
    """For each word: its first frame, its end frame, its labels' probability, its last token."""
    chain = _chain(tokens, last)
    spans, count, in_word, is_heard = np.empty((len(chain), 4)), 0, False, False
    for at in chain:
        token = tokens[at]
        in_word &= not alphabet.starts_word[token.label]
        if alphabet.bounds[token.label + 1] > alphabet.bounds[token.label]:
            if not in_word:
                spans[count, 0], spans[count, 1], spans[count, 2] = token.first, token.last + 1, 1.0
                count, in_word, is_heard = count + 1, True, False
            spans[count - 1, 3] = at
            # A mark has no sound, and a model may put it far from its word.
            if alphabet.spoken_bounds[token.label + 1] > alphabet.spoken_bounds[token.label]:
                if not is_heard:
                    spans[count - 1, 0], is_heard = token.first, True
                spans[count - 1, 1] = token.last + 1
                spans[count - 1, 2] *= token.probability
    return spans[:count]


@njit(cache=True)
def drop_words(hypotheses: Records, tokens: Records, count: int, alphabet: Alphabet) -> Records:
    """Take the first `count` words off every hypothesis. Returns the tokens that are left."""
    size = 0
    for h in hypotheses:
        size += len(_chain(tokens, h.token))
    kept, used = np.empty(size, TOKEN), 0
    for h in hypotheses:
        cut, chain = _word_spans(tokens, h.token, alphabet)[count - 1, 3], _chain(tokens, h.token)
        h.token, h.count = NONE, h.count - count
        for at in chain:
            if at > cut:
                kept[used] = tokens[at]
                kept[used].before, h.token = h.token, used
                used += 1
    return kept[:used]


@njit(cache=True)
def _chain(tokens: Records, last: int) -> Int32s:
    """The indexes of a chain, oldest first."""
    size, at = 0, last
    while at != NONE:
        size, at = size + 1, tokens[at].before
    chain, at = np.empty(size, np.int32), last
    for i in range(size - 1, -1, -1):
        chain[i], at = at, tokens[at].before
    return chain
