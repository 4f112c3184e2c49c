"""NVIDIA's Parakeet CTC models (FastConformer)."""

from typing import Any

import torch
from torch import Tensor, nn

from delayed_fusion.acoustic.extractors import Extractor
from delayed_fusion.acoustic.families.family import (
    DepthwiseConvolution,
    Family,
    attend,
    conv_as_linear,
    halved,
    linear,
)
from delayed_fusion.acoustic.spectra import divide, valid_mask
from delayed_fusion.options import MAX_WINDOW_SECONDS, SAMPLE_RATE


class Parakeet(Family):
    masks_padding = True
    scales_by_window = True

    def __init__(self, model: Any, extractor: Extractor) -> None:
        encoder = model.encoder
        super().__init__(extractor.row_samples * encoder.config.subsampling_factor)
        # The longest window, and its padding.
        reach = (MAX_WINDOW_SECONDS + 1) * SAMPLE_RATE // self.frame_samples + 2
        offsets = encoder.encode_positions(model.ctc_head.weight.new_zeros(1, reach, 1))[0]
        self.subsampling = encoder.subsampling.layers
        self.projection = encoder.subsampling.linear
        self.input_scale = encoder.input_scale
        self.blocks = nn.ModuleList(_Block(block, offsets) for block in encoder.layers)
        self.head = conv_as_linear(model.ctc_head)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        x = features[:, None]
        for layer in self.subsampling:
            if isinstance(layer, nn.Conv2d) and layer.stride[0] > 1:
                # Only a strided kernel reaches past the last valid row.
                x = x * valid_mask(x, lengths, axis=2)[:, None, :, None]
                lengths = divide(lengths - 1, layer.stride[0]) + 1
            x = layer(x)
        x = self.projection(x.transpose(1, 2).flatten(2)) * self.input_scale
        valid = valid_mask(x, lengths)
        key_bias = (valid[:, None, None] - 1) * 1e4
        for block in self.blocks:
            x = block(x, valid[..., None], key_bias)
        return self.head(x), lengths


class _Block(nn.Module):
    """A Conformer block with its constants folded, and its position keys computed beforehand."""

    def __init__(self, block: Any, offsets: Tensor) -> None:
        super().__init__()
        attention, conv = block.self_attn, block.conv
        self.heads, self.head_size = attention.bias_u.shape
        query, scaling = attention.q_proj, attention.scaling
        query_bias = attention.bias_u.flatten() + (0 if query.bias is None else query.bias)
        self.query = linear(query.weight * scaling, query_bias * scaling)
        self.key, self.value = attention.k_proj, attention.v_proj
        self.position_bias = nn.Buffer((attention.bias_v - attention.bias_u)[:, None] * scaling)
        keys = attention.relative_k_proj(offsets).unflatten(1, (self.heads, -1)).transpose(0, 1)
        self.position_keys = nn.Buffer(keys.half().contiguous())
        self.attention_out = attention.o_proj

        self.conv_in = conv_as_linear(conv.pointwise_conv1)
        self.depthwise = DepthwiseConvolution(conv.depthwise_conv, conv.norm)
        self.activation = conv.activation
        self.conv_out = conv_as_linear(conv.pointwise_conv2)

        self.first = nn.Sequential(block.norm_feed_forward1, halved(block.feed_forward1))
        self.second = nn.Sequential(block.norm_feed_forward2, halved(block.feed_forward2))
        self.attention_norm, self.conv_norm = block.norm_self_att, block.norm_conv
        self.out_norm: nn.LayerNorm = block.norm_out

    def forward(self, x: Tensor, valid: Tensor, key_bias: Tensor) -> Tensor:
        x = x + self.first(x)
        x = x + self.attention_out(self._attend(self.attention_norm(x), key_bias))
        x = x + self.conv_out(self._convolve(self.conv_norm(x), valid))
        return self.out_norm.forward(x + self.second(x))

    def _attend(self, x: Tensor, key_bias: Tensor) -> Tensor:
        batch, frames, _ = x.shape
        query, key, value = (
            layer(x).view(batch, frames, self.heads, self.head_size).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        # Row r of the table is for the offset `centre - r`. This takes frames - 1 to -frames.
        centre = self.position_keys.shape[1] // 2
        rows = torch.arange(centre - frames + 1, centre + frames + 1, device=x.device)
        offsets = self.position_keys.index_select(1, rows).to(x.dtype)
        by_offset = (query + self.position_bias) @ offsets.mT
        steps = torch.arange(frames, device=x.device)
        columns = (steps - steps[:, None] + frames - 1).expand(batch, self.heads, -1, -1)
        mixed = attend(query, key, value, by_offset.gather(3, columns) + key_bias)
        return mixed.transpose(1, 2).flatten(2)

    def _convolve(self, x: Tensor, valid: Tensor) -> Tensor:
        gated = nn.functional.glu(self.conv_in(x))
        activated: Tensor = self.activation(self.depthwise(gated * valid))
        return activated
