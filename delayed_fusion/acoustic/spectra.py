"""Log-mel features in torch, so that they are part of the graph and cost the host nothing.

Each module takes a padded batch, and no window's features depend on its padding.
"""

from typing import Any

import torch
from torch import Tensor, nn


class Spectrum(nn.Module):
    """The energy in mel bands, of frames that are centred on each hop."""

    def __init__(self, window: Tensor, fft_samples: int, hop_samples: int, filters: Any) -> None:
        """`filters` is [bands, bins]."""
        super().__init__()
        self.hop_samples, self.margin = hop_samples, len(window) // 2
        self.hops_a_frame = -(-len(window) // hop_samples)
        # A product with the Fourier basis, since ONNX's own transform is not in every runtime.
        bins, taps = torch.arange(fft_samples // 2 + 1), torch.arange(len(window))
        angles = (taps[:, None] * bins).double() * (2 * torch.pi / fft_samples)
        basis = (torch.cat([angles.cos(), angles.sin()], dim=1) * window[:, None]).float()
        unused = self.hops_a_frame * hop_samples - len(window)
        self.basis = nn.Buffer(nn.functional.pad(basis, (0, 0, 0, unused)))
        self.filters = nn.Buffer(torch.as_tensor(filters, dtype=torch.float32).T.repeat(2, 1))

    def positions(self, hops: int, device: torch.device) -> Tensor:
        """The samples that this many hops read. Some lie before the first, or after the last."""
        count = (hops + self.hops_a_frame - 1) * self.hop_samples
        return torch.arange(count, device=device) - self.margin

    def energy(self, samples: Tensor, hops: int) -> Tensor:
        """[batch, positions] -> [batch, hops, bands]"""
        rows = samples.reshape(samples.shape[0], hops + self.hops_a_frame - 1, self.hop_samples)
        frames = torch.cat([rows.narrow(1, i, hops) for i in range(self.hops_a_frame)], dim=2)
        parts = frames @ self.basis
        return (parts * parts) @ self.filters


class NormalisedMel(nn.Module):
    """NeMo's features: each band is normalised over the window."""

    def __init__(self, spectrum: Spectrum, preemphasis: float) -> None:
        super().__init__()
        self.spectrum, self.preemphasis = spectrum, preemphasis
        self.row_samples = spectrum.hop_samples

    def forward(self, samples: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """[batch, samples], [batch] -> [batch, rows, bands], [batch]"""
        hops, rows = samples.shape[1] // self.row_samples, divide(lengths, self.row_samples)
        at = self.spectrum.positions(hops, samples.device)
        before = self.spectrum.margin + 1
        padded = nn.functional.pad(samples, (before, at.shape[0] - samples.shape[1] - before + 1))
        emphasized = padded[:, 1:] - self.preemphasis * padded[:, :-1]
        emphasized = torch.where(at < lengths[:, None], emphasized, 0)
        bands = (self.spectrum.energy(emphasized, hops) + 2**-24).log()
        valid, count = valid_mask(bands, rows)[..., None], rows[:, None, None].to(bands.dtype)
        centred = (bands - (bands * valid).sum(dim=1, keepdim=True) / count) * valid
        spread = ((centred * centred).sum(dim=1, keepdim=True) / (count - 1)).sqrt()
        return centred / (spread + 1e-5), rows


class DeltaMel(nn.Module):
    """Granite's features: `decades` below the loudest, with deltas, and two hops to a row."""

    def __init__(self, spectrum: Spectrum, decades: float) -> None:
        super().__init__()
        self.spectrum, self.decades = spectrum, decades
        self.row_samples = 2 * spectrum.hop_samples

    def forward(self, samples: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """[batch, samples], [batch] -> [batch, rows, 4 * bands], [batch]"""
        hop, device, lengths = self.spectrum.hop_samples, samples.device, lengths[:, None]
        most_rows = (samples.shape[1] + hop) // self.row_samples
        rows = divide(lengths + hop, self.row_samples)
        # The audio is filled with zeros up to the last hop's centre, and reflected at both ends.
        last = torch.maximum(lengths - 1, (2 * rows - 1) * hop)
        at = self.spectrum.positions(2 * most_rows, device).abs()
        at = torch.minimum(at, 2 * last - at).clamp(min=0)
        heard = torch.where(at < lengths, samples.gather(1, torch.minimum(at, lengths - 1)), 0)
        bands = self.spectrum.energy(heard, 2 * most_rows).clamp(min=1e-10).log10()
        # With the first and last hop repeated, and the last one in place of all padding.
        hops = torch.minimum((torch.arange(2 * most_rows + 2, device=device) - 1), 2 * rows - 1)
        bands = bands.gather(1, hops.clamp(min=0)[..., None].expand(-1, -1, bands.shape[2]))
        bands = torch.maximum(bands, bands.amax(dim=(1, 2), keepdim=True) - self.decades) / 4 + 1
        features = torch.cat([bands[:, 1:-1], (bands[:, 2:] - bands[:, :-2]) / 2], dim=2)
        return features.reshape(samples.shape[0], most_rows, 2 * features.shape[2]), rows[:, 0]


def valid_mask(x: Tensor, lengths: Tensor, axis: int = 1) -> Tensor:
    """[batch, frames]: 1 for a frame of `x`, and 0 for padding."""
    return (torch.arange(x.shape[axis], device=x.device) < lengths[:, None]).to(x.dtype)


def divide(counts: Tensor, divisor: int) -> Tensor:
    """`//` for counts. That operator traces to a comparison that TensorRT does not promise."""
    return torch.div(counts, divisor, rounding_mode="trunc")
