"""Whisper's encoder and one step of its decoder, rearranged to be traced into ONNX."""

from typing import Any

import torch
from torch import Tensor, nn

from delayed_fusion.acoustic.families.family import linear

# The labels that each hypothesis proposes, beside the end.
PROPOSALS = 128


class WhisperEncoder(nn.Module):
    def __init__(self, encoder: Any) -> None:
        super().__init__()
        self.stock = encoder

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """[batch, segments, rows, bands] -> [batch, segments, frames, width]. `lengths` pass."""
        stock, gelu = self.stock, nn.functional.gelu
        x = gelu(stock.conv2(gelu(stock.conv1(features.flatten(0, 1).mT)))).mT
        x = x + stock.embed_positions.weight[: x.shape[1]]
        for layer in stock.layers:
            own, normed = layer.self_attn, layer.self_attn_layer_norm(x)
            # This operator never holds the 1500 x 1500 weights of a head at once.
            heard = torch.onnx.ops.symbolic(
                "com.microsoft::MultiHeadAttention",
                [own.q_proj(normed), own.k_proj(normed), own.v_proj(normed)],
                {"num_heads": own.num_heads},
                dtype=x.dtype,
                shape=x.shape,
                version=1,
            )
            x = _feed_forward(layer, x + own.out_proj(heard))
        return stock.layer_norm(x).unflatten(0, features.shape[:2]), lengths.clone()


class WhisperStep(nn.Module):
    """Reads and writes only `tokens`, of which the first is the end. The prompt follows them."""

    def __init__(self, model: Any, tokens: list[int], prompt: list[int]) -> None:
        super().__init__()
        decoder = model.model.decoder
        self.embeddings = nn.Buffer(decoder.embed_tokens.weight[tokens + prompt])
        self.positions = nn.Buffer(decoder.embed_positions.weight.detach())
        self.layers = nn.ModuleList(map(_DecoderLayer, decoder.layers))
        self.norm = decoder.layer_norm
        self.head = linear(model.proj_out.weight[tokens], None)
        self.proposals = min(PROPOSALS, len(tokens) - 1)

    def forward(
        self, labels: Tensor, mask: Tensor, pool: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """[new], [new, slots + new], [slots, 2 * layers, width], [frames, width]

        Returns the proposed labels, their log-probabilities, and the new rows for the pool.
        """
        x = self.embeddings[labels] + self.positions[mask.sum(dim=1) - 1]
        bias, rows = torch.where(mask, 0.0, -1e30), []
        for index, layer in enumerate(self.layers):
            x, keys, values = layer(x, bias, pool[:, 2 * index], pool[:, 2 * index + 1], memory)
            rows += [keys, values]
        log_probs = self.head(self.norm(x)).log_softmax(dim=-1)
        best, proposed = log_probs[:, 1:].topk(self.proposals)
        return (
            nn.functional.pad(proposed + 1, (1, 0)),
            torch.cat([log_probs[:, :1], best], dim=1),
            torch.stack(rows, dim=1),
        )


class _DecoderLayer(nn.Module):
    """Its cross-attention projects the few queries, and not the memory's many frames.

    So there are no keys and values of the memory to compute, keep or send, and every layer reads
    the same small matrix.
    """

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.stock, cross = layer, layer.encoder_attn
        self.heads, self.scale = cross.num_heads, cross.head_dim**-0.5
        by_head = self.heads, cross.head_dim, -1
        self.to_memory = nn.Buffer(cross.k_proj.weight.view(by_head) * self.scale)
        self.from_memory = nn.Buffer(cross.v_proj.weight.view(by_head).mT.contiguous())
        self.value_bias = nn.Buffer(cross.v_proj.bias.detach())

    def forward(
        self, x: Tensor, bias: Tensor, past_keys: Tensor, past_values: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        stock, own, cross = self.stock, self.stock.self_attn, self.stock.encoder_attn
        normed = stock.self_attn_layer_norm(x)
        keys, values = own.k_proj(normed), own.v_proj(normed)
        scores = self._split(own.q_proj(normed)) @ self._split(torch.cat([past_keys, keys])).mT
        weights = (scores * self.scale + bias).softmax(dim=-1)
        x = x + own.out_proj(_join(weights @ self._split(torch.cat([past_values, values]))))

        queries = self._split(cross.q_proj(stock.encoder_attn_layer_norm(x))) @ self.to_memory
        heard = (queries.flatten(0, 1) @ memory.T).softmax(dim=-1) @ memory
        heard = heard.unflatten(0, (self.heads, -1)) @ self.from_memory
        x = x + cross.out_proj(_join(heard) + self.value_bias)
        return _feed_forward(stock, x), keys, values

    def _split(self, x: Tensor) -> Tensor:
        """[rows, width] -> [heads, rows, width / heads]"""
        return torch.unflatten(x, 1, (self.heads, -1)).transpose(0, 1)


def _join(heads: Tensor) -> Tensor:
    return heads.transpose(0, 1).flatten(1)


def _feed_forward(layer: Any, x: Tensor) -> Tensor:
    output: Tensor = x + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(x))))
    return output
