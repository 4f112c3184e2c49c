"""The frame-synchronous loop: extend, prune, and fuse if it is due."""

from itertools import pairwise

import numpy as np

from delayed_fusion import script
from delayed_fusion.acoustic.frames import Frames
from delayed_fusion.acoustic.greedy import greedy_spelling
from delayed_fusion.acoustic.vocabulary import Vocabulary
from delayed_fusion.arrays import Ints
from delayed_fusion.fusion.beam import agreed_words
from delayed_fusion.fusion.driver import drive_one
from delayed_fusion.fusion.language_score import LanguageScore
from delayed_fusion.fusion.search import FusedSearch, checked_peaks
from delayed_fusion.fusion.task import Task
from delayed_fusion.options import Options
from delayed_fusion.results import Alternative, text_of
from delayed_fusion.search.ctc.beam import CtcBeam
from delayed_fusion.search.ctc.nlm import Lstm
from delayed_fusion.search.ctc.records import BeamState, StopRule
from delayed_fusion.search.ctc.spotter import Spot, Spotter
from delayed_fusion.terms.term_list import terms_of

# Past this many words the older half is made final, which bounds memory and the LLM's input.
MAX_OPEN_WORDS = 150
# Hypotheses times frames in one slice of work, after which other streams may have a turn.
SLICE_EXTENSIONS = 2048
# To ask the trigger costs about as much as this many frames.
_STOP_FRAMES = 16
_SPOTTED_FRAMES = 256  # At a time.


