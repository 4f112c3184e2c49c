"""The cache's bookkeeping: which token sequence lives in which slot. It touches no tensor.

It is compiled, because a pass walks the whole context of every stream that shares it.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from delayed_fusion.arrays import Float64s, Floats, Ints
from delayed_fusion.llm.request import PUBLIC
from delayed_fusion.llm.step import Step

Records = NDArray[Any]
_NONE = -1
_ODD = np.uint64(0x9E3779B97F4A7C15)

# A token after a prefix. Its index is its slot.
_NODE = np.dtype(
    [
        ("parent", "i4"),
        ("token", "i4"),
        ("owner", "i8"),
        ("position", "i4"),
        ("collides", "i4"),  # The next node in its bucket of the hash table.
        ("older", "i4"),
        ("newer", "i4"),
        ("log_prob", "f4"),  # NaN until its parent has scored it.
        # Its slot holds its keys, values and hidden state, which only a node with children needs.
        ("computed", "?"),
        # The last pass that walked it, that was to score it, and that had it as an ancestor.
        ("walked_in", "i8"),
        ("scored_in", "i8"),
        ("ancestor_in", "i8"),
        ("column", "i4"),  # Among that pass's ancestors.
    ],
    align=True,
)
_COUNTS = np.dtype([("used", "i8"), ("evictions", "i8"), ("passes", "i8")])
# Each row of `Sequences.rows`. The first four are places in `Sequences.tokens`.
SEQUENCE = np.dtype(
    [
        ("context", "i8"),
        ("context_end", "i8"),
        ("start", "i8"),
        ("end", "i8"),
        ("owner", "i8"),
        ("public_tokens", "i8"),
    ]
)


class Sequences(NamedTuple):
    """Continuations to score, each after its context."""

    tokens: Ints
    rows: Records


class Pass(NamedTuple):
    """The first few of some sequences, on their way through the model. All but `added` are nodes.

    `unscored` are the ends of the step's edges, and `ancestors` all that lies before them.
    For each sequence there is its last node, and how many tokens it adds to the pass.
    """

    ancestors: Ints
    unscored: Ints
    last: Ints
    added: Ints


class _Trie(NamedTuple):
    """The last node is no token. It closes the ring in which the nodes are ordered by age."""

    nodes: Records
    buckets: Ints
    counts: Records


class TokenTree:
    """A trie of at most `capacity` tokens, evicted by recency."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        nodes, buckets = np.zeros(capacity + 1, _NODE), np.full(2 * capacity + 1, _NONE)
        nodes["older"][-1] = nodes["newer"][-1] = capacity
        self._trie = _Trie(nodes, buckets, np.zeros(1, _COUNTS))

    def __len__(self) -> int:
        return int(self._trie.counts["used"][0])

    @property
    def evictions(self) -> int:
        return int(self._trie.counts["evictions"][0])

    def begin(self, sequences: Sequences, new_tokens: int, all_tokens: int) -> Pass:
        """Take sequences until the pass has `new_tokens`, or the next may not fit `all_tokens`.

        A path follows only nodes that were added for the same owner.
        """
        return _begin(self._trie, sequences, new_tokens, min(all_tokens, self.capacity))

    def plan(self, work: Pass) -> Step:
        return Step(*_plan(self._trie.nodes, work))

    def finish(self, sequences: Sequences, work: Pass, log_probs: Floats) -> Float64s:
        """Take the model's answer to the plan, and return each sequence's log-probability."""
        return _finish(self._trie.nodes, sequences, work, log_probs)


@njit(cache=True, nogil=True)
def _begin(trie: _Trie, sequences: Sequences, new_tokens: int, all_tokens: int) -> Pass:
    nodes, (tokens, rows) = trie.nodes, sequences
    trie.counts[0].passes += 1
    lists = np.empty((3, all_tokens), np.int64)
    walked, ancestors, unscored = lists[0], lists[1], lists[2]
    last, added = np.empty(len(rows), np.int64), np.zeros(len(rows), np.int64)
    walks = ancestor_count = edges = taken = new = 0
    context_at = context = _NONE
    for row in rows:
        has_context = row.context == context_at
        length = row.end - row.start + (0 if has_context else row.context_end - row.context)
        if new >= new_tokens or walks + length > all_tokens:
            break
        if not has_context:
            private = min(row.context + row.public_tokens, row.context_end)
            context, walks = _walk(
                trie, _NONE, tokens[row.context : private], PUBLIC, walked, walks
            )
            own = tokens[private : row.context_end]
            context, walks = _walk(trie, context, own, row.owner, walked, walks)
            context_at = row.context
        node, walks = _walk(trie, context, tokens[row.start : row.end], row.owner, walked, walks)
        last[taken] = node
        edges, deepest = _add_edges(trie, node, context, unscored, edges)
        if deepest != _NONE:
            known, ancestor_count = (
                ancestor_count,
                _add_ancestors(trie, nodes[deepest].parent, ancestors, ancestor_count),
            )
            for ancestor in ancestors[known:ancestor_count]:
                added[taken] += not nodes[ancestor].computed
        new, taken = new + added[taken], taken + 1
    # A node is always more recent than its descendants, so the oldest one is a leaf.
    for node in walked[:walks][::-1]:
        _make_newest(nodes, node)
    return Pass(ancestors[:ancestor_count], unscored[:edges], last[:taken], added[:taken])


