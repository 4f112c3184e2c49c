"""Our NumPy features for each of transformers' feature extractors, with the original to check."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from torch import Tensor
from transformers.audio_utils import mel_filter_bank

from delayed_fusion.acoustic.features import DeltaMel, Features, KaldiMel, LogMel, Waveform
from delayed_fusion.arrays import Floats
from delayed_fusion.hub import locate
from delayed_fusion.options import SAMPLE_RATE

Settings = dict[str, Any]


class Extractor(NamedTuple):
    """`stock_inputs` makes the keyword arguments of the stock model from samples."""

    features: Features
    stock_inputs: Callable[[Floats], Mapping[str, Tensor]]


def load_extractor(source: str) -> Extractor:
    """It needs only the checkpoint's small files."""
    name, revision = locate(source)
    mixin = transformers.FeatureExtractionMixin
    settings, _ = mixin.get_feature_extractor_dict(name, revision=revision)
    if (rate := settings.get("sampling_rate", SAMPLE_RATE)) != SAMPLE_RATE:
        raise ValueError(f"it takes {rate} Hz audio, not {SAMPLE_RATE} Hz")
    # The first wav2vec2 checkpoints do not name theirs.
    if (kind := settings.get("feature_extractor_type", "Wav2Vec2FeatureExtractor")) not in _KINDS:
        raise ValueError(f"it takes the features of {kind}; known: {', '.join(_KINDS)}")
    return _KINDS[kind](settings)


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
    features = LogMel(
        fft_samples=stock.n_fft,
        window_samples=stock.win_length,
        hop_samples=stock.hop_length,
        preemphasis=stock.preemphasis or 0.0,
        filters=triangles(stock.mel_filters),
    )
    return _with_stock(features, stock)


def _seamless(settings: Settings) -> Extractor:
    stock: Any = transformers.SeamlessM4TFeatureExtractor.from_dict(settings)
    filters = triangles(stock.mel_filters.T)
    features = KaldiMel(fft_samples=512, hop_samples=160, stacked=stock.stride, filters=filters)
    # By default it may add half a row of padding.
    return _with_stock(features, partial(stock, pad_to_multiple_of=None))


def _granite(settings: Settings) -> Extractor:
    """The original needs torchaudio, so the stock model is checked on our features."""
    if settings["delta_win_length"] != 3:
        raise ValueError("its deltas are not over three frames")
    bins, bands = settings["n_fft"] // 2 + 1, settings["num_mel_bins"]
    bank = mel_filter_bank(bins, bands, 0, SAMPLE_RATE / 2, SAMPLE_RATE, mel_scale="htk")
    features = DeltaMel(
        fft_samples=settings["n_fft"],
        window_samples=settings["win_length"],
        hop_samples=settings["hop_length"],
        stacked=2,
        decades=settings["logmel_floor_db"],
        filters=triangles(bank.T),
    )
    return Extractor(features, lambda x: {"input_features": torch.from_numpy(features(x))[None]})


_KINDS: dict[str, Callable[[Settings], Extractor]] = {
    "GraniteSpeech5FeatureExtractor": _granite,
    "ParakeetFeatureExtractor": _parakeet,
    "SeamlessM4TFeatureExtractor": _seamless,
    "Wav2Vec2FeatureExtractor": _waveform,
}
