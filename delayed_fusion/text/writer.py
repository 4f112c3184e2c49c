"""The steps between the search and the user, each of which may hold the last few words back."""

from collections.abc import Iterable

from delayed_fusion.acoustic.vocabulary import Vocabulary
from delayed_fusion.llm.tokenizer import Tokenizer
from delayed_fusion.options import Options
from delayed_fusion.results import Stats, Word
from delayed_fusion.search.text_scorer import Scoring
from delayed_fusion.text.punctuation import Punctuator
from delayed_fusion.text.respelling import Respeller

# After this much silence, no word waits for the next one.
FLUSH_SECONDS = 1.5


class Writer:
    def __init__(
        self, vocabulary: Vocabulary, options: Options, tokenizer: Tokenizer | None
    ) -> None:
        self._respeller = Respeller(vocabulary, options.hotwords)
        self._punctuator = None
        if options.llm_punctuates and tokenizer and vocabulary.is_bare:
            self._punctuator = Punctuator(options, tokenizer)
        self._spoken_until = 0.0

    @property
    def held(self) -> str:
        units = self._punctuator.held if self._punctuator else []
        return " ".join([*(unit.text for unit in units), *(w.word for w in self._respeller.held)])

    @property
    def stats(self) -> Stats:
        return self._punctuator.scorer.stats if self._punctuator else Stats()

    def push(
        self, words: Iterable[Word], silent_until: float = 0.0, last: bool = False
    ) -> Scoring[tuple[Word, ...]]:
        """The words that are ready. Nothing was said between `words` and `silent_until`."""
        words = list(words)
        self._spoken_until = words[-1].end if words else self._spoken_until
        flush = last or silent_until - self._spoken_until >= FLUSH_SECONDS
        units = self._respeller.push(words, flush)
        if not self._punctuator:
            return tuple(word for unit in units for word in unit.words)
        ready = yield from self._punctuator.push(units)
        if flush:
            ready += yield from self._punctuator.flush()
        return tuple(ready)