@njit(cache=True)
def _walk(
    trie: _Trie, node: int, tokens: Ints, owner: int, walked: Ints, count: int
) -> tuple[int, int]:
    """Follow `node` by `tokens`, adding what the trie lacks. Nothing in `walked` is evicted."""
    nodes, this_pass = trie.nodes, trie.counts[0].passes
    for token in tokens:
        child = trie.buckets[_bucket(trie, node, token, owner)]
        while child != _NONE and not (
            nodes[child].parent == node
            and nodes[child].token == token
            and nodes[child].owner == owner
        ):
            child = nodes[child].collides
        node = _insert(trie, node, token, owner) if child == _NONE else child
        if nodes[node].walked_in != this_pass:
            nodes[node].walked_in, walked[count] = this_pass, node
            count += 1
            _make_newest(nodes, node)
    return node, count


@njit(cache=True)
def _add_edges(trie: _Trie, node: int, context: int, unscored: Ints, count: int) -> tuple[int, int]:
    """Queue the unscored nodes from `node` back to `context`. Also returns the deepest of them."""
    deepest, this_pass = _NONE, trie.counts[0].passes
    while node != context:
        record = trie.nodes[node]
        if np.isnan(record.log_prob) and record.scored_in != this_pass:
            record.scored_in, unscored[count] = this_pass, node
            count, deepest = count + 1, node if deepest == _NONE else deepest
        node = record.parent
    return count, deepest


@njit(cache=True)
def _add_ancestors(trie: _Trie, node: int, ancestors: Ints, count: int) -> int:
    """Append what the pass lacks of the path to `node`, parents first."""
    nodes, this_pass, first = trie.nodes, trie.counts[0].passes, count
    while node != _NONE and nodes[node].ancestor_in != this_pass:
        nodes[node].ancestor_in, ancestors[count] = this_pass, node
        node, count = nodes[node].parent, count + 1
    ancestors[first:count] = ancestors[first:count][::-1].copy()
    return count


@njit(cache=True)
def _insert(trie: _Trie, parent: int, token: int, owner: int) -> int:
    nodes, counts, ring = trie.nodes, trie.counts[0], len(trie.nodes) - 1
    if counts.used < ring:
        slot, counts.used = counts.used, counts.used + 1
        nodes[slot].older = nodes[slot].newer = slot
    else:
        slot, counts.evictions = nodes[ring].newer, counts.evictions + 1
        _unhash(trie, slot)
    node, bucket = nodes[slot], _bucket(trie, parent, token, owner)
    node.parent, node.token, node.owner = parent, token, owner
    node.position = 0 if parent == _NONE else nodes[parent].position + 1
    node.log_prob, node.computed = np.nan, False
    node.collides, trie.buckets[bucket] = trie.buckets[bucket], slot
    return int(slot)


@njit(cache=True)
def _unhash(trie: _Trie, slot: int) -> None:
    nodes, node = trie.nodes, trie.nodes[slot]
    bucket = _bucket(trie, node.parent, node.token, node.owner)
    before, at = _NONE, trie.buckets[bucket]
    while at != slot:
        before, at = at, nodes[at].collides
    if before == _NONE:
        trie.buckets[bucket] = node.collides
    else:
        nodes[before].collides = node.collides


@njit(cache=True)
def _bucket(trie: _Trie, parent: int, token: int, owner: int) -> int:
    key = ((np.uint64(owner) * _ODD + np.uint64(parent + 1)) * _ODD + np.uint64(token)) * _ODD
    bucket = (key >> np.uint64(32)) * np.uint64(len(trie.buckets)) >> np.uint64(32)
    return np.int64(bucket)  # type: ignore[return-value]  # Numba has one integer type for both.


@njit(cache=True, inline="always")
def _make_newest(nodes: Records, slot: int) -> None:
    node, ring = nodes[slot], len(nodes) - 1
    nodes[node.older].newer, nodes[node.newer].older = node.newer, node.older
    node.older, node.newer = nodes[ring].older, ring
    nodes[node.older].newer = nodes[ring].older = slot


@njit(cache=True, nogil=True)
def _plan(nodes: Records, work: Pass) -> tuple[Ints, Ints, Ints]:
    ancestors, count = work.ancestors, len(work.ancestors)
    parents, sizes = np.empty(count, np.int64), np.ones(count + 1, np.int64)
    past = 0
    for at, slot in enumerate(ancestors):
        node = nodes[slot]
        node.column, past = at, past + node.computed
        parents[at] = count if node.parent == _NONE else nodes[node.parent].column
    for at in range(count - 1, -1, -1):
        sizes[parents[at]] += sizes[at]

    table, next_number = np.empty((5, count), np.int64), np.zeros(count + 1, np.int64)
    next_past, next_new = 0, past
    for at, slot in enumerate(ancestors):
        node, first = nodes[slot], next_number[parents[at]]
        next_number[parents[at]], next_number[at] = first + sizes[at], first + 1
        column = node.column = next_past if node.computed else next_new
        next_past, next_new = next_past + node.computed, next_new + (not node.computed)
        table[0, column], table[1, column], table[4, column] = slot, node.position, node.token
        table[2, column], table[3, column] = first, first + sizes[at] - 1

    edges = np.empty((2, len(work.unscored)), np.int64)
    for at, slot in enumerate(work.unscored):
        edges[0, at], edges[1, at] = nodes[nodes[slot].parent].column, nodes[slot].token
    return table[:4, :past].copy(), table[:, past:].copy(), edges


@njit(cache=True)
def _finish(nodes: Records, sequences: Sequences, work: Pass, log_probs: Floats) -> Float64s:
    for slot in work.ancestors:
        nodes[slot].computed = True
    for at, slot in enumerate(work.unscored):
        nodes[slot].log_prob = log_probs[at]
    sums = np.zeros(len(work.last))
    for at, slot in enumerate(work.last):
        for _ in range(sequences.rows[at].end - sequences.rows[at].start):
            sums[at] += nodes[slot].log_prob
            slot = nodes[slot].parent
    return sums
