"""Attention over each token's ancestors. An object serves each layer in turn of one pass."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


class TreeAttention:
    """All new tokens against all keys, which suits a small pass and traces to a simple graph.

    It only reads `pool`, and leaves the new tokens' `keys_and_values` for its caller to store.
    """

    def __init__(self, pool: Tensor | None, layers: int, past: Tensor, new: Tensor) -> None:
        self._pool = pool
        self._rows = past[0] * (2 * layers)
        self._masks = _Masks(new[:, None], torch.cat([past, new[:4]], dim=1)[:, None])
        self.keys_and_values: list[Tensor] = []

    @property
    def windows(self) -> set[int | None]:
        """The sliding windows that the layers have asked for."""
        return {window for window, _ in self._masks.made}

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, **settings: Any) -> Tensor:
        """[1, heads, N, size], 2 x [1, kv_heads, N, size] -> [1, N, heads, size]"""
        key, value = self._with_past(key), self._with_past(value)
        return _attend(query, key, value, self._masks, **settings).transpose(1, 2)

    def _with_past(self, new: Tensor) -> Tensor:
        row = len(self.keys_and_values)
        self.keys_and_values.append(new)
        if self._pool is None:
            return new
        past = self._pool.index_select(0, self._rows + row)
        return torch.cat([past.transpose(0, 1)[None], new], dim=2)


class TiledAttention:
    """Each tile of `Tiles` against its own keys. It writes the new keys and values to `pool`.

    pool: [layers, slots, 2, kv_heads, size]. The layers themselves may be on other devices.
    """

    def __init__(
        self, pool: Tensor, new: Tensor, keys: Tensor, queries: Tensor, places: Tensor
    ) -> None:
        self._layers = iter(pool)
        self._new_slots, self._key_slots, self._queries = new[0], keys[0], queries
        self._tile, self._row = places // queries.shape[1], places % queries.shape[1]
        self._masks = _Masks(new[:, queries], keys)

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, **settings: Any) -> Tensor:
        """[1, heads, N, size], 2 x [1, kv_heads, N, size] -> [1, N, heads, size]"""
        cache, device = next(self._layers), query.device
        new = torch.stack([key[0].transpose(0, 1), value[0].transpose(0, 1)], dim=1)
        # A masked key still reaches the sum as 0 * NaN, so an overflow must not get into the pool.
        cache[self._new_slots] = new.nan_to_num(0.0, 0.0, 0.0).to(cache.device)
        seen = cache.index_select(0, self._key_slots.flatten()).unflatten(0, self._key_slots.shape)
        key, value = seen.permute(2, 0, 3, 1, 4)
        query = query[0].to(cache.device)[:, self._queries].transpose(0, 1)
        mixed = _attend(query, key, value, self._masks, **settings)
        return mixed[self._tile, :, self._row][None].to(device)


class _Masks:
    """From tables of queries and of keys, each [slot, position, first, last][tiles, count]."""

    def __init__(self, queries: Tensor, keys: Tensor) -> None:
        _, positions, first, last = keys[:, :, None]
        own_position, own_first = queries[1, :, :, None], queries[2, :, :, None]
        self._ancestor = (first <= own_first) & (own_first <= last)
        self._distance = own_position - positions
        self.made: dict[tuple[int | None, int], Tensor] = {}

    def bias(self, window: int | None, group: int, dtype: torch.dtype) -> Tensor:
        """[tiles, 1, group * queries, keys]"""
        if (window, group) not in self.made:
            seen = self._ancestor & (self._distance < window) if window else self._ancestor
            bias = torch.where(seen, 0.0, -torch.inf).to(dtype)
            self.made[window, group] = bias.repeat(1, group, 1)[:, None]
        return self.made[window, group]


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    masks: _Masks,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **_: Any,
) -> Tensor:
    """[tiles, heads, queries, size], 2 x [tiles, kv_heads, keys, size] -> as `query`"""
    (tiles, heads, _queries, size), kv_heads = query.shape, key.shape[1]
    # The query heads that share a key head become more rows, so no key is repeated.
    query = query.reshape(tiles, kv_heads, -1, size)
    mask = masks.bias(sliding_window, heads // kv_heads, query.dtype).to(query.device)
    scaling = scaling or size**-0.5
    # In half precision, only the fused kernel keeps the logits in 32 bits.
    if (query.is_cuda or query.dtype != torch.float32) and not softcap:
        mixed = functional.scaled_dot_product_attention(query, key, value, mask, scale=scaling)
    else:
        mixed = (cap(query @ key.mT * scaling, softcap) + mask).softmax(dim=-1) @ value
    return mixed.reshape(tiles, heads, -1, size)


def cap(logits: Tensor, limit: float | None) -> Tensor:
    return (logits / limit).tanh() * limit if limit else logits
