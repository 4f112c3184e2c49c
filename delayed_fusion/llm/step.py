"""One forward pass over a tree of tokens, as tables of integers."""

from typing import NamedTuple

import numpy as np
from numba import njit

from delayed_fusion.arrays import Ints

TILE_QUERIES = 32


class Step(NamedTuple):
    """Each field is a table with one row for each line below.

    Tokens are numbered depth first, so a token sees the keys whose `first` to `last` range
    holds its own `first`: its ancestors and itself.

    past:  [4, P] slot, position, first, last    cached tokens that new ones attend to
    new:   [5, N] slot, position, first, last, token
    edges: [2, E] parent (an index into past + new), token to score after it
    """

    past: Ints
    new: Ints
    edges: Ints


class Tiles(NamedTuple):
    """A step's new tokens in groups, each with only the keys that its own tokens see.

    So attention costs the same for each stream, however many share the pass.

    keys:    [4, tiles, width] slot, position, first, last
    queries: [tiles, TILE_QUERIES] an index into new
    places:  [N] where each new token is among all the queries
    """

    keys: Ints
    queries: Ints
    places: Ints


def padding(scratch_slot: int) -> Ints:
    """A column of `new`, or of any table of keys. No token sees it, and it writes to no cache."""
    return np.array([scratch_slot, 0, -1, -1, 0], np.int64)


def widen(table: Ints, size: int, column: Ints) -> Ints:
    """`table` with copies of `column` after its own, up to `size` along its second axis."""
    wide = np.empty((len(table), size, *table.shape[2:]), np.int64)
    wide.T[:] = column[: len(table)]
    wide[:, : table.shape[1]] = table
    return wide


def tile(step: Step, width: int, scratch_slot: int) -> Tiles:
    """`width` must hold the longest sequence."""
    tokens = np.concatenate([step.past, step.new[:4], padding(scratch_slot)[:4, None]], axis=1)
    keys, queries, places = _tile(tokens[:, :-1].copy(), step.past.shape[1], width)
    return Tiles(tokens[:, keys], queries, places)


@njit(cache=True)
def _tile(tokens: Ints, past: int, width: int) -> tuple[Ints, Ints, Ints]:
    """Fills tiles in depth-first order, where neighbours share most ancestors. -1 is no key."""
    new, positions = tokens.shape[1] - past, tokens[1]
    keys, queries = np.empty((max(new, 1), width), np.int64), np.zeros(new * TILE_QUERIES, np.int64)
    places, path = np.empty(new, np.int64), np.empty(width, np.int64)
    tiles, key_count, query_count = 0, 0, TILE_QUERIES
    known = 0  # This many tokens at the start of `path` are among the tile's keys.
    for token in np.argsort(tokens[2]):
        depth = positions[token]
        known = min(known, depth)
        if token < past and depth >= width:
            continue
        path[depth] = token
        if token < past:
            continue
        if query_count == TILE_QUERIES or key_count + depth + 1 - known > width:
            keys[tiles] = -1
            tiles, key_count, query_count, known = tiles + 1, 0, 0, 0
        keys[tiles - 1, key_count : key_count + depth + 1 - known] = path[known : depth + 1]
        key_count, known = key_count + depth + 1 - known, depth + 1
        places[token - past] = (tiles - 1) * TILE_QUERIES + query_count
        queries[places[token - past]] = token - past
        query_count += 1
    return keys[:tiles], queries[: tiles * TILE_QUERIES].reshape(tiles, TILE_QUERIES), places
