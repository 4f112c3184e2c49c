"""A beam of CTC prefixes: the Python face of the compiled search."""

from collections.abc import Callable, Mapping
from math import inf, log

import numpy as np

from delayed_fusion.acoustic.vocabulary import Vocabulary
from delayed_fusion.arrays import Floats
from delayed_fusion.options import Options
from delayed_fusion.results import Alternative, Word
from delayed_fusion.search import ctc, marks
from delayed_fusion.search.fusion import LanguageScore
from delayed_fusion.search.hotwords import automaton
from delayed_fusion.search.hypothesis import Words
from delayed_fusion.search.nlm import NO_LSTM, Lstm
from delayed_fusion.search.tables import (
    END,
    HYPOTHESIS,
    MARK,
    NONE,
    Beam,
    Records,
    Rules,
    Wake,
)

_ROOT = np.zeros(1, HYPOTHESIS)
_ROOT["mass"], _ROOT["end"], _ROOT["mark"] = 1.0, NONE, NONE


class CtcBeam:
    _beam: Beam
    _lines: list[str] | None  # What `_texts` last gave, while the beam is unchanged.

    def __init__(
        self, vocabulary: Vocabulary, options: Options, language: LanguageScore, nlm: Lstm | None
    ) -> None:
        self._alphabet = marks.alphabet_of(vocabulary)
        self._options = options
        self._language = language
        self._hotwords = automaton(vocabulary, options.hotwords, options.hotword_weight)
        self._nlm, states = NO_LSTM, np.zeros((1, 0), np.float32)
        if nlm and options.nlm_weight:
            self._nlm, states = nlm, np.zeros((1, len(nlm.inputs) + 2 * len(nlm.recurrent)), "f4")
            ctc.step(nlm, states[0], vocabulary.blank)
        self._start(states)

    def __len__(self) -> int:
        """Leaves out those that only a hotword in progress keeps."""
        scores = self._beam.hypotheses["score"].tolist()[: self._options.beam]
        return sum(score >= scores[0] - self._options.margin for score in scores)

    def run(self, log_probs: Floats, peaks: Floats, frame: int, wake: Wake) -> tuple[int, bool]:
        """Extend and prune until `wake` applies. Returns the frames taken, and whether it did."""
        settings = self._alphabet, self._rules(), self._hotwords, self._nlm
        self._beam, taken, woken = ctc.run(self._beam, log_probs, peaks, frame, *settings, wake)
        self._lines = None
        return taken, woken

    def close(self) -> None:
        """Finish every word in progress. Only `restart` lets the search go on after this."""
        self._replace(ctc.close(self._beam, self._alphabet, self._rules(), self._hotwords))

    def restart(self) -> None:
        row = self._beam.hypotheses["state"][0]
        self._start(self._beam.states[row : row + 1].copy())

    @property
    def best_text(self) -> str:
        """A space ends it if its last word has ended."""
        return self._spell(self._beam.hypotheses[:1])[0]

    @property
    def best_count(self) -> int:
        """How many words the best hypothesis has finished."""
        return int(self._beam.hypotheses["count"][0])

    def rivals(self) -> list[Words]:
        hypotheses = self._beam.hypotheses
        counts = zip(hypotheses["count"].tolist(), hypotheses["unscored"].tolist(), strict=True)
        return [Words(t, *n) for t, n in dict(zip(self._texts(), counts, strict=True)).items()]

    def rescore(self, llm: Mapping[str, float], margin: bool = True) -> None:
        hypotheses = self._beam.hypotheses
        hypotheses["llm"], hypotheses["unscored"] = [llm[text] for text in self._texts()], 0
        hypotheses["bias"] = [self._language.bias(text, llm[text]) for text in self._texts()]
        rules = self._rules() if margin else self._rules()._replace(margin=inf)
        self._replace(ctc.prune(hypotheses, rules, self._hotwords))

    def keep(self, wanted: Callable[[str], bool]) -> None:
        self._replace(self._beam.hypotheses[list(map(wanted, self._texts()))])

    def drop_words(self, count: int) -> None:
        """Forget the first `count` words, which all hypotheses share."""
        kept = marks.drop_words(self._beam.hypotheses, self._beam.marks, count, self._alphabet)
        self._beam = self._beam._replace(marks=kept, marks_used=len(kept))
        self._lines = None

    def words(self, frame_seconds: float) -> list[Word]:
        """The best hypothesis's finished words."""
        last = self._beam.hypotheses["mark"].item(0)
        times = marks.word_times(self._beam.marks, last, self._alphabet, frame_seconds)
        return list(map(Word, self.best_text.split(" ")[:-1], *times.tolist()))

    def alternatives(self, count: int) -> list[Alternative]:
        scale, best = self._beam.log_scale, self._beam.hypotheses[["score", "mass", "llm"]][:count]
        return [
            Alternative(text, score + scale, log(mass) + scale, llm)
            for text, (score, mass, llm) in zip(self._texts(), best.tolist(), strict=False)
        ]

    def _start(self, states: Floats) -> None:
        root = _ROOT.copy()
        root["node"] = self._hotwords.start
        self._beam = Beam(root, np.empty(0, END), np.empty(256, MARK), 0, states, 0.0, False, 0)
        self._lines = None

    def _replace(self, hypotheses: Records) -> None:
        self._beam, self._lines = self._beam._replace(hypotheses=hypotheses), None

    def _texts(self) -> list[str]:
        """Each hypothesis's finished words."""
        if self._lines is None:
            self._lines = [line.rpartition(" ")[0] for line in self._spell(self._beam.hypotheses)]
        return self._lines

    def _spell(self, hypotheses: Records) -> list[str]:
        text: bytes = marks.spell(hypotheses, self._beam.marks, self._alphabet).tobytes()
        return text.decode().split("\n")

    def _rules(self) -> Rules:
        options, language = self._options, self._language
        charges = language.word_bias, language.letter_bias
        return Rules(options.beam, options.margin, *charges, options.nlm_weight, options.nlm_bonus)
