"""Notices where a model that punctuates has fallen into bare lower case."""

from delayed_fusion import script

# A run of words with no mark is a lapse if it is this long, or this long and begins a sentence
# with no capital.
_LONG_RUN, _UNCAPITALISED_RUN = 30, 6


class Lapses:
    """Follows one stream's words, as the model wrote them."""

    def __init__(self) -> None:
        self._run = 0  # The words since the last mark.
        self._limit = _LONG_RUN
        self._starts_sentence = True

    def find(self, words: list[str]) -> list[bool]:
        """Whether each of the next words is in a lapse, as far as these words show."""
        lapsed: list[bool] = []
        for word in words:
            if not self._run:
                lacks_capital = self._starts_sentence and word.islower()
                self._limit = _UNCAPITALISED_RUN if lacks_capital else _LONG_RUN
            self._run += 1
            lapsed.append(self._run >= self._limit)
            if self._run == self._limit:
                lapsed[-self._run :] = [True] * min(self._run, len(lapsed))
            if word.endswith(tuple(script.MARKS)):
                self._run, self._starts_sentence = 0, script.is_sentence_end(word)
        return lapsed
