"""A beam of CTC prefixes: the Python face of the compiled search."""

import re
from collections.abc import Callable, Mapping
from math import exp, inf, log

import numpy as np

from delayed_fusion import script
from delayed_fusion.acoustic.frames import Frames
from delayed_fusion.acoustic.vocabulary import Vocabulary
from delayed_fusion.arrays import Floats
from delayed_fusion.fusion.beam import Prefix
from delayed_fusion.fusion.language_score import Estimate, LanguageScore
from delayed_fusion.options import Options
from delayed_fusion.results import Alternative, Word
from delayed_fusion.search.ctc import step, tokens
from delayed_fusion.search.ctc.automaton import automaton
from delayed_fusion.search.ctc.nlm import NO_LSTM, Lstm
from delayed_fusion.search.ctc.records import (
    END,
    HYPOTHESIS,
    NONE,
    TOKEN,
    BeamState,
    Records,
    Settings,
    StopRule,
)
from delayed_fusion.search.ctc.spotter import Spot

_OTHER_SPACES = re.compile(r"[^\S \n]")
_ROOT = np.zeros(1, HYPOTHESIS)
_ROOT["mass"], _ROOT["end"], _ROOT["token"] = 1.0, NONE, NONE


class CtcBeam:
    _beam: BeamState
    _lines: list[str] | None  # What `_texts` last gave, while the beam is unchanged.

    def __init__(
        self, vocabulary: Vocabulary, options: Options, language: LanguageScore, nlm: Lstm | None
    ) -> None:
        self._alphabet = tokens.alphabet_of(vocabulary)
        self._options = options
        self._language = language
        self._hotwords = language.terms.compiled(automaton)
        self._nlm, states = NO_LSTM, np.zeros((1, 0), np.float32)
        if nlm and options.nlm_weight:
            self._nlm, states = nlm, np.zeros((1, len(nlm.inputs) + 2 * len(nlm.recurrent)), "f4")
            step.feed_nlm(nlm, states[0], vocabulary.blank)
        self._start(states)

    def __len__(self) -> int:
        """The number of hypotheses, without those that only a hotword in progress keeps."""
        scores = self._beam.hypotheses["score"].tolist()[: self._options.beam]
        return sum(score >= scores[0] - self._options.margin for score in scores)

    def run(self, frames: Frames, peaks: Floats, first: int, stop: StopRule) -> tuple[int, bool]:
        """Extend and prune until `stop` applies. Returns the frames taken, and whether it did."""
        tables = self._alphabet, self._settings(), self._hotwords, self._nlm
        self._beam, taken, stopped = step.run(
            self._beam, frames.log_probs, frames.labels, peaks, first, *tables, stop
        )
        self._lines = None
        return taken, stopped

    def snapshot(self) -> BeamState:
        """For `add_spot`. It holds until words are dropped."""
        return self._beam

    def add_spot(self, before: BeamState, spot: Spot) -> None:
        """At a spot's end, add the hypotheses that were there `before` it, followed by its term."""
        beam, log_prob = self._beam, -spot.cost / len(spot.labels)
        tables = self._alphabet, self._settings(), self._hotwords, self._nlm
        fork = before._replace(tokens=beam.tokens, tokens_used=beam.tokens_used)
        peaks = np.array([log_prob, 0], np.float32)
        frames = np.linspace(spot.start, spot.last, len(spot.labels)).astype(int).tolist()
        for label, frame in zip(spot.labels, frames, strict=True):
            labels = np.array([[label], [self._alphabet.blank]], np.int32)
            fork, _, _ = step.run(
                fork, peaks[:, None].copy(), labels, peaks, frame, *tables, StopRule()
            )
        self._beam = _joined(beam, fork, spot.cost, self._alphabet.blank)
        self._replace(step.prune(self._beam.hypotheses, self._settings(), self._hotwords))

    def close(self) -> None:
        """Finish every word in progress. Only `restart` lets the search go on after this."""
        self._replace(step.close(self._beam, self._alphabet, self._settings(), self._hotwords))

    def restart(self) -> None:
        row = self._beam.hypotheses["state"][0]
        self._start(self._beam.states[row : row + 1].copy())

    @property
    def best_text(self) -> str:
        """The best hypothesis's text, which a separator ends if its last word has ended."""
        return self._spell(self._beam.hypotheses[:1])[0]

    @property
    def best_count(self) -> int:
        """How many words the best hypothesis has finished."""
        return int(self._beam.hypotheses["count"][0])

    def prefixes(self) -> list[Prefix]:
        hypotheses = self._beam.hypotheses
        counts = zip(hypotheses["count"].tolist(), hypotheses["unscored"].tolist(), strict=True)
        return [Prefix(t, *n) for t, n in dict(zip(self._texts(), counts, strict=True)).items()]

    def rescore(self, llm: Mapping[str, float], margin: bool = True) -> None:
        self._estimate = self._language.estimate
        hypotheses = self._beam.hypotheses
        hypotheses["llm"], hypotheses["unscored"] = [llm[text] for text in self._texts()], 0
        hypotheses["unjudged"] = 0
        hypotheses["bias"] = [self._language.bias(text, llm[text]) for text in self._texts()]
        settings = self._settings() if margin else self._settings()._replace(margin=inf)
        self._replace(step.prune(hypotheses, settings, self._hotwords))

    def keep(self, wanted: Callable[[str], bool]) -> None:
        self._replace(self._beam.hypotheses[list(map(wanted, self._texts()))])

    def drop_words(self, count: int) -> None:
        """Forget the first `count` words, which all hypotheses share."""
        kept = tokens.drop_words(self._beam.hypotheses, self._beam.tokens, count, self._alphabet)
        self._beam = self._beam._replace(tokens=kept, tokens_used=len(kept))
        self._lines = None

    def words(self, frame_seconds: float) -> list[Word]:
        """The best hypothesis's finished words."""
        last = self._beam.hypotheses["token"].item(0)
        times = tokens.word_times(self._beam.tokens, last, self._alphabet, frame_seconds)
        return list(map(Word, script.split(script.finished(self.best_text)), *times.tolist()))

    def alternatives(self, count: int) -> list[Alternative]:
        scale, best = self._beam.log_scale, self._beam.hypotheses[["score", "mass", "llm"]][:count]
        return [
            Alternative(text, score + scale, log(mass) + scale, llm)
            for text, (score, mass, llm) in zip(self._texts(), best.tolist(), strict=False)
        ]

    def _start(self, states: Floats) -> None:
        self._estimate = Estimate()  # Until the LLM has scored some words, none is charged.
        root = _ROOT.copy()
        root["node"] = self._hotwords.start
        self._beam = BeamState(
            root, np.empty(0, END), np.empty(256, TOKEN), 0, states, 0.0, False, 0
        )
        self._lines = None

    def _replace(self, hypotheses: Records) -> None:
        self._beam, self._lines = self._beam._replace(hypotheses=hypotheses), None

    def _texts(self) -> list[str]:
        """Each hypothesis's finished words."""
        if self._lines is None:
            self._lines = list(map(script.finished, self._spell(self._beam.hypotheses)))
        return self._lines

    def _spell(self, hypotheses: Records) -> list[str]:
        text: bytes = tokens.spell(hypotheses, self._beam.tokens, self._alphabet).tobytes()
        if text.isascii():
            return text.decode().split("\n")
        # Byte labels may spell no character, or a kind of space that would part a word.
        return _OTHER_SPACES.sub(script.UNKNOWN, text.decode(errors="replace")).split("\n")

    def _settings(self) -> Settings:
        options = self._options
        nlm = options.nlm_weight, options.nlm_bonus
        return Settings(options.beam, options.margin, *self._estimate, *nlm)


def _joined(beam: BeamState, fork: BeamState, cost: float, blank: int) -> BeamState:
    """Both beams' hypotheses. The fork's all end in a blank, and its likeliest trails by `cost`."""
    added, ends = fork.hypotheses.copy(), np.zeros(len(fork.hypotheses), END)
    added["mass"] *= exp(-cost) * beam.hypotheses["mass"].max() / added["mass"].max()
    added["end"] = len(beam.ends) + np.arange(len(added))
    states = beam.states
    if states.size:
        added["state"] += len(states)
        states = np.concatenate([states, fork.states])
    ends["mass"], ends["label"], ends["next"] = added["mass"], blank, NONE
    both = np.concatenate([beam.hypotheses, added], dtype=HYPOTHESIS)
    both = both[both["mass"].argsort()]
    likeliest = {text: at for at, text in enumerate(both[["words", "word"]].tolist())}
    return beam._replace(
        hypotheses=both[list(likeliest.values())],
        ends=np.concatenate([beam.ends, ends], dtype=END),
        tokens=fork.tokens,
        tokens_used=fork.tokens_used,
        states=states,
    )
