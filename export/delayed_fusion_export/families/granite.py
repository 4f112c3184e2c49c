"""IBM's Granite Speech 5 CTC models: a Conformer that attends within blocks of frames."""

from typing import Any

import torch
from torch import Tensor, nn

from delayed_fusion.acoustic.features import Features
from delayed_fusion_export.families.family import (
    DepthwiseConvolution,
    Family,
    halved,
    linear,
    valid_mask,
)
from delayed_fusion_export.quantize import WindowInt8Linear


class Granite(Family):
    int8_linear = WindowInt8Linear
    pad_rows = 100
    traced_seconds = 24

    def __init__(self, model: Any, features: Features) -> None:
        encoder = model.encoder
        super().__init__(features.row_samples * 2 ** len(encoder.config.subsample_layers))
        self.projection = encoder.input_linear
        self.blocks = nn.ModuleList(map(_Block, encoder.layers))
        self.middle_head, self.from_labels = encoder.out, encoder.out_mid
        self.head = model.ctc_head

    def logits(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        x = self.projection(features * valid_mask(features, lengths)[..., None])
        for depth, block in enumerate(self.blocks, 1):
            x, lengths = block(x, lengths)
            if depth == len(self.blocks) // 2:  # The later blocks see a first guess at the labels.
                x = x + self.from_labels(self.middle_head(x).softmax(dim=-1))
        return self.head(x), lengths


class _Block(nn.Module):
    """A Conformer block with its constants folded. With a stride, it halves the frame rate."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        conv = block.conv
        self.first = nn.Sequential(block.norm_feed_forward1, halved(block.feed_forward1))
        self.second = nn.Sequential(block.norm_feed_forward2, halved(block.feed_forward2))
        self.attention_norm, self.attention = block.norm_self_att, _Attention(block.self_attn)
        self.conv_in = nn.Sequential(block.norm_conv, conv.pointwise_lin1, nn.GLU())
        self.depthwise = DepthwiseConvolution(conv.depthwise_conv, conv.norm)
        self.conv_out = nn.Sequential(nn.SiLU(), conv.pointwise_lin2)
        self.out_norm = block.norm_out

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        x = x + self.first(x)
        x = x + self.attention(self.attention_norm(x), lengths)
        convolved = self.depthwise(self.conv_in(x) * valid_mask(x, lengths)[..., None])
        if self.depthwise.stride > 1:  # An odd last frame is dropped.
            kept, lengths = torch.arange(x.shape[1] // 2), lengths // 2
            x = (x.index_select(1, 2 * kept) + x.index_select(1, 2 * kept + 1)) / 2
            convolved = convolved.index_select(1, kept)
        x = x + self.conv_out(convolved)
        return self.out_norm(x + self.second(x)), lengths


class _Attention(nn.Module):
    """Within blocks of `size` frames, with a learned key for each distance (Shaw et al.)."""

    def __init__(self, attention: Any) -> None:
        super().__init__()
        self.size, self.heads = attention.context_size, attention.config.num_attention_heads
        self.query = linear(attention.q_proj.weight * attention.scaling, None)
        self.key, self.value, self.out = attention.k_proj, attention.v_proj, attention.o_proj
        # Column c is for a key that lies c - (size - 1) frames after its query.
        distances = self.size - 1 - torch.arange(2 * self.size)
        keys = attention.rel_pos_emb(distances + attention.config.max_position_embeddings)
        self.position_keys = nn.Buffer(keys.T.contiguous())

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        (batch, frames, _), size = x.shape, self.size
        # Only what follows the projections is padded to whole blocks, with masked copies.
        places = torch.arange((frames + size - 1) // size * size)
        rows = torch.where(places < frames, places, 0)
        query, key, value = (
            layer(x)
            .index_select(1, rows)
            .reshape(-1, size, self.heads, len(self.position_keys))
            .transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        # Read in rows that are one shorter, each query's distances line up with its keys.
        by_distance = (query @ self.position_keys).flatten(2)[..., size - 1 : -1]
        by_key = by_distance.unflatten(2, (size, 2 * size - 1))[..., :size]
        key_bias = ((places < lengths[:, None]).to(x.dtype) - 1).reshape(-1, 1, 1, size) * 1e4
        mixed = (query @ key.mT + by_key + key_bias).softmax(dim=-1) @ value
        mixed = mixed.transpose(1, 2).reshape(batch, -1, self.heads * len(self.position_keys))
        output: Tensor = self.out(mixed.index_select(1, torch.arange(frames)))
        return output
