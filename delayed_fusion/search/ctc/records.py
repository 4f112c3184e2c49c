"""The arrays that the compiled search works on."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from delayed_fusion.arrays import Floats, Int32s

Record = Any
Records = NDArray[Any]
Bytes = NDArray[np.uint8]
NONE = -1
"""The index at which a chain of records ends."""

HYPOTHESIS = np.dtype(
    [
        # A hypothesis is what was said: hashes of its finished words, and of the word in progress.
        # Forms that differ only in capitals and marks are one, so they never crowd the beam.
        ("words", "u8"),
        ("word", "u8"),
        ("count", "i4"),
        ("letters", "i4"),
        # Its mass: the summed probability of every alignment that spells it, on the beam's scale.
        ("mass", "f8"),
        ("end", "i4"),  # That sum by last label, as a chain of END.
        # The LLM's score, which missed the last `unscored` words, and all that fusion adds.
        ("unscored", "i4"),
        ("llm", "f8"),
        ("bias", "f8"),
        ("boost", "f8"),  # What the NLM and whole hotwords add.
        ("unjudged", "f8"),  # The part of that from terms which the LLM has yet to see.
        ("score", "f8"),
        # The rest follows the likeliest alignment, whose share of the mass is `peak`.
        ("peak", "f8"),
        ("token", "i4"),
        ("label", "i4"),  # Of this frame, until pruning has passed and it gets its TOKEN.
        ("probability", "f4"),
        ("held", "?"),
        ("feeds_nlm", "?"),
        ("state", "i4"),  # The NLM's, as a row of `BeamState.states`.
        ("node", "i4"),  # In the hotword automaton.
    ],
    align=True,
)
# CTC needs an alignment's last label to tell a repeat from a held label.
END = np.dtype([("mass", "f8"), ("label", "i4"), ("next", "i4")], align=True)
# A token: one emitted label, with its first and last frame.
TOKEN = np.dtype(
    [("before", "i4"), ("label", "i4"), ("first", "i4"), ("last", "i4"), ("probability", "f4")]
)


class BeamState(NamedTuple):
    """A beam between two frames: its `hypotheses`, best first, and the records that they point to.

    Masses have been divided by the exponential of `log_scale`.
    """

    hypotheses: Records
    ends: Records
    tokens: Records
    tokens_used: int
    states: Floats
    log_scale: float
    silent: bool  # The last frame was a sure blank.
    signature: int  # Of the set of finished words, when the trigger last saw it.


class Alphabet(NamedTuple):
    """Label `i` spells `text[bounds[i]:bounds[i + 1]]` in UTF-8. An extra last one ends a word.

    `spoken` and its bounds are the same for the folded spelling, which hypotheses are known by.
    """

    text: Bytes
    bounds: Int32s
    spoken: Bytes
    spoken_bounds: Int32s
    letters: Int32s
    starts_word: NDArray[np.bool_]
    blank: int


class Settings(NamedTuple):
    """How to score and prune. A word has the two biases until the LLM has scored it."""

    width: int
    margin: float
    word_bias: float
    letter_bias: float
    nlm_weight: float
    nlm_bonus: float


class StopRule(NamedTuple):
    """When the compiled loop must hand back to the trigger. By default, never."""

    before_pruning: bool = False  # Whenever a candidate has unscored words.
    on_words: bool = False  # When the set of finished words changes, if one of the next two is met.
    least_prefixes: int = 0
    least_words: int = 0
    frame: int = 2**62
    open_words: int = 2**62


class Automaton(NamedTuple):
    """Matches hotwords in folded UTF-8 text: `following[node, columns[byte]]` is the next node.

    `bonus` is the nats for the term that a node completes, and `potential` the most that it may
    yet earn. `progress` ranks the matches that are under way.
    """

    following: Int32s
    columns: Int32s
    start: int
    bonus: Floats
    potential: Floats
    progress: Floats
    max_bonus: float
