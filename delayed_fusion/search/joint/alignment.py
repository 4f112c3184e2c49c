"""Times the words that the joint search chose, by their likeliest CTC alignment."""

from math import inf

import numpy as np
from numba import njit

from delayed_fusion.acoustic.vocabulary import Vocabulary
from delayed_fusion.arrays import Float64s, Floats, Int32s
from delayed_fusion.search.ctc.records import TOKEN, Records
from delayed_fusion.search.ctc.tokens import alphabet_of, word_times


def align(
    labels: Int32s,
    log_probs: Floats,
    vocabulary: Vocabulary,
    first_frame: int,
    frame_seconds: float,
) -> Float64s:
    """[3, words]: starts and ends in seconds, and confidences."""
    # With no weight on CTC, the text can need more frames than there are.
    needed = len(labels) + int(np.count_nonzero(labels[1:] == labels[:-1]))
    parts = max(1, -(-needed // len(log_probs)))
    tokens = _viterbi(labels, np.repeat(log_probs, parts, axis=0), vocabulary.blank)
    tokens["first"] += first_frame * parts
    tokens["last"] += first_frame * parts
    return word_times(tokens, len(tokens) - 1, alphabet_of(vocabulary), frame_seconds / parts)


@njit(cache=True)
def _viterbi(labels: Int32s, log_probs: Floats, blank: int) -> Records:
    """State 2i + 1 emits label i, and the even states emit the blanks around them."""
    states = 2 * len(labels) + 1
    scores, steps = np.full(states, -inf), np.zeros((len(log_probs), states), np.int8)
    scores[0] = 0.0
    for t, frame in enumerate(log_probs):
        for s in range(states - 1, -1, -1):
            skips = s % 2 and s > 1 and labels[s // 2] != labels[s // 2 - 1]
            for step in range(1, 3 if skips else min(s + 1, 2)):
                if scores[s - step] > scores[s]:
                    scores[s], steps[t, s] = scores[s - step], step
            scores[s] += max(frame[labels[s // 2] if s % 2 else blank], -100.0)

    tokens = np.zeros(len(labels), TOKEN)
    s = states - 1 - (states > 1 and scores[-2] > scores[-1])
    for t in range(len(log_probs) - 1, -1, -1):
        if s % 2:
            token, label = tokens[s // 2], labels[s // 2]
            token.before, token.label, token.first, token.last = (
                s // 2 - 1,
                label,
                t,
                max(token.last, t),
            )
            token.probability = max(token.probability, np.exp(log_probs[t, label]))
        s -= steps[t, s]
    return tokens
