"""What the LLM reads of a hypothesis.

It learnt from text, where nobody hesitates or stammers, so it would delete such speech. What is
kept from it costs nothing and earns nothing, and the acoustic model alone decides on that.
"""

from collections.abc import Iterable

from delayed_fusion import script
from delayed_fusion.english import FILLERS


def fluent(words: Iterable[str], previous: str = "") -> list[str]:
    """Without fillers, a word's immediate repeats, or doubled marks. They follow `previous`."""
    kept, last = [], script.bare(previous)
    for word in words:
        said = script.bare(word)
        if said not in FILLERS and (said != last or script.is_unspaced(said)):
            kept.append(script.single_mark(word) if len(word) > len(said) + 1 else word)
            last = said
    return kept
