"""The decoding options that an export starts from."""

from delayed_fusion.acoustic.spec import AcousticSpec
from delayed_fusion.options import Options

# By the kind of features and the number of labels, so that a copy in a folder is known too.
_TUNED = {
    ("log_mel", 1025): Options(beam=16, margin=6.0, lm_weight=0.3, word_bonus=0.5),
    ("waveform", 32): Options(beam=16, margin=10.0, lm_weight=0.4, word_bonus=1.0),
}


def tuned_defaults(spec: AcousticSpec) -> Options:
    """Any other model gets the cautious weights that `Options` declares."""
    return _TUNED.get((spec.features.kind, len(spec.labels)), Options())
