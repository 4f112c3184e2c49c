"""The compiled half of the search: extends a beam by each frame's labels, and prunes it.

It is one file because Numba's cache does not notice when a function in another file changes.
"""

from math import exp, inf, log

import numpy as np
from numba import njit

from delayed_fusion.acoustic.frames import BEST_LABELS
from delayed_fusion.arrays import Floats, Int32s
from delayed_fusion.script import SEPARATOR
from delayed_fusion.search.ctc.nlm import Lstm
from delayed_fusion.search.ctc.records import (
    END,
    HYPOTHESIS,
    NONE,
    TOKEN,
    Alphabet,
    Automaton,
    BeamState,
    Bytes,
    Record,
    Records,
    Settings,
    StopRule,
)

_SPACE = ord(SEPARATOR)
_ODD = np.uint64(0x9E3779B97F4A7C15)


@njit(cache=True, nogil=True)
def run(
    beam: BeamState,
    log_probs: Floats,
    kept: Int32s,
    peaks: Floats,
    first_frame: int,
    alphabet: Alphabet,
    settings: Settings,
    hotwords: Automaton,
    nlm: Lstm,
    stop: StopRule,
) -> tuple[BeamState, int, bool]:
    """Take frames until `stop` applies. Returns the beam, how many were taken, and if it did.

    `log_probs` and `kept` are the two tables of `Frames`.
    """
    hypotheses, ends, tokens, used, states, log_scale, silent, signature = beam
    margin = settings.margin if settings.width > 1 else 0.0
    # A bound on one frame's work, however flat its probabilities or wide the margin.
    labels, scores = np.empty(BEST_LABELS, np.int32), np.empty(BEST_LABELS, np.float32)
    taken, stopped = 0, False
    while taken < len(log_probs) and not stopped:
        row, peak, frame = log_probs[taken], peaks[taken], first_frame + taken
        of_row = kept[taken % len(kept)]
        taken += 1
        count = _candidates(row, of_row, peak, margin + hotwords.max_bonus, labels, scores)
        was_silent, silent = silent, count == 1 and labels[0] == alphabet.blank
        if silent and was_silent:  # A second sure blank changes no rank.
            log_scale += peak
            continue

        log_scale += log(hypotheses[0].mass)
        hypotheses, ends = _extend(
            hypotheses,
            ends,
            states,
            labels[:count],
            scores,
            peak - margin,
            alphabet,
            settings,
            hotwords,
        )
        stopped = stop.before_pruning and _has_unscored(hypotheses)
        if not stopped:
            hypotheses = prune(hypotheses, settings, hotwords)
        if states.size:
            states = _advance_nlm(hypotheses, states, nlm)
        tokens, used = _record_tokens(hypotheses, tokens, used, frame)

        stopped |= frame >= stop.frame or hypotheses[0].count > stop.open_words
        if stop.on_words:
            before, signature = signature, _signature(hypotheses)
            stopped |= signature != before and _has_enough_unscored(hypotheses, stop)
    return (
        BeamState(hypotheses, ends, tokens, used, states, log_scale, silent, signature),
        taken,
        stopped,
    )


@njit(cache=True)
def close(beam: BeamState, alphabet: Alphabet, settings: Settings, hotwords: Automaton) -> Records:
    """The hypotheses, with every word in progress finished."""
    label, certain = np.full(1, len(alphabet.starts_word) - 1, np.int32), np.zeros(1, np.float32)
    closed, _ = _extend(
        beam.hypotheses, beam.ends, beam.states, label, certain, -inf, alphabet, settings, hotwords
    )
    for h in closed:
        h.mass *= beam.hypotheses[0].mass
        h.node = 0
    return prune(closed, settings, hotwords)


