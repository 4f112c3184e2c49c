"""What decoding returns."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from heapq import nlargest
from itertools import chain, islice, product
from math import inf, prod

from delayed_fusion import script

# Once another channel has spoken, a pause this long ends a turn.
TURN_PAUSE_SECONDS = 0.5
PARAGRAPH_PAUSE_SECONDS = 2.5


@dataclass(frozen=True, slots=True)
class Word:
    """A final word. Times are seconds from the start of the stream.

    `channel` counts from 0, and is None unless a file's channels were decoded apart.
    """

    word: str
    start: float
    end: float
    confidence: float
    channel: int | None = None

    def shifted(self, seconds: float) -> "Word":
        start, end = (round(time + seconds, 3) for time in (self.start, self.end))
        return Word(self.word, start, end, self.confidence, self.channel)


@dataclass(frozen=True, slots=True)
class Alternative:
    """One N-best entry. `score` ranks it; `acoustic` and `llm` are unweighted, in nats."""

    text: str
    score: float = 0.0
    acoustic: float = 0.0
    llm: float = 0.0
    channel: int | None = None

    def __add__(self, after: "Alternative") -> "Alternative":
        return Alternative(
            script.write([self.text, after.text]),
            self.score + after.score,
            self.acoustic + after.acoustic,
            self.llm + after.llm,
            self.channel,
        )


@dataclass(frozen=True, slots=True)
class Stats:
    """Work done for one stream. `llm_tokens` counts tokens that the cache lacked."""

    audio_seconds: float = 0.0
    encoded_seconds: float = 0.0
    llm_calls: int = 0
    llm_tokens: int = 0
    llm_seconds: float = 0.0

    def __add__(self, other: "Stats") -> "Stats":
        return Stats(*[getattr(self, name) + getattr(other, name) for name in self.__slots__])


@dataclass(frozen=True, slots=True)
class Update:
    """The answer to one chunk.

    `text` became final with it, and brings its own leading space, so the texts of a stream
    concatenate to its transcript. `partial` is the tail that may still change. `alternatives`
    are the N-best list for `text` when `nbest` is above 1. `stats` are the stream's totals so far.
    With `end_of_turn`, the speaker has stopped, and `text` is the last of what they said.
    Where a file's channels are decoded apart, all but `stats` are about one `channel`, and
    `text` starts a new line if the last text was another's.
    """

    text: str = ""
    partial: str = ""
    words: tuple[Word, ...] = ()
    alternatives: tuple[Alternative, ...] = ()
    stats: Stats = field(default_factory=Stats)
    end_of_turn: bool = False
    channel: int | None = None


@dataclass(frozen=True, slots=True)
class Transcript:
    """A whole recording. Several channels' turns are lines of `text`, and each has its N-best."""

    text: str
    words: tuple[Word, ...]
    alternatives: tuple[Alternative, ...]
    stats: Stats

    @classmethod
    def join(cls, updates: Iterable[Update]) -> "Transcript":
        words: list[Word] = []
        by_channel: dict[int | None, tuple[Alternative, ...]] = {}
        stats = Stats()
        for update in updates:
            words += update.words
            earlier = by_channel.get(update.channel, ())
            by_channel[update.channel] = concatenate(earlier, update.alternatives)
            stats = update.stats
        if len(by_channel) > 1:
            words.sort(key=lambda word: word.start)
        return cls(lines_of(words), tuple(words), tuple(chain(*by_channel.values())), stats)


def turns(words: Iterable[Word]) -> list[list[Word]]:
    """Words in order of time, as runs by one speaker. An interruption does not cut a phrase."""
    found: list[list[Word]] = []
    latest: dict[int | None, list[Word]] = {}
    for word in words:
        turn = latest.get(word.channel)
        if not turn or (turn is not found[-1] and word.start - turn[-1].end >= TURN_PAUSE_SECONDS):
            found.append(turn := [])
        turn.append(word)
        latest[word.channel] = turn
    return found


def paragraphs(words: Iterable[Word]) -> list[list[Word]]:
    """Words in order of time, parted at long pauses. Where they have marks, between sentences."""
    words = list(words)
    has_marks = any(script.ends_sentence(word.word) for word in words)
    found: list[list[Word]] = []
    spoken_until = -inf
    for word in words:
        may_part = not (found and has_marks) or script.ends_sentence(found[-1][-1].word)
        if may_part and word.start - spoken_until >= PARAGRAPH_PAUSE_SECONDS:
            found.append([])
        found[-1].append(word)
        spoken_until = max(spoken_until, word.end)
    return found


def concatenate(
    before: tuple[Alternative, ...], after: tuple[Alternative, ...]
) -> tuple[Alternative, ...]:
    """The N-best list of two passages in a row, as long as the longer of theirs."""
    if not before or not after:
        return before or after
    count = max(len(before), len(after))
    pairs = nlargest(count, product(before, after), key=lambda pair: pair[0].score + pair[1].score)
    return tuple(first + second for first, second in pairs)


def merge_words(spoken: Iterable[Word], forms: Iterable[tuple[str, int]]) -> list[Word]:
    """Written words, from each one's form and the number of spoken words that it stands for."""
    rest, written = iter(spoken), []
    for form, count in forms:
        part = list(islice(rest, count))
        confidence = round(prod(word.confidence for word in part), 4)
        written.append(Word(form, part[0].start, part[-1].end, confidence))
    return written


def text_of(words: Iterable[Word]) -> str:
    return script.write(word.word for word in words)


def lines_of(words: Iterable[Word]) -> str:
    """With each turn on a line."""
    return script.TURN_SEPARATOR.join(map(text_of, turns(words)))


def document_of(words: Iterable[Word]) -> str:
    """As a text file: in paragraphs."""
    return "\n\n".join(map(lines_of, paragraphs(words))) + "\n"
