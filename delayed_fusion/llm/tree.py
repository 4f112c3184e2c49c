"""The cache's bookkeeping: which token sequence lives in which slot. It touches no tensor."""

from collections import OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from delayed_fusion.arrays import Ints


@dataclass(slots=True, eq=False)
class Node:
    """A token after a prefix.

    `key` finds it among its siblings. `log_prob` is None until its parent has scored it.
    `computed` says that its slot holds its keys, values and hidden state, which only a node with
    children needs.
    """

    parent: "Node | None"
    key: int
    token: int
    position: int
    slot: int
    log_prob: float | None = None
    computed: bool = False
    children: dict[int, "Node"] = field(default_factory=dict)


class Step(NamedTuple):
    """One forward pass. Each field is a table of integers with one row for each line below.

    Tokens are numbered depth first, so a token sees the keys whose `first` to `last` range
    holds its own `first`: its ancestors and itself.

    past:  [4, P] slot, position, first, last    cached tokens that new ones attend to
    new:   [5, N] slot, position, first, last, token
    edges: [2, E] parent (an index into past + new), token to score after it
    """

    past: Ints
    new: Ints
    edges: Ints


class TokenTree:
    """A trie of at most `capacity` tokens, evicted by recency."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.evictions = 0
        self._roots: dict[int, Node] = {}
        # A node is always more recent than its descendants, so the oldest one is a leaf.
        self._by_age: OrderedDict[Node, None] = OrderedDict()

    def __len__(self) -> int:
        return len(self._by_age)

    def extend(self, path: list[Node], tokens: Iterable[int], owner: int) -> list[Node]:
        """The path that follows `path` by `tokens`, adding the nodes that it lacks.

        It follows only nodes that were added for the same `owner`. Nothing is evicted that is
        newer than the last `touch`, as long as it all fits.
        """
        node = path[-1] if path else None
        path = path.copy()
        for token in tokens:
            siblings = node.children if node else self._roots
            key = owner << 32 | token
            child = siblings.get(key)
            if child is None:
                child = siblings[key] = Node(node, key, token, len(path), self._free_slot())
                self._by_age[child] = None
            else:
                self._by_age.move_to_end(child)
            path.append(node := child)
        return path

    def touch(self, nodes: Sequence[Node]) -> None:
        """Mark as just used a set of whole paths, in which parents come before children."""
        for node in reversed(nodes):
            self._by_age.move_to_end(node)

    def _free_slot(self) -> int:
        if len(self) < self.capacity:
            return len(self)
        oldest, _ = self._by_age.popitem(last=False)
        del (oldest.parent.children if oldest.parent else self._roots)[oldest.key]
        self.evictions += 1
        return oldest.slot


def plan(parents: Sequence[Node], unscored: Sequence[Node]) -> Step:
    """The pass that scores `unscored`. `parents` are all their ancestors, oldest first."""
    size = dict.fromkeys(parents, 1)
    for node in reversed(parents):
        if node.parent:
            size[node.parent] += size[node]
    rows: dict[Node, tuple[int, ...]] = {}
    next_number: dict[Node | None, int] = {None: 0}
    for node in parents:
        first = next_number[node.parent]
        next_number[node.parent] += size[node]
        next_number[node] = first + 1
        rows[node] = (node.slot, node.position, first, first + size[node] - 1, node.token)

    past = [node for node in parents if node.computed]
    new = [node for node in parents if not node.computed]
    index: dict[Node | None, int] = {node: i for i, node in enumerate(past + new)}
    return Step(
        past=_table([rows[node][:4] for node in past], 4),
        new=_table([rows[node] for node in new], 5),
        edges=_table([(index[node.parent], node.token) for node in unscored], 2),
    )


def pad(step: Step, past: int, new: int, edges: int, scratch_slot: int) -> Step:
    """`step` at a larger size. Padding sees only padding, and writes only to the scratch slot."""
    nowhere = (scratch_slot, 0, -1, -1, 0)
    moved = step.edges.copy()
    moved[0, moved[0] >= step.past.shape[1]] += past - step.past.shape[1]
    return Step(
        _fill(step.past, past, nowhere[:4]),
        _fill(step.new, new, nowhere),
        _fill(moved, edges, (0, 0)),
    )


def _table(rows: Sequence[Sequence[int]], width: int) -> Ints:
    return np.ascontiguousarray(np.array(rows, np.int64).reshape(-1, width).T)


def _fill(table: Ints, size: int, column: Sequence[int]) -> Ints:
    filled = np.empty((len(column), size), np.int64)
    filled.T[:] = column
    filled[:, : table.shape[1]] = table
    return filled
