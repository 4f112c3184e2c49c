"""SRT and WebVTT, in cues that are easy to read."""

import html
import re
from collections.abc import Iterable, Iterator
from itertools import starmap
from typing import Literal, NamedTuple

from delayed_fusion.results import TURN_PAUSE_SECONDS, Word, text_of
from delayed_fusion.script import ends_sentence, width

LINE_LETTERS = 42
MAX_SECONDS, MIN_SECONDS = 7.0, 1.0
PAUSE_SECONDS = 1.0
LETTERS_A_SECOND = 17
# A sentence this short shares a cue with the next.
_SHORT_LETTERS = 12


class Cue(NamedTuple):
    start: float
    end: float
    lines: list[str]


def subtitles(words: Iterable[Word], kind: Literal["srt", "vtt"]) -> Iterator[str]:
    """The file's text, a cue at a time, as soon as `words` allow."""
    if kind == "vtt":
        yield "WEBVTT\n\n"
    escape, comma = (_escape_srt, ",") if kind == "srt" else (_escape_vtt, ".")
    for number, cue in enumerate(cues(words), 1):
        times = " --> ".join(_clock(time, comma) for time in (cue.start, cue.end))
        yield "\n".join([str(number), times, *map(escape, cue.lines), "", ""])


def cues(words: Iterable[Word]) -> Iterator[Cue]:
    """In order of their starts. Each is of one channel, so two overlap where their speakers do."""
    return starmap(_cue, cue_words(words))


def cue_words(words: Iterable[Word]) -> Iterator[tuple[list[Word], Word | None]]:
    """The words of each cue, and the first word of the cue that follows it."""
    growing: dict[int | None, list[Word]] = {}
    complete: list[list[Word]] = []
    for word in words:
        latest_start = max((cue[0].start for cue in (*growing.values(), *complete)), default=0)
        for channel, held in list(growing.items()):
            if _ends_cue(held, word, is_interrupted=held[0].start < latest_start):
                complete.append(growing.pop(channel))
        held = growing.setdefault(word.channel, [])
        held.append(word)
        while len(held) > 1 and not _fits(held):
            cut = max(range(1, len(held)), key=lambda at: _merit(held, at) + at / len(held))
            complete.append(held[:cut])
            del held[:cut]
        yield from _take_due(complete, min((cue[0] for cue in growing.values()), key=_start))
    yield from _take_due([*complete, *growing.values()], None)


def _take_due(
    complete: list[list[Word]], next_word: Word | None
) -> Iterator[tuple[list[Word], Word | None]]:
    """Those that start before `next_word`, which is the first of a cue that may still grow."""
    complete.sort(key=lambda words: words[0].start)
    while complete and (not next_word or complete[0][0].start <= next_word.start):
        words = complete.pop(0)
        firsts = [cue[0] for cue in complete[:1]] + ([next_word] if next_word else [])
        yield words, min(firsts, key=_start, default=None)


def _start(word: Word) -> float:
    return word.start


def _ends_cue(held: list[Word], following: Word, is_interrupted: bool) -> bool:
    if following.start - held[-1].end >= (TURN_PAUSE_SECONDS if is_interrupted else PAUSE_SECONDS):
        return True
    return ends_sentence(held[-1].word) and width(text_of(held)) > _SHORT_LETTERS


def _fits(words: list[Word]) -> bool:
    brief = words[-1].end - words[0].start <= MAX_SECONDS
    return brief and max(map(width, _lines(words))) <= LINE_LETTERS


def _merit(words: list[Word], at: int) -> float:
    """How good a break before `words[at]` is: after a mark or a pause, and not too early."""
    before = words[at - 1]
    marked = not before.word[-1].isalnum()
    early = width(text_of(words[:at])) <= _SHORT_LETTERS
    return 0.6 * marked + min(0.6, words[at].start - before.end) - early


def _lines(words: list[Word]) -> list[str]:
    if width(text := text_of(words)) <= LINE_LETTERS or len(words) == 1:
        return [text]

    def cost(lines: list[str]) -> tuple[bool, int]:
        longest = max(map(width, lines))
        return longest > LINE_LETTERS, longest - 8 * (not lines[0][-1].isalnum())

    return min(
        ([text_of(words[:at]), text_of(words[at:])] for at in range(1, len(words))), key=cost
    )


def _cue(words: list[Word], following: Word | None) -> Cue:
    """It stays for as long as it takes to read, if the next one leaves room."""
    next_start = following.start if following else float("inf")
    if following and following.channel != words[0].channel:
        next_start = max(next_start, words[-1].end)
    start, reading = words[0].start, max(MIN_SECONDS, width(text_of(words)) / LETTERS_A_SECOND)
    end = min(max(words[-1].end + 0.3, start + reading), start + MAX_SECONDS, next_start)
    return Cue(start, max(end, start + 0.001), _lines(words))


def _clock(seconds: float, comma: str) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}".replace(".", comma)


def _escape_vtt(line: str) -> str:
    return html.escape(line, quote=False)


def _escape_srt(line: str) -> str:
    """SRT has no escapes. An invisible word joiner keeps a player from seeing a tag or an arrow."""
    return re.sub(r"[<{\\]|--(?=>)|&(?=[#\w]+;)", "\\g<0>\N{WORD JOINER}", line)
