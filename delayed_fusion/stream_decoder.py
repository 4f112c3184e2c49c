"""The stages after windowing, which turn one stream's windows into updates."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import Self

from delayed_fusion import script
from delayed_fusion.arrays import Floats
from delayed_fusion.fusion.language_score import LanguageScore
from delayed_fusion.fusion.task import Task
from delayed_fusion.llm.tokenizer import Tokenizer
from delayed_fusion.options import SAMPLE_RATE, Options
from delayed_fusion.repository.layout import LLM, SEARCH
from delayed_fusion.repository.manifest import Manifest
from delayed_fusion.results import Alternative, Stats, Update, Word, concatenate
from delayed_fusion.search.protocol import Encoded, Search, SearchFactory
from delayed_fusion.terms.term_list import terms_of
from delayed_fusion.text.punctuation import Punctuator
from delayed_fusion.text.writer import Writer
from delayed_fusion.windowing.window import Cut, Window

# After this much silence no word waits for the next one, even if the turn goes on.
FLUSH_SECONDS = 1.5
# Of one stream, this many windows are with the encoder while another is searched.
WINDOWS_AHEAD = 3
Encoding = Mapping[str, Future[Floats]]
"""What will be one window's `Encoded`."""


class EncodingQueue:
    """One stream's windows on their way through the encoder, a few at a time and in order."""

    def __init__(self, encode: Callable[[Window], Encoding]) -> None:
        self._encode = encode
        self._waiting: deque[Window] = deque()
        self._started: deque[Encoding] = deque()

    def add(self, windows: Iterable[Window]) -> None:
        self._waiting += windows
        while self._waiting and len(self._started) < WINDOWS_AHEAD:
            self._started.append(self._encode(self._waiting.popleft()))

    def take(self) -> Task[Encoded]:
        """The output for the oldest window."""
        yield from self._started[0].values()
        encoded = {name: output.result() for name, output in self._started.popleft().items()}
        self.add(())
        return encoded

    def cancel(self) -> None:
        self._waiting.clear()
        while self._started:
            for output in self._started.pop().values():
                output.cancel()


class StreamDecoder:
    """Searches a stream's windows, writes their words, and tells when a turn has ended."""

    def __init__(
        self, search: Search, language: LanguageScore, writer: Writer, turn_silence: float
    ) -> None:
        self._search = search
        self._language = language
        self._writer = writer
        self._turn_silence = turn_silence
        self._partial = ""
        self._read_until = self._encoded_samples = 0
        self._spoken_until: float | None = None  # The last word's end, while its turn lasts.
        self._has_text = False
        # For the next update:
        self._words: list[Word] = []
        self._alternatives: tuple[Alternative, ...] = ()
        self._end_of_turn = False

    def decode(
        self, cut: Cut, encodings: EncodingQueue, overheard: Iterable[Word] = ()
    ) -> Task[Update]:
        """The answer to a chunk, whose windows are the next in `encodings`."""
        self._language.overheard.add(overheard)
        for window in cut.windows:
            yield from self._pass_silence(window.silent_until, self._turn_silence)
            yield from self._read(window, (yield from encodings.take()))
        yield from self._pass_silence(cut.silent_until, self._turn_silence)
        if cut.ends_turn:
            self._partial = ""
            # A client that ends a turn is told so even if nothing was said.
            if self._spoken_until is not None or not cut.last:
                yield from self._end_turn()
        return self._take_update(cut.received)

    def _read(self, window: Window, encoded: Encoded) -> Task[None]:
        final, self._partial = yield from self._search.read(window, encoded)
        self._read_until = window.end
        self._encoded_samples += window.end - window.start
        self._alternatives = concatenate(self._alternatives, final.alternatives)
        if said := [word for word in final.words if script.has_sound(word.word)]:
            self._spoken_until, self._end_of_turn = said[-1].end, False
        if final.words:
            self._words += yield from self._writer.push(final.words)
        if window.closes:
            self._writer.end_window(window.end / SAMPLE_RATE)
        if not self._partial:
            yield from self._pass_silence(window.end, window.pause_seconds(self._turn_silence))
        elif final.words:
            self._words += self._writer.release()

    def _pass_silence(self, until: int, turn_silence: float) -> Task[None]:
        """No word but the final ones lies before the sample `until`."""
        if until < self._read_until:
            return
        self._partial = ""
        if self._spoken_until is None:
            return
        silence = until / SAMPLE_RATE - self._spoken_until
        if silence >= turn_silence:
            yield from self._end_turn()
        elif silence >= FLUSH_SECONDS:
            self._words += yield from self._writer.flush()

    def _end_turn(self) -> Task[None]:
        self._words += yield from self._writer.flush()
        self._spoken_until, self._end_of_turn = None, True

    def _take_update(self, received: int) -> Update:
        audio = Stats(received / SAMPLE_RATE, self._encoded_samples / SAMPLE_RATE)
        update = Update(
            script.continuation((word.word for word in self._words), self._has_text),
            self._writer.partial(self._partial),
            tuple(self._words),
            self._alternatives,
            audio + self._language.stats + self._writer.stats,
            self._end_of_turn,
        )
        self._has_text |= bool(self._words)
        self._words, self._alternatives, self._end_of_turn = [], (), False
        return update


@dataclass(frozen=True)
class DecoderFactory:
    """What the decoders of all of a repository's streams share."""

    manifest: Manifest
    open_search: SearchFactory
    tokenizer: Tokenizer | None

    @classmethod
    def load(cls, repository: Path, manifest: Manifest) -> Self:
        tokenizer = Tokenizer(repository / LLM, manifest.llm_spec) if manifest.llm_spec else None
        return cls(manifest, manifest.model.load(repository / SEARCH), tokenizer)

    def open(self, options: Options) -> StreamDecoder:
        """A decoder for a new stream, whose options the manifest has resolved."""
        model, tokenizer = self.manifest.model, self.tokenizer
        public = options.context in ("", self.manifest.resolve(Options()).context)
        terms = terms_of(options, model.vocabulary, tokenizer, public)
        language = LanguageScore(options, tokenizer, public, model.vocabulary.is_written, terms)
        punctuator = None
        if not model.punctuates(options):
            punctuator = Punctuator.if_needed(model.vocabulary, options, tokenizer, public)
        writer = Writer(terms, options, punctuator)
        search = self.open_search(options, language)
        return StreamDecoder(
            search, language, writer, options.turn_silence if options.stream else inf
        )
