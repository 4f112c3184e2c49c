"""Names and phrases that a request favours, as an Aho-Corasick automaton over whole words."""

from collections import deque

import numpy as np

from delayed_fusion.arrays import Int32s
from delayed_fusion.script import SEPARATOR
from delayed_fusion.search.ctc.records import Automaton
from delayed_fusion.terms.term_list import TermList


class _Trie:
    """Terms in UTF-8, each between two separators. The lists are as in `Automaton`, by node."""

    def __init__(self) -> None:
        self.children: list[dict[int, int]] = [{ord(SEPARATOR): 1}, {}]
        self.bonus, self.potential, self.progress = [0.0, 0.0], [0.0, 0.0], [0.0, 0.0]

    def add(self, term: str, bonus: float) -> None:
        node, text = 0, f"{SEPARATOR}{term}{SEPARATOR}".encode()
        for depth, byte in enumerate(text):
            node = self.children[node].get(byte) or self._add_child(node, byte)
            if 0 < depth < len(text) - 1:
                self.potential[node] = max(self.potential[node], bonus)
                self.progress[node] = max(self.progress[node], bonus * depth / (len(text) - 2))
        self.bonus[node] = bonus

    def link(self, columns: Int32s) -> Int32s:
        """The table of transitions. Each node takes over the best of its longest suffix."""
        following = np.zeros((len(self.children), columns.max() + 1), np.int32)
        waiting = deque([(0, 0)])
        while waiting:
            node, suffix = waiting.popleft()
            following[node] = following[suffix]
            for nats in (self.bonus, self.potential, self.progress):
                nats[node] = max(nats[node], nats[suffix])
            for byte, child in self.children[node].items():
                waiting.append((child, following.item(node, columns[byte])))
                following[node, columns[byte]] = child
        return following

    def _add_child(self, node: int, byte: int) -> int:
        self.children[node][byte] = len(self.children)
        self.children.append({})
        for nats in (self.bonus, self.potential, self.progress):
            nats.append(0.0)
        return len(self.children) - 1


def automaton(terms: TermList) -> Automaton:
    """Compile a list. Node 0 is inside a word that no term begins like, and 1 between words."""
    trie = _Trie()
    for form, term in terms.forms.items():
        trie.add(form, term.bonus)

    used = sorted({byte for row in trie.children for byte in row})
    columns = np.zeros(256, np.int32)
    columns[used] = range(1, len(used) + 1)
    following = trie.link(columns)
    nats = np.array([trie.bonus, trie.potential, trie.progress], np.float32)
    return Automaton(following, columns, 1, nats[0], nats[1], nats[2], max(trie.bonus))