@njit(cache=True)
def prune(hypotheses: Records, settings: Settings, hotwords: Automaton) -> Records:
    """The best `width` within the margin, and as many more that are there only for a term.

    The first are chosen without the bonuses that the LLM has yet to judge, so that no term pushes
    out the plain words before that.
    """
    size, best = len(hypotheses), -inf
    keys, order = np.empty(size), np.empty(2 * settings.width, np.int32)
    for i, h in enumerate(hypotheses):
        h.score = log(h.mass) + h.bias + h.boost
        if h.letters:
            h.score += settings.word_bias + settings.letter_bias * h.letters
        keys[i] = h.score - h.unjudged
        best = max(best, keys[i])
    for i in range(size):
        keys[i] = keys[i] if keys[i] >= best - settings.margin else -inf
    kept = _top(keys, order[: settings.width])
    if hotwords.max_bonus:
        for i, h in enumerate(hypotheses):
            potential = hotwords.potential[h.node]
            may = potential + h.unjudged > 0 and h.score + potential >= best - settings.margin
            keys[i] = h.score + hotwords.progress[h.node] if may else -inf
        for i in order[:kept]:
            keys[i] = -inf
        kept += _top(keys, order[kept : kept + settings.width])
        keys[:] = -inf
        for i in order[:kept]:
            keys[i] = hypotheses[i].score
        _top(keys, order)
    if not kept:  # Compiled code checks no index, so nothing may go on with an empty beam.
        raise FloatingPointError("the scores have overflowed")
    survivors = np.empty(kept, HYPOTHESIS)
    for i in range(kept):
        survivors[i] = hypotheses[order[i]]
    return survivors


@njit(cache=True)
def _candidates(
    row: Floats, of_row: Int32s, peak: float, margin: float, labels: Int32s, scores: Floats
) -> int:
    """Fill `labels` and `scores` with those within `margin` of the best, and count them."""
    while True:
        floor, count = np.float32(peak - margin), 0
        for i in range(len(row)):  # With no branch, this loop is vectorised.
            count += row[i] >= floor
        if count <= len(labels) or not margin:
            break
        margin = 0.8 * margin if margin > 1e-3 else 0.0
    found = 0
    for step in range(len(row)):
        i = step - 1 if step else len(row) - 1  # The blank is the first label or the last.
        if row[i] >= floor:
            labels[found], scores[found] = of_row[i], row[i]
            found += 1
            if found == min(count, len(labels)):
                break
    return found


@njit(cache=True)
def _extend(
    parents: Records,
    parent_ends: Records,
    states: Floats,
    labels: Int32s,
    log_probs: Floats,
    floor: float,
    alphabet: Alphabet,
    settings: Settings,
    hotwords: Automaton,
) -> tuple[Records, Records]:
    """Every hypothesis followed by every label. Those that say the same are merged.

    A label below `floor` is tried only on the way through a hotword.
    """
    _, _, text, bounds, lengths, starts_word, blank = alphabet
    following, columns, _, bonus, potential, _, _ = hotwords
    most = 2 * len(parents) * len(labels)
    grown, ends = np.empty(most, HYPOTHESIS), np.empty(most, END)
    slots = np.full(1 << int(log(most) / log(2) + 1.5), NONE, np.int32)
    finished = _finish_words(parents, settings, hotwords)
    nlm_labels = len(starts_word) - 1 if states.size else 0
    size = count = 0
    for at, label in enumerate(labels):
        probability = exp(float(log_probs[at]))
        weight, likely = probability / parents[0].mass, log_probs[at] >= np.float32(floor)
        for i in range(len(parents)):
            parent = parents[i]
            held = parent.mass if label == blank else _mass_ending_in(parent, label, parent_ends)
            # Alignments that end in this label only hold it, and so does a blank. The rest emit it.
            for emits in (False, True):
                mass = (parent.mass - held if emits else held) * weight
                if not mass > 0:
                    continue
                source = finished[i] if emits and starts_word[label] else parent
                first, end = bounds[label], bounds[label + emits]
                word = _append_letters(source.word, text, first, end)
                letters = source.letters + emits * lengths[label]
                node, earned = _match(source.node, text, first, end, following, columns, bonus)
                on_the_way = potential[node] > 0 or source.boost + earned > parent.boost
                if not (likely or on_the_way) or source.score == -inf:
                    continue

                slot = _find(slots, grown, source.words, word)
                if slots[slot] == NONE:
                    slots[slot] = size
                    grown[size].mass, grown[size].peak, grown[size].end = 0.0, 0.0, NONE
                    size += 1
                h = grown[slots[slot]]
                total, ends[count].next = h.mass + mass, h.end
                if mass > h.peak:  # All but the sums follow the likeliest alignment.
                    grown[slots[slot]] = source
                    h.word, h.letters, h.node, h.peak = word, letters, node, mass
                    h.label, h.probability = NONE if label == blank else label, probability
                    h.held, h.boost, h.unjudged = not emits, h.boost + earned, h.unjudged + earned
                    h.feeds_nlm = emits and label < nlm_labels and parent.letters + letters > 0
                    _add_nlm_score(h, states, settings)
                h.mass, h.end = total, count
                ends[count].label, ends[count].mass = label, mass
                count += 1
    return grown[:size], ends


