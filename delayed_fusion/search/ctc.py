"""The acoustic half of the search: which labels a frame offers, and what they do to a beam."""

from collections.abc import Callable, Iterator

import numpy as np

from delayed_fusion.acoustic.vocabulary import Vocabulary
from delayed_fusion.arrays import Floats
from delayed_fusion.search.hypothesis import Beam, Hypothesis, Mark, Words
from delayed_fusion.search.nlm import History

Labels = list[tuple[int, float]]


def candidates(log_probs: Floats, margin: float) -> Iterator[Labels]:
    """For each frame, the labels within `margin` nats of its best, with their probabilities."""
    floor = log_probs.max(axis=1, keepdims=True) - margin
    frames, labels = np.divmod(np.flatnonzero(log_probs >= floor), log_probs.shape[1])
    probabilities = np.exp(log_probs[frames, labels], dtype=np.float64)
    pairs = list(zip(labels.tolist(), probabilities.tolist(), strict=True))
    bounds = np.searchsorted(frames, np.arange(len(log_probs) + 1)).tolist()
    return map(pairs.__getitem__, map(slice, bounds, bounds[1:]))


def extend(
    beam: Beam,
    frame: int,
    labels: Labels,
    vocabulary: Vocabulary,
    finish_word: Callable[[Words, str], Words],
) -> Beam:
    """Every hypothesis followed by every label. Those that spell the same text are merged."""
    blank, spelling, starts_word = vocabulary.blank, vocabulary.spelling, vocabulary.starts_word
    grown: dict[tuple[Words, str], Hypothesis] = {}

    def add(
        words: Words,
        word: str,
        label: int,
        mass: float,
        marks: Mark | None,
        history: History | None,
    ) -> None:
        twin = grown.get((words, word))
        if twin is None:
            grown[words, word] = Hypothesis(words, word, mass, {label: mass}, marks, history, mass)
            return
        twin.mass += mass
        twin.ends[label] = twin.ends.get(label, 0.0) + mass
        if mass > twin.peak:
            twin.peak, twin.marks, twin.history = mass, marks, history

    scale = 1 / beam[0].mass
    for label, probability in labels:
        weight = probability * scale
        for parent in beam:
            words, word, marks, history = parent.words, parent.word, parent.marks, parent.history
            if label == blank:
                add(words, word, blank, parent.mass * weight, marks, history)
                continue
            held = parent.ends.get(label, 0.0)
            if held:
                longer = marks and (*marks[:3], frame, max(marks[4], probability))
                add(words, word, label, held * weight, longer, history)
            if (fresh := (parent.mass - held) * weight) > 0:
                if history and (word or spelling[label]):
                    history = history.then(label)
                if word and starts_word[label]:
                    words, word = finish_word(words, word), ""
                mark = (marks, label, frame, frame, probability)
                add(words, word + spelling[label], label, fresh, mark, history)
    return list(grown.values())
