"""The CTC model families. A new one is a module with a `Family` subclass, listed here."""

from collections.abc import Callable
from typing import Any

from delayed_fusion.acoustic.extractors import Extractor
from delayed_fusion.acoustic.families.family import Family
from delayed_fusion.acoustic.families.generic import Generic
from delayed_fusion.acoustic.families.granite import Granite
from delayed_fusion.acoustic.families.parakeet import Parakeet
from delayed_fusion.acoustic.families.wav2vec2 import Wav2Vec2

MakeFamily = Callable[[Any, Extractor], Family]
_BY_TYPE: dict[str, MakeFamily] = {
    "granite_speech5_ctc": Granite,
    "parakeet_ctc": Parakeet,
    "wav2vec2": Wav2Vec2,
    "hubert": Wav2Vec2,
}


def family_of(config: Any) -> MakeFamily:
    has_adapter = getattr(config, "add_adapter", False)
    return Generic if has_adapter else _BY_TYPE.get(config.model_type, Generic)
