"""The decoding options that an export starts from."""

from delayed_fusion.acoustic.spec import AcousticSpec
from delayed_fusion.options import Options

# By the kind of features and the number of labels, so that a copy in a folder is known too.
_TUNED = {
    ("log_mel", 1025): Options(beam=10, margin=4.0, lm_weight=0.22, word_bonus=-0.5),
    ("waveform", 32): Options(beam=32, margin=9.0, lm_weight=0.45, word_bonus=0.75),
}


def tuned_defaults(spec: AcousticSpec) -> Options:
    """Any other model gets the cautious weights that `Options` declares."""
    return _TUNED.get((spec.features.kind, len(spec.labels)), Options())