@njit(cache=True, inline="always")
def _mass_ending_in(h: Record, label: int, ends: Records) -> float:
    """The mass of a hypothesis's alignments whose last frame has this label."""
    mass, end = 0.0, h.end
    while end != NONE:
        mass += ends[end].mass * (ends[end].label == label)
        end = ends[end].next
    return mass


@njit(cache=True, inline="always")
def _append_letters(word: np.uint64, text: Bytes, first: int, end: int) -> np.uint64:
    """The hash of the word in progress, with `text[first:end]` after it."""
    for at in range(first, end):
        word = (word + np.uint64(text[at])) * _ODD
    return word


@njit(cache=True, inline="always")
def _match(
    node: int, text: Bytes, first: int, end: int, following: Int32s, columns: Int32s, bonus: Floats
) -> tuple[int, float]:
    """The automaton's node after `text[first:end]`, and the nats for hotwords that end within."""
    earned = 0.0
    for at in range(first, end):
        node = following[node, columns[text[at]]]
        earned += bonus[node]
    return node, earned


@njit(cache=True, inline="always")
def _add_nlm_score(h: Record, states: Floats, settings: Settings) -> None:
    if h.feeds_nlm:
        h.boost += settings.nlm_weight * states[h.state, h.label] + settings.nlm_bonus


@njit(cache=True)
def _find(slots: Int32s, grown: Records, words: np.uint64, word: np.uint64) -> int:
    """The slot of a hash table that points to this text, or the free one where it belongs."""
    slot = np.int64(_mix(words + word) >> np.uint64(1)) & (len(slots) - 1)
    while slots[slot] != NONE:
        if grown[slots[slot]].words == words and grown[slots[slot]].word == word:
            break
        slot = (slot + 1) & (len(slots) - 1)
    return slot  # type: ignore[return-value]  # Numba has one integer type for both.


@njit(cache=True)
def _finish_words(parents: Records, settings: Settings, hotwords: Automaton) -> Records:
    """Each parent as it would be if its word in progress ended here."""
    finished = parents.copy()
    for h in finished:
        if not h.letters:
            continue
        h.words, h.count, h.unscored = _mix(h.words + h.word), h.count + 1, h.unscored + 1
        h.bias += settings.word_bias + settings.letter_bias * h.letters
        h.word, h.letters = np.uint64(0), 0
        for other in parents:  # One that finished the same word sooner may have been scored.
            if other.words == h.words:
                h.unscored, h.llm, h.bias = other.unscored, other.llm, other.bias
        h.node = hotwords.following[h.node, hotwords.columns[_SPACE]]
        bonus = hotwords.bonus[h.node]
        h.boost, h.unjudged = h.boost + bonus, h.unjudged + bonus
        # If it was kept only for a hotword that has not come, it must not live on for another.
        floor = parents[0].score - parents[0].unjudged - settings.margin
        if h.score + bonus + hotwords.potential[h.node] < floor:
            h.score = -inf
    return finished


