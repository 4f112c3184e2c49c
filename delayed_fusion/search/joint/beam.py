"""A beam of label sequences, which an attention decoder proposes and a CTC model checks."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from math import inf

import numpy as np

from delayed_fusion import script
from delayed_fusion.arrays import Float64s, Floats, Ints
from delayed_fusion.errors import ModelError
from delayed_fusion.fusion.beam import Prefix
from delayed_fusion.fusion.language_score import Estimate, LanguageScore
from delayed_fusion.options import Options
from delayed_fusion.results import Alternative
from delayed_fusion.search.joint.attention import AttentionScorer, Proposals
from delayed_fusion.search.joint.labels import Labels
from delayed_fusion.search.joint.prefix import PrefixScorer

# Pruning sees this many candidates for each place, because many spell the same text.
_CANDIDATES_A_PLACE = 8
# A letter is credited with more than the mean cost, since hypotheses part where speech is hard.
_CREDIT_FACTOR, _CREDIT_PRIOR_LETTERS = 1.5, 10


@dataclass(slots=True, eq=False)
class Hypothesis:
    """A label after its parent's. `text` is as spoken, with a separator after a finished word."""

    parent: "Hypothesis | None" = None
    row: int = 0  # The parent's, in the two scorers.
    label: int = 0
    text: str = ""
    ended: bool = False
    attention: float = 0.0
    acoustic: float = 0.0
    # The LLM's score, which missed the last `unscored` words, and all that fusion adds.
    unscored: int = 0
    llm: float = 0.0
    bias: float = 0.0

    @property
    def score(self) -> float:
        return self.acoustic + self.bias

    @property
    def letters(self) -> int:
        return len(self.text.rstrip())

    @property
    def finished(self) -> str:
        return script.finished(self.text)

    def lineage(self, letters: int = 0) -> Iterator["Hypothesis"]:
        """Itself and then its ancestors, but for the root and those with fewer `letters`."""
        node = self
        while node.parent and len(node.text) >= letters:
            yield node
            node = node.parent


