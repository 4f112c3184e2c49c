"""How sure a difference between two error rates is."""

from collections.abc import Hashable, Sequence

import numpy as np

from delayed_fusion.arrays import Ints

# With fewer recordings than this, passages of so many words stand in for them.
FEW_RECORDINGS, PASSAGE_WORDS = 4, 100


def interval(
    changes: Sequence[Ints], words: Ints, recordings: Sequence[Hashable]
) -> tuple[float, float]:
    """A 95% interval, in points, for the summed `changes` in errors over the summed `words`.

    Each utterance has its changes at each word. Errors within one recording go together, so the
    recordings are the samples. A bootstrap over a few samples is too narrow, so this is Student's
    interval with a cluster-robust variance (CR2), where unequal sizes cost degrees of freedom.
    """
    numbers = {recording: number for number, recording in enumerate(dict.fromkeys(recordings))}
    if len(numbers) >= FEW_RECORDINGS:
        samples = [numbers[recording] for recording in recordings]
        change = np.bincount(samples, [row.sum() for row in changes])
        sizes = np.bincount(samples, words)
    else:
        at_words = np.concatenate(changes)
        passages = np.arange(len(at_words)) // min(PASSAGE_WORDS, len(at_words) // 8 or 1)
        change = np.bincount(passages, at_words)
        sizes = np.bincount(passages) * words.sum() / len(at_words)

    rate, shares = change.sum() / sizes.sum(), sizes / sizes.sum()
    variance = ((change - rate * sizes) ** 2 / np.maximum(1 - shares, 1e-9)).sum()
    freedom = max(1.0, 1 / (shares**2).sum() - 1)
    # Drawn, since SciPy is not among a client's dependencies.
    quantile = np.quantile(abs(np.random.default_rng(0).standard_t(freedom, 50_000)), 0.95)
    spread = quantile * variance**0.5 / sizes.sum()
    return float(100 * (rate - spread)), float(100 * (rate + spread))
