"""Turns the server's updates into the events of conversation items, one item for each turn."""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field

from delayed_fusion import script
from delayed_fusion.results import Update, Word, text_of
from delayed_fusion_gateway import formats
from delayed_fusion_gateway.formats import Json
from delayed_fusion_gateway.realtime.buffer import Chunk
from delayed_fusion_gateway.realtime.config import LOGPROBS, PARTIAL

_BUFFER, _TRANSCRIPTION = "input_audio_buffer", "conversation.item.input_audio_transcription"


def new_id(kind: str) -> str:
    return f"{kind}_{secrets.token_hex(12)}"


@dataclass
class _Item:
    """It is `detected` if the client has been told that speech has started."""

    start: float
    detected: bool = False
    id: str = field(default_factory=lambda: new_id("item"))
    words: list[Word] = field(default_factory=list)

    def event(self, kind: str, **fields: object) -> Json:
        return {"type": f"{_TRANSCRIPTION}.{kind}", "item_id": self.id, "content_index": 0} | fields

    def speech(self, change: str, **time: int) -> Json:
        return {"type": f"{_BUFFER}.speech_{change}", "item_id": self.id, **time}


class Items:
    def __init__(self) -> None:
        self._item: _Item | None = None
        self._previous_id: str | None = None
        self._ended_at = 0.0  # Where the last item ended.
        self._partial = ""

    def hear(self, chunk: Chunk, update: Update) -> Iterator[Json]:
        """The events that the answer to a chunk gives rise to."""
        words = [word.shifted(chunk.stream.start) for word in update.words]
        if not self._item and (words or update.partial or chunk.commits):
            self._item = _Item(self._ended_at)
            if (words or update.partial) and (detection := chunk.config.turn_detection):
                start = _onset(chunk, words) - detection.prefix_padding_ms / 1000
                self._item = _Item(max(self._ended_at, start), detected=True)
                yield self._item.speech("started", audio_start_ms=round(1000 * self._item.start))
        if not (item := self._item):
            return
        if words:
            yield _delta(item, words, LOGPROBS in chunk.config.include)
            item.words += words
        if PARTIAL in chunk.config.include and update.partial != self._partial:
            yield item.event("partial", text=update.partial)
        self._partial = update.partial
        was_noise = not (item.words or update.partial)
        if chunk.commits:
            yield from self._complete(item, chunk.end, chunk)
        elif (detection := chunk.config.turn_detection) and (
            update.end_of_turn or chunk.last or was_noise
        ):
            spoken_until = item.words[-1].end if item.words else chunk.end
            end = min(chunk.end, spoken_until + detection.silence_seconds)
            yield from self._complete(item, end, chunk)

    def clear(self, seconds: float) -> Json:
        self._item, self._partial, self._ended_at = None, "", seconds
        return {"type": f"{_BUFFER}.cleared"}

    def fail(self, error: Json) -> list[Json]:
        return [self._item.event("failed", error=error)] if self._item else []

    def _complete(self, item: _Item, end: float, chunk: Chunk) -> Iterator[Json]:
        if item.detected:
            yield item.speech("stopped", audio_end_ms=round(1000 * end))
        place = {"previous_item_id": self._previous_id}
        yield {"type": f"{_BUFFER}.committed", "item_id": item.id, **place}
        text, usage = text_of(item.words), formats.usage(end - item.start)
        event = item.event("completed", transcript=text, usage=usage)
        if LOGPROBS in chunk.config.include:
            event["logprobs"] = formats.logprobs(item.words)
        yield event
        self._item, self._previous_id, self._ended_at = None, item.id, end


def _delta(item: _Item, words: list[Word], with_logprobs: bool) -> Json:
    text = script.continuation((word.word for word in words), bool(item.words))
    event = item.event("delta", delta=text, words=formats.timed_words(words))
    if with_logprobs:
        event["logprobs"] = formats.logprobs(words, bool(item.words))
    return event


def _onset(chunk: Chunk, words: list[Word]) -> float:
    """Partial text has no times. It began within this chunk or the one before, after a pause."""
    if words:
        return words[0].start
    earliest = chunk.start - chunk.stream.options.step_seconds
    return max(earliest, chunk.sound_began if chunk.sound_began < chunk.end else chunk.start)
