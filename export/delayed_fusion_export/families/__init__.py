"""The CTC model families. A new one is a module with a `Family` subclass, listed here."""

from delayed_fusion_export.families.family import Family
from delayed_fusion_export.families.parakeet import Parakeet
from delayed_fusion_export.families.wav2vec2 import Wav2Vec2

FAMILIES: dict[str, type[Family]] = {
    "parakeet_ctc": Parakeet,
    "wav2vec2": Wav2Vec2,
    "hubert": Wav2Vec2,
}
