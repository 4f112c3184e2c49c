"""Names and phrases that a request favours, as an Aho-Corasick automaton over whole words."""

from collections import deque
from functools import lru_cache
from math import log

import numpy as np

from delayed_fusion.acoustic.vocabulary import MARKS, Vocabulary
from delayed_fusion.errors import RequestError
from delayed_fusion.search.tables import Automaton

# A term earns its weight for each letter, so that a short one, which is easily misheard, earns
# little. No weight lifts it past this, and so none can make a word of what was clearly not said.
MAX_GAIN_NATS = 8.0
# In a longer list, each term is less likely in proportion.
SHORT_LIST_TERMS = 200


@lru_cache(16)
def automaton(vocabulary: Vocabulary, terms: tuple[str, ...], weight: float) -> Automaton:
    """Node 0 is inside a word that no term begins like, and `start` is between words."""
    spelled = [form for term in terms for form in _forms(vocabulary, term)]
    children: list[dict[int, int]] = [{ord(" "): 1}, {}]
    gain, hope, progress = [0.0, 0.0], [0.0, 0.0], [0.0, 0.0]
    dilution = log(max(1, len(terms) / SHORT_LIST_TERMS))
    for term in spelled:
        node, worth = 0, min(weight * len(term), MAX_GAIN_NATS)
        worth = max(worth - dilution, worth / 4)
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
    following = np.zeros((len(children), len(used) + 2), np.int32)
    waiting = deque([(0, 0)])
    while waiting:  # Each node starts as a copy of that of its longest suffix.
        node, suffix = waiting.popleft()
        following[node] = following[suffix]
        for column in (gain, hope, progress):
            column[node] = max(column[node], column[suffix])
        for byte, child in children[node].items():
            waiting.append((child, following.item(node, columns[byte])))
            following[node, columns[byte]] = child
    # A model that punctuates may put a mark anywhere, and a match goes on past it.
    columns[list(MARKS.encode())], following[:, -1] = len(used) + 1, range(len(children))
    nats = np.array([gain, hope, progress], np.float32)
    return Automaton(following, columns, 1, nats[0], nats[1], nats[2], max(gain))


def _forms(vocabulary: Vocabulary, term: str) -> set[str]:
    """The ways in which the model may write a term: one, unless it has capitals."""
    spoken = vocabulary.spoken(term)
    if lacking := "".join(sorted(set(spoken) - vocabulary.letters - {" "})) or term * (not spoken):
        raise RequestError(
            f"the hotword {term!r} cannot be spelled by this model, which lacks {lacking!r}:"
            " write it as it is spoken"
        )
    cases = spoken, spoken.lower(), spoken.capitalize(), spoken.title()
    return {form for form in cases if vocabulary.letters.issuperset(form.replace(" ", ""))}
