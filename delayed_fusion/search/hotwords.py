"""Names and phrases that a request favours, as an Aho-Corasick automaton over whole words."""

from collections import deque
from functools import lru_cache

import numpy as np

from delayed_fusion.acoustic.vocabulary import Vocabulary
from delayed_fusion.search.tables import Automaton

# A term earns its weight for each letter, so that a short one, which is easily misheard, earns
# little. No weight lifts it past this, and so none can make a word out of what was not said.
MAX_GAIN_NATS = 10.0
COUNTED_LETTERS = 10


@lru_cache(64)
def automaton(vocabulary: Vocabulary, terms: tuple[str, ...], weight: float) -> Automaton:
    """Node 0 is inside a word that no term begins like, and `start` is between words."""
    spelled = [vocabulary.normalize(term) for term in terms]
    children: list[dict[int, int]] = [{ord(" "): 1}, {}]
    gain, hope, progress = [0.0, 0.0], [0.0, 0.0], [0.0, 0.0]
    for term in spelled:
        node, worth = 0, min(weight * min(len(term), COUNTED_LETTERS), MAX_GAIN_NATS)
        text = f" {term} ".encode()
        for depth, byte in enumerate(text):
            if byte not in children[node]:
                children[node][byte] = len(children)
                children.append({})
                for column in (gain, hope, progress):
                    column.append(0.0)
            node = children[node][byte]
            if 0 < depth < len(text) - 1:
                hope[node] = max(hope[node], worth)
                progress[node] = max(progress[node], worth * depth / (len(text) - 2))
        gain[node] = worth

    used = sorted({byte for row in children for byte in row})
    columns = np.zeros(256, np.int32)
    columns[used] = range(1, len(used) + 1)
    following = np.zeros((len(children), len(used) + 1), np.int32)
    waiting = deque([(0, 0)])
    while waiting:  # Each node starts as a copy of that of its longest suffix.
        node, suffix = waiting.popleft()
        following[node] = following[suffix]
        for column in (gain, hope, progress):
            column[node] = max(column[node], column[suffix])
        for byte, child in children[node].items():
            waiting.append((child, following.item(node, columns[byte])))
            following[node, columns[byte]] = child
    nats = np.array([gain, hope, progress], np.float32)
    return Automaton(following, columns, 1, nats[0], nats[1], nats[2], max(gain))