@njit(cache=True)
def _record_tokens(
    hypotheses: Records, tokens: Records, used: int, frame: int
) -> tuple[Records, int]:
    """Record this frame's labels. Only survivors get here, so few tokens are garbage."""
    if used + len(hypotheses) > len(tokens):
        tokens, old = np.empty(2 * (used + len(hypotheses)), TOKEN), tokens
        for i in range(used):
            tokens[i] = old[i]
    for h in hypotheses:
        if h.label == NONE or (h.held and h.token == NONE):
            continue
        token = tokens[used]
        if h.held:
            tokens[used] = tokens[h.token]
            token.probability = max(token.probability, h.probability)
        else:
            token.before, token.label, token.first = h.token, h.label, frame
            token.probability = h.probability
        token.last, h.token = frame, used
        used += 1
    return tokens, used


@njit(cache=True)
def _advance_nlm(hypotheses: Records, states: Floats, nlm: Lstm) -> Floats:
    after = np.empty((len(hypotheses), states.shape[1]), np.float32)
    for i, h in enumerate(hypotheses):
        for j in range(states.shape[1]):
            after[i, j] = states[h.state, j]
        if h.feeds_nlm:
            feed_nlm(nlm, after[i], h.label)
        h.state = i
    return after


@njit(cache=True, fastmath=True)
def feed_nlm(nlm: Lstm, state: Floats, label: int) -> None:
    """Feed the NLM a label. `state` is the next label's log-probabilities, hidden, and cell."""
    labels, size = len(nlm.inputs), len(nlm.recurrent)
    logits, hidden, cell = state[:labels], state[labels : labels + size], state[labels + size :]
    gates = _affine(hidden, nlm.recurrent, nlm.inputs[label])
    for i in range(size):
        admit, keep = 1 / (1 + exp(-gates[i])), 1 / (1 + exp(-gates[size + i]))
        cell[i] = keep * cell[i] + admit * np.tanh(gates[2 * size + i])
        hidden[i] = np.tanh(cell[i]) / (1 + exp(-gates[3 * size + i]))
    raw, total = _affine(hidden, nlm.head, nlm.head[size]), 0.0
    for i in range(labels):
        total += exp(float(raw[i]))
    for i in range(labels):
        logits[i] = raw[i] - log(total)


@njit(cache=True, fastmath=True)
def _affine(vector: Floats, matrix: Floats, bias: Floats) -> Floats:
    # Not BLAS, whose threads would then spin beside the encoder.
    total = bias.copy()
    for i in range(len(vector)):
        for j in range(len(total)):
            total[j] += vector[i] * matrix[i, j]
    return total


@njit(cache=True)
def _top(keys: Records, order: Int32s) -> int:
    """Fill `order` with the indexes of the largest finite keys, largest first, and count them."""
    count = 0
    for i in range(len(keys)):
        if keys[i] == -inf or (count == len(order) and keys[i] <= keys[order[count - 1]]):
            continue
        count = min(count + 1, len(order))
        at = count - 1
        while at and keys[order[at - 1]] < keys[i]:
            order[at] = order[at - 1]
            at -= 1
        order[at] = i
    return count


@njit(cache=True)
def _has_unscored(hypotheses: Records) -> bool:
    unscored = 0
    for h in hypotheses:
        unscored += h.unscored
    return unscored > 0


@njit(cache=True)
def _has_enough_unscored(hypotheses: Records, stop: StopRule) -> bool:
    prefixes = words = 0
    for i, h in enumerate(hypotheses):
        if h.unscored and _is_first_of_its_words(hypotheses, i):
            prefixes, words = prefixes + 1, words + h.unscored
    return prefixes >= stop.least_prefixes or (prefixes > 1 and words >= stop.least_words)


@njit(cache=True)
def _is_first_of_its_words(hypotheses: Records, index: int) -> bool:
    at = 0
    while hypotheses[at].words != hypotheses[index].words:
        at += 1
    return at == index


@njit(cache=True)
def _signature(hypotheses: Records) -> int:
    signature = 0
    for i in range(len(hypotheses)):
        if _is_first_of_its_words(hypotheses, i):
            signature ^= np.int64(hypotheses[i].words >> np.uint64(1))  # type: ignore[assignment]
    return signature


@njit(cache=True)
def _mix(key: np.uint64) -> np.uint64:
    key = (key ^ (key >> np.uint64(32))) * _ODD
    key = (key ^ (key >> np.uint64(29))) * _ODD
    return key ^ (key >> np.uint64(32))