class BeamSearch(FusedSearch[CtcBeam]):
    """CTC prefix beam search over one stream, whose frames may come in any pieces."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        options: Options,
        language: LanguageScore,
        frame_seconds: float = 0.02,
        nlm: Lstm | None = None,
    ) -> None:
        super().__init__(vocabulary, options, language, frame_seconds)
        self.beam = CtcBeam(vocabulary, options, language, nlm)
        self._continues = False  # Some words of the phrase in the beam are already final.
        self._spotter = Spotter(vocabulary, language.terms, frame_seconds)
        self._held: tuple[Frames, Ints] | None = None
        self._open_spots: list[tuple[Spot, BeamState]] = []

    @property
    def partial(self) -> str:
        """The best text that is not final, with that of the frames that wait for the spotter."""
        waiting = greedy_spelling(self._held[0], self._vocabulary) if self._held else ""
        return self.beam.best_text + waiting

    def advance(self, frames: Frames, first_frame: int) -> Task[None]:
        if not self._spotter:
            yield from self._search(frames, first_frame)
            return
        checked_peaks(frames.log_probs)
        for start in range(0, len(frames), _SPOTTED_FRAMES):
            piece = frames[start : start + _SPOTTED_FRAMES]
            numbers = first_frame + start + np.arange(len(piece))
            if self._held:
                piece, numbers = self._held[0] + piece, np.append(self._held[1], numbers)
            yield from self._search_with_spots(piece, numbers, more_to_come=True)

    def _search_with_spots(self, frames: Frames, numbers: Ints, more_to_come: bool) -> Task[None]:
        """`numbers` are the frames' places in the stream, which may skip where windows meet."""
        spots, covered = self._spotter.find(frames, more_to_come)
        self._held = (frames[covered:], numbers[covered:]) if covered < len(frames) else None
        skips = np.flatnonzero(np.diff(numbers[:covered]) != 1) + 1
        edges = {0, covered, *skips.tolist(), *(f for s in spots for f in (s.start, s.end))}
        for start, end in pairwise(sorted(edges)):
            self._open_spots += [(s, self.beam.snapshot()) for s in spots if s.start == start]
            yield from self._search(frames[start:end], numbers.item(start))
            for spot, before in self._open_spots:
                if spot.end == end:
                    first, last = numbers[[spot.start, spot.last]].tolist()
                    self.beam.add_spot(before, spot._replace(start=first, last=last))
            self._open_spots = [pair for pair in self._open_spots if pair[0].end > end]
        yield None

    def _search(self, frames: Frames, first_frame: int) -> Task[None]:
        peaks = checked_peaks(frames.log_probs)
        is_spoken = self._vocabulary.is_spoken[frames.best]
        beam, trigger, done = self.beam, self._trigger, 0
        most, unyielded = SLICE_EXTENSIONS // self._options.beam, 0
        while done < len(frames):
            # Extend and prune, frame after frame, until the trigger may have something to say.
            when = trigger.before_pruning, trigger.on_words, *trigger.least_unscored
            stop = StopRule(*when, trigger.next_step, MAX_OPEN_WORDS)
            if self._open_spots:  # Their hypotheses are out of the beam, and would miss the LLM.
                stop = StopRule(open_words=MAX_OPEN_WORDS)
            part = slice(done, done + most)
            taken, stopped = beam.run(frames[part], peaks[part], first_frame + done, stop)
            self._language.doubt.hear(peaks[part][:taken][is_spoken[part][:taken]].tolist())
            done += taken
            if stopped and trigger.due(beam, first_frame + done - 1):
                yield from self._fuse()
            if stopped and beam.best_count > MAX_OPEN_WORDS:
                yield from self._decide(MAX_OPEN_WORDS // 2)
            if (unyielded := unyielded + taken + _STOP_FRAMES) >= most:
                unyielded = 0
                yield None

    def settle(self, before_seconds: float) -> Task[None]:
        """Make final the words that all agree on, and decide those that end before a time."""
        words = self.beam.words(self._frame_seconds)
        yield from self._decide(sum(word.end <= before_seconds for word in words))

    def finish(self, end_of_sentence: bool = True) -> Task[None]:
        """Make every word final. The search can go on, with these words as its context."""
        beam, wanted = self.beam, self._options.nbest
        if self._held:
            yield from self._search_with_spots(*self._held, more_to_come=False)
        beam.close()
        yield from self._rank_finished(end_of_sentence, self._continues)
        self._emit(beam.words(self._frame_seconds), beam.alternatives(wanted) if wanted > 1 else [])
        self._continues = False
        beam.restart()

    def _decide(self, count: int) -> Task[None]:
        """Make at least the best hypothesis's first `count` words final."""
        beam = self.beam
        if agreed_words(prefixes := beam.prefixes()) < count:
            if self._options.fuses and any(prefix.unscored for prefix in prefixes):
                yield from self._fuse()
            chosen = script.split(beam.prefixes()[0].text)[:count]
            beam.keep(lambda text: script.split(text)[: len(chosen)] == chosen)
        if count := agreed_words(beam.prefixes()):
            words = beam.words(self._frame_seconds)[:count]
            self._emit(words, (yield from self._only_alternative(text_of(words))))
            self._continues = True
            beam.drop_words(count)
            self._open_spots = []

    def _only_alternative(self, text: str) -> Task[list[Alternative]]:
        """The N-best list of words that leave the beam before their phrase ends.

        The LLM will read them only as context, so their share of its score is taken now. Their
        acoustic score stays in the beam, and comes with the phrase's last words.
        """
        if self._options.nbest == 1:
            return []
        if not self._options.fuses:
            return [Alternative(text)]
        llm = (yield from self._language.score([text]))[text]
        return [Alternative(text, self._language.bias(text, llm), llm=llm)]


def compile_search() -> None:
    """Run every compiled function once. The first time on a machine takes ten seconds."""
    options, vocabulary = Options(fusion="none", hotwords=("a a a a",)), Vocabulary(["", " a"], 0)
    language = LanguageScore(options, terms=terms_of(options, vocabulary, None))
    search = BeamSearch(vocabulary, options, language)
    frames = Frames.of(np.log(np.array([[0.1, 0.9], [0.9, 0.1]] * 2, np.float32)))
    for step in (search.advance(frames, 0), search.settle(1), search.finish()):
        drive_one(step)
