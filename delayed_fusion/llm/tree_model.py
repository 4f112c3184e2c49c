"""Any transformers causal LM as one pass over a tree of tokens.

The model's own layers run unchanged. Only attention is replaced, through transformers'
`AttentionInterface`. The torch runtime calls this module, and the ONNX graph is traced from it.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface, PreTrainedModel

ATTENTION = "delayed_fusion_tree"
_PLAIN_NORMS = ("LlamaRMSNorm", "MistralRMSNorm", "Qwen2RMSNorm", "Qwen3RMSNorm")


class TreeAttention:
    """Attention over a token's ancestors, for each layer in turn of one pass."""

    def __init__(self, pool: Tensor | None, layers: int, past: Tensor, new: Tensor) -> None:
        self._pool = pool
        self._rows = past[0] * (2 * layers)
        _, positions, first, last = torch.cat([past, new[:4]], dim=1)
        own_position, own_first = new[1, :, None], new[2, :, None]
        self._ancestor = (first <= own_first) & (own_first <= last)
        self._distance = own_position - positions
        self._masks: dict[tuple[int | None, int], Tensor] = {}
        self.keys_and_values: list[Tensor] = []

    @property
    def windows(self) -> set[int | None]:
        """The sliding windows that the layers have asked for."""
        return {window for window, _ in self._masks}

    def __call__(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        scaling: float | None = None,
        sliding_window: int | None = None,
        softcap: float | None = None,
        **_: Any,
    ) -> Tensor:
        """[1, heads, N, size], 2 x [1, kv_heads, N, size] -> [1, N, heads, size]"""
        _batch, heads, _tokens, size = query.shape
        kv_heads = key.shape[1]
        key, value = self._with_past(key), self._with_past(value)
        # The query heads that share a key head become more rows, so no key is repeated.
        query = query.reshape(1, kv_heads, -1, size)
        mask = self._mask(sliding_window, heads // kv_heads, query.dtype).to(query.device)
        scaling = scaling or size**-0.5
        # In half precision, only the fused kernel keeps the logits in 32 bits.
        if (query.is_cuda or query.dtype != torch.float32) and not softcap:
            mixed = functional.scaled_dot_product_attention(query, key, value, mask, scale=scaling)
        else:
            logits = _cap(query @ key.mT * scaling, softcap)
            mixed = (logits + mask).softmax(dim=-1) @ value
        return mixed.reshape(1, heads, -1, size).transpose(1, 2)

    def _with_past(self, new: Tensor) -> Tensor:
        row = len(self.keys_and_values)
        self.keys_and_values.append(new.to(self._rows.device))  # The layers may be sharded.
        if self._pool is None:
            return new
        past = self._pool.index_select(0, self._rows + row).to(new.device)
        return torch.cat([past.transpose(0, 1)[None], new], dim=2)

    def _mask(self, window: int | None, group: int, dtype: torch.dtype) -> Tensor:
        if (window, group) not in self._masks:
            seen = self._ancestor & (self._distance < window) if window else self._ancestor
            bias = torch.where(seen, 0.0, -torch.inf).to(dtype)
            self._masks[window, group] = bias.repeat(group, 1)
        return self._masks[window, group]


def _attend(
    _module: nn.Module, query: Tensor, key: Tensor, value: Tensor, *_mask: Any, **settings: Any
) -> tuple[Tensor, None]:
    return settings.pop("tree_attention")(query, key, value, **settings), None


AttentionInterface.register(ATTENTION, _attend)


class TreeModel(nn.Module):
    """Takes over `model`, whose attention it switches to the tree's."""

    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__()
        model.set_attn_implementation(ATTENTION)
        if model.device.type == "cuda":
            _fuse_norms(model)
        config = model.config.get_text_config()
        self.body: nn.Module = model.base_model
        self.head: nn.Module = model.get_output_embeddings()
        # Scoring one token takes one row of the head, which stays exact if `head` is quantized.
        self.head_rows = model.get_output_embeddings().weight
        self.head_bias = model.get_output_embeddings().bias
        self.layers: int = config.num_hidden_layers
        self._softcap: float | None = getattr(config, "final_logit_softcapping", None)
        self._scale: float = (getattr(config, "logit_scale", None) or 1.0) / (
            getattr(config, "logits_scaling", None) or 1.0
        )

    def forward(
        self, pool: Tensor, states: Tensor, past: Tensor, new: Tensor, edges: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Run a `Step` against the cache, without writing to it.

        pool:   [slots * 2 * layers, kv_heads, head_size], each slot's keys and values
        states: [slots, hidden + 1], each slot's last hidden state and log-normaliser
        Returns [E] log-probabilities, and the new tokens' rows for `pool`, as
        [N, 2 * layers, kv_heads, head_size], and for `states`.
        """
        attention = TreeAttention(pool, self.layers, past, new)
        hidden = self.hidden_states(attention, new)
        logits = self._adjust(self.head(hidden).to(hidden.device).float())
        # This is logsumexp, through the kernel that runtimes have made fast.
        normaliser = logits[:, :1] - logits.log_softmax(dim=-1)[:, :1]
        new_states = torch.cat([hidden.float(), normaliser], dim=1)

        parents = torch.cat([states.index_select(0, past[0]), new_states]).index_select(0, edges[0])
        chosen = (parents[:, :-1] * self.head_rows.index_select(0, edges[1])).sum(dim=1)
        if self.head_bias is not None:
            chosen = chosen + self.head_bias.index_select(0, edges[1])
        keys_and_values = torch.cat(attention.keys_and_values).permute(2, 0, 1, 3)
        return self._adjust(chosen) - parents[:, -1], keys_and_values, new_states

    def hidden_states(self, attention: TreeAttention, new: Tensor) -> Tensor:
        """[N, hidden]"""
        output = self.body(
            input_ids=new[4:5], position_ids=new[1:2], use_cache=False, tree_attention=attention
        )
        hidden: Tensor = output.last_hidden_state[0].to(new.device)
        return hidden

    def _adjust(self, logits: Tensor) -> Tensor:
        return _cap(logits if self._scale == 1 else logits * self._scale, self._softcap)


def _fuse_norms(module: nn.Module) -> None:
    """Llama's norm is seven kernels, and at our sizes a kernel costs the same whatever it does."""
    for name, child in module.named_children():
        if type(child).__name__ in _PLAIN_NORMS:
            settings: Any = child
            fused = nn.RMSNorm(len(settings.weight), settings.variance_epsilon)
            fused.weight = settings.weight
            setattr(module, name, fused)
        else:
            _fuse_norms(child)


def _cap(logits: Tensor, limit: float | None) -> Tensor:
    return (logits / limit).tanh() * limit if limit else logits