class LabelBeam:
    """The hypotheses for one segment, best first. Those that have ended still hold places."""

    def __init__(
        self,
        labels: Labels,
        attention: AttentionScorer,
        log_probs: Floats,
        heard_letters: int,
        options: Options,
        language: LanguageScore,
    ) -> None:
        self.hypotheses = [Hypothesis()]
        self._labels = labels
        self._attention = attention
        self._ctc = PrefixScorer(log_probs, labels.spelling)
        self._options = options
        self._language = language
        self._heard_letters = heard_letters
        self._letter_credit = 0.0
        self._estimate = Estimate()  # Until the LLM has scored some words, none is charged.
        self._silence = Hypothesis(ended=True)

    def __len__(self) -> int:
        return len(self.hypotheses)

    @property
    def ended(self) -> bool:
        return all(h.ended for h in self.hypotheses)

    def extend(self, must_end: bool) -> None:
        """Replace each hypothesis that has not ended with its likely continuations."""
        running = [h for h in self.hypotheses if not h.ended]
        labels, log_probs = self._propose(running)
        if not np.isfinite(log_probs.max(axis=1)).all():
            raise ModelError("the attention decoder's log-probabilities are NaN or infinite")
        ends = labels == self._labels.spelling.end
        attention = np.array([[h.attention] for h in running]) + log_probs
        if must_end:
            attention[~ends] = -inf
        extras = self._pruning_extras(running, labels)
        acoustic = self._acoustic_scores(labels, attention, extras)
        if not running[0].parent:
            self._silence.attention = attention[ends].item()
            self._silence.acoustic = acoustic[ends].item()

        scores = (acoustic + extras).ravel()
        close = np.flatnonzero(scores >= scores.max() - self._options.margin)
        best = close[np.argsort(-scores[close])[: _CANDIDATES_A_PLACE * self._options.beam]]
        self.hypotheses = [h for h in self.hypotheses if h.ended]
        for at in best.tolist():
            row = at // labels.shape[1]
            child = self._child(running[row], row, labels.item(at))
            child.attention, child.acoustic = attention.item(at), acoustic.item(at)
            self.hypotheses.append(child)

    def prune(self, margin: bool = True) -> None:
        """Of two ways to write one text, keep the likelier, even if one took more labels."""
        credits = margin * self._credit(np.array([h.letters for h in self.hypotheses]))
        ranks = {h: h.score + c for h, c in zip(self.hypotheses, credits.tolist(), strict=True)}
        ranked = sorted(ranks, key=ranks.__getitem__, reverse=True)
        floor = ranks[ranked[0]] - (self._options.margin if margin else inf)
        shortest = min(len(h.text) for h in ranked)
        owners: dict[tuple[str, bool], Hypothesis] = {}
        kept: dict[Hypothesis, dict[tuple[str, bool], Hypothesis]] = {}
        for h in ranked:
            if ranks[h] < floor or len(kept) == self._options.beam:
                break
            texts = {(node.text, node.ended): node for node in h.lineage(shortest)}
            clashes = [(owners[key], node) for key, node in texts.items() if key in owners]
            if all(owner is node or owner.attention < node.attention for owner, node in clashes):
                owners |= texts
                kept[h] = texts
        self.hypotheses = [h for h, texts in kept.items() if texts.items() <= owners.items()]

    def close(self) -> None:
        """Rank the ended hypotheses by their true scores, and set them against saying nothing.

        That hypothesis leaves the beam at once, before a loop over some noise has run up its cost.
        It wins if the CTC model, too, prefers it to every one of them.
        """
        self.prune(margin=False)
        share = 1 - self._options.ctc_weight
        leads = [
            (self._silence.acoustic - h.acoustic, share * (self._silence.attention - h.attention))
            for h in self.hypotheses
        ]
        if share < 1 and all(lead > max(0, by_attention) for lead, by_attention in leads):
            self.hypotheses = [self._silence]

    def prefixes(self) -> list[Prefix]:
        unscored = {h.finished: h.unscored for h in self.hypotheses}
        return [Prefix(text, script.count(text)[0], count) for text, count in unscored.items()]

    def rescore(self, llm: Mapping[str, float], margin: bool = True) -> None:
        self._estimate = self._language.estimate
        for h in self.hypotheses:
            h.llm, h.unscored = llm[h.finished], 0
            h.bias = self._language.bias(h.finished, h.llm)
        self.prune(margin)

    def keep(self, wanted: Callable[[str], bool]) -> None:
        self.hypotheses = [h for h in self.hypotheses if wanted(h.finished)]

    def alternatives(self, count: int) -> list[Alternative]:
        return [
            Alternative(h.finished, h.score, h.acoustic, h.llm) for h in self.hypotheses[:count]
        ]

    def _pruning_extras(self, running: list[Hypothesis], labels: Ints) -> Float64s:
        """[hypotheses, candidates]: what pruning adds to each candidate's acoustic score."""
        if self._options.ctc_weight:
            leader = running[0]
            letter_cost = -leader.acoustic / (leader.letters + _CREDIT_PRIOR_LETTERS)
            self._letter_credit = _CREDIT_FACTOR * letter_cost
        letters = np.array([[h.letters] for h in running]) + self._labels.lengths[labels]
        extras: Float64s = np.array([[h.bias] for h in running]) + self._credit(letters)
        return extras

    def _acoustic_scores(self, labels: Ints, attention: Float64s, extras: Float64s) -> Float64s:
        """Both models' scores, weighted. A candidate that will be pruned may get -inf."""
        weight = self._options.ctc_weight
        acoustic = (1 - weight) * attention
        if weight:
            others = (acoustic + extras) / weight
            acoustic += weight * self._ctc.scores(labels, others, self._options.margin / weight)
        return acoustic

    def _credit(self, letters: Ints) -> Float64s:
        """What pruning gives back for the text so far, by what a letter has cost the leader.

        Without it, where speech is hard, hypotheses that crawl on in short labels would beat
        those that have paid for more of it. Letters past the CTC model's count earn nothing.
        """
        credit: Float64s = self._letter_credit * np.minimum(letters, self._heard_letters)
        return credit

    def _propose(self, running: list[Hypothesis]) -> Proposals:
        """The scorers see a label only once it has survived pruning."""
        if not running[0].parent:
            return self._attention.start()
        parents, labels = np.array([h.row for h in running]), np.array([h.label for h in running])
        if self._options.ctc_weight:
            self._ctc.advance(parents, labels)
        return self._attention.advance(parents, labels)

    def _child(self, parent: Hypothesis, row: int, label: int) -> Hypothesis:
        ended = label == self._labels.spelling.end
        piece = script.SEPARATOR if ended else self._labels.spoken[label]
        word = script.word_in_progress(parent.text)
        piece = piece if word else piece.lstrip()
        finished = script.split(script.finished(word + piece))
        charge = sum(self._estimate.word + self._estimate.letter * len(w) for w in finished)
        return Hypothesis(
            parent,
            row,
            label,
            parent.text + piece,
            ended,
            unscored=parent.unscored + len(finished),
            llm=parent.llm,
            bias=parent.bias + charge,
        )
