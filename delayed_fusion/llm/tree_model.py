"""Any transformers causal LM as one pass over a tree of tokens.

The model's own layers run unchanged. Only attention is replaced, through transformers'
`AttentionInterface`. The torch runtime calls this module, and the ONNX graph is traced from it.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, PreTrainedModel

from delayed_fusion.llm.tree_attention import TiledAttention, TreeAttention, cap

Attention = TreeAttention | TiledAttention
ATTENTION = "delayed_fusion_tree"
_PLAIN_NORMS = ("LlamaRMSNorm", "MistralRMSNorm", "Qwen2RMSNorm", "Qwen3RMSNorm")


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
        new_states = self.states(attention, new)
        parents = torch.cat([states.index_select(0, past[0]), new_states]).index_select(0, edges[0])
        keys_and_values = torch.cat(attention.keys_and_values).permute(2, 0, 1, 3)
        return self.log_probs(parents, edges[1]), keys_and_values, new_states

    def states(self, attention: Attention, new: Tensor) -> Tensor:
        """[N, hidden + 1]: each new token's last hidden state, and its log-normaliser."""
        hidden = self.hidden_states(attention, new)
        logits = self._adjust(self.head(hidden).to(hidden.device))
        # This is logsumexp, through the kernel that runtimes have made fast.
        normaliser = logits[:, :1] - logits.log_softmax(dim=-1, dtype=torch.float32)[:, :1]
        return torch.cat([hidden.float(), normaliser], dim=1)

    def log_probs(self, states: Tensor, tokens: Tensor) -> Tensor:
        """Of each token, after the token whose row of `states` stands beside it."""
        chosen = (states[:, :-1] * self.head_rows.index_select(0, tokens)).sum(dim=1)
        if self.head_bias is not None:
            chosen = chosen + self.head_bias.index_select(0, tokens)
        return self._adjust(chosen) - states[:, -1]

    def hidden_states(self, attention: Attention, new: Tensor) -> Tensor:
        """[N, hidden]"""
        output = self.body(
            input_ids=new[4:5], position_ids=new[1:2], use_cache=False, tree_attention=attention
        )
        hidden: Tensor = output.last_hidden_state[0].to(new.device)
        return hidden

    def _adjust(self, logits: Tensor) -> Tensor:
        if self._scale == 1 and not self._softcap:
            return logits
        return cap(logits.float() * self._scale, self._softcap)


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
