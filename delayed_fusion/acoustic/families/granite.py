"""IBM's Granite Speech 5 CTC models: a Conformer that attends within blocks of frames."""

from typing import Any

import torch
from torch import Tensor, nn

from delayed_fusion.acoustic.extractors import Extractor
from delayed_fusion.acoustic.families.family import (
    DepthwiseConvolution,
    Family,
    attend,
    halved,
    linear,
)
from delayed_fusion.acoustic.spectra import divide, valid_mask

# Fused attention kernels want rows of a multiple of this many values.
_ALIGNMENT = 8


class Granite(Family):
    masks_padding = True
    scales_by_window = True
    traced_seconds = 24

    def __init__(self, model: Any, extractor: Extractor) -> None:
        encoder = model.encoder
        super().__init__(extractor.row_samples * 2 ** len(encoder.config.subsample_layers))
        self.projection = encoder.input_linear
        self.blocks = nn.ModuleList(map(_Block, encoder.layers))
        self.middle_head, self.from_labels = encoder.out, encoder.out_mid
        self.head = model.ctc_head

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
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
            kept, lengths = torch.arange(x.shape[1] // 2, device=x.device), divide(lengths, 2)
            x = (x.index_select(1, 2 * kept) + x.index_select(1, 2 * kept + 1)) / 2
            convolved = convolved.index_select(1, kept)
        x = x + self.conv_out(convolved)
        return self.out_norm(x + self.second(x)), lengths


class _Attention(nn.Module):
    """Within blocks of `size` frames, with a learned key for each distance (Shaw et al.)."""

    def __init__(self, attention: Any) -> None:
        super().__init__()
        self.size, self.heads = attention.context_size, attention.config.num_attention_heads
        weights = attention.q_proj.weight * attention.scaling, attention.k_proj.weight
        self.inward = linear(torch.cat([*weights, attention.v_proj.weight]), None)
        self.out = attention.o_proj
        # Column c is for a key that lies c - (size - 1) frames after its query.
        distances = self.size - 1 - torch.arange(2 * self.size, device=weights[0].device)
        keys = attention.rel_pos_emb(distances + attention.config.max_position_embeddings)
        self.position_keys = nn.Buffer(keys.T.contiguous())

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        (batch, frames, _), head_size = x.shape, len(self.position_keys)
        # A short window is one small block. Only what follows the projection is padded to blocks.
        size = torch.sym_min(self.size, (frames + _ALIGNMENT - 1) // _ALIGNMENT * _ALIGNMENT)
        blocks = (frames + size - 1) // size
        padded = nn.functional.pad(self.inward(x), (0, 0, 0, blocks * size - frames))
        parts = padded.reshape(batch * blocks, size, 3, self.heads, head_size)
        query, key, value = parts.permute(2, 0, 3, 1, 4).unbind()
        key_bias = (valid_mask(padded, lengths) - 1).reshape(batch * blocks, 1, 1, size) * 1e4
        mixed = attend(query, key, value, self._position_bias(query, size) + key_bias)
        mixed = mixed.transpose(1, 2).reshape(batch, blocks * size, self.heads * head_size)
        output: Tensor = self.out(nn.functional.pad(mixed, (0, 0, 0, frames - blocks * size)))
        return output

    def _position_bias(self, query: Tensor, size: int) -> Tensor:
        """[blocks, heads, size, head_size] -> [blocks, heads, size, size]"""
        steps = torch.arange(size, device=query.device)
        near = torch.arange(2 * size, device=query.device) + self.size - size
        by_distance = query.transpose(1, 2) @ self.position_keys.index_select(1, near)
        columns = (steps - steps[:, None] + size - 1).expand(*query.shape[:2], -1, -1)
        return by_distance.transpose(1, 2).gather(3, columns)
