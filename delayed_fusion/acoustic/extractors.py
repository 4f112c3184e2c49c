"""Our features for each of transformers' feature extractors, with the original to check."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from torch import Tensor
from transformers.audio_utils import mel_filter_bank

from delayed_fusion.acoustic.features import Features, KaldiMel, Waveform
from delayed_fusion.acoustic.spectra import DeltaMel, NormalisedMel, Spectrum
from delayed_fusion.arrays import Floats
from delayed_fusion.hub import locate
from delayed_fusion.options import SAMPLE_RATE

Settings = dict[str, Any]


class Extractor(NamedTuple):
    """The host makes `features` of samples, and the graph `spectra` of those, if it has any.

    `stock_inputs` makes the keyword arguments of the stock model from samples.
    """

    features: Features
    stock_inputs: Callable[[Floats], Mapping[str, Tensor]]
    spectra: DeltaMel | NormalisedMel | None = None

    @property
    def row_samples(self) -> int:
        """The samples for each row that the model itself takes."""
        return (self.spectra or self.features).row_samples


def load_extractor(source: str) -> Extractor:
    """It needs only the checkpoint's small files."""
    settings = extractor_settings(source)
    if (rate := settings.get("sampling_rate", SAMPLE_RATE)) != SAMPLE_RATE:
        raise ValueError(f"it takes {rate} Hz audio, not {SAMPLE_RATE} Hz")
    # The first wav2vec2 checkpoints do not name theirs.
    if (kind := settings.get("feature_extractor_type", "Wav2Vec2FeatureExtractor")) not in _KINDS:
        raise ValueError(f"it takes the features of {kind}; known: {', '.join(_KINDS)}")
    return _KINDS[kind](settings)


def extractor_settings(source: str) -> Settings:
    name, revision = locate(source)
    mixin = transformers.FeatureExtractionMixin
    return mixin.get_feature_extractor_dict(name, revision=revision)[0]


def triangles(bank: Any) -> list[tuple[int, list[float]]]:
    """[filters, bins] -> each filter's first bin and its weights."""
    return [(int(np.argmax(row > 0)), np.trim_zeros(row).tolist()) for row in np.asarray(bank)]


def _with_stock(features: Features, stock: Any) -> Extractor:
    return Extractor(features, partial(stock, sampling_rate=SAMPLE_RATE, return_tensors="pt"))


def _waveform(settings: Settings) -> Extractor:
    stock: Any = transformers.Wav2Vec2FeatureExtractor.from_dict(settings)
    return _with_stock(Waveform(normalize=stock.do_normalize), stock)


def _parakeet(settings: Settings) -> Extractor:
    stock: Any = transformers.ParakeetFeatureExtractor.from_dict(settings)
    window = torch.hann_window(stock.win_length, periodic=False)
    spectrum = Spectrum(window, stock.n_fft, stock.hop_length, stock.mel_filters)
    spectra = NormalisedMel(spectrum, stock.preemphasis or 0.0)
    return _with_stock(Waveform(normalize=False), stock)._replace(spectra=spectra)


def _seamless(settings: Settings) -> Extractor:
    stock: Any = transformers.SeamlessM4TFeatureExtractor.from_dict(settings)
    filters = triangles(stock.mel_filters.T)
    features = KaldiMel(fft_samples=512, hop_samples=160, stacked=stock.stride, filters=filters)
    # By default it may add half a row of padding.
    return _with_stock(features, partial(stock, pad_to_multiple_of=None))


def granite_extractor(settings: Settings) -> Extractor:
    """The original needs torchaudio, so the stock model is checked on our features."""
    if settings["delta_win_length"] != 3:
        raise ValueError("its deltas are not over three frames")
    bins, bands = settings["n_fft"] // 2 + 1, settings["num_mel_bins"]
    bank = mel_filter_bank(bins, bands, 0, SAMPLE_RATE / 2, SAMPLE_RATE, mel_scale="htk")
    window = torch.hann_window(settings["win_length"])
    spectrum = Spectrum(window, settings["n_fft"], settings["hop_length"], bank.T)
    spectra = DeltaMel(spectrum, settings["logmel_floor_db"])

    def stock_inputs(samples: Floats) -> dict[str, Tensor]:
        features, _ = spectra(torch.from_numpy(samples)[None], torch.tensor([len(samples)]))
        return {"input_features": features}

    return Extractor(Waveform(normalize=False), stock_inputs, spectra)


_KINDS: dict[str, Callable[[Settings], Extractor]] = {
    "GraniteSpeech5FeatureExtractor": granite_extractor,
    "ParakeetFeatureExtractor": _parakeet,
    "SeamlessM4TFeatureExtractor": _seamless,
    "Wav2Vec2FeatureExtractor": _waveform,
}
